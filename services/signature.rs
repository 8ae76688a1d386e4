//! The signatures that Fission's components, from v1.23 on, put on their calls to each other.

use http::HeaderMap;
use ring::{digest, hmac};

use crate::crypto::derive;

pub(crate) const TIMESTAMP: &str = "x-fission-auth-timestamp";
pub(crate) const SIGNATURE: &str = "x-fission-auth-signature";
const MAX_SKEW_SECONDS: u64 = 60;

pub(crate) struct Signer {
    key: hmac::Key,
}

/// The canonical form of a request, which is the text that is signed.
pub(crate) struct CanonicalRequest(String);

impl CanonicalRequest {
    /// `target` is the path and the query, as they are sent.
    pub fn new(method: &str, target: &str, body: &[u8], unix_seconds: u64) -> Self {
        let body = hex::encode(digest::digest(&digest::SHA256, body));
        let minute = unix_seconds - unix_seconds % 60;
        Self(format!("{method}\n{target}\n{body}\n{minute}"))
    }
}

impl Signer {
    pub fn new(master_secret: &[u8], channel: &str) -> Self {
        let key = derive(master_secret, &format!("fission-internal-v1:{channel}"));
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, &key) }
    }

    pub fn sign(&self, canonical: &CanonicalRequest) -> String {
        hex::encode(hmac::sign(&self.key, canonical.0.as_bytes()))
    }
}

/// The timestamp and signature from a request's headers. The timestamp is recent; the signature is unverified.
pub(crate) struct RequestSignature {
    pub time: u64,
    signature: Vec<u8>,
}

pub(crate) enum SignatureError {
    Unsigned,
    Stale,
}

impl RequestSignature {
    pub fn of(headers: &HeaderMap) -> Result<Self, SignatureError> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let time: u64 = header(TIMESTAMP).and_then(|text| text.parse().ok()).ok_or(SignatureError::Unsigned)?;
        let signature = header(SIGNATURE).and_then(|text| hex::decode(text).ok()).ok_or(SignatureError::Unsigned)?;
        if time.abs_diff(jiff::Timestamp::now().as_second().unsigned_abs()) > MAX_SKEW_SECONDS {
            return Err(SignatureError::Stale);
        }
        Ok(Self { time, signature })
    }

    /// Whether one of the signers made this signature. The comparison takes constant time.
    pub fn is_signed_by_any(&self, signers: &[Signer], canonical: &CanonicalRequest) -> bool {
        signers.iter().any(|signer| hmac::verify(&signer.key, canonical.0.as_bytes(), &self.signature).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_the_one_that_fission_computes() {
        let signer = Signer::new(b"0123456789abcdef0123456789abcdef", "fetcher");
        assert_eq!(
            signer.sign(&CanonicalRequest::new("POST", "/specialize", b"{}", 1_700_000_030)),
            "3083fdd3e538cebeeeab7593ef3cca561250345d31200ad2cb856091cc04f87f"
        );
    }
}
