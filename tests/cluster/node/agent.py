"""Follows the cluster's pods and Services."""

from __future__ import annotations

from api import Json, uid

from .machine import Machine, in_background
from .pod import Pod
from .services import Services


class Agent:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._pods: dict[str, Pod] = {}
        self._services = Services(machine, lambda: [pod.latest for pod in list(self._pods.values())])

    def start(self) -> None:
        self._machine.probe_folder.mkdir(exist_ok=True)
        (self._machine.probe_folder / "journal").touch()
        in_background(self._machine.api.watch, "/api/v1/pods", self._pod_changed, self._pod_gone)
        in_background(self._machine.api.watch, "/api/v1/services", self._services.changed, self._services.gone)

    def _pod_changed(self, item: Json) -> None:
        if pod := self._pods.get(uid(item)):
            pod.update(item)
        elif Pod.belongs_here(item):
            self._pods[uid(item)] = pod = Pod(self._machine, self._services, item)
            in_background(pod.run)

    def _pod_gone(self, item: Json) -> None:
        if pod := self._pods.pop(uid(item), None):
            pod.stop_within(0)
