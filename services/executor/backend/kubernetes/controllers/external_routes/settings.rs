//! What the operator allows a trigger to ask for, and the reasons for which one is refused.

use glob::Pattern;

use crate::{
    catalog::{FieldError, ParentRef},
    kubernetes::Installation,
};

#[derive(Clone)]
pub(crate) struct RouteSettings {
    pub installation: Installation,
    /// The router's Service and its port.
    pub service: (String, u16),
    /// Whether a `routeConfig` may expose a path that covers `/fission-function/`.
    pub allows_root_routes: bool,
    pub ingresses: IngressSettings,
    pub gateway: GatewaySettings,
}

#[derive(Clone)]
pub(crate) struct IngressSettings {
    pub is_enabled: bool,
    /// The annotations and TLS Secrets that a trigger may use.
    pub annotations: Vec<Pattern>,
    pub tls_secrets: Vec<Pattern>,
}

#[derive(Clone)]
pub(crate) struct GatewaySettings {
    pub is_enabled: bool,
    /// For a trigger that names none. Any trigger may also name it.
    pub default_parent: Option<ParentRef>,
    /// The annotations that a trigger may use, and the Gateways, as `namespace/name`.
    pub annotations: Vec<Pattern>,
    pub parents: Vec<Pattern>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RouteError {
    #[error("{0}.annotations may not have {1:?}")]
    ForbiddenAnnotation(&'static str, String),
    #[error("{0}.tls may not be {1:?}")]
    ForbiddenSecret(&'static str, String),
    #[error("spec.routeConfig.gateway.parentRefs may not name the Gateway {0}")]
    ForbiddenParent(String),
    #[error("spec.routeConfig.gateway.parentRefs is empty, and the executor has no --gateway-default-parent")]
    NoParent,
    #[error("the trigger takes no request of any method, so there is nothing to expose")]
    NoMethod,
    #[error(
        "the trigger's path may cover /fission-function/, which calls any function: begin it with plain text, or give \
         the router its internal port"
    )]
    CoversInternalRoutes,
    #[error(transparent)]
    Invalid(#[from] FieldError),
}

pub(super) fn is_among(patterns: &[Pattern], text: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(text))
}
