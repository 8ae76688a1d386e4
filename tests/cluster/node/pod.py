"""One pod's life: bound, run, reported on and deleted."""

from __future__ import annotations

import os
import shutil
import sys
import threading
import time
from pathlib import Path

from api import Json, Refused, uid
from children import Child

from . import volumes
from .container import Container, Ending, now
from .container_log import ContainerLog
from .machine import NODE_NAME, Machine, Runtime, in_background

# Changes this close together are reported as one.
GATHER_SECONDS = 0.02


class Pod:
    def __init__(self, machine: Machine, runtime: Runtime, item: Json) -> None:
        self.latest = item
        self._machine = machine
        self._runtime = runtime
        meta, spec = item["metadata"], item["spec"]
        self._path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}"
        self._folder = machine.folder / "pods" / uid(item)
        self._logs: Path = machine.folder / "logs" / meta["namespace"] / meta["name"]
        address, host = machine.addresses.take(), machine.addresses.control_plane
        self._placement = {"podIP": address, "podIPs": [{"ip": address}], "hostIP": host, "startTime": now()}
        self._ending = Ending()
        self._changed = threading.Event()
        self._filling = threading.Lock()
        self._filled = False
        # By container, with one for each of its runs.
        self._container_logs: dict[str, list[ContainerLog]] = {}
        self._conditions: dict[str, Json] = {}

        def container(each: Json, restart_policy: str) -> Container:
            return Container(each, each.get("restartPolicy", restart_policy), address, self._ending, self._changed.set)

        self._init = [container(each, "OnFailure") for each in spec.get("initContainers", [])]
        self._main = [container(each, spec["restartPolicy"]) for each in spec["containers"]]
        self.update(item)

    @staticmethod
    def belongs_here(item: Json) -> bool:
        """A test keeps a pod from running by naming another node, or with a scheduling gate."""
        return item["spec"].get("nodeName", NODE_NAME) == NODE_NAME and not item["spec"].get("schedulingGates")

    def update(self, item: Json) -> None:
        self.latest = item
        if "deletionTimestamp" in item["metadata"]:
            self.stop_within(item["metadata"].get("deletionGracePeriodSeconds", 0))

    def stop_within(self, seconds: float) -> None:
        self._ending.within(seconds)
        self._changed.set()

    def log(self, container: str, previous: bool) -> ContainerLog | None:
        """What the container's last run wrote, or with `previous`, the run that its `lastState` describes."""
        status = next((each.status for each in self._init + self._main if each.spec["name"] == container), {})
        runs = self._container_logs.get(container, [])
        if not runs or (previous and "lastState" not in status):
            return None
        return runs[-2 if previous and "running" in status["state"] else -1]

    def run(self) -> None:
        identity = {"name": self.latest["metadata"]["name"], "uid": uid(self.latest)}
        self._send("POST", "/binding", {"metadata": identity, "target": {"name": NODE_NAME}})
        waiting = self._init + self._main
        reported: Json = {}
        while True:
            while waiting and (self._ending.begun.is_set() or self._may_start(waiting[0])):
                in_background(waiting.pop(0).run, self._start)
            self._changed.wait()
            time.sleep(GATHER_SECONDS)
            self._changed.clear()
            finished = all(container.finished for container in self._init + self._main)
            if (status := self._status(finished)) != reported:
                self._send("PATCH", "/status", {"metadata": identity, "status": status})
                reported = status
            if finished:
                break
        self._runtime.remove(self.latest | {"status": self._placement})
        self._ending.begun.wait()
        self._send("DELETE", "", {"gracePeriodSeconds": 0, "preconditions": {"uid": identity["uid"]}})
        shutil.rmtree(self._folder, ignore_errors=True)

    def _send(self, method: str, subresource: str, body: Json) -> None:
        try:
            self._machine.api.call(method, self._path + subresource, body)
        except Refused as refusal:
            # The pod is gone, or bound already: the watch will tell.
            if refusal.status not in (404, 409):
                print(f"up: {method} {self._path}{subresource}: {refusal}", file=sys.stderr)

    def _may_start(self, container: Container) -> bool:
        earlier = self._init[: self._init.index(container)] if container in self._init else self._init
        return all(each.finished or ("restartPolicy" in each.spec and each.status["ready"]) for each in earlier)

    def _start(self, container: Json) -> Child:
        pod = self.latest | {"status": self._placement, "spec": self.latest["spec"] | {"nodeName": NODE_NAME}}
        with self._filling:
            if not self._filled:
                for folder in (self._folder, self._logs):
                    folder.mkdir(parents=True, exist_ok=True)
                volumes.fill(self._machine.api, pod, self._folder / "volumes", self._machine.folder / "claims")
                self._filled = True
        launch = self._runtime.prepare(pod, container, self._folder)
        reading, writing = os.pipe()
        log = ContainerLog(reading, self._logs / f"{container['name']}.log")
        self._container_logs.setdefault(container["name"], []).append(log)
        return self._machine.children.start(launch.command, writing, launch.variables, self._folder)

    def _status(self, finished: bool) -> Json:
        init, main = ([container.status for container in group] for group in (self._init, self._main))
        sidecars = [container.status for container in self._init if "restartPolicy" in container.spec]
        ready = all(status["ready"] for status in main + sidecars)
        if finished:
            succeeded = all(status["state"].get("terminated", {}).get("exitCode") == 0 for status in main)
            phase = "Succeeded" if succeeded else "Failed"
        else:
            phase = "Running" if all("containerID" in status for status in main) else "Pending"
        truths = {"Initialized": self._may_start(self._main[0]), "ContainersReady": ready, "Ready": ready}
        return {
            **self._placement,
            "phase": phase,
            "conditions": [self._condition(kind, holds) for kind, holds in truths.items()],
            "initContainerStatuses": init,
            "containerStatuses": main,
        }

    def _condition(self, kind: str, holds: bool) -> Json:
        if self._conditions.get(kind, {}).get("status") != str(holds):
            self._conditions[kind] = {"type": kind, "status": str(holds), "lastTransitionTime": now()}
        return self._conditions[kind]
