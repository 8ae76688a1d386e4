//! What Fission's router and executor do besides serving: Ingresses, status conditions and a finalizer.
//!
//! Each round compares an overview of the catalog with what is stored, and makes a few writes, one at a time.

mod conditions;
mod finalizer;
mod ingress;
mod ingresses;
mod retries;
mod verdict;

use std::{collections::HashMap, convert::Infallible, time::Duration};

use futures_util::FutureExt;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::Value;
use tokio::{sync::mpsc, time::sleep};

pub(crate) use self::ingress::IngressSettings;
use self::{conditions::Conditions, finalizer::Finalizers, ingresses::Ingresses};
use super::{
    FIELD_MANAGER,
    api::{self, ApiError},
};
use crate::catalog::{Overview, Record};

/// Also lets objects that are applied together arrive before any is judged.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(500);
const BETWEEN_WRITES: Duration = Duration::from_millis(50);
/// For each chore, so that none holds up another.
const WRITES_PER_ROUND: usize = 20;

pub(crate) struct Chores {
    pub client: Client,
    /// The first comes once the catalog is complete.
    pub overviews: mpsc::Receiver<Overview>,
    pub ingresses: Option<IngressSettings>,
}

impl Chores {
    /// Works until the future is dropped. Only the executor that lends may run it.
    pub async fn run(&mut self) -> Infallible {
        let Some(mut overview) = self.overviews.recv().await else { return std::future::pending().await };
        let client = &self.client;
        let mut ingresses = self.ingresses.clone().map(|settings| Ingresses::watch(client, settings));
        let mut triggers = Conditions::new(TRIGGER);
        let mut functions = Conditions::new(FUNCTION);
        let mut finalizers = Finalizers::default();
        let mut has_work = true;
        loop {
            sleep(BETWEEN_ROUNDS).await;
            if let Some(Some(newer)) = self.overviews.recv().now_or_never() {
                (overview, has_work) = (newer, true);
            }
            has_work |= ingresses.as_ref().is_some_and(Ingresses::take_news);
            if !has_work {
                continue;
            }
            has_work = finalizers.round(client, &overview).await;
            let mut refusals = HashMap::new();
            if let Some(ingresses) = &mut ingresses {
                has_work |= ingresses.round(&overview, &mut refusals).await;
            }
            has_work |= triggers.round(client, verdict::of_triggers(&overview, &refusals)).await;
            has_work |= functions.round(client, verdict::of_functions(&overview)).await;
        }
    }
}

const FUNCTION: &str = "Function";
const TRIGGER: &str = "HTTPTrigger";

/// Merges `change` into the object, or its subresource, unless it has changed since `record`.
async fn patch<T: serde::de::DeserializeOwned>(
    client: &Client,
    kind: &str,
    record: &Record,
    subresource: Option<&str>,
    mut change: Value,
) -> Result<T, ApiError> {
    sleep(BETWEEN_WRITES).await;
    change["metadata"]["resourceVersion"] = record.resource_version.as_str().into();
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("fission.io", "v1", kind));
    let objects = Api::<DynamicObject>::namespaced_with(client.clone(), record.key.namespace.as_str(), &resource);
    let requests = kube::core::Request::new(objects.resource_url());
    let name = record.key.name.as_str();
    let parameters = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    let request = match subresource {
        Some(subresource) => requests.patch_subresource(subresource, name, &parameters, &Patch::Merge(change)),
        None => requests.patch(name, &parameters, &Patch::Merge(change)),
    };
    api::call(async { client.request(request.map_err(kube::Error::BuildRequest)?).await }).await
}
