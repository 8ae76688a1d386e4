//! Lists the specialized pods straight from the API server, so that the executor can find what the watch has missed.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use tokio::time::Instant;

use super::{
    context::Context,
    state::{ObservedPod, PodState},
};
use crate::{
    contract::{Namespace, PodName},
    executor::backend::{RunningPod, RunningPods},
    kubernetes::{api, labels::MANAGED},
};

const PAGE_SIZE: u32 = 500;

pub(super) async fn list(ctx: Arc<Context>) -> RunningPods {
    let selector = format!("{},{MANAGED}=false", ctx.config.installation.selector());
    let mut listed = Vec::new();
    let mut failed_scopes = Vec::new();
    for scope in ctx.scopes() {
        let params = ListParams::default().labels(&selector).limit(PAGE_SIZE);
        let mut pods = Vec::new();
        let keep = |pod| pods.extend(trim(pod));
        match ctx.throttled(api::list_paged(&ctx.api(scope.as_ref()), params, api::CALL_TIMEOUT, keep)).await {
            Ok(()) => listed.extend(pods),
            Err(error) => {
                // The watch of the same pods warns if the failure lasts.
                tracing::debug!(namespace = scope.as_ref().map(Namespace::as_str), "cannot list pods: {error}");
                failed_scopes.push(scope);
            }
        }
    }

    let mut state = ctx.state.lock();
    let has_failed = |namespace| failed_scopes.iter().any(|scope| scope.as_ref().is_none_or(|it| it == namespace));
    let unlisted = state.namespaces.iter().filter(|(namespace, _)| has_failed(*namespace));
    let unverified = unlisted.flat_map(|(_, state)| &state.pods).filter(|(_, pod)| pod.ledger_claim().is_some());
    let unverified = unverified.filter_map(|(name, _)| PodName::new(name).ok()).collect();
    let mut pods = Vec::new();
    let mut unwatched = HashMap::new();
    for (namespace, name, observed) in listed {
        let is_alive = observed.deletion_grace.is_none() && !observed.has_ended();
        let Some(claim) = observed.claim().filter(|_| is_alive) else { continue };
        let Some((function, _)) = claim.function_revision() else { continue };
        let known = state.namespaces.get(&namespace);
        if known.is_some_and(|known| known.starts.contains_key(&claim.id)) {
            continue;
        }
        let counted = RunningPod { name: name.clone(), function, function_timeout: claim.timeout() };
        match known.and_then(|known| known.pods.get(name.as_str())).filter(|pod| pod.observed.uid == observed.uid) {
            Some(pod) if pod.serving_claim().is_some() => {}
            // The pod is being deleted, or the reconciler knows its claim and will delete it.
            Some(pod) if pod.is_terminating() || pod.observed.claim().is_some() => continue,
            _ => drop(unwatched.insert(name, (namespace, PodState::new(observed, Instant::now())))),
        }
        pods.push(counted);
    }
    state.unwatched = unwatched;
    RunningPods { pods, unverified }
}

fn trim(pod: Pod) -> Option<(Namespace, PodName, ObservedPod)> {
    let namespace = Namespace::new(pod.metadata.namespace.as_ref()?).ok()?;
    Some((namespace, PodName::new(pod.metadata.name.as_ref()?).ok()?, ObservedPod::new(pod)?))
}
