//! The one choice of TLS primitives.

use std::sync::Arc;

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
