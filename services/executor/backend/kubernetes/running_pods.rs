//! Lists the specialized pods straight from the API server, so that the executor can find what the watch has missed.
//!
//! Once a list has agreed with the watch, the watch stands in for it until a claimed pod changes. So an idle executor
//! lists nothing.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem,
    sync::Arc,
};

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use tokio::time::Instant;

use super::{
    claim::Claim,
    context::Context,
    state::{ObservedPod, PodState, State, WatchedKind},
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
    let mut fresh_scopes = HashSet::new();
    let mut failed_scopes = HashSet::new();
    for scope in ctx.scopes() {
        if !take_audit(&mut ctx.state.lock(), &scope) {
            continue;
        }
        let params = ListParams::default().labels(&selector).limit(PAGE_SIZE);
        let mut pods = Vec::new();
        let keep = |pod| pods.extend(trim(pod));
        match api::list_paged(&ctx.api(scope.as_ref()), params, api::CALL_TIMEOUT, keep).await {
            Ok(()) => {
                listed.extend(pods);
                fresh_scopes.insert(scope);
            }
            Err(error) => {
                // The watch of the same pods warns if the failure lasts.
                tracing::debug!(namespace = scope.as_ref().map(Namespace::as_str), "cannot list pods: {error}");
                failed_scopes.insert(scope);
            }
        }
    }

    let mut state = ctx.state.lock();
    let mut pods = Vec::new();
    let mut unverified = BTreeSet::new();
    let listed_names: HashSet<_> = listed.iter().map(|(_, name, _)| name.clone()).collect();
    for (namespace, known) in &mut state.namespaces {
        let is_in = |scopes: &HashSet<_>| scopes.contains(&None) || scopes.contains(&Some(namespace.clone()));
        let has_failed = is_in(&failed_scopes);
        let is_fresh = is_in(&fresh_scopes);
        known.needs_audit |= has_failed;
        for (name, pod) in known.pods.iter().filter(|(_, pod)| pod.ledger_claim().is_some()) {
            let Ok(name) = PodName::new(name) else { continue };
            if has_failed {
                unverified.insert(name);
            } else if is_fresh {
                known.needs_audit |= !listed_names.contains(&name);
            } else {
                pods.extend(pod.serving_claim().and_then(|claim| running_pod(&name, claim)));
            }
        }
    }
    let mut unwatched = HashMap::new();
    for (namespace, name, observed) in listed {
        if observed.deletion_grace.is_some() || observed.has_ended() {
            // The watch should be about to report that.
            let known = state.namespace(&namespace);
            known.needs_audit |= known.pods.get(name.as_str()).is_some_and(|pod| pod.serving_claim().is_some());
            continue;
        }
        let Some(claim) = observed.claim() else { continue };
        let Some(counted) = running_pod(&name, claim) else { continue };
        let known = state.namespaces.get(&namespace);
        if known.is_some_and(|known| known.starts.contains_key(&claim.id)) {
            continue;
        }
        match known.and_then(|known| known.pods.get(name.as_str())).filter(|pod| pod.observed.uid == observed.uid) {
            Some(pod) if pod.serving_claim().is_some() => {}
            // The pod is being deleted, or the reconciler knows its claim and will delete it.
            Some(pod) if pod.is_terminating() || pod.observed.claim().is_some() => continue,
            _ => drop(unwatched.insert(name, (namespace, PodState::new(observed, Instant::now())))),
        }
        pods.push(counted);
    }
    for (namespace, _) in unwatched.values() {
        state.namespace(namespace).needs_audit = true;
    }
    state.unwatched = unwatched;
    RunningPods { pods, unverified }
}

/// Whether the scope must be listed. Changes from now on count towards the next list.
fn take_audit(state: &mut State, scope: &Option<Namespace>) -> bool {
    let watch = (WatchedKind::Pod, scope.clone());
    let is_watched =
        matches!(state.lists.finished.get(&watch), Some(Ok(()))) && !state.lists.pending.contains_key(&watch);
    let mut is_due = !is_watched;
    match scope {
        Some(namespace) => is_due |= mem::take(&mut state.namespace(namespace).needs_audit),
        None => state.namespaces.values_mut().for_each(|known| is_due |= mem::take(&mut known.needs_audit)),
    }
    is_due
}

fn running_pod(name: &PodName, claim: &Claim) -> Option<RunningPod> {
    let (function, _) = claim.function_revision()?;
    Some(RunningPod { name: name.clone(), function, function_timeout: claim.timeout() })
}

fn trim(pod: Pod) -> Option<(Namespace, PodName, ObservedPod)> {
    let namespace = Namespace::new(pod.metadata.namespace.as_ref()?).ok()?;
    Some((namespace, PodName::new(pod.metadata.name.as_ref()?).ok()?, ObservedPod::new(pod)?))
}
