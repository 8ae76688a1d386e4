//! The router's settings, as the command line gives them.

use std::{sync::Arc, time::Duration};

use super::{
    admission::{Limits, TrustedProxies},
    layers::{ErrorStyle, Login, Signatures},
    upstream::Fallback,
};
use crate::contract::{ExecutorUrl, tls::PublicAcceptor};

pub(crate) struct Options {
    pub executor: ExecutorUrl,
    /// How long an unused lease is kept. `None` means the function's idle timeout.
    pub lease_keep: Option<Duration>,
    pub queue_timeout: Duration,
    pub drain_timeout: Duration,
    /// `None` derives it from the limit on open files.
    pub max_connections: Option<u32>,
    pub max_buffered_bytes: usize,
    /// How long a caller may take to send a request's head, stay idle, or read nothing of a response.
    pub client_timeout: Duration,
    pub use_encoded_path: bool,
    /// The default for streaming functions that set no idle timeout.
    pub stream_idle_timeout: Duration,
    pub fallback: Option<Fallback>,
    pub internal_fallback: Option<Fallback>,
    /// If set, the public port has TLS.
    pub tls: Option<Arc<PublicAcceptor>>,
    pub limits: Limits,
    pub trusted_proxies: TrustedProxies,
    pub access: Access,
}

/// Who may call, and what callers are told.
pub(crate) struct Access {
    /// If set, the public port requires a token.
    pub login: Option<Arc<Login>>,
    /// If true, `/fission-function/` is served only on the internal port.
    pub has_internal_port: bool,
    /// If set, the internal port requires a signature.
    pub signatures: Option<Arc<Signatures>>,
    pub is_logged: bool,
    pub errors: ErrorStyle,
    pub adds_security_headers: bool,
    /// What `/_version` reports.
    pub version: Arc<str>,
}
