//! An executor's URL, together with the certificates for connecting to it.

use std::{fmt, path::Path, str::FromStr};

use http::Uri;

use crate::contract::{Error, tls::Connector};

#[derive(Clone, Debug)]
pub(crate) struct ExecutorUrl {
    /// The scheme is always `http`. With `https`, tonic would add a TLS handshake of its own to ours.
    pub(super) uri: Uri,
    is_https: bool,
    pub(super) tls: Option<Connector>,
}

impl ExecutorUrl {
    pub fn with_certificates(self, folder: &Path) -> Result<Self, Error> {
        let tls = Connector::open(folder).map_err(|error| Error::Invalid(format!("{error:#}")))?;
        Ok(self.with_tls(tls))
    }

    pub fn with_tls(self, tls: Connector) -> Self {
        Self { is_https: true, tls: Some(tls), ..self }
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn lacks_certificates(&self) -> bool {
        self.is_https && self.tls.is_none()
    }
}

/// Also takes a bare `host:port`, as grpcurl does.
impl FromStr for ExecutorUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let is_https = scheme.eq_ignore_ascii_case("https");
        let parse = || {
            let uri: Uri = format!("http://{rest}").parse().ok()?;
            let host = uri.host().filter(|host| !host.is_empty())?;
            if is_https && uri.port().is_none() { format!("http://{host}:443").parse().ok() } else { Some(uri) }
        };
        let uri = parse().filter(|_| is_https || scheme.eq_ignore_ascii_case("http"));
        let uri = uri.ok_or_else(|| Error::Invalid(format!("{text:?} is not a URL like http://127.0.0.1:50051")))?;
        Ok(Self { uri, is_https, tls: None })
    }
}

impl fmt::Display for ExecutorUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_https { "https" } else { "http" };
        write!(f, "{scheme}://{}", self.uri.authority().map_or("", |authority| authority.as_str()))
    }
}
