//! A cold start: claim a pod, specialize it, and hand it to the ledger.
//!
//! The pod normally comes from the Environment's pool (`attempt`). If the pool has none, one is created (`create`).
//! So is every pod of a function with variables, since a running container's cannot be changed.

mod attempt;
mod create;

use std::{sync::Arc, time::Duration};

use humantime::format_duration;
use tokio::time::{Instant, timeout, timeout_at};

use self::attempt::{Attempt, ColdStart};
use super::{
    context::Context,
    literal::with_literal,
    manifests::{PoolTemplate, workload},
    specialize::LoadingPod,
    state::{ReservedPod, WatchedKind},
};
use crate::{
    catalog::{Code, Environment},
    contract::{FunctionConfig, Namespace},
    executor::backend::{StartError, StartHooks, StartResult},
    fetcher::SpecializeError,
    telemetry::traces::step,
};

/// How many pods one cold start tries, when the fault is theirs and not the function's.
const MAX_PODS_PER_START: u32 = 3;

pub(super) async fn start(
    ctx: Arc<Context>,
    function: Arc<FunctionConfig>,
    code: Code,
    hooks: StartHooks,
) -> StartResult {
    let limit = function.limits.specialization_timeout;
    let began = Instant::now();
    let (namespace, mut template) = find_template(&ctx, &code.environment)?;
    if let Some(variables) = &code.variables {
        template = Arc::new(template.with_variables(&function, variables));
    }
    let start = ColdStart { ctx, namespace, template, function, hooks, waiting_for: Default::default() };
    let ColdStart { ctx, namespace, function, .. } = &start;
    // A literal that cannot be read must cost no pod. It is not kept, since very many starts may be waiting for pods.
    read_code(ctx, &code, began, limit).await?;
    let mut pods_tried = 0;
    loop {
        let attempt = Attempt::new(&start);
        let time_left = limit.saturating_sub(began.elapsed());
        let pod =
            timeout(time_left, step(tracing::info_span!("claim pod"), claim_pod(&attempt))).await.map_err(|_| {
                let environment = &code.environment.key;
                let limit = format_duration(limit);
                let cause = start.waiting_for.lock().take().map(|cause| format!(": {cause}")).unwrap_or_default();
                StartError::NoPod(format!("no pod of environment {environment} was ready within {limit}{cause}"))
            })??;
        pods_tried += 1;

        let loading = LoadingPod { ctx, namespace, name: pod.name.as_str(), restarts: pod.restarts };
        let code = read_code(ctx, &code, began, limit).await?;
        let load = ctx.loader.load(&pod.fetcher, &function.meta, &code);
        let cause = match loading.specialize(load, pod.lost(), began, limit).await {
            Ok(()) => {
                if attempt.hand_to_ledger(&pod) {
                    loading.mark_loaded(&attempt.claim, &pod.fetcher.pod_uid);
                }
                return Ok(pod.into_started());
            }
            Err(SpecializeError::Function(cause)) => return Err(StartError::Load(cause)),
            Err(SpecializeError::Pod(cause)) => format!("pod {namespace}/{}: {cause}", pod.name),
        };
        if pods_tried == MAX_PODS_PER_START {
            // `Load` has a growing back-off. The ledger retries `NoPod` every 250 ms, which would use up the pool.
            return Err(StartError::Load(cause));
        }
        tracing::warn!(function = %function.meta, "trying another pod after {cause}");
    }
}

async fn read_code(ctx: &Context, code: &Code, began: Instant, limit: Duration) -> Result<Code, StartError> {
    let timed_out = |_| StartError::NoPod(format!("the package was not read within {}", format_duration(limit)));
    timeout_at(began + limit, with_literal(ctx, code)).await.map_err(timed_out)?
}

/// Returns a ready pod that carries the attempt's claim.
async fn claim_pod(attempt: &Attempt<'_>) -> Result<ReservedPod, StartError> {
    loop {
        let mut reserved = attempt.reserve_from_pool().await?;
        (attempt.start.hooks.on_pod_taken)();
        if reserved.is_none() {
            reserved = create::create_pod(attempt).await?;
        }
        let Some(pod) = reserved else { return create::wait_until_ready(attempt).await };
        let claimed = attempt.write_claim(&pod).await;
        if claimed.map_err(|error| StartError::NoPod(format!("cannot claim pod {}: {error}", pod.name)))? {
            return Ok(pod);
        }
    }
}

/// The namespace that the Environment's pods run in, and their template: the pool's, if that is of the same revision.
fn find_template(ctx: &Context, environment: &Environment) -> Result<(Namespace, Arc<PoolTemplate>), StartError> {
    let workload = workload(environment)?;
    let name = ctx.config.installation.pool_name(&environment.key);
    ctx.state.lock().lists.check(WatchedKind::Pod, &workload.namespace)?;
    let cached = ctx.state.lock().namespace(&workload.namespace).pools.get(&name).and_then(|it| it.template.clone());
    let cached = cached.filter(|template| template.revision == environment.revision);
    Ok((workload.namespace.clone(), cached.map_or_else(|| PoolTemplate::new(&ctx.config, environment), Ok)?))
}
