//! What the catalog reads from the API server: one kind of object at a time, by a watch or by a list.

use std::{fmt, time::Duration};

use kube::{Api, Client, api::ListParams, runtime::watcher::Config};
use serde_json::Value;

use super::document::Document;
use crate::{
    catalog::{
        Namespaces,
        objects::{Id, Kind, Object, Version},
        snapshot::Written,
    },
    contract::Namespace,
    kubernetes::{ApiError, api},
};

const KINDS: [Kind; 9] = [
    Kind::Environment,
    Kind::Package,
    Kind::Function,
    Kind::FunctionVersion,
    Kind::Alias,
    Kind::Trigger,
    Kind::TimeTrigger,
    Kind::Secret,
    Kind::ConfigMap,
];
/// Leaves out the types of Secret that are many or large, and that no function should read.
const SECRET_SELECTOR: &str =
    "type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token,type!=bootstrap.kubernetes.io/token";
/// A page is in memory all at once, and takes about ten times the room of its text.
const PAGE_SIZE: u32 = 100;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// One kind, in one namespace or in all.
    Objects(Kind, Option<Namespace>),
    /// The namespaces that match a selector.
    Namespaces(String),
    /// All namespaces, for the label with which they opt in or out.
    NamespaceLabels,
    Tenants,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |kind: &Kind| format!("{}{}", kind.name(), if *kind == Kind::Alias { "es" } else { "s" });
        match self {
            Self::Objects(kind, Some(namespace)) => write!(f, "{} in the namespace {namespace}", plural(kind)),
            Self::Objects(kind, None) => write!(f, "{} in all namespaces", plural(kind)),
            Self::Namespaces(selector) => write!(f, "the namespaces that match {selector:?}"),
            Self::NamespaceLabels => f.write_str("namespaces"),
            Self::Tenants => f.write_str("FissionTenants"),
        }
    }
}

/// All that must be watched. A selector only filters cluster-wide watches, so their number does not grow with tenants.
pub(super) fn sources(namespaces: &Namespaces) -> Vec<Source> {
    match namespaces {
        Namespaces::All => sources_in(None).collect(),
        Namespaces::Matching(selector) => sources_in(None).chain([Source::Namespaces(selector.clone())]).collect(),
        Namespaces::Tenants(_) => sources_in(None).chain([Source::NamespaceLabels, Source::Tenants]).collect(),
        Namespaces::Listed(listed) => listed.iter().flat_map(|namespace| sources_in(Some(namespace))).collect(),
    }
}

pub(super) fn sources_in(namespace: Option<&Namespace>) -> impl Iterator<Item = Source> {
    KINDS.into_iter().map(move |kind| Source::Objects(kind, namespace.cloned()))
}

impl Source {
    /// The data of Secrets and ConfigMaps can be large, and is fetched only for those that functions name.
    pub fn is_metadata_only(&self) -> bool {
        matches!(self, Self::Objects(Kind::Secret | Kind::ConfigMap, _) | Self::Namespaces(_))
    }

    /// Whether a cluster may lack the kind's definition, as one with an older Fission's CRDs does.
    pub fn is_optional(&self) -> bool {
        *self == Self::Tenants || self.is_dispensable()
    }

    /// Whether functions are served without the kind, if it is not defined or may not be read.
    pub fn is_dispensable(&self) -> bool {
        matches!(self, Self::Objects(Kind::FunctionVersion | Kind::Alias | Kind::TimeTrigger, _))
    }

    pub fn api<const METADATA_ONLY: bool>(&self, client: &Client) -> Api<Document<METADATA_ONLY>> {
        let (group, kind, namespace) = match self {
            Self::Objects(kind @ (Kind::Secret | Kind::ConfigMap), namespace) => ("", kind.name(), namespace),
            Self::Objects(kind, namespace) => ("fission.io", kind.name(), namespace),
            Self::Namespaces(_) | Self::NamespaceLabels => ("", "Namespace", &None),
            Self::Tenants => ("fission.io", "FissionTenant", &None),
        };
        api::dynamic(client, group, kind, namespace.as_ref())
    }

    pub fn config(&self) -> Config {
        let config = Config::default().page_size(PAGE_SIZE);
        match self {
            Self::Objects(Kind::Secret, _) => config.fields(SECRET_SELECTOR),
            Self::Objects(..) | Self::NamespaceLabels | Self::Tenants => config,
            Self::Namespaces(selector) => config.labels(selector),
        }
    }
}

/// Lists once what a watch with `config` would select, and passes each document to `each`.
pub(super) async fn list<const METADATA_ONLY: bool>(
    api: Api<Document<METADATA_ONLY>>,
    config: Config,
    mut each: impl FnMut(Value),
) -> Result<(), ApiError> {
    let Config { label_selector, field_selector, .. } = config;
    let params = ListParams { label_selector, field_selector, ..ListParams::default() }.limit(PAGE_SIZE);
    api::list_paged(&api, params, PAGE_TIMEOUT, |document| each(document.body)).await
}

/// A Secret or ConfigMap with its data, or `None` if it is gone.
pub(super) type Fetched = Result<Option<(Version, Object, Written)>, ApiError>;

/// Reads one Secret or ConfigMap. It lists by name, so that the executor needs no permission to `get`.
pub(super) async fn fetch(client: Client, id: Id) -> Fetched {
    let source = Source::Objects(id.kind, Some(id.key.namespace.clone()));
    let mut fields = vec![format!("metadata.name={}", id.key.name)];
    fields.extend(source.config().field_selector);
    let mut found = None;
    list(source.api::<false>(&client), Config::default().fields(&fields.join(",")), |it| found = Some(it)).await?;
    let Some(document) = found else { return Ok(None) };
    let version = Version::read(id.kind, &document).map_err(|_| ApiError::Undecodable)?;
    let object = Object::parse(&id, &document).unwrap_or_else(|error| Object::Undecodable(error.to_string()));
    Ok(Some((version, object, Written::of(id.kind, &document))))
}
