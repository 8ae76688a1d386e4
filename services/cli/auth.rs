//! The router's login: flags, Fission's `config.yaml`, and the variables that hold its secrets.

use std::{
    env,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;
use http::uri::PathAndQuery;
use serde::Deserialize;

use super::flags::{boolean, duration};
use crate::router::{Account, Login, Tokens};

pub(super) const SECRETS: [&str; 3] = ["AUTH_USERNAME", "AUTH_PASSWORD", "JWT_SIGNING_KEY"];
const FISSION_CONFIG: &str = "/etc/config/config.yaml";
const MAX_CONFIG_BYTES: u64 = 64 * 1024;

#[derive(Args)]
pub(super) struct Auth {
    /// Ask callers for a token; needs AUTH_USERNAME, AUTH_PASSWORD and JWT_SIGNING_KEY [default: the file's, or false]
    #[arg(long, env = "TAPLINE_AUTH", value_name = "BOOL", value_parser = boolean)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    auth: Option<bool>,
    /// Fission's feature file, in base64 or plain [default: /etc/config/config.yaml, if it exists]
    #[arg(long, env = "TAPLINE_AUTH_CONFIG", value_name = "FILE")]
    auth_config: Option<PathBuf>,
    /// Where a password is traded for a token [default: the file's, or /auth/login]
    #[arg(long, env = "TAPLINE_LOGIN_PATH", value_name = "PATH")]
    login_path: Option<String>,
    /// How long a token lasts [default: the file's, or 2m]
    #[arg(long, env = "TAPLINE_TOKEN_LIFETIME", value_name = "DURATION", value_parser = duration)]
    token_lifetime: Option<Duration>,
    /// The issuer that tokens name [default: the file's, or fission]
    #[arg(long, env = "TAPLINE_TOKEN_ISSUER", value_name = "NAME")]
    token_issuer: Option<String>,
}

#[derive(Deserialize)]
struct Features {
    auth: Option<Config>,
}

/// Unknown fields are refused, so that a misspelled `enabled` cannot leave the router open.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Config {
    enabled: Option<bool>,
    auth_uri_path: Option<String>,
    jwt_expiry_time: Option<u32>,
    jwt_issuer: Option<String>,
}

impl Auth {
    pub fn login(&self) -> anyhow::Result<Option<Login>> {
        let file = self.auth_config.as_deref().unwrap_or(Path::new(FISSION_CONFIG));
        let config = match read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.auth_config.is_none() => {
                Ok(Config::default())
            }
            text => text.map_err(anyhow::Error::from).and_then(|text| parse(&text)),
        };
        let config = config.with_context(|| format!("cannot tell from {} whether to authenticate", file.display()))?;
        if !self.auth.or(config.enabled).unwrap_or(false) {
            return Ok(None);
        }
        let [username, password, key] = SECRETS.map(|name| {
            let value = env::var(name).ok().filter(|value| !value.is_empty());
            value.ok_or_else(|| anyhow!("authentication is on, but {name} is empty, not set or not UTF-8"))
        });
        let path = self.login_path.clone().or(config.auth_uri_path).filter(|path| !path.is_empty());
        let path = path.unwrap_or_else(|| "/auth/login".into());
        ensure!(
            is_unreserved_path(&path),
            "--login-path or authUriPath is {path:?}: expected a path such as /auth/login"
        );
        let lifetime = self.token_lifetime.unwrap_or(Duration::from_secs(config.jwt_expiry_time.unwrap_or(120).into()));
        ensure!(lifetime.as_secs() > 0, "--token-lifetime or jwtExpiryTime must be a second or more");
        let issuer = self.token_issuer.clone().or(config.jwt_issuer).unwrap_or_else(|| "fission".into());
        let account = Account { username: username?, password: password? };
        Ok(Some(Login { path, account, tokens: Tokens::new(key?.as_bytes(), issuer, lifetime) }))
    }
}

fn is_unreserved_path(path: &str) -> bool {
    let is_path = path.starts_with('/') && path.parse::<PathAndQuery>().is_ok_and(|parsed| parsed.path() == path);
    is_path && !["/", "/router-healthz", "/readyz", "/_version"].contains(&path)
}

fn read(file: &Path) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    File::open(file)?.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut text)?;
    Ok(text)
}

fn parse(text: &[u8]) -> anyhow::Result<Config> {
    ensure!(text.len() as u64 <= MAX_CONFIG_BYTES, "it has more than {MAX_CONFIG_BYTES} bytes");
    // Plain YAML is never mistaken for base64, since a mapping contains a colon.
    let packed: Vec<_> = text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let yaml = String::from_utf8(BASE64_STANDARD.decode(packed).unwrap_or_else(|_| text.to_vec()))?;
    let features: Option<Features> = serde_saphyr::from_str(&yaml)?;
    Ok(features.and_then(|features| features.auth).unwrap_or_default())
}
