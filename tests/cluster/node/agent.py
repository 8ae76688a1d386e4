"""Follows the cluster's pods."""

from __future__ import annotations

from api import Json, uid

from . import kubelet_api
from .machine import Machine, Runtime, in_background
from .pod import Pod


class Agent:
    def __init__(self, machine: Machine, runtime: Runtime) -> None:
        self._machine = machine
        self._runtime = runtime
        self._pods: dict[str, Pod] = {}

    def start(self) -> None:
        self._runtime.start(lambda: [pod.latest for pod in list(self._pods.values())])
        kubelet_api.serve(self._machine, self._find)
        in_background(self._machine.api.watch, "/api/v1/pods", self._pod_changed, self._pod_gone)

    def _find(self, namespace: str, name: str) -> Pod | None:
        for pod in list(self._pods.values()):
            meta = pod.latest["metadata"]
            if (meta["namespace"], meta["name"]) == (namespace, name):
                return pod
        return None

    def _pod_changed(self, item: Json) -> None:
        if pod := self._pods.get(uid(item)):
            pod.update(item)
        elif Pod.belongs_here(item):
            self._pods[uid(item)] = pod = Pod(self._machine, self._runtime, item)
            in_background(pod.run)

    def _pod_gone(self, item: Json) -> None:
        if pod := self._pods.pop(uid(item), None):
            pod.stop_within(0)
