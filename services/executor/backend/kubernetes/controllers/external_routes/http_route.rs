//! Builds the spec of a trigger's HTTPRoute, and reads what its Gateways say of it.
//!
//! The spec has every field that the API server would give a default, so that it equals the stored one.

use http::Method;
use kube::api::DynamicObject;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use super::settings::{GatewaySettings, RouteError, RouteSettings, is_among};
use crate::catalog::{Exposure, METHODS, ParentRef, PathMatch, RouteConfig};

/// A Gateway matches the path as it was sent, in which these are encoded.
const ENCODED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'[')
    .add(b'\\')
    .add(b']')
    .add(b'^')
    .add(b'`')
    .add(b'|');

pub(super) fn spec(
    settings: &RouteSettings,
    config: &RouteConfig,
    exposure: &Exposure,
    methods: &[Method],
) -> Result<Value, RouteError> {
    let (path_type, path) = match exposure.path.to_match(|text| utf8_percent_encode(text, ENCODED).to_string()) {
        PathMatch::Exact(path) => ("Exact", path),
        PathMatch::Prefix(path) => ("PathPrefix", path),
        // Some Gateways anchor an expression by themselves, and some do not.
        PathMatch::Regex(expression) => ("RegularExpression", format!("^{expression}$")),
    };
    let path = json!({"type": path_type, "value": path});
    let matches = if methods.len() == METHODS.len() {
        json!([{"path": path}])
    } else {
        methods.iter().map(|method| json!({"path": path, "method": method.as_str()})).collect()
    };
    let (service, port) = &settings.service;
    let backend = json!({"group": "", "kind": "Service", "name": service, "port": port, "weight": 1});
    Ok(json!({
        "parentRefs": parents(settings, config)?,
        "hostnames": (!exposure.hostnames.is_empty()).then_some(&exposure.hostnames),
        "rules": [{"matches": matches, "backendRefs": [backend]}],
    }))
}

/// A Gateway trusts an HTTPRoute by its namespace, which is the router's and not the tenant's. So the tenant's choice
/// of Gateways is checked here.
fn parents(settings: &RouteSettings, config: &RouteConfig) -> Result<Vec<Value>, RouteError> {
    let GatewaySettings { default_parent, parents: allowed, .. } = &settings.gateway;
    let own_namespace = settings.installation.namespace.as_str();
    let gateway = |it: &ParentRef| format!("{}/{}", it.namespace.as_deref().unwrap_or(own_namespace), it.name);
    let is_refused =
        |name: &String| !is_among(allowed, name) && default_parent.as_ref().map(gateway).as_ref() != Some(name);
    if let Some(name) = config.parents.iter().map(gateway).find(is_refused) {
        return Err(RouteError::ForbiddenParent(name));
    }
    let parents = if config.parents.is_empty() { default_parent.as_slice() } else { &config.parents };
    if parents.is_empty() {
        return Err(RouteError::NoParent);
    }
    let reference = |ParentRef { name, namespace, section_name, port }: &ParentRef| {
        json!({
            "group": "gateway.networking.k8s.io",
            "kind": "Gateway",
            "name": name,
            "namespace": namespace,
            "sectionName": section_name,
            "port": port,
        })
    };
    Ok(parents.iter().map(reference).collect())
}

/// Why a Gateway does not serve the current version of the HTTPRoute, if one has said so.
pub(super) fn rejection(route: &DynamicObject) -> Option<String> {
    route.data["status"]["parents"].as_array()?.iter().find_map(|parent| {
        let condition = parent["conditions"].as_array()?.iter().find(|it| {
            (it["type"] == "Accepted" || it["type"] == "ResolvedRefs")
                && it["status"] == "False"
                && it["observedGeneration"].as_i64().is_none_or(|seen| Some(seen) == route.metadata.generation)
        })?;
        let gateway = parent["parentRef"]["name"].as_str()?;
        let reason = condition["reason"].as_str()?;
        Some(format!("the Gateway {gateway} rejects the HTTPRoute with {reason}: {}", condition["message"].as_str()?))
    })
}
