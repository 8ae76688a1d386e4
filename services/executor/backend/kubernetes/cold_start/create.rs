//! Creates a pod for a cold start that gets none from a pool. This is also where it meets a full ResourceQuota.

use std::{mem, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use tokio::time::{Instant, sleep, timeout};

use super::{
    super::{
        events,
        state::{Health, NamespaceState, QuotaAction, QuotaRefusal, ReservedPod},
    },
    attempt::{Attempt, ColdStart},
};
use crate::{
    executor::backend::StartError,
    kubernetes::{RetryTimer, api, backoff},
};

/// How long errors are retried. A new namespace refuses pods until it has its service account, and its quota a status.
const ERROR_TIMEOUT: Duration = Duration::from_secs(3);
/// After a pod could not be created or started, cold starts with its template fail with that error for this long.
const FAILURE_TTL: Duration = Duration::from_secs(5);
/// How long a new pod may take to show up in the watch.
const APPEARANCE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the quota controller takes to recount.
const RECOUNT_TIME: Duration = Duration::from_millis(100);
/// The longest wait for the object of a pod that has ended to be removed.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(1);

enum Step {
    UseGeneric(ReservedPod),
    WaitForQuota(QuotaRefusal),
    Create { quota_epoch: u64 },
}

/// Creates a pod that carries the attempt's claim, and returns `None` once it exists. If a generic pod becomes ready
/// first, that one is reserved and returned instead.
pub(super) async fn create_pod(attempt: &Attempt<'_>) -> Result<Option<ReservedPod>, StartError> {
    let ColdStart { ctx, namespace, template, function, .. } = attempt.start;
    let mut retry = RetryTimer::default();
    let mut failing_since = None;
    let mut has_waited = false;
    loop {
        let changed = ctx.changed(namespace);
        let step = next_step(attempt, ctx.state.lock().namespace(namespace))?;
        let quota_epoch = match step {
            Step::UseGeneric(pod) => return Ok(Some(pod)),
            Step::WaitForQuota(refusal) => {
                free_capacity(attempt, &refusal)?;
                changed.await;
                has_waited = true;
                continue;
            }
            Step::Create { .. } if mem::take(&mut has_waited) => {
                wait_for_recount(attempt.start).await;
                continue;
            }
            Step::Create { quota_epoch } => quota_epoch,
        };
        let pod = template.claimed_pod(&attempt.claim, function.meta.uid());
        let pods = ctx.api::<Pod>(namespace);
        let params = PostParams::default();
        let create = Box::pin(api::call(pods.create(&params, &pod)));
        let created = ctx.start_calls.run(function.meta.namespace(), create).await;
        let Some(error) = created.err().filter(|error| !error.already_exists()) else {
            ctx.update(namespace, |state| attempt.set_has_pod(state, true));
            return Ok(None);
        };
        let now = Instant::now();
        if let Some(refusal) = QuotaRefusal::parse(&error.to_string()).filter(|_| error.code() == Some(api::FORBIDDEN))
        {
            ctx.state.lock().namespace(namespace).quota.record_refusal(&template.hash, refusal, quota_epoch, now);
        } else if error.code() == Some(api::INVALID) || now >= *failing_since.get_or_insert(now) + ERROR_TIMEOUT {
            let error = StartError::NoPod(format!("cannot make a pod in namespace {namespace}: {error}"));
            return Err(ctx.update(namespace, |state| cache_failure(attempt, state, error)));
        } else {
            sleep(retry.fail(backoff::API)).await;
        }
    }
}

fn next_step(attempt: &Attempt, state: &mut NamespaceState) -> Result<Step, StartError> {
    let now = Instant::now();
    let template = &attempt.start.template;
    let create = Step::Create { quota_epoch: state.quota.epoch };
    if state.pods.contains_key(&template.pod_name(&attempt.claim)) {
        // An earlier call created the pod after all. Sending it again confirms that, with `AlreadyExists`.
        return Ok(create);
    }
    if let Some(pod) = attempt.try_reserve(state) {
        return Ok(Step::UseGeneric(pod));
    }
    if let Some((error, _)) = state.pod_failures.get(&template.hash).filter(|(_, end)| now < *end) {
        return Err(error.clone());
    }
    Ok(state.quota.cached_refusal(&template.hash, &attempt.claim, now).map_or(create, Step::WaitForQuota))
}

/// Arranges for some other pod to go, so that this one fits under the quota. Fails if none can be spared.
fn free_capacity(attempt: &Attempt, refusal: &QuotaRefusal) -> Result<(), StartError> {
    let ColdStart { ctx, namespace, template, function, hooks, waiting_for } = attempt.start;
    let claim = &attempt.claim;
    *waiting_for.lock() = Some(refusal.describe(namespace));
    // Capacity is reserved before the ledger is asked to retire a pod, so that no pool takes that pod's place.
    let request = |state: &mut NamespaceState| state.request_capacity(claim, Instant::now());
    let action = if refusal.could_fit { ctx.update_quietly(namespace, request) } else { QuotaAction::GiveUp };
    let is_evicting = match &action {
        QuotaAction::Wait => return Ok(()),
        QuotaAction::Evict(pods) => (hooks.evict_pod)(pods),
        QuotaAction::GiveUp => false,
    };
    ctx.update_quietly(namespace, |state| {
        if is_evicting || (action != QuotaAction::GiveUp && state.shrink_other_pool(claim, &template.hash)) {
            state.quota.enqueue(claim);
            return Ok(());
        }
        if !state.function_has_pod(claim) && state.quota.should_report(function.meta.key(), Instant::now()) {
            events::quota_exceeded(ctx, namespace, &function.meta, refusal);
        }
        Err(StartError::NoPod(refusal.describe(namespace)))
    })
}

/// A quota is recounted when a pod ends, and again when its object is removed. The second count can miss a pod that was
/// admitted just before it, and the quota then admits one too many. So this waits until both counts are over.
async fn wait_for_recount(start: &ColdStart) {
    let are_removed = |state: &mut NamespaceState| {
        state.pods.values().all(|pod| !pod.is_terminating() || !pod.observed.has_ended()).then_some(())
    };
    sleep(RECOUNT_TIME).await;
    timeout(REMOVAL_TIMEOUT, start.ctx.wait_for(&start.namespace, are_removed)).await.ok();
    sleep(RECOUNT_TIME).await;
}

/// Waits for the pod that [`create_pod`] created, and reserves it.
pub(super) async fn wait_until_ready(attempt: &Attempt<'_>) -> Result<ReservedPod, StartError> {
    let ColdStart { ctx, namespace, template, waiting_for, .. } = attempt.start;
    let name = template.pod_name(&attempt.claim);
    let mut expected_by = Instant::now() + APPEARANCE_TIMEOUT;
    *waiting_for.lock() = None;
    let check = |state: &mut NamespaceState| {
        let Some(pod) = state.pods.get_mut(&name).filter(|pod| !pod.is_terminating()) else {
            let is_gone = Instant::now() >= expected_by;
            return is_gone.then(|| Err(StartError::NoPod(format!("pod {namespace}/{name} went before it was ready"))));
        };
        expected_by = Instant::now();
        if pod.observed.health == Health::Ready {
            return pod.reserve(&name, &attempt.claim).map(Ok);
        }
        let fault = attempt.check_health(&name, pod)?;
        Some(Err(cache_failure(attempt, state, fault)))
    };
    ctx.wait_for(namespace, check).await
}

fn cache_failure(attempt: &Attempt, state: &mut NamespaceState, error: StartError) -> StartError {
    let now = Instant::now();
    state.pod_failures.retain(|_, (_, end)| now < *end);
    state.pod_failures.insert(attempt.start.template.hash.clone(), (error.clone(), now + FAILURE_TTL));
    error
}
