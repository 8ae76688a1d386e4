"""Cold starts, with local processes and on the test cluster."""

import json
import os
import signal
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.client import HTTPSConnection
from pathlib import Path
from statistics import median

from compare import ROUNDS, Contender, Result, compare
from rig import BINARY, SOURCE, Json, Rig, environment_and_package, free_port, function, status, until

BURST = 64
# For a new process to finish starting, so that it does not compete with the call that is timed.
SETTLE_SECONDS = 0.5


def timed(*calls: Callable[[], int]) -> float:
    """In milliseconds."""
    began = time.perf_counter()
    if any(call() != 200 for call in calls):
        raise RuntimeError("a call failed")
    return 1000 * (time.perf_counter() - began)


def directly(rig: Rig, cores: str) -> dict[str, Contender]:
    load = json.dumps({"filepath": str(rig.file(SOURCE)), "functionName": ""})

    def sample() -> float:
        port = rig.spawn(cores, free_port(), [BINARY, "host", "python"], USERFUNCVOL=str(rig.root)).port
        time.sleep(SETTLE_SECONDS)
        return timed(partial(status, port, "/v2/specialize", load), partial(status, port, "/"))

    return {"loading and calling it directly": sample}


def cold(rig: Rig) -> Iterator[Result]:
    names = [f"f{number}" for number in range(ROUNDS + BURST)]
    router = rig.router(rig.executor(rig.specs(*map(function, names)), None))

    def through_tapline() -> float:
        time.sleep(SETTLE_SECONDS)
        took = timed(partial(status, router.port, f"/fission-function/{names.pop()}"))
        time.sleep(SETTLE_SECONDS)
        return took

    yield compare("Cold start from a warm pool", "ms", through_tapline, directly(rig, "0"), most=2)

    router = rig.router(rig.executor(rig.specs(*map(function, names)), rig.quick_function))
    calls = [partial(status, router.port, f"/fission-function/{name}") for name in names]
    with ThreadPoolExecutor(len(calls)) as callers:
        took = max(callers.map(timed, calls))
    yield Result("Cold starts", 1000 * len(calls) / took, "/s", f"{len(calls)} at once, each a new nginx process")


class Cluster:
    def __init__(self, kubeconfig: Path, pid: int) -> None:
        self.kubeconfig, self.pid = kubeconfig, pid
        config = json.loads(kubeconfig.read_text())
        cluster, self.token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
        trust = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self.api = HTTPSConnection(cluster["server"].removeprefix("https://"), context=trust)

    def run(self, *command: str, given: str = "") -> str:
        return subprocess.check_output([*command, f"--kubeconfig={self.kubeconfig}"], input=given, text=True)

    @contextmanager
    def without_controllers(self) -> Iterator[None]:
        """Holds back the pool's next pod, which here would start on the cores that are being timed."""
        children = [child for task in Path(f"/proc/{self.pid}/task").iterdir() for child in words(task / "children")]
        manager = next(int(child) for child in children if words(Path(f"/proc/{child}/comm")) == ["kube-controller"])
        os.kill(manager, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(manager, signal.SIGCONT)

    def ready_pods(self, namespace: str, labels: str) -> list[Json]:
        pods = json.loads(self.run("kubectl", "get", "pods", "-n", namespace, "-l", labels, "-o", "json"))["items"]
        return [pod for pod in pods if {("Ready", "True")} & set(conditions(pod))]

    def annotate(self, pod: Json) -> int:
        """As the executor claims a pod: a merge patch on an open connection, answered with the metadata alone."""
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/merge-patch+json",
            "Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        }
        patch = json.dumps({"metadata": {"annotations": {"bench": str(time.time())}}})
        self.api.request("PATCH", f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}", patch, headers)
        response = self.api.getresponse()
        response.read()
        return response.status


def words(file: Path) -> list[str]:
    return file.read_text().split()


def conditions(pod: Json) -> Iterator[tuple[str, str]]:
    return ((condition["type"], condition["status"]) for condition in pod["status"].get("conditions", []))


@contextmanager
def test_cluster(rig: Rig) -> Iterator[Cluster]:
    up = [sys.executable, "-B", "tests/cluster/up", f"--dir={rig.root}/cluster", f"--tapline={BINARY}"]
    with subprocess.Popen([*up, "--until-stdin-closes"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not process.stdout or not process.stdout.readline().startswith(b"KUBECONFIG="):
            raise RuntimeError("the test cluster did not start")
        try:
            yield Cluster(rig.root / "cluster/kubeconfig", process.pid)
        finally:
            process.terminate()


def kubernetes(rig: Rig) -> Iterator[Result]:
    names, patches = [f"f{number}" for number in range(ROUNDS + 1)], []
    with test_cluster(rig) as cluster:
        cluster.run("helm", "install", "tapline", "helm/tapline", "-n", "tapline", "--create-namespace", "--wait")
        objects = [*environment_and_package(), *map(function, names)]
        cluster.run("kubectl", "apply", "-f", "-", given="\n".join(map(json.dumps, objects)))
        router = cluster.ready_pods("tapline", "app.kubernetes.io/component=router")[0]["status"]["podIP"]
        pool = partial(cluster.ready_pods, "default", "managed=true")

        def beyond_a_patch() -> float:
            until("a warm pod", lambda: bool(pool()))
            patch = partial(cluster.annotate, pool()[0])
            with cluster.without_controllers():
                time.sleep(SETTLE_SECONDS)
                patches.append(timed(patch))
                time.sleep(SETTLE_SECONDS)
                took = timed(partial(status, 8888, f"/fission-function/{names.pop()}", host=router))
            until("a warm pod", lambda: bool(pool()))
            return took - patches[-1]

        # This one opens the connections.
        beyond_a_patch()
        result = compare("On Kubernetes, beyond a pod patch", "ms", beyond_a_patch, directly(rig, "0,1"), most=2)
    result.detail += f"; the patch takes {median(patches):.1f} ms"
    yield result
