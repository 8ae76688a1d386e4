"""Judges a cluster's connections by its NetworkPolicies, which the test node does not enforce."""

from __future__ import annotations

from contextlib import ExitStack

from cluster import Cluster, Json
from migration_watch import Watch, repeat

# The address of the kubelet, the API server, Prometheus and the test itself.
NODE = "198.18.0.1"
METRICS_PORT = 8080
# Apart from their metrics, nothing on the node but the kubelet calls these.
KUBELET_ONLY = ("function", "tapline-function", "builder", "executor", "storagesvc")


def selects(selector: Json, labels: dict[str, str]) -> bool:
    def holds(key: str, operator: str, values: list[str] | None = None) -> bool:
        found = labels.get(key) in values if values else key in labels
        return {"In": found, "Exists": found, "NotIn": not found, "DoesNotExist": not found}[operator]

    expressions = selector.get("matchExpressions", [])
    return selector.get("matchLabels", {}).items() <= labels.items() and all(holds(**each) for each in expressions)


def labels_of(item: Json) -> dict[str, str]:
    return dict(item["metadata"].get("labels", {}))


def guarding(policies: list[Json], pod: Json) -> list[Json]:
    return [
        policy
        for policy in policies
        if policy["metadata"]["namespace"] == pod["metadata"]["namespace"]
        and selects(policy["spec"]["podSelector"], labels_of(pod))
    ]


def admits(policies: list[Json], source: Json | None, destination: Json, port: int) -> bool:
    """A source of None is outside the cluster. Neither chart limits egress, or uses address blocks or port ranges."""
    ports = [each for container in destination["spec"]["containers"] for each in container.get("ports", [])]
    names = {port, *(each.get("name") for each in ports if each["containerPort"] == port)}

    def is_source(peer: Json) -> bool:
        if not source:
            return False
        namespace = source["metadata"]["namespace"]
        if "namespaceSelector" in peer:
            is_near = selects(peer["namespaceSelector"], {"kubernetes.io/metadata.name": namespace})
        else:
            is_near = namespace == destination["metadata"]["namespace"]
        return is_near and selects(peer.get("podSelector", {}), labels_of(source))

    def allows(rule: Json) -> bool:
        has_port = not rule.get("ports") or any(each["port"] in names for each in rule["ports"])
        return has_port and (not rule.get("from") or any(map(is_source, rule["from"])))

    guards = guarding(policies, destination)
    return not guards or any(allows(rule) for policy in guards for rule in policy["spec"].get("ingress", []))


def role(pod: Json | None) -> str:
    if not pod:
        return "outside"
    labels = labels_of(pod)
    if component := labels.get("app.kubernetes.io/component"):
        return f"tapline-{component}"
    if kind := labels.get("executorType"):
        return "tapline-function" if kind == "tapline" else "function"
    return "builder" if labels.get("owner") == "buildermgr" else labels.get("svc") or str(pod["metadata"]["name"])


class Audit:
    """Judges each connection by the policies of the moment, and not by those of a later step."""

    def __init__(self, undo: ExitStack, cluster: Cluster) -> None:
        # Each as the roles of both ends and the port. Connections to a pod that no policy selects are in neither.
        self.admitted: set[tuple[str, str, int]] = set()
        self.refused: set[tuple[str, str, int]] = set()
        self._cluster = cluster
        self._pods = Watch(undo, cluster, "/api/v1/pods", remember=True)
        self._policies = Watch(undo, cluster, "/apis/networking.k8s.io/v1/networkpolicies")
        self._earlier_policies: list[Json] = []
        repeat(undo, 1, self._judge)

    def _judge(self) -> None:
        connections = self._cluster.connections()
        pods = {pod["status"].get("podIP"): pod for pod in self._pods.objects()}
        policies = self._policies.objects()
        judged = []
        for source_address, address, port in connections:
            source = pods.get(source_address)
            destination = pods.get(address)
            # A new pod can connect before the API has its address. Its turn comes in a later round.
            if not destination or not (source or source_address == NODE):
                continue
            judged.append(f"{source_address} . {address} . {port}")
            # The kubelet's probes and hooks pass every policy.
            is_kubelet = not source and role(destination) in KUBELET_ONLY and port != METRICS_PORT
            if is_kubelet or not guarding(policies, destination):
                continue
            # The connection was opened at some time since the last round.
            is_admitted = any(admits(each, source, destination, port) for each in (policies, self._earlier_policies))
            (self.admitted if is_admitted else self.refused).add((role(source), role(destination), port))
        self._earlier_policies = policies
        if judged:
            # So that the next connection between the same ends is judged again.
            self._cluster.run("nft", f"delete element ip cluster connections {{ {', '.join(judged)} }}")
