"""The test cluster, as the benchmarks use it."""

import base64
import json
import os
import signal
import ssl
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from typing import BinaryIO, Optional

from rig import BINARY, Json, Rig, until

ETCD_PORT = 26379
# The API server closes a connection that has been idle for 90 s.
KEEP_ALIVE_SECONDS = 80
# etcd's own limits on a transaction, less a margin.
MAX_PUTS, MAX_PUT_BYTES = 128, 1_000_000


class Api:
    """One connection to the API server."""

    def __init__(self, kubeconfig: Path) -> None:
        config = json.loads(kubeconfig.read_text())
        cluster, self.token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
        trust = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self.connection = HTTPSConnection(cluster["server"].removeprefix("https://"), context=trust)
        self.connection.connect()
        self.last_call = time.monotonic()

    def call(self, method: str, path: str, body: Optional[Json] = None, accept: str = "application/json") -> Json:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind, "Accept": accept}
        if time.monotonic() - self.last_call > KEEP_ALIVE_SECONDS:
            self.connection.close()
        self.last_call = time.monotonic()
        self.connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = self.connection.getresponse()
        answer: Json = json.load(response)
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {answer}")
        return answer

    def create(self, item: Json) -> Json:
        return self.call("POST", path_of(item).rpartition("/")[0], item)

    def annotate(self, pod: Json) -> int:
        """As the executor claims a pod: a merge patch on an open connection, answered with the metadata alone."""
        patch = {"metadata": {"annotations": {"bench": str(time.time())}}}
        self.call("PATCH", path_of(pod), patch, "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
        return 200


def path_of(item: Json) -> str:
    version, meta = item["apiVersion"], item["metadata"]
    namespace = f"/namespaces/{meta['namespace']}" if "namespace" in meta else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}{namespace}/{item['kind'].lower()}s/{meta['name']}"


class Cluster:
    def __init__(self, kubeconfig: Path, pid: int) -> None:
        """`pid` is that of the process which is the node, and which has started the control plane."""
        self.kubeconfig, self.pid = kubeconfig, pid
        self.api = Api(kubeconfig)

    def run(self, *command: str, given: str = "") -> str:
        return subprocess.check_output([*command, f"--kubeconfig={self.kubeconfig}"], input=given, text=True)

    def controller_manager(self) -> int:
        return self._child("kube-controller")

    def _child(self, program: str) -> int:
        children = [child for task in Path(f"/proc/{self.pid}/task").iterdir() for child in words(task / "children")]
        return next(int(child) for child in children if words(Path(f"/proc/{child}/comm")) == [program])

    def until_quiet(self) -> None:
        """Waits for the control plane to finish what the last step has given it to do."""
        programs = [self._child("kube-apiserver"), self.controller_manager()]

        def is_quiet() -> bool:
            before = sum(map(cpu_seconds, programs))
            time.sleep(0.5)
            return sum(map(cpu_seconds, programs)) - before < 0.1

        until("the control plane to be quiet", is_quiet)

    def ready_pods(self, namespace: Optional[str], labels: str) -> list[Json]:
        where = f"/namespaces/{namespace}" if namespace else ""
        items = self.api.call("GET", f"/api/v1{where}/pods?labelSelector={labels}")["items"]
        pods = [{"apiVersion": "v1", "kind": "Pod", **item} for item in items]
        return [pod for pod in pods if {("Ready", "True")} & set(conditions(pod))]

    def store(self, items: Iterable[Json]) -> None:
        """Puts custom resources straight into etcd, status and all, which is many times quicker than creating them."""

        def encoded(text: str) -> str:
            return base64.b64encode(text.encode()).decode()

        with closing(HTTPConnection(self.api.connection.host, ETCD_PORT)) as etcd:

            def commit(puts: list[Json]) -> None:
                etcd.request("POST", "/v3/kv/txn", json.dumps({"success": puts}))
                if not (answer := json.load(etcd.getresponse())).get("succeeded"):
                    raise RuntimeError(f"etcd refused: {answer}")

            puts: list[Json] = []
            size = 0
            for item in items:
                meta, text = item["metadata"], json.dumps(item)
                if len(puts) == MAX_PUTS or size + len(text) > MAX_PUT_BYTES:
                    commit(puts)
                    puts, size = [], 0
                key = f"/registry/fission.io/{item['kind'].lower()}s/{meta['namespace']}/{meta['name']}"
                puts.append({"requestPut": {"key": encoded(key), "value": encoded(text)}})
                size += len(text)
            commit(puts)

    @contextmanager
    def audit(self) -> Iterator["Audit"]:
        with (self.kubeconfig.parent / "control-plane/audit.log").open("rb") as log:
            log.seek(0, os.SEEK_END)
            yield Audit(log)


class Audit:
    """What service accounts have asked of the API server since this was made."""

    def __init__(self, log: BinaryIO) -> None:
        self._log = log
        self._unfinished = b""
        self._calls: list[Json] = []

    def calls(self) -> list[Json]:
        *lines, self._unfinished = (self._unfinished + self._log.read()).split(b"\n")
        self._calls += map(json.loads, lines)
        return self._calls


def words(file: Path) -> list[str]:
    return file.read_text().split()


def cpu_seconds(pid: int) -> float:
    """Of the threads that the process has now."""
    return sum(int(words(task / "schedstat")[0]) for task in Path(f"/proc/{pid}/task").iterdir()) / 1e9


def conditions(pod: Json) -> Iterator[tuple[str, str]]:
    return ((condition["type"], condition["status"]) for condition in pod["status"].get("conditions", []))


@contextmanager
def paused(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def test_cluster(rig: Rig, *flags: str) -> Iterator[Cluster]:
    up = [sys.executable, "-B", "tests/cluster/up", f"--dir={rig.root}/cluster", f"--tapline={BINARY}", *flags]
    with subprocess.Popen([*up, "--until-stdin-closes"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not process.stdout or not process.stdout.readline().startswith(b"KUBECONFIG="):
            raise RuntimeError("the test cluster did not start")
        try:
            yield Cluster(rig.root / "cluster/kubeconfig", process.pid)
        finally:
            process.terminate()
