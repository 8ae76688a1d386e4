//! Signs a download from storagesvc, as Fission v1.27 demands.

use http::{HeaderMap, HeaderValue};
use reqwest::Url;
use ring::hmac;
use sha2::{Digest, Sha256};

use super::trust::derive;
use crate::contract::Namespace;

pub(super) const SIGNATURE_HEADERS: [&str; 2] = ["x-fission-auth-timestamp", "x-fission-auth-signature"];

pub(super) struct Signer {
    key: hmac::Key,
}

impl Signer {
    pub fn new(master_secret: &[u8], channel: &str) -> Self {
        let key = derive(master_secret, &format!("fission-internal-v1:{channel}"));
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, &key) }
    }

    /// Empty unless the URL names an archive of the storagesvc in `home`. A signature does not cover the host, so any
    /// other server, such as a tenant's own Service called storagesvc, could use it at the real one.
    pub fn headers(&self, url: &str, home: &Namespace, unix_seconds: u64) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if let Some(url) = Url::parse(url).ok().filter(|url| is_archive_in(url, home)) {
            let target = url.query().map_or_else(|| url.path().to_owned(), |query| format!("{}?{query}", url.path()));
            let values = [unix_seconds.to_string(), self.sign("GET", &target, b"", unix_seconds)];
            for (name, value) in SIGNATURE_HEADERS.into_iter().zip(values) {
                headers.insert(name, HeaderValue::try_from(value).expect("digits are printable"));
            }
        }
        headers
    }

    fn sign(&self, method: &str, target: &str, body: &[u8], unix_seconds: u64) -> String {
        let (body, minute) = (hex::encode(Sha256::digest(body)), unix_seconds - unix_seconds % 60);
        hex::encode(hmac::sign(&self.key, format!("{method}\n{target}\n{body}\n{minute}").as_bytes()))
    }
}

fn is_archive_in(url: &Url, home: &Namespace) -> bool {
    let domain = url.host_str().and_then(|host| host.strip_prefix("storagesvc.")?.strip_prefix(home.as_str()));
    url.path() == "/v1/archive" && matches!(domain, Some("" | ".svc" | ".svc.cluster.local"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MASTER: &[u8] = b"0123456789abcdef0123456789abcdef";

    #[test]
    fn a_signature_is_the_one_that_fission_computes() {
        assert_eq!(
            Signer::new(MASTER, "fetcher").sign("POST", "/specialize", b"{}", 1_700_000_030),
            "3083fdd3e538cebeeeab7593ef3cca561250345d31200ad2cb856091cc04f87f"
        );
    }

    #[test]
    fn only_an_archive_of_the_real_storagesvc_is_signed_for() {
        let (signer, home) = (Signer::new(MASTER, "storagesvc"), Namespace::new("fission").unwrap());
        let expected = signer.sign("GET", "/v1/archive?id=%2Fa", b"", 61);
        for (start, is_signed) in [
            ("storagesvc.fission/v1/archive", true),
            ("storagesvc.fission.svc:80/v1/archive", true),
            ("storagesvc.fission.svc.cluster.local/v1/archive", true),
            ("storagesvc.fission/v1/archives", false),
            ("storagesvc/v1/archive", false),
            ("storagesvc.tenant/v1/archive", false),
            ("storagesvc.fission-tenant/v1/archive", false),
            ("storagesvc.fission.svc.example.com/v1/archive", false),
            ("storagesvc.fission@example.com/v1/archive", false),
        ] {
            let headers = signer.headers(&format!("http://{start}?id=%2Fa"), &home, 61);
            let values: Vec<_> = headers.values().collect();
            assert_eq!(values, if is_signed { vec!["61", &expected] } else { vec![] }, "{start}");
        }
    }
}
