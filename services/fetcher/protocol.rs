//! The fetcher's HTTP interface: its paths, and the JSON request with which the executor has it specialize a pod.
//!
//! Pods outlive an upgrade, so paths never change, fields are only ever added, and unknown fields are ignored.
//! A fetcher recognizes a retry by its body, so what differs between attempts, such as a signature, goes in headers.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::{
    catalog::{Archive, Code, DataSet, Environment, Mount, OciPackage, Variables},
    contract::{FunctionMeta, Generation, Key, Name, Namespace, ResourceVersion, Revision, Uid},
    oci::{Access, Reference},
    signature::{SIGNATURE, TIMESTAMP},
};

pub(crate) const FETCHER_PORT: u16 = 8000;
pub(crate) const RUNTIME_PORT: u16 = 8888;
pub(crate) const HEALTH_PATH: &str = "/healthz";
/// Answers 200 once a function is loaded. It is a replica's readiness probe.
pub(crate) const LOADED_PATH: &str = "/v1/loaded";
/// The runtime's preStop hook. In a specialized pod it answers only once the pod has drained, which delays SIGTERM.
pub(crate) const PRE_STOP_PATH: &str = "/v1/hold";
/// A router sends a random challenge in the query, and the answer proves which pod has this address.
pub(crate) const IDENTITY_PATH: &str = "/v1/witness";
/// The executor posts a [`SpecializeRequest`] here.
pub(super) const SPECIALIZE_PATH: &str = "/v1/order";
/// The executor posts here once a terminating pod has no request in flight, and the preStop hook then returns.
pub(super) const DRAINED_PATH: &str = "/v1/drained";

pub(super) const MAX_REQUEST_BYTES: usize = 16 << 20;
/// The status with which a fetcher says that the function is at fault, so that another pod would fail too.
pub(super) const FUNCTION_FAILED: StatusCode = StatusCode::UNPROCESSABLE_ENTITY;
/// What a fetcher of any version answers to a request that it cannot parse.
pub(super) const UNREADABLE_REQUEST: &str = "the specialize request is not one that this version reads";
/// A response header with the time that fetching and writing the files took. It is absent if that step failed.
pub(super) const FETCH_MICROS: &str = "tapline-fetch-micros";
/// The request headers that a fetcher passes on when it downloads the package.
pub(super) const SIGNATURE_HEADERS: [&str; 2] = [TIMESTAMP, SIGNATURE];

/// Why a pod was not specialized.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SpecializeError {
    /// This pod is at fault, and another may succeed.
    #[error("{0}")]
    Pod(String),
    /// The function does not load.
    #[error("{0}")]
    Function(String),
}

#[derive(Serialize, Deserialize)]
struct SpecializeRequest {
    pod_uid: String,
    function: ObjectKey,
    uid: String,
    resource_version: String,
    generation: i64,
    environment: ObjectKey,
    environment_revision: String,
    environment_version: u8,
    keep_archive: bool,
    package: Package,
    entry_point: String,
    secrets: Vec<Files>,
    config_maps: Vec<Files>,
}

#[derive(Serialize, Deserialize)]
struct ObjectKey {
    namespace: String,
    name: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Package {
    Base64(String),
    Download {
        url: String,
        sha256: Option<String>,
    },
    /// The image's name comes in parts, which spares each pod the time and the memory that parsing it takes.
    Oci {
        registry: String,
        repository: String,
        version: Version,
        sub_path: PathBuf,
        access: Access,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Version {
    Tag(String),
    Digest(String),
}

#[derive(Serialize, Deserialize)]
struct Files {
    /// Left out if there is a `mount`. A fetcher that does not know that field then refuses the request, where it
    /// would otherwise write the files to the wrong folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<ObjectKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mount: Option<MountedObject>,
    base64: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct MountedObject {
    object: ObjectKey,
    path: String,
}

pub(super) fn encode(pod: &Uid, function: &FunctionMeta, code: &Code) -> anyhow::Result<Bytes> {
    let object = |key: &Key| ObjectKey { namespace: key.namespace.to_string(), name: key.name.to_string() };
    let files = |Mount { set, path }: &Mount| Files {
        object: path.is_none().then(|| object(&set.key)),
        mount: path.clone().map(|path| MountedObject { object: object(&set.key), path }),
        base64: set.entries.iter().map(|(name, value)| (name.clone(), BASE64_STANDARD.encode(value))).collect(),
    };
    let request = serde_json::to_vec(&SpecializeRequest {
        pod_uid: pod.to_string(),
        function: object(&function.key().unqualified()),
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
            Archive::Oci(package) => Package::Oci {
                registry: package.image.registry().into(),
                repository: package.image.repository().into(),
                version: match package.image.digest() {
                    Some(digest) => Version::Digest(digest.into()),
                    None => Version::Tag(package.image.tag().unwrap_or("latest").into()),
                },
                sub_path: package.sub_path.clone(),
                access: package.access.clone(),
            },
            Archive::Stored(_) => bail!("the package's literal has not been read"),
            Archive::File(_) | Archive::Tree(_) => bail!("a pod cannot load files of the executor's machine"),
        },
        entry_point: code.entry_point.clone(),
        secrets: code.secrets.iter().map(files).collect(),
        config_maps: code.config_maps.iter().map(files).collect(),
    })?;
    ensure!(
        request.len() <= MAX_REQUEST_BYTES,
        "the package's literal, the Secrets and the ConfigMaps take more than {MAX_REQUEST_BYTES} bytes in base64"
    );
    Ok(request.into())
}

pub(super) fn decode(bytes: &[u8], pod: &Uid) -> anyhow::Result<(FunctionMeta, Code)> {
    // The parser's error is dropped, because it could quote a secret.
    let request: SpecializeRequest = serde_json::from_slice(bytes).ok().context(UNREADABLE_REQUEST)?;
    ensure!(request.pod_uid == pod.as_str(), "the specialize request is for another pod");
    let function = FunctionMeta::new(
        Namespace::new(request.function.namespace)?,
        Name::new(request.function.name)?,
        Uid::new(request.uid)?,
        ResourceVersion::new(request.resource_version)?,
        Generation::new(request.generation)?,
    );
    let environment = Environment {
        key: Key::new(&request.environment.namespace, &request.environment.name)?,
        revision: Revision::new(request.environment_revision)?,
        version: request.environment_version,
        keep_archive: request.keep_archive,
        pool_size: 0,
        image: String::new(),
        variables: Variables::default(),
        host: None,
        builder: Default::default(),
        workload: None,
    };
    let code = Code {
        environment: Arc::new(environment),
        archive: match request.package {
            Package::Base64(text) => Archive::Literal(BASE64_STANDARD.decode(text)?.into()),
            Package::Download { url, sha256 } => Archive::Url { url, sha256 },
            Package::Oci { registry, repository, version, sub_path, access } => {
                let image = match version {
                    Version::Tag(tag) => Reference::with_tag(registry, repository, tag),
                    Version::Digest(digest) => Reference::with_digest(registry, repository, digest),
                };
                Archive::Oci(Arc::new(OciPackage { image, sub_path, pull_secrets: Vec::new(), access }))
            }
        },
        entry_point: request.entry_point,
        secrets: request.secrets.into_iter().map(mount).collect::<Result<_, _>>()?,
        config_maps: request.config_maps.into_iter().map(mount).collect::<Result<_, _>>()?,
        variables: None,
        build: None,
    };
    Ok((function, code))
}

fn mount(files: Files) -> anyhow::Result<Mount> {
    let (object, path) = match files.mount {
        Some(mount) => (mount.object, Some(mount.path)),
        None => (files.object.context(UNREADABLE_REQUEST)?, None),
    };
    let entries = files.base64.into_iter().map(|(name, text)| Ok((name, BASE64_STANDARD.decode(text)?.into())));
    let key = Key::new(&object.namespace, &object.name)?;
    Ok(Mount { set: Arc::new(DataSet { key, entries: entries.collect::<anyhow::Result<_>>()? }), path })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fetcher::testing::{data_set, environment, literal, meta};

    #[test]
    fn only_a_mount_path_makes_a_request_unreadable_to_older_fetchers() {
        let pod = Uid::new("u").unwrap();
        let plain = data_set("db", "a", "b");
        let secrets = vec![plain.clone(), Mount { path: Some("app".into()), ..plain }];
        let code = Code { secrets, ..literal(environment("python"), "") };
        let request = encode(&pod, &meta("f"), &code).unwrap();
        assert_eq!(decode(&request, &pod).unwrap().1.secrets, code.secrets);
        let sent = &serde_json::from_slice::<Value>(&request).unwrap()["secrets"];
        assert_eq!(sent[0], json!({"object": {"namespace": "default", "name": "db"}, "base64": {"a": "Yg=="}}));
        // They require this field.
        assert_eq!(sent[1].get("object"), None);
    }
}
