//! A cold start: get a pod, load the function, and hand the pod over.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::{
    Shared,
    attempt::{Attempt, Order},
    diagnosis::{LoadFailure, LoadingPod},
    exit::RUNTIME_ENDED,
    format::Loaded,
    pod::Taken,
    state::{Feed, listed},
    writes,
};
use crate::{
    catalog::Code,
    contract::FunctionRoute,
    executor::backend::{StartError, StartHooks, StartedPod},
    fetcher::OrderError,
    telemetry::traces::step,
};

/// How many pods one start tries, when the fault is theirs and not the function's.
const MAX_PODS_PER_START: u32 = 3;
/// A longer time limit is cut to this, so that adding it to the clock cannot overflow.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub(super) async fn start(
    shared: Arc<Shared>,
    function: Arc<FunctionRoute>,
    code: Code,
    hooks: StartHooks,
) -> Result<StartedPod, StartError> {
    let limit = function.limits.specialization_timeout.min(LONGEST_WAIT);
    let deadline = Instant::now() + limit;
    let limit = humantime::format_duration(limit);
    let order = order(shared, function, &code, hooks)?;
    let mut tried = 0;
    loop {
        let attempt = Attempt::new(&order);
        let pod = timeout_at(deadline, step("claim pod", attempt.obtain())).await.unwrap_or_else(|_| {
            let obstacle = order.obstacle.lock().take().map(|obstacle| format!(": {obstacle}")).unwrap_or_default();
            Err(format!("no pod of environment {} was ready within {limit}{obstacle}", code.environment.key))
        });
        let pod = pod.map_err(StartError::NoPod)?;
        tried += 1;
        match load(&order, &pod, &code, deadline).await {
            Ok(()) => return Ok(lend(&attempt, pod)),
            Err(OrderError::Function(cause)) => return Err(StartError::Load(cause)),
            Err(OrderError::Pod(cause)) => {
                let cause = format!("pod {}/{}: {cause}", order.namespace, pod.name);
                if tried == MAX_PODS_PER_START {
                    // As `NoPod` it would be retried at once, and burn the pool.
                    return Err(StartError::Load(cause));
                }
                tracing::warn!(function = %order.function.meta, "trying another pod after {cause}");
            }
        }
    }
}

fn order(
    shared: Arc<Shared>,
    function: Arc<FunctionRoute>,
    code: &Code,
    hooks: StartHooks,
) -> Result<Order, StartError> {
    let environment = &code.environment;
    let workload = (environment.workload.as_ref())
        .ok_or_else(|| StartError::Load(format!("environment {} is not from a cluster", environment.key)))?;
    let namespace = workload.namespace.clone();
    let name = shared.installation.pool_name(&environment.key);
    let known = {
        let mut state = shared.state.lock();
        listed(&state.lists, Feed::Pods, &namespace).map_err(StartError::NoPod)?;
        let pool = state.space(&namespace).pools.get(&name).filter(|pool| pool.revision == environment.revision);
        pool.map(|pool| pool.blueprint.clone())
    };
    let blueprint = known.unwrap_or_else(|| shared.blueprint(environment, workload)).map_err(StartError::Load)?;
    Ok(Order { shared, namespace, blueprint, function, hooks, obstacle: Default::default() })
}

async fn load(order: &Order, pod: &Taken, code: &Code, deadline: Instant) -> Result<(), OrderError> {
    let Order { shared, namespace, function, .. } = order;
    let failure = tokio::select! {
        biased;
        cause = pod.gone() => {
            if !cause.starts_with(RUNTIME_ENDED) {
                return Err(OrderError::Pod(format!("{cause} while the function was loading")));
            }
            // Code that ends one runtime would end the next.
            LoadFailure::RuntimeEnded
        }
        loaded = timeout_at(deadline, shared.loader.load(&pod.fetcher, &function.meta, code)) => match loaded {
            Ok(Err(OrderError::Function(cause))) => LoadFailure::Reported(cause),
            Ok(other) => return other,
            Err(_) => LoadFailure::TimedOut(function.limits.specialization_timeout),
        },
    };
    let loading = LoadingPod { shared, namespace, name: pod.name.as_str(), restarts: pod.restarts };
    Err(OrderError::Function(loading.explain(failure).await))
}

fn lend(attempt: &Attempt, pod: Taken) -> StartedPod {
    let Order { shared, namespace, .. } = attempt.order;
    let mut state = shared.state.lock();
    let record = state.space(namespace).pods.get_mut(pod.name.as_str());
    if let Some(owner) = record.and_then(|record| record.owner.as_mut()) {
        owner.is_lent = true;
        state.lent.insert(pod.name.to_string(), namespace.clone());
        let seal = attempt.claim.seal(&shared.seal_key, pod.fetcher.pod_uid.as_str());
        writes::mark_loaded(
            shared,
            namespace,
            pod.name.as_str(),
            &pod.fetcher.pod_uid,
            &Loaded { restarts: pod.restarts, seal },
        );
    }
    pod.started()
}
