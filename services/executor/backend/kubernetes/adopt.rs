//! Takes over the pods of the previous leader. A claimed pod is adopted if it provably still runs its function, and
//! deleted otherwise. Generic pods stay in their pools.

use std::sync::Arc;

use super::{
    context::Context,
    delete::delete_pod,
    state::{Health, MIN_GRACE_SECONDS, PodState, Role},
};
use crate::executor::backend::InheritedPod;

/// Why a pod cannot be adopted, and the grace period to delete it with.
struct Unfit {
    reason: &'static str,
    grace: u32,
}

/// Must be called after the pods have been listed, and before the reconciler starts.
pub(super) fn adopt_pods(ctx: &Arc<Context>) -> Vec<InheritedPod> {
    let mut adopted = Vec::new();
    for (namespace, state) in &mut ctx.state.lock().namespaces {
        for (name, pod) in &mut state.pods {
            pod.predates_leader = true;
            if pod.is_terminating() {
                // A request may still be running in the pod, but for no longer than the function's time limit.
                if let Some(grace) = pod.observed.claim().map(|claim| claim.timeout_seconds) {
                    delete_pod(ctx, namespace, name, pod, grace);
                }
                continue;
            }
            match adopt(ctx, name, pod) {
                Ok(pod) => adopted.extend(pod),
                Err(Unfit { reason, grace }) => {
                    tracing::info!("deleting pod {namespace}/{name}, which {reason}");
                    delete_pod(ctx, namespace, name, pod, grace);
                }
            }
        }
    }
    adopted
}

/// Returns `None` for a pod that no cold start has claimed.
fn adopt(ctx: &Context, name: &str, pod: &mut PodState) -> Result<Option<InheritedPod>, Unfit> {
    let observed = &pod.observed;
    let Role::Claimed(claim, loaded) = observed.role.clone() else { return Ok(None) };
    // A pod starts to serve before it is annotated as loaded, so even one without the annotation may have a request.
    let may_be_busy = matches!(observed.health, Health::Ready | Health::NodeLost);
    let grace = if may_be_busy { claim.timeout_seconds } else { MIN_GRACE_SECONDS };
    let loaded = loaded.ok_or(Unfit { reason: "was half specialized", grace })?;
    if observed.restarts != loaded.restarts || observed.has_ended() {
        return Err(Unfit { reason: "has lost its code", grace: MIN_GRACE_SECONDS });
    }
    if observed.health == Health::NodeLost {
        return Err(Unfit { reason: "has lost its node", grace });
    }
    let signed = claim.function_revision().filter(|_| claim.verify(&ctx.signing_key, &observed.uid, &loaded.signature));
    let (function, revision) = signed.ok_or(Unfit { reason: "has no valid signature", grace })?;
    let reserved = pod.reserve(name, &claim).ok_or(Unfit { reason: "has no address", grace: MIN_GRACE_SECONDS })?;
    if let Some(reservation) = &mut pod.reservation {
        reservation.is_in_ledger = true;
    }
    Ok(Some(InheritedPod { pod: reserved.into_started(), function, revision, function_timeout: claim.timeout() }))
}
