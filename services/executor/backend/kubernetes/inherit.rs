//! Starts the watches, and takes over the pods of an earlier executor.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, ResourceQuota},
};

use super::{
    Shared, home, keeper,
    pod::{AT_ONCE, Record},
    seen::{Health, Role},
    state::{Feed, State},
    watch, writes,
};
use crate::executor::backend::{Inheritance, InheritedPod};

pub(super) async fn inherit(shared: Arc<Shared>) -> anyhow::Result<Inheritance> {
    let routers = home::read_routers(&shared).await?;
    let scopes: Vec<_> = shared.namespaces.as_ref().map_or(vec![None], |all| all.iter().cloned().map(Some).collect());
    for within in &scopes {
        shared.run(watch::follow::<Pod>(shared.clone(), within.clone()));
        shared.run(watch::follow::<Deployment>(shared.clone(), within.clone()));
        shared.run(watch::follow::<ResourceQuota>(shared.clone(), within.clone()));
    }
    for within in scopes {
        loop {
            let listed = shared.listed.notified();
            if shared.state.lock().lists.contains_key(&(Feed::Pods, within.clone())) {
                break;
            }
            listed.await;
        }
    }
    let pods = adopt_all(&shared);
    shared.run(keeper::keep(shared.clone()));
    Ok(Inheritance { pods, routers })
}

fn adopt_all(shared: &Arc<Shared>) -> Vec<InheritedPod> {
    let mut state = shared.state.lock();
    let mut adopted = Vec::new();
    let State { spaces, lent, .. } = &mut *state;
    for (namespace, space) in spaces {
        for (name, record) in &mut space.pods {
            record.is_inherited = true;
            if record.leaving.is_some() {
                // Nothing says whether a request is still running in it.
                if let Some(grace) = record.seen.claim().map(|claim| claim.timeout_seconds) {
                    writes::delete(shared, namespace, name, record, grace);
                }
                continue;
            }
            match adopt(shared, name, record) {
                Ok(None) => {}
                Ok(Some(pod)) => {
                    lent.insert(name.clone(), namespace.clone());
                    adopted.push(pod);
                }
                Err((reason, grace)) => {
                    tracing::info!("deleting pod {namespace}/{name}, which {reason}");
                    writes::delete(shared, namespace, name, record, grace);
                }
            }
        }
    }
    adopted
}

/// An error says why the pod must go, and with what grace period.
fn adopt(shared: &Shared, name: &str, record: &mut Record) -> Result<Option<InheritedPod>, (&'static str, u32)> {
    let seen = &record.seen;
    let Role::Claimed(claim, loaded) = seen.role.clone() else { return Ok(None) };
    // The mark is written after the pod is lent, so a request may be running in a pod without one.
    let grace = if matches!(seen.health, Health::Ready | Health::NodeLost) { claim.timeout_seconds } else { AT_ONCE };
    let loaded = loaded.ok_or(("was half specialized", grace))?;
    if seen.restarts != loaded.restarts || seen.has_ended() {
        return Err(("has lost its code", AT_ONCE));
    }
    if seen.health == Health::NodeLost {
        return Err(("has lost its node", grace));
    }
    let is_sealed = claim.has_seal(&shared.seal_key, seen.uid.as_str(), &loaded.seal);
    let (function, revision) = claim.subject().filter(|_| is_sealed).ok_or(("has no valid seal", grace))?;
    let pod = record.take(name, &claim).ok_or(("has no address", AT_ONCE))?.started();
    if let Some(owner) = &mut record.owner {
        owner.is_lent = true;
    }
    Ok(Some(InheritedPod { pod, function, revision, function_timeout: claim.timeout() }))
}
