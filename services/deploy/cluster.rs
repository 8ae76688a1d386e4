//! Reads and writes objects of any deployed kind, as JSON.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, ensure};
use http::Request as HttpRequest;
use kube::{
    Client,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::{Request, request::Error as RequestError},
};
use serde_json::Value;

use super::{
    fields::text,
    kind::{Id, Kind},
};
use crate::kubernetes::{
    ApiError,
    api::{self, FIELD_MANAGER, NOT_FOUND},
    config_of,
};

/// How many calls are made at once, where their order does not matter.
pub(super) const CALLS_AT_ONCE: usize = 8;
/// Long enough to send a literal over a slow line, and for Fission's webhook to answer.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 500;

pub(crate) struct Cluster {
    pub client: Client,
    /// The API server's.
    pub url: String,
    /// For the objects that name none.
    pub namespace: String,
    /// The resources and subresources of `fission.io/v1`, such as `packages/status`.
    resources: BTreeSet<String>,
}

impl Cluster {
    /// Without a `context` it is the kubeconfig's current one, and without a `namespace` the context's.
    pub async fn connect(context: Option<String>, namespace: Option<String>) -> anyhow::Result<Self> {
        let config = config_of(context).await?;
        let url = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
        let client = Client::try_from(config).context("cannot use the kubeconfig")?;
        let resources = match api::call(client.list_api_group_resources(Kind::Function.api_version())).await {
            Err(error) if error.code() == Some(NOT_FOUND) => Vec::new(),
            listed => listed.with_context(|| format!("cannot reach the cluster at {url}"))?.resources,
        };
        let cluster = Self { client, url, namespace, resources: resources.into_iter().map(|it| it.name).collect() };
        ensure!(
            cluster.has(Kind::Function),
            "the cluster at {} has no fission.io CRDs; install Tapline's chart first (see docs/deploy.md)",
            cluster.url
        );
        Ok(cluster)
    }

    pub(super) fn has(&self, kind: Kind) -> bool {
        kind.is_core() || self.resources.contains(&kind.plural())
    }

    /// Whether a status is written apart from its object.
    pub(super) fn has_status_subresource(&self, kind: Kind) -> bool {
        self.resources.contains(&format!("{}/status", kind.plural()))
    }

    pub(super) async fn get(&self, id: &Id) -> Result<Option<Value>, ApiError> {
        match self.send(requests(id.kind, Some(&id.namespace)).get(&id.name, &GetParams::default())).await {
            Err(error) if error.code() == Some(NOT_FOUND) => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Lists one namespace or all. Packages, Secrets and ConfigMaps can be large or secret, and come as metadata.
    pub(super) async fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<(Id, Value)>, ApiError> {
        let requests = requests(kind, namespace);
        let mut params = ListParams::default().limit(PAGE_SIZE);
        let mut objects = Vec::new();
        loop {
            let is_whole = !kind.is_core() && kind != Kind::Package;
            let page =
                self.send(if is_whole { requests.list(&params) } else { requests.list_metadata(&params) }).await?;
            for object in page["items"].as_array().into_iter().flatten() {
                let metadata = &object["metadata"];
                objects.push((Id::new(kind, text(&metadata["namespace"]), text(&metadata["name"])), object.clone()));
            }
            match text(&page["metadata"]["continue"]) {
                "" => return Ok(objects),
                token => params.continue_token = Some(token.to_owned()),
            }
        }
    }

    /// Replaces the object if it has a `resourceVersion`, and creates it otherwise. Returns it as it is stored.
    pub(super) async fn write(&self, id: &Id, object: &Value, dry_run: bool) -> Result<Value, ApiError> {
        let requests = requests(id.kind, Some(&id.namespace));
        let params = PostParams { dry_run, field_manager: Some(FIELD_MANAGER.to_owned()) };
        let body = object.to_string().into_bytes();
        let exists = object["metadata"]["resourceVersion"].is_string();
        self.send(if exists { requests.replace(&id.name, &params, body) } else { requests.create(&params, body) }).await
    }

    pub(super) async fn patch(&self, id: &Id, subresource: Option<&str>, change: Value) -> Result<Value, ApiError> {
        let requests = requests(id.kind, Some(&id.namespace));
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let request = match subresource {
            Some(subresource) => requests.patch_subresource(subresource, &id.name, &params, &Patch::Merge(change)),
            None => requests.patch(&id.name, &params, &Patch::Merge(change)),
        };
        self.send(request).await
    }

    /// Deletes the object, unless it has changed since it was read as `stored`.
    pub(super) async fn delete(&self, id: &Id, stored: &Value) -> Result<(), ApiError> {
        let field = |name: &str| Some(text(&stored["metadata"][name]).to_owned());
        let preconditions = Preconditions { uid: field("uid"), resource_version: field("resourceVersion") };
        let params = DeleteParams::default().preconditions(preconditions);
        self.send(requests(id.kind, Some(&id.namespace)).delete(&id.name, &params)).await.map(drop)
    }

    async fn send(&self, request: Result<HttpRequest<Vec<u8>>, RequestError>) -> Result<Value, ApiError> {
        let call = async { self.client.request(request.map_err(kube::Error::BuildRequest)?).await };
        api::call_within(CALL_TIMEOUT, call).await
    }
}

fn requests(kind: Kind, namespace: Option<&str>) -> Request {
    let root = if kind.is_core() { "api" } else { "apis" };
    let namespace = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    Request::new(format!("/{root}/{}{namespace}/{}", kind.api_version(), kind.plural()))
}
