//! What the executor tells a fetcher to load, as JSON.
//!
//! Pods outlive an upgrade, so fields are only ever added, and unknown ones are ignored. What differs between two
//! sendings of one order, such as a signature or a trace context, belongs in the request's headers.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::{
    catalog::{Archive, Code, DataSet, Environment, Variables},
    contract::{FunctionMeta, Generation, Key, Name, Namespace, ResourceVersion, Revision, Uid},
};

pub(super) const ORDER_PATH: &str = "/v1/order";
pub(super) const MAX_ORDER_BYTES: usize = 16 << 20;
/// The status which says that another pod would do no better.
pub(super) const FUNCTION_FAILED: StatusCode = StatusCode::UNPROCESSABLE_ENTITY;
/// A header of the answer: how long the files took, if they were all written.
pub(super) const FETCH_MICROS: &str = "tapline-fetch-micros";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum OrderError {
    /// This pod is bad, and another may serve.
    #[error("{0}")]
    Pod(String),
    /// The function does not load.
    #[error("{0}")]
    Function(String),
}

#[derive(Serialize, Deserialize)]
struct Order {
    pod_uid: String,
    function: Object,
    uid: String,
    resource_version: String,
    generation: i64,
    environment: Object,
    environment_revision: String,
    environment_version: u8,
    keep_archive: bool,
    package: Package,
    entry_point: String,
    secrets: Vec<Files>,
    config_maps: Vec<Files>,
}

#[derive(Serialize, Deserialize)]
struct Object {
    namespace: String,
    name: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Package {
    Base64(String),
    Download { url: String, sha256: Option<String> },
}

#[derive(Serialize, Deserialize)]
struct Files {
    object: Object,
    base64: BTreeMap<String, String>,
}

pub(super) fn encode(pod: &Uid, function: &FunctionMeta, code: &Code) -> anyhow::Result<Bytes> {
    let object = |key: &Key| Object { namespace: key.namespace.to_string(), name: key.name.to_string() };
    let files = |set: &Arc<DataSet>| Files {
        object: object(&set.key),
        base64: set.entries.iter().map(|(name, value)| (name.clone(), BASE64_STANDARD.encode(value))).collect(),
    };
    let order = serde_json::to_vec(&Order {
        pod_uid: pod.to_string(),
        function: object(function.key()),
        uid: function.uid().to_string(),
        resource_version: function.resource_version().to_string(),
        generation: function.generation().get(),
        environment: object(&code.environment.key),
        environment_revision: code.environment.revision.to_string(),
        environment_version: code.environment.version,
        keep_archive: code.environment.keep_archive,
        package: match &code.archive {
            Archive::Literal(bytes) => Package::Base64(BASE64_STANDARD.encode(bytes)),
            Archive::Url { url, sha256 } => Package::Download { url: url.clone(), sha256: sha256.clone() },
            Archive::File(_) | Archive::Tree(_) => bail!("a pod cannot load files of the executor's machine"),
        },
        entry_point: code.entry_point.clone(),
        secrets: code.secrets.iter().map(files).collect(),
        config_maps: code.config_maps.iter().map(files).collect(),
    })?;
    ensure!(
        order.len() <= MAX_ORDER_BYTES,
        "the package's literal, the Secrets and the ConfigMaps take more than {MAX_ORDER_BYTES} bytes in base64"
    );
    Ok(order.into())
}

pub(super) fn decode(bytes: &[u8], pod: &Uid) -> anyhow::Result<(FunctionMeta, Code)> {
    // The parser's own words could quote a secret.
    let order: Order = serde_json::from_slice(bytes).ok().context("the order is not one that this version reads")?;
    ensure!(order.pod_uid == pod.as_str(), "the order is for another pod");
    let function = FunctionMeta::new(
        Namespace::new(order.function.namespace)?,
        Name::new(order.function.name)?,
        Uid::new(order.uid)?,
        ResourceVersion::new(order.resource_version)?,
        Generation::new(order.generation)?,
    );
    let environment = Environment {
        key: Key::new(&order.environment.namespace, &order.environment.name)?,
        revision: Revision::new(order.environment_revision)?,
        version: order.environment_version,
        keep_archive: order.keep_archive,
        pool_size: 0,
        image: String::new(),
        variables: Variables::default(),
        workload: None,
    };
    let code = Code {
        environment: Arc::new(environment),
        archive: match order.package {
            Package::Base64(text) => Archive::Literal(BASE64_STANDARD.decode(text)?.into()),
            Package::Download { url, sha256 } => Archive::Url { url, sha256 },
        },
        entry_point: order.entry_point,
        secrets: order.secrets.into_iter().map(data_set).collect::<Result<_, _>>()?,
        config_maps: order.config_maps.into_iter().map(data_set).collect::<Result<_, _>>()?,
    };
    Ok((function, code))
}

fn data_set(files: Files) -> anyhow::Result<Arc<DataSet>> {
    let entries = files.base64.into_iter().map(|(name, text)| Ok((name, BASE64_STANDARD.decode(text)?.into())));
    let key = Key::new(&files.object.namespace, &files.object.name)?;
    Ok(Arc::new(DataSet { key, entries: entries.collect::<anyhow::Result<_>>()? }))
}
