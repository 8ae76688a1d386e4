"""The chart's release, and what scenarios do with it."""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from .calls import Address, Reply, call
from .cluster import WAIT_SECONDS, Cluster, Json, expect, name_of, until
from .objects import Function, core, environment

CHART = Path(__file__).resolve().parents[3] / "helm/tapline"
NAME = "tapline"
HOME = "tapline-check"
# On every namespace that the suite makes for functions. The release serves no other.
LABEL = "tapline.io/check"
NODE_PORT = 30888
REPLICAS = 2


@dataclass
class Release:
    cluster: Cluster
    image: str
    runtime_image: str
    router: Address
    _shared: str = field(default="", init=False)

    def install(self, **more_values: object) -> None:
        repository, _, tag = self.image.rpartition(":")
        values = {
            "image": {"repository": repository, "tag": tag},
            "namespaces": {"selector": LABEL},
            "router": {"service": {"type": "NodePort", "nodePort": NODE_PORT}},
            **more_values,
        }
        self._make_namespace(HOME, {"pod-security.kubernetes.io/enforce": "restricted"})
        flags = (f"--namespace={HOME}", "--wait", f"--timeout={2 * WAIT_SECONDS}s", "--values=-")
        self.cluster.helm("upgrade", "--install", NAME, str(CHART), *flags, stdin=json.dumps(values))
        self.pods("executor")
        self.pods("router")
        until("the router to answer", lambda: call(self.router, "/readyz", "GET").status == 200)

    def pods(self, component: str) -> list[Json]:
        return self.cluster.settled(HOME, f"app.kubernetes.io/component={component}", REPLICAS)

    def leader(self) -> Json:
        def look() -> Json | None:
            leases = self.cluster.items("leases", f"--namespace={HOME}")
            holders = {lease["spec"].get("holderIdentity", "").partition("_")[0] for lease in leases}
            return next((pod for pod in self.cluster.pods(HOME) if name_of(pod) in holders), None)

        return until("a leader", look)

    def new_namespace(self, purpose: str) -> str:
        """With the environment `python`, whose pool of one is ready."""
        namespace = f"{HOME}-{purpose}-{secrets.token_hex(2)}"
        self._make_namespace(namespace, {LABEL: "true"})
        self.cluster.apply(environment(namespace, "python", self.runtime_image))
        self.cluster.settled(namespace, "", 1)
        return namespace

    @property
    def shared(self) -> str:
        """The namespace of the scenarios that need none of their own."""
        self._shared = self._shared or self.new_namespace("shared")
        return self._shared

    def deploy(self, function: Function) -> Function:
        """Returns once the routers have it. That starts no pod: the trigger is asked with a method that it refuses."""
        self.cluster.apply(*function.objects())
        until(
            f"the route {function.path}",
            lambda: all(call(self.router, function.path, "DELETE").status == 405 for _ in range(5 * REPLICAS)),
        )
        return function

    def call(self, function: Function) -> Reply:
        return call(self.router, function.path)

    def expect_explained(self, function: Function, *phrases: str) -> None:
        """`tapline status`, the executor's log and an Event must each come to have all of the phrases."""
        leader = (f"--namespace={HOME}", name_of(self.leader()))
        status = ("tapline", "status", f"{function.namespace}/{function.name}", "--tls=/etc/tapline/tls")
        events = ("get", "events", f"--namespace={function.namespace}", "--output=jsonpath={.items[*].message}")
        for place, arguments in {
            "tapline status": ("exec", *leader, "--", *status),
            "the executor's log": ("logs", *leader),
            "an Event": (*events, f"--field-selector=involvedObject.kind=Function,involvedObject.name={function.name}"),
        }.items():
            self._until_printed(f"{phrases} in {place}", arguments, phrases)

    def run_pod(self, namespace: str, container: Json, **spec: object) -> None:
        """Runs one container to its end, which must be a success."""
        name = f"{container['name']}-{secrets.token_hex(2)}"
        self.cluster.apply(
            core("Pod", namespace, name, spec={"restartPolicy": "Never", "containers": [container], **spec})
        )
        pod = (f"--namespace={namespace}", f"pod/{name}")

        def outcome() -> str | None:
            phase = self.cluster.kubectl("get", *pod, "--output=jsonpath={.status.phase}")
            return phase if phase in ("Succeeded", "Failed") else None

        phase = until(f"pod {name} to end", outcome)
        log = self.cluster.kubectl("logs", *pod)
        self.cluster.kubectl("delete", *pod)
        expect(phase == "Succeeded", f"pod {name} failed: {log}")

    def tidy(self) -> None:
        """Removes what a scenario has left, so that its pods do not slow the next."""
        others = f"--field-selector=metadata.name!={self._shared}"
        self.cluster.kubectl("delete", "namespaces", f"--selector={LABEL}", others, "--wait=false")
        if self._shared:
            self.cluster.kubectl("delete", "functions.fission.io", "--all", f"--namespace={self._shared}")

    def save_logs(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for kind in ("pods", "events"):
            (folder / f"{kind}.txt").write_text(self.cluster.kubectl("get", kind, "--all-namespaces", "--output=wide"))
        flags = (f"--namespace={HOME}", "--selector=app.kubernetes.io/name=tapline", "--prefix", "--ignore-errors")
        (folder / "tapline.log").write_text(self.cluster.kubectl("logs", *flags, "--tail=2000"))

    def _until_printed(self, what: str, arguments: tuple[str, ...], phrases: tuple[str, ...]) -> None:
        until(what, lambda: all(map(self.cluster.kubectl(*arguments).__contains__, phrases)), WAIT_SECONDS / 4)

    def _make_namespace(self, name: str, labels: dict[str, str]) -> None:
        self.cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
