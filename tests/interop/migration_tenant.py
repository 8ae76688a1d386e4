"""A namespace that uses all that must go on working while it moves."""

from __future__ import annotations

import itertools
import random
from pathlib import Path

from calls import first_answer
from cluster import Cluster, Json, is_ready, until
from setups import zip_file

# It takes long enough for some call to be in flight at any moment.
SOURCE = """import os, time, flask
def main():
    flask.request.get_data()
    if timer := flask.request.headers.get("X-Fission-Timer-Name"):
        print("called by", timer, "at", int(time.time()), flush=True)
    time.sleep(0.05)
    return os.environ["HOSTNAME"]
"""
BUILD = '#!/bin/sh\ncp -r "$SRC_PKG" "$DEPLOY_PKG"\nmv "$DEPLOY_PKG/source.txt" "$DEPLOY_PKG/main.py"\n'
# Fission's CLI puts an archive of this size in the storage service.
ARCHIVE_BYTES = 300_000


class Tenant:
    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self.namespace = namespace
        self._cluster = cluster
        self._router = cluster.address("router")
        self._serials = itertools.count()
        images = ("--image=ghcr.io/fission/python-env", "--builder=ghcr.io/fission/python-builder")
        self._fission("env", "create", "--name=python", *images, "--poolsize=1", "--graceperiod=2")

    def create_functions(self) -> list[str]:
        """Returns the paths to keep under load."""
        archive = self._zip({"main.py": SOURCE.encode(), "data": random.Random(1).randbytes(ARCHIVE_BYTES)})
        self._fission("pkg", "create", "--name=stored", "--env=python", f"--deployarchive={archive}")
        if "storagesvc" not in self._get("packages", "stored")["spec"]["deployment"]["url"]:
            raise RuntimeError("the archive is not in the storage service")
        for name in ("pooled", "next"):
            self._fission("fn", "create", f"--name={name}", "--pkg=stored", "--entrypoint=main.main", "--rpp=10")
        replicated = ("--entrypoint=main.main", "--executortype=newdeploy", "--minscale=1")
        self._fission("fn", "create", "--name=replicated", "--pkg=stored", *replicated)
        self._fission("timer", "create", "--name=often", "--function=pooled", "--cron=@every 1s")
        weights = ("--function=pooled", "--weight=50", "--function=next", "--weight=50")
        paths = [self._route("canary", *weights), self._route("replicated", "--function=replicated")]
        for path in paths:
            self._first_answer(path)
        return paths

    def wait_for_webhook(self) -> None:
        def webhooks() -> list[Json]:
            return self._cluster.get("pods", "fission", "svc=webhook-service")

        def admits() -> bool:
            try:
                self._kubectl("annotate", "--dry-run=server", "package/stored", "tried=yes")
            except RuntimeError:
                return False
            return True

        self._cluster.kubectl("rollout", "status", "--namespace=fission", "deployment/webhook")
        until("Fission's old webhook to go", lambda: all(map(is_ready, webhooks())))
        until("Fission's new webhook", admits)

    def system_of_calls(self, router: str | None = None) -> str:
        """Whose pod a new connection reaches, by default through the Service `router`."""
        return system_of(self._first_answer(f"/{self.namespace}/replicated", router))

    def build_and_call(self, system: str) -> None:
        """A new function, from source. Its first call downloads the built archive from the storage service."""
        name = f"built-{next(self._serials)}"
        archive = self._zip({"source.txt": SOURCE.encode(), "build.sh": BUILD.encode()})
        source = (f"--sourcearchive={archive}", "--buildcmd=./build.sh")
        self._fission("pkg", "create", f"--name={name}", "--env=python", *source)

        def ended() -> Json | None:
            status: Json = self._get("packages", name)["status"]
            return status if status["buildstatus"] in ("succeeded", "failed") else None

        if (status := until(f"the build of {self.namespace}/{name}", ended))["buildstatus"] == "failed":
            raise RuntimeError(f"the build of {self.namespace}/{name} failed: {status}")
        self._fission("fn", "create", f"--name={name}", f"--pkg={name}", "--entrypoint=main.main")
        path = self._route(name, f"--function={name}")
        # Fission may see a new route a moment before Tapline does, and then answers through the fallback.
        until(f"{system} to serve {path}", lambda: system_of(self._first_answer(path)) == system)
        self._kubectl("delete", f"httptrigger/{name}", f"function.fission.io/{name}", f"package/{name}")
        self._kubectl("delete", "pods", f"--selector=functionName={name}", "--wait=false")

    def wait_for_timer(self, since: float) -> None:
        def has_called() -> bool:
            logs = (self._cluster.folder / "logs" / self.namespace).glob("*/python.log")
            lines = (line for log in logs for line in log.read_text().splitlines())
            return any(line.startswith("called by often") and int(line.split()[-1]) > since for line in lines)

        until(f"the timer of {self.namespace}", has_called)

    def run_canary(self) -> None:
        """It goes on only if Prometheus has counted new calls of the function `next`."""
        weights = '{"spec": {"functionref": {"functionweights": {"pooled": 50, "next": 50}}}}'
        self._kubectl("patch", "httptrigger/canary", "--type=merge", f"--patch={weights}")
        name = f"canary-{next(self._serials)}"
        functions = ("--httptrigger=canary", "--oldfunction=pooled", "--newfunction=next")
        self._fission(
            "canary", "create", f"--name={name}", *functions, "--increment-step=50", "--increment-interval=4s"
        )

        def has_succeeded() -> bool:
            return bool(self._get("canaryconfigs", name).get("status", {}).get("status") == "succeeded")

        until(f"the canary of {self.namespace}", has_succeeded)
        self._kubectl("delete", f"canaryconfig/{name}")

    def _route(self, name: str, *functions: str) -> str:
        path = f"/{self.namespace}/{name}"
        self._fission("route", "create", f"--name={name}", f"--url={path}", "--method=GET", "--method=POST", *functions)
        return path

    def _first_answer(self, path: str, router: str | None = None) -> str:
        reply = first_answer(router or self._router, path)
        if reply.status != 200:
            raise RuntimeError(f"{path} answered {reply}")
        return reply.body

    def _zip(self, files: dict[str, bytes]) -> Path:
        return zip_file(self._cluster, f"{self.namespace}-{next(self._serials)}", files)

    def _get(self, kind: str, name: str) -> Json:
        return next(each for each in self._cluster.get(kind, self.namespace) if each["metadata"]["name"] == name)

    def _fission(self, *arguments: str) -> None:
        self._cluster.fission(*arguments, f"--namespace={self.namespace}", FISSION_NAMESPACE="fission")

    def _kubectl(self, *arguments: str) -> None:
        self._cluster.kubectl(*arguments, f"--namespace={self.namespace}")


def system_of(pod_name: str) -> str:
    return "tapline" if "tapline" in pod_name else "fission"
