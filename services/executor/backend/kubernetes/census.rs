//! Lists the claimed pods afresh, to find what the watch has missed.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ListParams};
use tokio::time::Instant;

use super::{
    Shared,
    api::{self, ApiError},
    format::MANAGED,
    pod::Record,
    seen::SeenPod,
};
use crate::{
    contract::{Namespace, PodName},
    executor::backend::{Census, CountedPod},
};

const PAGE_SIZE: u32 = 500;

pub(super) async fn take(shared: Arc<Shared>) -> Census {
    let scopes: Vec<_> = shared.namespaces.as_ref().map_or(vec![None], |all| all.iter().map(Some).collect());
    let mut listed = Vec::new();
    let mut unlisted = Vec::new();
    for within in scopes {
        match list(&shared, within).await {
            Ok(pods) => listed.extend(pods),
            Err(error) => {
                // The watch of the same pods warns of a lasting failure.
                tracing::debug!(namespace = within.map(Namespace::as_str), "cannot list pods for a census: {error}");
                unlisted.push(within);
            }
        }
    }

    let mut state = shared.state.lock();
    let is_unlisted = |namespace| unlisted.contains(&None) || unlisted.contains(&Some(namespace));
    let undecided = state.lent.iter().filter(|(_, namespace)| is_unlisted(*namespace));
    let undecided = undecided.filter_map(|(name, _)| PodName::new(name).ok()).collect();
    let mut pods = Vec::new();
    let mut unwatched = HashMap::new();
    for (namespace, name, seen) in listed {
        let Some(claim) = seen.claim().filter(|_| seen.terminating.is_none() && !seen.has_ended()) else { continue };
        let Some((function, _)) = claim.subject() else { continue };
        let space = state.spaces.get(&namespace);
        if space.is_some_and(|space| space.attempts.contains_key(&claim.id)) {
            continue;
        }
        let counted = CountedPod { name: name.clone(), function, function_timeout: claim.timeout() };
        match space.and_then(|space| space.pods.get(name.as_str())).filter(|record| record.seen.uid == seen.uid) {
            Some(record) if record.serving().is_some() => {}
            // It is leaving, or the keeper will see to it.
            Some(record) if record.leaving.is_some() || record.seen.claim().is_some() => continue,
            _ => drop(unwatched.insert(name, (namespace, Record::new(seen, Instant::now())))),
        }
        pods.push(counted);
    }
    state.unwatched = unwatched;
    Census { pods, undecided }
}

async fn list(shared: &Shared, within: Option<&Namespace>) -> Result<Vec<(Namespace, PodName, SeenPod)>, ApiError> {
    let api: Api<Pod> = within.map_or_else(|| Api::all(shared.client.clone()), |within| shared.api(within));
    let selector = format!("{},{MANAGED}=false", shared.installation.selector());
    let mut params = ListParams::default().labels(&selector).limit(PAGE_SIZE);
    let mut pods = Vec::new();
    loop {
        let page = shared.in_turn(api::call(api.list(&params))).await?;
        pods.extend(page.items.into_iter().filter_map(|pod| {
            let namespace = Namespace::new(pod.metadata.namespace.as_ref()?).ok()?;
            Some((namespace, PodName::new(pod.metadata.name.as_ref()?).ok()?, SeenPod::new(pod)?))
        }));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(pods);
        }
    }
}
