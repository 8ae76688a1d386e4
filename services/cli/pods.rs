//! The executor's flags for pods on Kubernetes.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow};
use clap::Args;
use k8s_openapi::{
    api::core::v1::{PodSpec, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};

use super::flags::{Expected, boolean, fission_variable};
use crate::{
    catalog::Scope,
    contract::Namespace,
    executor::backend::{
        Backend,
        kubernetes::{Config, KubernetesBackend, Settings, UnsafeSpecs},
    },
    kubernetes::{Installation, parse_quantity},
};

const DEFAULT_FETCHER_IMAGE: &str = concat!("tapline:", env!("CARGO_PKG_VERSION"));

type Resources = BTreeMap<String, Quantity>;

#[derive(Args)]
#[command(next_help_heading = "Pods on Kubernetes")]
pub(super) struct Pods {
    /// Where the executor keeps its key, its Lease and its list of routers [default: POD_NAMESPACE, or the client's]
    #[arg(long, env = "TAPLINE_OWN_NAMESPACE", value_name = "NAMESPACE", value_parser = dns_label)]
    own_namespace: Option<String>,
    /// This installation's name, in the names and labels of all that it makes
    #[arg(long, env = "TAPLINE_INSTANCE", value_name = "NAME", default_value = "tapline", value_parser = dns_label)]
    instance: String,
    /// Tapline's own image, for the sidecar
    #[arg(long, env = "TAPLINE_FETCHER_IMAGE", value_name = "IMAGE", default_value = DEFAULT_FETCHER_IMAGE)]
    fetcher_image: String,
    /// For function pods: Always, IfNotPresent or Never [default: RUNTIME_IMAGE_PULL_POLICY, or IfNotPresent]
    #[arg(long, env = "TAPLINE_IMAGE_PULL_POLICY", value_name = "POLICY", value_parser = pull_policy)]
    image_pull_policy: Option<String>,
    /// The sidecar's requests; empty for none [default: FETCHER_MINCPU and FETCHER_MINMEM, or cpu=10m,memory=16Mi]
    #[arg(long, env = "TAPLINE_FETCHER_REQUESTS", value_name = "RESOURCES", value_parser = resources)]
    fetcher_requests: Option<Resources>,
    /// The sidecar's limits [default: FETCHER_MAXCPU and FETCHER_MAXMEM, or none]
    #[arg(long, env = "TAPLINE_FETCHER_LIMITS", value_name = "RESOURCES", value_parser = resources)]
    fetcher_limits: Option<Resources>,
    /// A pod spec, in YAML, to merge into every function pod
    #[arg(long, env = "TAPLINE_POD_SPEC", value_name = "FILE")]
    pod_spec: Option<PathBuf>,
    /// Where functions can call the router; they get it as FISSION_ROUTER_URL
    #[arg(long, env = "TAPLINE_ROUTER_URL", value_name = "URL", value_parser = router_url)]
    router_url: Option<String>,
    /// Where Fission's own components run, if they do; downloads are signed only for the storagesvc there
    #[arg(long, env = "TAPLINE_FISSION_NAMESPACE", value_name = "NAMESPACE", default_value = "fission", value_parser = dns_label)]
    pub fission_namespace: String,
    /// Make an Environment's pool when it is first used
    #[arg(long, env = "TAPLINE_LAZY_POOLS", value_name = "BOOL", value_parser = boolean, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    lazy_pools: bool,
    /// What to do when a tenant asks for hostPath, privileged, a service account or the like [default: refuse, or warn
    /// in an installation that is older than this flag]
    #[arg(long, env = "TAPLINE_UNSAFE_POD_SPECS", value_name = "ACTION")]
    unsafe_pod_specs: Option<UnsafeSpecs>,
    /// Delay the end of a container function with its image's own `sleep`, as Kubernetes before 1.30 needs
    #[arg(long, env = "TAPLINE_EXEC_SLEEP", value_name = "BOOL", value_parser = boolean, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    exec_sleep: bool,
    /// Create the service account of Fission's builders in each namespace that has an Environment
    #[arg(long, env = "TAPLINE_BUILDER_ACCOUNTS", value_name = "BOOL", value_parser = boolean, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    builder_accounts: bool,
}

impl Pods {
    pub fn installation(&self, client: &kube::Client) -> anyhow::Result<Installation> {
        let namespace = or_variable(&self.own_namespace, "POD_NAMESPACE", dns_label)?;
        let namespace = Namespace::new(namespace.as_deref().unwrap_or(client.default_namespace()))?;
        Ok(Installation { instance: self.instance.clone(), namespace })
    }

    pub fn fission_namespace(&self) -> anyhow::Result<Namespace> {
        Ok(Namespace::new(&self.fission_namespace)?)
    }

    pub async fn backend(
        &self,
        client: kube::Client,
        scope: &Scope,
        insecure_registries: &[String],
    ) -> anyhow::Result<Arc<dyn Backend>> {
        let storage_secret = env::var_os("FISSION_INTERNAL_AUTH_SECRET").filter(|secret| !secret.is_empty());
        let config = Config {
            installation: self.installation(&client)?,
            namespaces: scope.workload_namespaces(),
            settings: self.settings()?,
            lazy_pools: self.lazy_pools,
            builder_accounts: self.builder_accounts,
            storage_secret: storage_secret.map(|secret| secret.into_encoded_bytes()),
            storage_namespace: self.fission_namespace()?,
            insecure_registries: insecure_registries.to_vec(),
        };
        Ok(Arc::new(KubernetesBackend::connect(client, config).await?))
    }

    fn settings(&self) -> anyhow::Result<Settings> {
        let pull_policy = or_variable(&self.image_pull_policy, "RUNTIME_IMAGE_PULL_POLICY", pull_policy)?;
        let requests = [("cpu", "FETCHER_MINCPU", Some("10m")), ("memory", "FETCHER_MINMEM", Some("16Mi"))];
        let limits = [("cpu", "FETCHER_MAXCPU", None), ("memory", "FETCHER_MAXMEM", None)];
        Ok(Settings {
            fetcher_image: self.fetcher_image.clone(),
            pull_policy: pull_policy.unwrap_or_else(|| "IfNotPresent".into()),
            fetcher_resources: ResourceRequirements {
                requests: or_variables(&self.fetcher_requests, requests)?,
                limits: or_variables(&self.fetcher_limits, limits)?,
                claims: None,
            },
            patch: self.pod_spec.as_deref().map(read_pod_spec).transpose()?,
            loader_key: String::new(),
            unsafe_specs: self.unsafe_pod_specs,
            exec_sleep: self.exec_sleep,
            router_url: self.router_url.clone(),
        })
    }
}

/// The value of a flag, or else that of the Fission variable that means the same.
fn or_variable(
    flag: &Option<String>,
    variable: &str,
    parse: fn(&str) -> Result<String, Expected>,
) -> anyhow::Result<Option<String>> {
    if flag.is_some() { Ok(flag.clone()) } else { fission_variable(variable, parse) }
}

/// The resources of a flag, or else each resource from its Fission variable or its default.
fn or_variables(
    flag: &Option<Resources>,
    variables: [(&str, &str, Option<&str>); 2],
) -> anyhow::Result<Option<Resources>> {
    let mut all = flag.clone().unwrap_or_default();
    for (resource, variable, default) in variables.into_iter().filter(|_| flag.is_none()) {
        let value = fission_variable(variable, amount)?.or(default.map(|default| Quantity(default.into())));
        all.extend(value.map(|value| (resource.into(), value)));
    }
    Ok(Some(all).filter(|all| !all.is_empty()))
}

fn read_pod_spec(path: &Path) -> anyhow::Result<PodSpec> {
    let read = || {
        let value: serde_json::Value = serde_saphyr::from_str(&fs::read_to_string(path)?)?;
        let spec: Option<PodSpec> = serde_path_to_error::deserialize(value).map_err(|error| anyhow!("{error}"))?;
        anyhow::Ok(spec.unwrap_or_default())
    };
    read().with_context(|| format!("--pod-spec {}", path.display()))
}

pub(super) fn dns_label(text: &str) -> Result<String, Expected> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let is_valid = is_plain && (1..=63).contains(&text.len()) && text.trim_matches('-') == text;
    is_valid.then(|| text.into()).ok_or(Expected("up to 63 lower-case letters, digits and inner dashes"))
}

/// Drops a last slash, so that a function can append a path.
fn router_url(text: &str) -> Result<String, Expected> {
    let uri = text.parse::<http::Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    uri.map(|_| text.trim_end_matches('/').into()).ok_or(Expected("a URL such as http://tapline-router.tapline"))
}

fn pull_policy(text: &str) -> Result<String, Expected> {
    let is_valid = ["Always", "IfNotPresent", "Never"].contains(&text);
    is_valid.then(|| text.into()).ok_or(Expected("Always, IfNotPresent or Never"))
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum ResourceError {
    #[error("expected a list such as cpu=10m,memory=16Mi")]
    NotAList,
    #[error("{0:?} is no quantity such as 10m or 16Mi")]
    NotAQuantity(String),
}

fn amount(text: &str) -> Result<Quantity, ResourceError> {
    parse_quantity(text).map(|_| Quantity(text.into())).ok_or_else(|| ResourceError::NotAQuantity(text.into()))
}

/// A resource with an empty amount is left unset.
fn resources(text: &str) -> Result<Resources, ResourceError> {
    let mut all = Resources::new();
    for pair in text.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or(ResourceError::NotAList)?;
        if !value.is_empty() {
            all.insert(name.into(), amount(value)?);
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resources_are_checked_and_may_be_unset() {
        assert_eq!(resources("cpu=,memory=16Mi"), Ok([("memory".into(), Quantity("16Mi".into()))].into()));
        assert_eq!(resources(""), Ok(Resources::new()));
        for bad in ["cpu", "=1", "memory=16MB", "cpu=-1", "cpu=inf"] {
            assert!(resources(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_bad_pod_spec_is_named_with_its_field() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "nodeSelector: {disk: ssd}").unwrap();
        assert_eq!(read_pod_spec(file.path()).unwrap().node_selector.unwrap()["disk"], "ssd");
        fs::write(&file, "tolerations: 3").unwrap();
        let error = format!("{:#}", read_pod_spec(file.path()).unwrap_err());
        assert!(error.contains(file.path().to_str().unwrap()) && error.contains("tolerations"), "{error}");
    }
}
