"""A test cluster on which Fission's own chart and programs run, beside Tapline's."""

from __future__ import annotations

import base64
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from releases import REPOSITORY, Release, tapline_binary

Json = dict[str, Any]
Found = TypeVar("Found")

CLONE_NEWNET = 0x40000000
WAIT_SECONDS = 180
FISSION_VALUES: Json = {"analytics": False, "routerServiceType": "ClusterIP"}
# Binds the claim of Fission's storage service. The node gives each claim a folder of its own whatever this says.
VOLUME: Json = {
    "apiVersion": "v1",
    "kind": "PersistentVolume",
    "metadata": {"name": "archives"},
    "spec": {"capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/unused"}},
}


def until(what: str, find: Callable[[], Found | None], seconds: float = WAIT_SECONDS) -> Found:
    deadline = time.monotonic() + seconds
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.2)
    return found


def has_condition(item: Json, kind: str) -> bool:
    return any((each["type"], each["status"]) == (kind, "True") for each in item["status"].get("conditions") or [])


def is_ready(pod: Json) -> bool:
    return has_condition(pod, "Ready") and "deletionTimestamp" not in pod["metadata"]


def enter_new_network(undo: ExitStack) -> None:
    """Moves this thread, and the threads and processes that it starts, to where only the cluster can be reached."""
    libc = ctypes.CDLL(None, use_errno=True)
    before = undo.enter_context(open("/proc/thread-self/ns/net"))  # noqa: SIM115
    if libc.unshare(CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace, which needs root")
    undo.callback(libc.setns, before.fileno(), CLONE_NEWNET)


class Cluster:
    """It starts with the release's CRDs and nothing installed. `close` leaves `folder`, which has the logs."""

    def __init__(self, release: Release) -> None:
        self.release = release
        self.tapline = tapline_binary()
        self.folder = Path(tempfile.mkdtemp(prefix="tapline-interop-"))
        (self.folder / "home").mkdir()
        self.variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder / "home"),
            "KUBECONFIG": str(self.folder / "kubeconfig"),
            # Without it, the CLI of v1.27 does not find the secret with which it must sign an upload.
            "FISSION_NAMESPACE": "fission",
        }
        with ExitStack() as undo:
            enter_new_network(undo)
            self.node = undo.enter_context(self._start_node())
            if not self.node.stdout or not self.node.stdout.readline().startswith(b"KUBECONFIG="):
                raise RuntimeError("the test cluster did not start")
            self.kubectl("create", "--validate=false", "--kustomize", release.folder / "crds/v1")
            self.wait_for_definitions()
            self.apply(VOLUME)
            self.close = undo.pop_all().close

    def _start_node(self) -> subprocess.Popen[bytes]:
        flags = [f"--dir={self.folder}", f"--tapline={self.tapline}", f"--fission={self.release.folder}"]
        command = [sys.executable, "-Bm", "isolated", *flags, f"--environments={self.release.environments}"]
        return subprocess.Popen(
            ["unshare", "--mount", *command],
            cwd=REPOSITORY / "tests/cluster",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def run(self, *command: str | Path, given: str = "", folder: Path | None = None, **variables: str) -> str:
        done = subprocess.run(
            command,
            input=given,
            cwd=folder,
            env=self.variables | variables,
            capture_output=True,
            text=True,
            timeout=2 * WAIT_SECONDS,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def kubectl(self, *arguments: str | Path, given: str = "") -> str:
        return self.run("kubectl", *arguments, given=given)

    def fission(self, *arguments: str | Path, folder: Path | None = None, **variables: str) -> str:
        """The release's CLI, with the secret that its users export for uploads and `fn test`."""
        if secret := self.signing_secret():
            variables["FISSION_INTERNAL_AUTH_SECRET"] = secret
        return self.run(self.release.folder / "bin/fission", *arguments, given="", folder=folder, **variables)

    def signing_secret(self) -> str:
        name = ("secret/fission-internal-auth", "--namespace=fission", "--ignore-not-found")
        return base64.b64decode(self.kubectl("get", *name, "--output=jsonpath={.data.secret}")).decode()

    def apply(self, *objects: Json) -> None:
        self.kubectl("apply", "--server-side", "--filename=-", given="\n".join(map(json.dumps, objects)))

    def get(self, kinds: str, namespace: str = "default", labels: str = "") -> list[Json]:
        listing = self.kubectl("get", kinds, f"--namespace={namespace}", f"--selector={labels}", "--output=json")
        return list(json.loads(listing)["items"])

    def wait_for_definitions(self) -> None:
        """`kubectl wait` would fail on a new definition, whose conditions are still null."""
        until("established CRDs", lambda: all(has_condition(each, "Established") for each in self.get("crds")))

    def ready_pods(self, namespace: str, labels: str) -> list[Json]:
        return [pod for pod in self.get("pods", namespace, labels) if is_ready(pod)]

    def address(self, service: str, namespace: str = "fission") -> str:
        return self.kubectl("get", f"service/{service}", f"--namespace={namespace}", "-ojsonpath={.spec.clusterIP}")

    def install_fission(self, values: Json | None = None, flags: Sequence[str] = ()) -> None:
        """Installs or upgrades the release `fission` in the namespace `fission`."""
        self._helm("fission", self.release.chart, "fission", FISSION_VALUES | (values or {}), flags)
        # The webhook's pod has no probe, so it is ready before it listens.
        until("Fission's webhook", self._webhook_answers)

    def install_tapline(self, values: Json | None = None, namespace: str = "fission") -> None:
        """Installs or upgrades the release `tapline`."""
        self._helm("tapline", REPOSITORY / "helm/tapline", namespace, values or {}, ())

    def _helm(self, name: str, chart: Path, namespace: str, values: Json, flags: Sequence[str]) -> None:
        where = (f"--namespace={namespace}", "--create-namespace", "--wait", f"--timeout={WAIT_SECONDS}s")
        self.run("helm", "upgrade", "--install", name, chart, *where, "--values=-", *flags, given=json.dumps(values))

    def _webhook_answers(self) -> bool:
        spec = {"version": 3, "runtime": {"image": "probe"}}
        trial = {"apiVersion": "fission.io/v1", "kind": "Environment", "metadata": {"name": "trial"}, "spec": spec}
        try:
            self.kubectl("create", "--dry-run=server", "--filename=-", given=json.dumps(trial))
        except RuntimeError:
            return False
        return True

    def log(self, pod: Json, container: str) -> str:
        meta = pod["metadata"]
        return Path(self.folder, "logs", meta["namespace"], meta["name"], f"{container}.log").read_text()

    def connections(self) -> set[tuple[str, str, int]]:
        """Source, destination and port of every TCP connection so far. One to a Service has its pod's address."""
        listing = json.loads(self.run("nft", "--json", "list", "set", "ip", "cluster", "connections"))
        return {tuple(each["concat"]) for each in listing["nftables"][-1]["set"].get("elem", [])}
