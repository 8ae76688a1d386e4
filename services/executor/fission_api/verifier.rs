//! Verifies the HMAC signatures that routers of Fission v1.23 and later put on their calls to the executor.

use std::env;

use http::request::Parts;

use crate::signature::{CanonicalRequest, RequestSignature, Signer};

pub(super) struct Verifier(Vec<Signer>);

impl Verifier {
    /// Returns `None` if no secret is set. During a rotation the old secret is accepted too, but never on its own.
    pub fn from_environment() -> Option<Self> {
        let signer = |variable| {
            let secret = env::var_os(variable).filter(|secret| !secret.is_empty())?;
            Some(Signer::new(secret.as_encoded_bytes(), "executor"))
        };
        let current = signer("FISSION_INTERNAL_AUTH_SECRET")?;
        Some(Self([current].into_iter().chain(signer("FISSION_INTERNAL_AUTH_SECRET_OLD")).collect()))
    }

    pub fn admits(&self, head: &Parts, body: &[u8]) -> bool {
        let Ok(signature) = RequestSignature::of(&head.headers) else { return false };
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        signature.is_signed_by_any(&self.0, &CanonicalRequest::new(head.method.as_str(), target, body, signature.time))
    }
}
