//! The reconciler's pass over replicated functions. It writes their objects, loads the function into each new replica,
//! tracks which replicas can serve, and deletes those that have lost their code.

use std::{collections::HashMap, mem, net::SocketAddr, sync::Arc, time::Duration};

use backon::Retryable;
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    super::{
        claim::Claim,
        context::Context,
        delete::delete_pod,
        literal::with_literal,
        manifests::ReplicaManifests,
        specialize::LoadingPod,
        state::{
            Health, Lists, MIN_GRACE_SECONDS, NamespaceState, PodLoss, PodState, ReadyReplica, Replica,
            ReplicatedFunction, Role, Stage, Watched,
        },
    },
    Target,
    apply::Write,
};
use crate::{
    catalog::Function,
    contract::{FetcherEndpoint, Namespace, PodName},
    executor::backend::{Endpoint, StartError},
    fetcher::SpecializeError,
    kubernetes::backoff,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECT_INTERVAL: Duration = Duration::from_millis(50);

/// Looks only at the functions that are not settled, so that the cost of a change does not grow with the others.
pub(in super::super) fn reconcile(
    ctx: &Arc<Context>,
    namespace: &Namespace,
    state: &mut NamespaceState,
    lists: &Lists,
) {
    if state.unsettled.is_empty() {
        return;
    }
    let has_fingerprints = lists.knows_services_and_autoscalers(namespace);
    for name in mem::take(&mut state.unsettled) {
        let target = Target { ctx: ctx.clone(), namespace: namespace.clone(), name };
        if !reconcile_function(&target, state, has_fingerprints) {
            state.unsettled.insert(target.name);
        }
    }
}

/// Returns whether the function is settled: nothing is left to do until it or one of its objects changes.
fn reconcile_function(target: &Target, state: &mut NamespaceState, has_fingerprints: bool) -> bool {
    let name = &target.name;
    let Some(function) = state.replicated.get_mut(name) else { return true };
    let now = Instant::now();
    let deployment = state.deployments.get(name);
    let fingerprints = has_fingerprints.then(|| [state.services.get(name), state.autoscalers.get(name)]);
    let watched = Watched { deployment, fingerprints };
    let mut current_pods = Vec::new();
    let mut has_outdated_pods = false;
    for (pod_name, pod) in
        state.replica_pods.get(name).into_iter().flatten().filter_map(|it| state.pods.get_key_value(it))
    {
        if Some(&*pod.observed.template_hash) == function.template_hash() {
            current_pods.push(pod_name.clone());
        } else {
            has_outdated_pods |= !pod.is_terminating();
        }
    }

    let refills = deployment.is_some_and(|deployment| deployment.is_refused);
    let epoch = state.quota.epoch;
    function.writes.is_due |= refills && function.writes.refill_epoch.replace(epoch) != Some(epoch);
    function.is_activated |= deployment.is_some();
    if function.is_activated && function.writes.begin(watched, now) {
        let manifests = function.manifests.clone().ok();
        let write = Write { manifests, size: function.size(), has_outdated_pods, refills };
        target.ctx.spawn_write(send(target.clone(), write));
    }

    let mut fault = match function.manifests.clone() {
        Ok(manifests) => reconcile_replicas(target, function, &manifests, &current_pods, &mut state.pods),
        Err(error) => Some(error.into()),
    };
    if fault.is_none() && function.replicas.is_empty() {
        let refusal = deployment.and_then(|deployment| deployment.refusal.clone());
        fault = refusal.map(StartError::NoPod).or_else(|| function.writes.error.clone());
    }
    fault.take_if(|_| function.ready_replicas().next().is_some());
    if fault != function.fault {
        function.fault = fault;
        function.changed.send_replace(());
    }

    let awaits_write = function.is_activated && function.writes.due_at(watched, now).is_some();
    let has_failed_replica = function.replicas.values().any(|replica| matches!(replica.stage, Stage::Failed { .. }));
    !(refills || awaits_write || has_failed_replica)
}

async fn send(target: Target, write: Write) {
    let outcome = target.ctx.throttled(&target.namespace, write.send(&target)).await;
    target.update(|function| {
        function.must_shrink &= outcome.is_err() || function.writes.is_due;
        function.writes.finish(outcome);
    });
}

/// Brings each replica up to date with its pod. Returns a fault only if every replica has one.
fn reconcile_replicas(
    target: &Target,
    replicated: &mut ReplicatedFunction,
    manifests: &ReplicaManifests,
    names: &[String],
    pods: &mut HashMap<String, PodState>,
) -> Option<StartError> {
    let function = &replicated.function;
    // A container function has no code to load, and so no fetcher.
    let has_fetcher = function.code.is_ok();
    // Replicas are not claimed, but their `loaded` annotation is signed in the same way, for the pod template.
    let claim = Claim { revision: manifests.template_hash.clone(), ..Claim::new(String::new(), &function.config) };
    let mut known = mem::take(&mut replicated.replicas);
    let mut faults = Vec::new();
    for name in names {
        let Some(pod) = pods.get_mut(name) else { continue };
        let uid = pod.observed.uid.clone();
        let replica = known.remove(name).filter(|replica| replica.uid == uid);
        let mut replica = replica.unwrap_or(Replica { uid, stage: Stage::New, ready: None });
        if has_fetcher {
            load_or_delete(target, function, &claim, &mut replica, name, pod);
        }
        let endpoint = endpoint(&replica.stage, pod, manifests.port, has_fetcher);
        if let Some(ready) = replica.ready.take_if(|ready| endpoint.as_ref() != Ok(&ready.endpoint)) {
            ready.loss.send_replace(Some(endpoint.clone().err().unwrap_or(PodLoss::ReplicaAddressChanged)));
        }
        if let (Ok(endpoint), Ok(name), None) = (endpoint, PodName::new(name), &replica.ready) {
            let serial = target.ctx.next_serial();
            replica.ready = Some(ReadyReplica { serial, name, endpoint, loss: watch::Sender::default() });
            replicated.changed.send_replace(());
        }
        if !pod.is_terminating() && !pod.observed.has_ended() {
            faults.push(match (&replica.stage, &pod.observed.health) {
                (Stage::Failed { cause, .. }, _) => Some(StartError::Load(cause.clone())),
                (_, Health::Faulty(fault)) => {
                    Some(StartError::NoPod(format!("pod {}/{name}: {fault}", target.namespace)))
                }
                _ => None,
            });
            replicated.replicas.insert(name.clone(), replica);
        }
    }
    if faults.contains(&None) { None } else { faults.pop()? }
}

/// Where the replica serves, or why it cannot.
fn endpoint(stage: &Stage, pod: &PodState, port: u16, has_fetcher: bool) -> Result<Endpoint, PodLoss> {
    let observed = &pod.observed;
    if matches!(stage, Stage::Loaded { restarts } if *restarts != observed.restarts) {
        return Err(PodLoss::RuntimeEnded(observed.exits.first().cloned()));
    }
    if pod.is_terminating() {
        return Err(PodLoss::ReplicaTerminating);
    }
    let is_ready = observed.health == Health::Ready && (matches!(stage, Stage::Loaded { .. }) || !has_fetcher);
    let ip = observed.ip.filter(|_| is_ready).ok_or(PodLoss::ReplicaNotReady)?;
    Ok(Endpoint { address: SocketAddr::new(ip, port), fetcher: observed.fetcher().filter(|_| has_fetcher) })
}

/// Starts to load the function into a new replica, and deletes one that has lost its code or failed to load it.
fn load_or_delete(
    target: &Target,
    function: &Arc<Function>,
    claim: &Claim,
    replica: &mut Replica,
    name: &str,
    pod: &mut PodState,
) {
    let observed = &pod.observed;
    if let (Stage::New, Role::Replica(_, Some(loaded))) = (&replica.stage, &observed.role)
        && claim.verify(&target.ctx.signing_key, &observed.uid, &loaded.signature)
    {
        replica.stage = Stage::Loaded { restarts: loaded.restarts };
    }
    let grace = match (&replica.stage, observed.fetcher()) {
        (Stage::New, Some(fetcher)) if observed.is_running && !pod.is_terminating() => {
            let restarts = observed.restarts;
            let task = load(target.clone(), function.clone(), claim.clone(), name.to_owned(), fetcher, restarts);
            let cancel = CancellationToken::new();
            target.ctx.spawn(cancel.clone().run_until_cancelled_owned(task));
            replica.stage = Stage::Loading { restarts, _task: cancel.drop_guard() };
            return;
        }
        (Stage::Loaded { restarts }, _) if *restarts != observed.restarts => MIN_GRACE_SECONDS,
        (Stage::Failed { until, .. }, _) if Instant::now() >= *until || pod.is_terminating() => {
            // A pod that is Ready was loaded by an earlier leader, so a request may be running in it.
            if observed.health == Health::Ready { claim.timeout_seconds } else { MIN_GRACE_SECONDS }
        }
        _ => return,
    };
    delete_pod(&target.ctx, &target.namespace, name, pod, grace);
}

async fn load(
    target: Target,
    function: Arc<Function>,
    claim: Claim,
    name: String,
    fetcher: FetcherEndpoint,
    restarts: i32,
) {
    let Ok(code) = &function.code else { return };
    let load = async {
        // The pod is not Ready before it is loaded, so only a connection shows that its fetcher listens.
        while !matches!(timeout(CONNECT_TIMEOUT, TcpStream::connect(fetcher.address)).await, Ok(Ok(_))) {
            sleep(CONNECT_INTERVAL).await;
        }
        // The pod is not at fault while the API server is away, so it waits and is not replaced.
        let read = || with_literal(&target.ctx, code);
        let retried = read.retry(backoff::API).when(|error| matches!(error, StartError::NoPod(_)));
        let code = retried.notify(|error, _| tracing::warn!("replica {name} waits: {error}")).await;
        let code = code.map_err(|error| SpecializeError::Function(error.to_string()))?;
        target.ctx.loader.load(&fetcher, &function.config.meta, &code).await
    };
    let pod = LoadingPod { ctx: &target.ctx, namespace: &target.namespace, name: &name, restarts };
    let limit = function.config.limits.specialization_timeout;
    let outcome = pod.specialize(Box::pin(load), pod.runtime_ended(), Instant::now(), limit).await;
    if outcome.is_ok() {
        pod.mark_loaded(&claim, &fetcher.pod_uid);
    }
    target.update(|function| function.finish_load(&name, &fetcher.pod_uid, outcome));
}
