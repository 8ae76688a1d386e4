//! Finds the logins for a registry, among Docker's stored credentials or in a Kubernetes pull Secret.

use std::{cmp::Reverse, collections::BTreeMap, fmt, net::IpAddr};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::Bytes;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use glob::Pattern;
use oci_client::Reference;
use serde::{Deserialize, Serialize};

const DOCKER_HUB: &str = "docker.io";
/// The name under which `docker login` stores the login for Docker Hub.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// Azure's registry, which is the one that issues identity tokens, takes them as this user's password.
const IDENTITY_TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

/// How to reach an image's registry. It is part of the executor's request to a fetcher.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Access {
    /// Tried in order, and then no login at all.
    pub logins: Vec<Login>,
    /// Why a place that was searched gave no login. These are shown if the registry refuses access.
    pub problems: Vec<String>,
    /// Whether to use plain HTTP even outside loopback.
    pub is_insecure: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Login {
    pub(super) username: String,
    pub(super) password: String,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Login")
    }
}

impl Access {
    /// `insecure` lists registries as `host` or `host:port`.
    pub fn allow_insecure(&mut self, image: &Reference, insecure: &[String]) {
        self.is_insecure = insecure.iter().any(|listed| listed.eq_ignore_ascii_case(image.registry()));
    }

    /// Adds what `docker login` has stored for the image's registry. This may run a credential helper.
    pub async fn add_docker_login(&mut self, image: &Reference) -> anyhow::Result<()> {
        let registry = image.registry();
        let key = if registry == DOCKER_HUB { DOCKER_HUB_KEY } else { registry }.to_owned();
        match tokio::task::spawn_blocking(move || docker_credential::get_credential(&key)).await? {
            Ok(DockerCredential::UsernamePassword(username, password)) => {
                self.logins.push(Login { username, password });
            }
            Ok(DockerCredential::IdentityToken(password)) => {
                self.logins.push(Login { username: IDENTITY_TOKEN_USER.into(), password });
            }
            Err(error) => self.problems.push(format!("{}; run `docker login {registry}`", explain(error))),
        }
        Ok(())
    }
}

/// Leaves out what a helper printed, which could hold a secret.
fn explain(error: CredentialRetrievalError) -> String {
    match error {
        CredentialRetrievalError::NoCredentialConfigured => "Docker has no login for it".into(),
        CredentialRetrievalError::ConfigNotFound | CredentialRetrievalError::ConfigReadError => {
            "Docker's config.json is missing or unreadable".into()
        }
        CredentialRetrievalError::HelperFailure { helper, .. } => format!("{helper} gave no login for it"),
        error => format!("Docker's login for it cannot be read ({error})"),
    }
}

pub(super) fn is_loopback(registry: &str) -> bool {
    let (host, _) = split_port(registry);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn split_port(registry: &str) -> (&str, &str) {
    registry.split_once(':').unwrap_or((registry, ""))
}

/// Why a pull Secret gives no login, as the rest of a sentence that begins with its name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum PullSecretError {
    #[error("has neither the key .dockerconfigjson nor .dockercfg")]
    NoConfig,
    // The parser's error is dropped, because it could quote a password.
    #[error("holds no valid Docker configuration")]
    Invalid,
    #[error("has no login for this image")]
    NoMatch,
}

#[derive(Deserialize)]
struct DockerConfig {
    #[serde(default)]
    auths: BTreeMap<String, Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
}

/// The Secret's logins for this image, with the most specific first.
///
/// `docker_credential` is not used here, because it would run whatever helper program a tenant's Secret names.
pub(crate) fn logins_in_pull_secret(
    data: &BTreeMap<String, Bytes>,
    image: &Reference,
) -> Result<Vec<Login>, PullSecretError> {
    let without_bom = |key| data.get(key).map(|json| json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json));
    let entries = match (without_bom(".dockerconfigjson"), without_bom(".dockercfg")) {
        (Some(json), _) => serde_json::from_slice(json).map(|config: DockerConfig| config.auths),
        (None, Some(json)) => serde_json::from_slice(json),
        (None, None) => return Err(PullSecretError::NoConfig),
    };
    let mut entries = Vec::from_iter(entries.map_err(|_| PullSecretError::Invalid)?);
    entries.retain(|(key, entry)| covers(key, image) && !(entry.auth.is_empty() && entry.username.is_empty()));
    if entries.is_empty() {
        return Err(PullSecretError::NoMatch);
    }
    entries.sort_by_key(|(key, _)| Reverse(split_key(key).1.len()));
    entries.into_iter().map(|(_, entry)| entry.login().ok_or(PullSecretError::Invalid)).collect()
}

impl Entry {
    fn login(self) -> Option<Login> {
        if self.auth.is_empty() {
            return Some(Login { username: self.username, password: self.password });
        }
        let pair =
            String::from_utf8(BASE64_STANDARD_NO_PAD.decode(self.auth.trim().trim_end_matches('=')).ok()?).ok()?;
        let (username, password) = pair.split_once(':')?;
        Some(Login { username: username.into(), password: password.into() })
    }
}

/// Splits a key such as `https://example.com/v1/` or `example.com/team` into its registry and its path.
fn split_key(key: &str) -> (&str, &str) {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/');
    let (registry, path) = key.split_once('/').unwrap_or((key, ""));
    let is_hub = matches!(registry, "index.docker.io" | "registry-1.docker.io");
    (if is_hub { DOCKER_HUB } else { registry }, if matches!(path, "v1" | "v2") { "" } else { path })
}

/// The kubelet's rule: the same port, a glob for each part of the host, and a prefix of the repository.
fn covers(key: &str, image: &Reference) -> bool {
    let (registry, path) = split_key(key);
    let (globs, port) = split_port(registry);
    let (host, image_port) = split_port(image.registry());
    let matches = |(glob, part)| Pattern::new(glob).is_ok_and(|glob| glob.matches(part));
    port == image_port
        && globs.split('.').count() == host.split('.').count()
        && globs.split('.').zip(host.split('.')).all(matches)
        && image.repository().starts_with(path)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn image(registry: &str) -> Reference {
        Reference::with_tag(registry.into(), "team/code".into(), "1".into())
    }

    fn passwords(key: &str, text: impl ToString) -> Result<Vec<String>, PullSecretError> {
        let logins = logins_in_pull_secret(&[(key.into(), text.to_string().into())].into(), &image("r.example"))?;
        assert!(!format!("{logins:?}").contains("pw"));
        Ok(logins.into_iter().map(|login| login.password).collect())
    }

    #[test]
    fn a_login_is_sent_only_to_the_registry_that_it_is_for() {
        for (key, registry, expected) in [
            ("r.example", "r.example", true),
            ("http://r.example:5000/v2/", "r.example:5000", true),
            ("*.example", "r.example", true),
            ("r.example/team", "r.example", true),
            ("https://index.docker.io/v1/", "docker.io", true),
            ("r.example/other", "r.example", false),
            ("r.example", "r.example:5000", false),
            ("r.example", "r.example.test", false),
            ("*.example", "a.r.example", false),
        ] {
            assert_eq!(covers(key, &image(registry)), expected, "{key} for {registry}");
        }
    }

    #[test]
    fn a_pull_secret_is_read_in_both_formats_and_its_helpers_are_ignored() {
        let auths = json!({
            "r.example": {"auth": "bWU6cHc6MQ=="},
            "r.example/team": {"username": "me", "password": "pw2", "email": "me@example.com"},
            "other.example": {"auth": "!"},
        });
        let both = Ok(vec!["pw2".to_owned(), "pw:1".to_owned()]);
        assert_eq!(passwords(".dockerconfigjson", format!("\u{feff}{}", json!({"auths": auths}))), both);
        assert_eq!(passwords(".dockercfg", auths), both);
        let helper = json!({"auths": {"r.example": {}}, "credsStore": "desktop"});
        assert_eq!(passwords(".dockerconfigjson", helper), Err(PullSecretError::NoMatch));
        assert_eq!(passwords(".dockercfg", json!({"r.example": {"auth": "!"}})), Err(PullSecretError::Invalid));
        assert_eq!(passwords(".dockerconfigjson", "pw"), Err(PullSecretError::Invalid));
        assert_eq!(passwords("password", "pw"), Err(PullSecretError::NoConfig));
    }

    #[test]
    fn plain_http_is_for_loopback_and_for_listed_registries() {
        for (registry, expected) in [
            ("localhost:5000", true),
            ("127.0.0.9", true),
            ("r.example:5000", true),
            ("r.example", false),
            ("localhost.example", false),
        ] {
            let mut access = Access::default();
            access.allow_insecure(&image(registry), &["r.example:5000".into()]);
            assert_eq!(access.is_insecure || is_loopback(registry), expected, "{registry}");
        }
    }
}
