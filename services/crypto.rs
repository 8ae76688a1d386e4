//! Cryptography that several modules share: the process's TLS provider, and key derivation.

use std::sync::Arc;

use ring::hkdf;

/// Makes Tapline's TLS provider the process's default, which is what `reqwest` and `kube` use.
pub(crate) fn install() {
    // This fails only if the provider is already installed.
    let _ = Arc::unwrap_or_clone(crate::contract::tls::provider()).install_default();
}

/// Derives a key for one `purpose` from `secret`, by HKDF-SHA256 without a salt.
pub(crate) fn derive(secret: &[u8], purpose: &str) -> [u8; 32] {
    let mut key = [0; 32];
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(secret);
    let filled = secret.expand(&[purpose.as_bytes()], hkdf::HKDF_SHA256).and_then(|output| output.fill(&mut key));
    filled.expect("the key is as long as one digest");
    key
}
