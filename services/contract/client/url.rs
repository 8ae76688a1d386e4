//! Where an executor is found.

use std::{fmt, str::FromStr};

use http::Uri;

use crate::contract::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ExecutorUrl(Uri);

impl ExecutorUrl {
    pub fn uri(&self) -> &Uri {
        &self.0
    }
}

/// Also takes a bare `host:port`, as grpcurl does.
impl FromStr for ExecutorUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let usable = |uri: &Uri| uri.scheme_str() == Some("http") && uri.host().is_some_and(|host| !host.is_empty());
        let uri = url.parse().ok().filter(usable);
        uri.map(Self).ok_or_else(|| Error::Invalid(format!("{text:?} is not a URL like http://127.0.0.1:50051")))
    }
}

impl fmt::Display for ExecutorUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.to_string().trim_end_matches('/'))
    }
}
