//! Reads from the status of Tapline's own pods whether a router or an executor has ended.

use futures_util::{StreamExt, stream, stream::BoxStream};
use k8s_openapi::{
    api::core::v1::{ContainerStatus, Pod},
    jiff::Timestamp,
};
use kube::{Api, Client, runtime::watcher};

use crate::{
    contract::{Namespace, PodName},
    kubernetes::{WatchEvent, watch},
};

/// As the chart names and labels them.
const ROUTER_CONTAINER: &str = "router";
const EXECUTOR_CONTAINER: &str = "executor";
const ROUTER_LABELS: &str = "app.kubernetes.io/name=tapline,app.kubernetes.io/component=router";

/// Names each router's pod that is deleted, or whose router is seen not to run. A pod may be named more than once.
pub(super) fn ended_routers(client: Client, namespace: &Namespace) -> BoxStream<'static, PodName> {
    let pods = Api::<Pod>::namespaced(client, namespace.as_str());
    let name_if_ended = |pod: Pod| name_of(&pod).filter(|_| has_router_ended(&pod));
    let config = watcher::Config::default().labels(ROUTER_LABELS);
    let names =
        watch(pods, config, format!("the routers' pods in {namespace}"), name_if_ended).map(|event| match event {
            WatchEvent::Listed(names) => names,
            WatchEvent::Applied(name) => vec![name],
            WatchEvent::Deleted(pod) => Vec::from_iter(name_of(&pod)),
            _ => Vec::new(),
        });
    names.flat_map(stream::iter).boxed()
}

/// Whether the kubelet has seen the pod's executor exit after `time`, which must come from the clock of the pod's node.
///
/// A pod that is gone or has failed proves nothing, since its node may only be out of reach.
pub(super) fn has_executor_ended_after(pod: &Pod, time: Timestamp) -> bool {
    let Some(status) = container(pod, EXECUTOR_CONTAINER) else { return false };
    let exits = [&status.state, &status.last_state].into_iter().flatten().filter_map(|state| state.terminated.as_ref());
    exits.filter_map(|exit| exit.finished_at.as_ref()).any(|finished| finished.0 > time)
}

fn has_router_ended(pod: &Pod) -> bool {
    let has_failed = pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Failed"));
    let is_stopped = |status: &ContainerStatus| status.state.as_ref().is_some_and(|state| state.running.is_none());
    has_failed || container(pod, ROUTER_CONTAINER).is_some_and(is_stopped)
}

fn container<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|status| status.name == name)
}

fn name_of(pod: &Pod) -> Option<PodName> {
    PodName::new(pod.metadata.name.as_ref()?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(container: &str, state: Value, last_state: Value) -> Pod {
        let status = json!({"name": container, "state": state, "lastState": last_state});
        serde_json::from_value(json!({"status": {"containerStatuses": [status]}})).unwrap()
    }

    #[test]
    fn only_an_exit_of_the_executor_after_it_took_the_lease_counts() {
        let acquired: Timestamp = "2026-01-01T00:00:10.900Z".parse().unwrap();
        let exit =
            |second: u8| json!({"terminated": {"exitCode": 137, "finishedAt": format!("2026-01-01T00:00:{second}Z")}});
        let running = || json!({"running": {}});
        for (pod, has_ended) in [
            (pod("executor", exit(11), json!({})), true),
            (pod("executor", running(), exit(11)), true),
            (pod("executor", running(), json!({})), false),
            // The status still shows the process before the one that holds the Lease.
            (pod("executor", exit(10), json!({})), false),
            (pod("sidecar", exit(11), json!({})), false),
            (serde_json::from_value(json!({"status": {"phase": "Failed"}})).unwrap(), false),
        ] {
            assert_eq!(has_executor_ended_after(&pod, acquired), has_ended, "{pod:?}");
        }
    }

    #[test]
    fn a_router_that_runs_again_has_not_ended() {
        let exit = || json!({"terminated": {"exitCode": 137}});
        assert!(has_router_ended(&pod("router", exit(), json!({}))));
        assert!(has_router_ended(&pod("router", json!({"waiting": {}}), exit())));
        assert!(!has_router_ended(&pod("router", json!({"running": {}}), exit())));
        assert!(!has_router_ended(&pod("sidecar", exit(), json!({}))));
    }
}
