//! The API server as an administrator sees it, with objects as JSON.

use std::time::Duration;

use http::{Request, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Pod;
use crate::harness::eventually;

pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// The pause between polls, which leaves the processor to the cluster.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Api(pub kube::Client);

/// Null if the object has no condition of this type.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Where the API serves an object. Its `apiVersion`, `kind` and `metadata` are enough.
pub fn path_of(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let version = text("/apiVersion").unwrap();
    let root = if version.contains('/') { "apis" } else { "api" };
    let namespace = text("/metadata/namespace").map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let kind = text("/kind").unwrap().to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    format!("/{root}/{version}{namespace}/{plural}/{}", text("/metadata/name").unwrap())
}

impl Api {
    pub async fn get(&self, path: &str) -> Value {
        self.send("GET", path, "application/json", &Value::Null).await
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path).await["items"].take()).unwrap()
    }

    /// Creates or replaces the object, and returns it as stored.
    pub async fn apply(&self, object: &Value) -> Value {
        let path = format!("{}?fieldManager=test&force=true", path_of(object));
        self.send("PATCH", &path, "application/apply-patch+yaml", object).await
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.send("PATCH", path, "application/merge-patch+json", &patch).await
    }

    pub async fn delete(&self, path: &str) {
        self.send("DELETE", path, "application/json", &Value::Null).await;
    }

    /// Creates the namespace, or replaces its labels.
    pub async fn namespace(&self, name: &str, labels: Value) {
        let metadata = json!({"name": name, "labels": labels});
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await;
    }

    /// Returns once the quota is in force.
    pub async fn limit_pods(&self, namespace: &str, pods: u32) {
        let metadata = json!({"namespace": namespace, "name": "tenant"});
        let spec = json!({"hard": {"pods": pods}});
        let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec});
        self.apply(&quota).await;
        self.until(&path_of(&quota), "its usage", |quota| quota["status"]["used"].is_object()).await;
    }

    pub async fn until(&self, path: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{path} to have {what}"), async || {
            sleep(PAUSE).await;
            Some(self.get(path).await).filter(&holds)
        })
        .await
    }

    /// Those that match a label selector, terminating ones included, in the order of their names.
    pub async fn pods(&self, namespace: &str, selector: &str) -> Vec<Pod> {
        let selector = utf8_percent_encode(selector, NON_ALPHANUMERIC);
        let pods = self.list(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")).await;
        pods.into_iter().map(Pod).collect()
    }

    pub async fn until_pods(
        &self,
        namespace: &str,
        selector: &str,
        what: &str,
        holds: impl Fn(&[Pod]) -> bool,
    ) -> Vec<Pod> {
        eventually(&format!("the pods {selector:?} of {namespace} to be {what}"), async || {
            sleep(PAUSE).await;
            Some(self.pods(namespace, selector).await).filter(|pods| holds(pods))
        })
        .await
    }

    /// Waits until exactly this many pods match, all of them ready.
    pub async fn until_ready_pods(&self, namespace: &str, selector: &str, count: usize) -> Vec<Pod> {
        let holds = |pods: &[Pod]| pods.len() == count && pods.iter().all(Pod::is_ready);
        self.until_pods(namespace, selector, &format!("{count}, all ready"), holds).await
    }

    async fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Value {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
        self.0.request(request.body(body).unwrap()).await.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }
}
