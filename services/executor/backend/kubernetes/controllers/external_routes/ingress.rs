//! Builds the spec of a trigger's Ingress.

use serde_json::{Value, json};

use super::settings::{RouteError, RouteSettings, is_among};
use crate::{
    catalog::{Exposure, IngressConfig, PathMatch, RouteConfig},
    contract::Trigger,
};

pub(super) fn of_ingress_config(
    settings: &RouteSettings,
    trigger: &Trigger,
    config: &IngressConfig,
) -> Result<Value, RouteError> {
    let (host, path) = match (config.host.as_str(), config.path.as_str()) {
        ("", _) | (_, "") => (trigger.host.as_str(), trigger.path.template()),
        both => both,
    };
    let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
    let secret = Some(config.tls_secret.as_str()).filter(|name| !name.is_empty());
    let tls_hosts = Vec::from_iter(host_name(&config.host).or(host_name(host)));
    Ok(json!({
        "rules": rules(settings, host_name(host).as_slice(), "ImplementationSpecific", &path),
        "tls": tls(settings, "spec.ingressconfig", secret, &tls_hosts)?,
    }))
}

pub(super) fn of_route_config(
    settings: &RouteSettings,
    config: &RouteConfig,
    exposure: &Exposure,
) -> Result<Value, RouteError> {
    let (path_type, path) = match exposure.path.to_match(str::to_owned) {
        PathMatch::Exact(path) => ("Exact", path),
        PathMatch::Prefix(path) => ("Prefix", path),
        // A controller that takes this for plain text matches nothing, which is safer than a shorter prefix.
        PathMatch::Regex(expression) => ("ImplementationSpecific", expression + "$"),
    };
    Ok(json!({
        "rules": rules(settings, &exposure.hostnames, path_type, &path),
        "tls": tls(settings, "spec.routeConfig", config.tls_secret.as_deref(), &exposure.hostnames)?,
    }))
}

/// With no `hosts`, the one rule is for any.
fn rules(settings: &RouteSettings, hosts: &[String], path_type: &str, path: &str) -> Value {
    let (service, port) = &settings.service;
    let backend = json!({"service": {"name": service, "port": {"number": port}}});
    let http = json!({"paths": [{"path": path, "pathType": path_type, "backend": backend}]});
    if hosts.is_empty() {
        json!([{"http": http}])
    } else {
        hosts.iter().map(|host| json!({"host": host, "http": http})).collect()
    }
}

fn tls(
    settings: &RouteSettings,
    field: &'static str,
    secret: Option<&str>,
    hosts: &[String],
) -> Result<Value, RouteError> {
    let Some(secret) = secret else { return Ok(Value::Null) };
    if is_own_secret(settings, secret) || !is_among(&settings.ingresses.tls_secrets, secret) {
        return Err(RouteError::ForbiddenSecret(field, secret.to_owned()));
    }
    Ok(json!([{"secretName": secret, "hosts": (!hosts.is_empty()).then_some(hosts)}]))
}

/// Whether the Secret is one of Tapline's or Fission's own. If an Ingress named it, an ingress controller would
/// serve with its key, and cert-manager would overwrite it.
fn is_own_secret(settings: &RouteSettings, name: &str) -> bool {
    let in_release = settings.service.0.strip_suffix("router").and_then(|release| name.strip_prefix(release));
    matches!(in_release, Some("ca" | "executor-tls" | "router-tls" | "admin-tls"))
        || name.strip_suffix("-loader") == Some(&settings.installation.instance)
        || name.starts_with("fission-internal-auth")
}

/// `None` for any host. A trigger's host may have a port, and an Ingress's may not.
fn host_name(host: &str) -> Option<String> {
    host.split(':').next().filter(|name| !matches!(*name, "" | "*")).map(str::to_ascii_lowercase)
}
