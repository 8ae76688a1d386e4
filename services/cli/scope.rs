//! The flags that say which namespaces are served.

use std::collections::BTreeSet;

use anyhow::bail;
use clap::{Args, ValueEnum};
use tracing::warn;

use super::{flags::fission_variable, pods::dns_label};
use crate::{
    catalog::{self, Namespaces, Tenancy},
    contract::Namespace,
};

type Names = BTreeSet<Namespace>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum TenancyMode {
    Static,
    Dynamic,
    Cluster,
}

#[derive(Args)]
pub(super) struct Scope {
    /// Serve only these namespaces [default: FISSION_DEFAULT_NAMESPACE and FISSION_RESOURCE_NAMESPACES, or all]
    #[arg(long, env = "TAPLINE_NAMESPACES", value_name = "A,B", value_parser = names)]
    namespaces: Option<Names>,
    /// Serve the namespaces whose labels match this selector, such as tenant=true
    #[arg(long, env = "TAPLINE_NAMESPACE_SELECTOR", value_name = "LABELS", conflicts_with = "namespaces")]
    namespace_selector: Option<String>,
    /// Also serve namespaces with a FissionTenant or fission.io/enabled=true (dynamic), or all that have not opted out
    /// (cluster) [default: FISSION_TENANCY_MODE, or static]
    #[arg(long, env = "TAPLINE_TENANCY", value_name = "MODE")]
    tenancy: Option<TenancyMode>,
    /// Where the pods of the namespace `default` go [default: FISSION_FUNCTION_NAMESPACE]
    #[arg(long, env = "TAPLINE_FUNCTION_NAMESPACE", value_name = "NAMESPACE", value_parser = name)]
    function_namespace: Option<Namespace>,
    /// Served namespaces whose Environments any function may use
    #[arg(long, env = "TAPLINE_SHARED_NAMESPACES", value_name = "A,B", value_parser = names)]
    shared_namespaces: Option<Names>,
}

impl Scope {
    pub fn resolve(&self) -> anyhow::Result<catalog::Scope> {
        // An empty value is refused, since taking it for "all" would widen the scope by accident.
        let namespaces = match (&self.namespaces, &self.namespace_selector) {
            (Some(listed), _) if listed.is_empty() => bail!("--namespaces is empty; leave it out to serve all"),
            (Some(listed), _) => Namespaces::Listed(listed.clone()),
            (_, Some(labels)) if labels.trim().is_empty() => {
                bail!("--namespace-selector is empty; leave it out to serve all")
            }
            (_, Some(labels)) => Namespaces::Matching(labels.clone()),
            (None, None) => fission_namespaces()?,
        };
        let namespaces = self.with_tenants(namespaces)?;
        let shared = self.shared_namespaces.clone().unwrap_or_default();
        if let Namespaces::Listed(listed) = &namespaces
            && let Some(stray) = shared.difference(listed).next()
        {
            bail!("--shared-namespaces names {stray}, which is not among the namespaces that are served");
        }
        let function_namespace = match &self.function_namespace {
            Some(namespace) => Some(namespace.clone()),
            None => fission_variable("FISSION_FUNCTION_NAMESPACE", name)?,
        };
        Ok(catalog::Scope { namespaces, function_namespace, shared })
    }

    fn with_tenants(&self, namespaces: Namespaces) -> anyhow::Result<Namespaces> {
        let inherited = |text: &str| TenancyMode::from_str(text, true).or(Err("expected static, dynamic or cluster"));
        let mode = match self.tenancy {
            Some(mode) => mode,
            None => fission_variable("FISSION_TENANCY_MODE", inherited)?.unwrap_or(TenancyMode::Static),
        };
        let listed = match namespaces {
            _ if mode == TenancyMode::Static => return Ok(namespaces),
            // The executor's rights may go no further than its flags, so Fission's variable does not widen them.
            _ if self.tenancy.is_none() && (self.namespaces.is_some() || self.namespace_selector.is_some()) => {
                warn!("FISSION_TENANCY_MODE has no effect beside --namespaces or --namespace-selector; see --tenancy");
                return Ok(namespaces);
            }
            Namespaces::Matching(_) => bail!("--namespace-selector cannot be used with a --tenancy other than static"),
            Namespaces::Listed(listed) => listed,
            _ => Names::new(),
        };
        Ok(Namespaces::Tenants(Tenancy { is_cluster_mode: mode == TenancyMode::Cluster, listed, system: Names::new() }))
    }
}

fn fission_namespaces() -> anyhow::Result<Namespaces> {
    let mut listed = fission_variable("FISSION_RESOURCE_NAMESPACES", names)?.unwrap_or_default();
    listed.extend(fission_variable("FISSION_DEFAULT_NAMESPACE", name)?);
    Ok(if listed.is_empty() { Namespaces::All } else { Namespaces::Listed(listed) })
}

fn names(text: &str) -> Result<Names, InvalidNamespace> {
    text.split(',').map(str::trim).filter(|each| !each.is_empty()).map(name).collect()
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no namespace: expected 1 to 63 lower-case letters, digits or '-'")]
struct InvalidNamespace(String);

fn name(text: &str) -> Result<Namespace, InvalidNamespace> {
    dns_label(text).ok().and_then(|name| Namespace::new(name).ok()).ok_or_else(|| InvalidNamespace(text.into()))
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};

    use super::*;

    fn resolve(flags: &str) -> anyhow::Result<catalog::Scope> {
        let command = Scope::augment_args(Command::new("executor").no_binary_name(true));
        Scope::from_arg_matches(&command.try_get_matches_from(flags.split(' '))?)?.resolve()
    }

    #[test]
    fn pods_of_default_go_to_the_function_namespace() {
        let scope = resolve("--namespaces=default,a, --function-namespace=pods --shared-namespaces=a").unwrap();
        assert_eq!(scope.workload_namespaces(), names("a,pods").ok());
        assert_eq!(resolve("--namespace-selector=tenant=true").unwrap().workload_namespaces(), None);
        assert_eq!(resolve("--tenancy=dynamic --namespaces=a").unwrap().workload_namespaces(), None);
    }

    #[test]
    fn a_scope_that_cannot_be_meant_is_refused() {
        for (flags, cause) in [
            ("--namespaces=", "--namespaces is empty"),
            ("--namespace-selector=", "--namespace-selector is empty"),
            ("--namespaces=a/b", "is no namespace"),
            ("--namespaces=a --namespace-selector=b", "cannot be used with"),
            ("--tenancy=cluster --namespace-selector=b", "cannot be used with"),
            ("--namespaces=a --shared-namespaces=b", "names b"),
        ] {
            let error = resolve(flags).unwrap_err().to_string();
            assert!(error.contains(cause), "{flags}: {error}");
        }
    }
}
