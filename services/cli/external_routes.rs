//! The executor's flags for the Ingresses and HTTPRoutes of triggers.

use anyhow::ensure;
use clap::Args;
use glob::Pattern;

use super::{
    flags::{Expected, boolean, fission_variable},
    pods::dns_label,
};
use crate::{
    catalog::{ParentRef, is_dns_name},
    executor::backend::kubernetes::{GatewaySettings, IngressSettings, RouteSettings},
    kubernetes::Installation,
};

#[derive(Args)]
#[command(next_help_heading = "Ingresses and HTTPRoutes")]
pub(super) struct ExternalRoutes {
    /// Keep an Ingress for each trigger with createingress, or whose routeConfig asks for one
    #[arg(long, env = "TAPLINE_INGRESSES", value_name = "BOOL", value_parser = boolean, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    ingresses: bool,
    /// The Service and port that Ingresses and HTTPRoutes point at: the router's, in the executor's own namespace
    #[arg(long, env = "TAPLINE_INGRESS_SERVICE", value_name = "NAME:PORT", default_value = "tapline-router:80", value_parser = service)]
    ingress_service: (String, u16),
    /// Globs for the annotations that a trigger may put on its Ingress; empty for none
    #[arg(long, env = "TAPLINE_INGRESS_ANNOTATIONS", value_name = "GLOB,GLOB")]
    #[arg(default_value = "*", value_delimiter = ',')]
    ingress_annotations: Vec<Pattern>,
    /// Globs for the TLS Secrets that a trigger may name; empty for none
    #[arg(long, env = "TAPLINE_INGRESS_TLS_SECRETS", value_name = "GLOB,GLOB")]
    #[arg(default_value = "*", value_delimiter = ',')]
    ingress_tls_secrets: Vec<Pattern>,
    /// Keep an HTTPRoute for each trigger whose routeConfig asks for one [default: GATEWAY_API_ENABLED, or false]
    #[arg(long, env = "TAPLINE_GATEWAY_API", value_name = "BOOL", value_parser = boolean)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    gateway_api: Option<bool>,
    /// The Gateway of a trigger that names none [default: GATEWAY_DEFAULT_PARENTREF]
    #[arg(long, env = "TAPLINE_GATEWAY_DEFAULT_PARENT", value_name = "[NAMESPACE/]NAME", value_parser = parent)]
    gateway_default_parent: Option<ParentRef>,
    /// Globs for the other Gateways that a trigger may name, as namespace/name; empty for none
    #[arg(long, env = "TAPLINE_GATEWAY_PARENTS", value_name = "GLOB,GLOB")]
    #[arg(default_value = "*", value_delimiter = ',')]
    gateway_parents: Vec<Pattern>,
    /// Globs for the annotations that a trigger may put on its HTTPRoute; empty for none
    #[arg(long, env = "TAPLINE_GATEWAY_ANNOTATIONS", value_name = "GLOB,GLOB")]
    #[arg(default_value = "*", value_delimiter = ',')]
    gateway_annotations: Vec<Pattern>,
    /// Let a routeConfig expose a path that covers /fission-function/, which is safe if routers have --internal-listen
    #[arg(long, env = "TAPLINE_ALLOW_ROOT_ROUTES", value_name = "BOOL", value_parser = boolean, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    allow_root_routes: bool,
}

impl ExternalRoutes {
    pub fn refuse_without_cluster(&self) -> anyhow::Result<()> {
        ensure!(!self.ingresses, "--ingresses needs a cluster, and cannot be used with --specs");
        ensure!(self.gateway_api != Some(true), "--gateway-api needs a cluster, and cannot be used with --specs");
        Ok(())
    }

    /// `None` if neither kind is wanted.
    pub fn settings(&self, installation: Installation) -> anyhow::Result<Option<RouteSettings>> {
        let is_enabled = match self.gateway_api {
            Some(is_enabled) => is_enabled,
            None => fission_variable("GATEWAY_API_ENABLED", boolean)?.unwrap_or(false),
        };
        let default_parent = match &self.gateway_default_parent {
            None if is_enabled => fission_variable("GATEWAY_DEFAULT_PARENTREF", parent)?,
            given => given.clone(),
        };
        Ok((self.ingresses || is_enabled).then(|| RouteSettings {
            installation,
            service: self.ingress_service.clone(),
            allows_root_routes: self.allow_root_routes,
            ingresses: IngressSettings {
                is_enabled: self.ingresses,
                annotations: self.ingress_annotations.clone(),
                tls_secrets: self.ingress_tls_secrets.clone(),
            },
            gateway: GatewaySettings {
                is_enabled,
                default_parent,
                annotations: self.gateway_annotations.clone(),
                parents: self.gateway_parents.clone(),
            },
        }))
    }
}

fn service(text: &str) -> Result<(String, u16), Expected> {
    let (name, port) = text.split_once(':').ok_or(Expected("NAME:PORT"))?;
    let port = port.parse().ok().filter(|port| *port > 0).ok_or(Expected("a port from 1 to 65535"))?;
    Ok((dns_label(name)?, port))
}

fn parent(text: &str) -> Result<ParentRef, Expected> {
    let text = text.trim();
    let (namespace, name) = text.split_once('/').map_or((None, text), |(namespace, name)| (Some(namespace), name));
    if !is_dns_name(name) {
        return Err(Expected("a Gateway as NAME or NAMESPACE/NAME"));
    }
    Ok(ParentRef { name: name.into(), namespace: namespace.map(dns_label).transpose()?, ..ParentRef::default() })
}
