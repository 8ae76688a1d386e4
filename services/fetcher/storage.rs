//! Signs a download from storagesvc, as Fission demands from v1.23 on.

use http::{HeaderMap, HeaderValue};
use reqwest::Url;

use crate::{
    contract::Namespace,
    signature::{CanonicalRequest, SIGNATURE, Signer, TIMESTAMP},
};

pub(super) const SIGNATURE_HEADERS: [&str; 2] = [TIMESTAMP, SIGNATURE];

/// Returns no headers unless the URL names an archive of the storagesvc in `namespace`. A signature does not cover the
/// host, so any other server, such as a tenant's own Service called storagesvc, could replay it to the real one.
pub(super) fn signed_headers(signer: &Signer, url: &str, namespace: &Namespace, unix_seconds: u64) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if let Some(url) = Url::parse(url).ok().filter(|url| is_archive_in(url, namespace)) {
        let target = url.query().map_or_else(|| url.path().to_owned(), |query| format!("{}?{query}", url.path()));
        let values = [unix_seconds.to_string(), signer.sign(&CanonicalRequest::new("GET", &target, b"", unix_seconds))];
        for (name, value) in SIGNATURE_HEADERS.into_iter().zip(values) {
            headers.insert(name, HeaderValue::try_from(value).expect("digits are printable"));
        }
    }
    headers
}

fn is_archive_in(url: &Url, namespace: &Namespace) -> bool {
    let domain = url.host_str().and_then(|host| host.strip_prefix("storagesvc.")?.strip_prefix(namespace.as_str()));
    url.path() == "/v1/archive" && matches!(domain, Some("" | ".svc" | ".svc.cluster.local"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MASTER: &[u8] = b"0123456789abcdef0123456789abcdef";

    #[test]
    fn only_an_archive_of_the_real_storagesvc_is_signed_for() {
        let signer = Signer::new(MASTER, "storagesvc");
        let namespace = Namespace::new("fission").unwrap();
        let expected = signer.sign(&CanonicalRequest::new("GET", "/v1/archive?id=%2Fa", b"", 61));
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
            let headers = signed_headers(&signer, &format!("http://{start}?id=%2Fa"), &namespace, 61);
            let values: Vec<_> = headers.values().collect();
            assert_eq!(values, if is_signed { vec!["61", &expected] } else { vec![] }, "{start}");
        }
    }
}
