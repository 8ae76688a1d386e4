//! The signatures that Fission v1.27's components put on their calls to each other.

use ring::{digest, hmac};

use crate::crypto::derive;

pub(crate) const TIMESTAMP: &str = "x-fission-auth-timestamp";
pub(crate) const SIGNATURE: &str = "x-fission-auth-signature";

pub(crate) struct Signer {
    key: hmac::Key,
}

/// All that a signature covers, as text.
pub(crate) struct Statement(String);

impl Statement {
    /// `target` is the path and the query, as they are sent.
    pub fn new(method: &str, target: &str, body: &[u8], unix_seconds: u64) -> Self {
        let (body, minute) = (hex::encode(digest::digest(&digest::SHA256, body)), unix_seconds - unix_seconds % 60);
        Self(format!("{method}\n{target}\n{body}\n{minute}"))
    }
}

impl Signer {
    pub fn new(master_secret: &[u8], channel: &str) -> Self {
        let key = derive(master_secret, &format!("fission-internal-v1:{channel}"));
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, &key) }
    }

    pub fn sign(&self, statement: &Statement) -> String {
        hex::encode(hmac::sign(&self.key, statement.0.as_bytes()))
    }

    /// Compares in constant time.
    pub fn has_signed(&self, statement: &Statement, signature: &[u8]) -> bool {
        hmac::verify(&self.key, statement.0.as_bytes(), signature).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_the_one_that_fission_computes() {
        let signer = Signer::new(b"0123456789abcdef0123456789abcdef", "fetcher");
        assert_eq!(
            signer.sign(&Statement::new("POST", "/specialize", b"{}", 1_700_000_030)),
            "3083fdd3e538cebeeeab7593ef3cca561250345d31200ad2cb856091cc04f87f"
        );
    }
}
