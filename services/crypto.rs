//! The one choice of TLS primitives.

use std::sync::Arc;

use ring::hkdf;
use rustls::crypto::CryptoProvider;

#[allow(deprecated, reason = "ring builds with only a C compiler, at the price of post-quantum key exchange")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// For libraries that use the process's default.
pub(crate) fn install() {
    // It fails only if a provider is installed already, which serves as well.
    let _ = Arc::unwrap_or_clone(provider()).install_default();
}

/// HKDF-SHA256 without a salt.
pub(crate) fn derive(secret: &[u8], purpose: &str) -> [u8; 32] {
    let mut key = [0; 32];
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(secret);
    (secret.expand(&[purpose.as_bytes()], hkdf::HKDF_SHA256).and_then(|output| output.fill(&mut key)))
        .expect("the output is as long as one digest");
    key
}
