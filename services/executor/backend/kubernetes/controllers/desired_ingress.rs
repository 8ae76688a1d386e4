//! Builds the Ingress that a trigger asks for, and compares it with the stored one.

use glob::Pattern;
use k8s_openapi::api::networking::v1::Ingress;
use serde_json::{Value, json};

use crate::{
    catalog::IngressConfig,
    contract::{Key, Trigger},
    kubernetes::{Installation, Labels, labels},
};

/// The annotation with the trigger's `namespace/name`, which a label could not hold in full.
pub(super) const TRIGGER: &str = "tapline.io/trigger";
/// Lists the annotations that came from the trigger, so that an update leaves an ingress controller's own alone.
const COPIED: &str = "tapline.io/annotations";
const MAX_PREFIX_BYTES: usize = 50;

#[derive(Clone)]
pub(crate) struct IngressSettings {
    pub installation: Installation,
    /// The router's Service and its port.
    pub service: (String, u16),
    /// The annotations and TLS Secrets that a trigger may use.
    pub annotations: Vec<Pattern>,
    pub tls_secrets: Vec<Pattern>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum IngressError {
    #[error("spec.ingressconfig.annotations may not have {0:?}")]
    ForbiddenAnnotation(String),
    #[error("spec.ingressconfig.tls may not be {0:?}")]
    ForbiddenSecret(String),
    #[error(transparent)]
    Invalid(#[from] serde_json::Error),
}

impl IngressSettings {
    pub(super) fn name(&self, trigger: &Key) -> String {
        let instance = &self.installation.instance;
        let prefix = format!("{instance}-{}-{}", trigger.namespace, trigger.name);
        labels::object_name(&prefix, MAX_PREFIX_BYTES, &format!("{instance} {trigger}"))
    }

    pub(super) fn ingress(&self, trigger: &Trigger, config: &IngressConfig) -> Result<Ingress, IngressError> {
        self.check_allowed(config)?;
        let (host, path) = match (config.host.as_str(), config.path.as_str()) {
            ("", _) | (_, "") => (trigger.host.as_str(), trigger.path.template()),
            both => both,
        };
        let (service, port) = &self.service;
        let path = json!({
            "path": format!("/{}", path.strip_prefix('/').unwrap_or(path)),
            "pathType": "ImplementationSpecific",
            "backend": {"service": {"name": service, "port": {"number": port}}},
        });
        let hosts = host_name(&config.host).or(host_name(host)).map(|host| [host]);
        let tls = (!config.tls_secret.is_empty()).then(|| json!([{"secretName": config.tls_secret, "hosts": hosts}]));

        let function = if let [(only, _)] = &trigger.functions[..] { only.as_str() } else { "" };
        let mut labels = self.installation.labels();
        labels.extend(labels::from_pairs([
            ("triggerName", trigger.key.name.as_str()),
            ("triggerNamespace", trigger.key.namespace.as_str()),
            ("functionName", function),
        ]));
        let mut annotations = config.annotations.clone();
        annotations.insert(COPIED.into(), config.annotations.keys().cloned().collect::<Vec<_>>().join(","));
        annotations.insert(TRIGGER.into(), trigger.key.to_string());
        let ingress = json!({
            "metadata": {"name": self.name(&trigger.key), "labels": labels, "annotations": annotations},
            "spec": {"rules": [{"host": host_name(host), "http": {"paths": [path]}}], "tls": tls},
        });
        Ok(serde_json::from_value(ingress)?)
    }

    fn check_allowed(&self, config: &IngressConfig) -> Result<(), IngressError> {
        let is_among = |patterns: &[Pattern], text: &str| patterns.iter().any(|pattern| pattern.matches(text));
        let is_refused = |name: &&String| name.starts_with("tapline.io/") || !is_among(&self.annotations, name);
        if let Some(name) = config.annotations.keys().find(is_refused) {
            return Err(IngressError::ForbiddenAnnotation(name.clone()));
        }
        let secret = &config.tls_secret;
        if !secret.is_empty() && (self.is_own_secret(secret) || !is_among(&self.tls_secrets, secret)) {
            return Err(IngressError::ForbiddenSecret(secret.clone()));
        }
        Ok(())
    }

    /// Whether the Secret is one of Tapline's or Fission's own. If an Ingress named it, an ingress controller would
    /// serve with its key, and cert-manager would overwrite it.
    fn is_own_secret(&self, name: &str) -> bool {
        let in_release = self.service.0.strip_suffix("router").and_then(|release| name.strip_prefix(release));
        matches!(in_release, Some("ca" | "executor-tls" | "router-tls" | "admin-tls"))
            || name.strip_suffix("-loader") == Some(&self.installation.instance)
            || name.starts_with("fission-internal-auth")
    }
}

/// `None` for any host. A trigger's host may have a port, and an Ingress's may not.
fn host_name(host: &str) -> Option<String> {
    host.split(':').next().filter(|name| !matches!(*name, "" | "*")).map(str::to_ascii_lowercase)
}

/// The merge patch that turns `stored` into `wanted`, if they differ. What others have added stays.
pub(super) fn difference(stored: &Ingress, wanted: &Ingress) -> Option<Value> {
    let has = |stored: &Option<Labels>, wanted: &Option<Labels>| {
        wanted.iter().flatten().all(|(name, value)| stored.as_ref().and_then(|all| all.get(name)) == Some(value))
    };
    let spec = stored.spec.as_ref()?;
    let wanted_spec = wanted.spec.as_ref()?;
    if has(&stored.metadata.labels, &wanted.metadata.labels)
        && has(&stored.metadata.annotations, &wanted.metadata.annotations)
        && (&spec.rules, &spec.tls) == (&wanted_spec.rules, &wanted_spec.tls)
    {
        return None;
    }
    let copied = labels::annotation(&stored.metadata, COPIED).unwrap_or_default().split_terminator(',');
    let mut annotations: serde_json::Map<_, _> = copied.map(|name| (name.to_owned(), Value::Null)).collect();
    annotations.extend(wanted.metadata.annotations.iter().flatten().map(|(name, value)| (name.clone(), json!(value))));
    let version = &stored.metadata.resource_version;
    let labels = &wanted.metadata.labels;
    Some(json!({
        "metadata": {"resourceVersion": version, "labels": labels, "annotations": annotations},
        "spec": {"rules": wanted_spec.rules, "tls": wanted_spec.tls},
    }))
}
