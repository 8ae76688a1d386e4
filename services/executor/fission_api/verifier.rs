//! Fission v1.27's signatures, on the channel `executor`.

use std::env;

use http::request::Parts;

use crate::signature::{SIGNATURE, Signer, Statement, TIMESTAMP};

const MAX_SKEW_SECONDS: u64 = 60;

pub(super) struct Verifier(Vec<Signer>);

impl Verifier {
    /// `None` without a secret. The old one counts only beside it.
    pub fn from_environment() -> Option<Self> {
        let signer = |variable| {
            let secret = env::var_os(variable).filter(|secret| !secret.is_empty())?;
            Some(Signer::new(secret.as_encoded_bytes(), "executor"))
        };
        let current = signer("FISSION_INTERNAL_AUTH_SECRET")?;
        Some(Self([current].into_iter().chain(signer("FISSION_INTERNAL_AUTH_SECRET_OLD")).collect()))
    }

    pub fn admits(&self, head: &Parts, body: &[u8]) -> bool {
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let time = header(TIMESTAMP).and_then(|text| text.parse().ok());
        let Some(time) = time.filter(|time| now.abs_diff(*time) <= MAX_SKEW_SECONDS) else { return false };
        let Some(signature) = header(SIGNATURE).and_then(|text| hex::decode(text).ok()) else { return false };
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let statement = Statement::new(head.method.as_str(), target, body, time);
        self.0.iter().any(|signer| signer.has_signed(&statement, &signature))
    }
}
