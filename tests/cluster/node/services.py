"""Services, each port as a relay to the pods.

There is no DNS, so a Service's name is replaced by an address in what a container is given. A headless Service gets an
address too: one connection after another reaches each of its pods, as if the name had resolved to them in turn.
"""

from __future__ import annotations

import contextlib
import functools
import re
import socket
from collections.abc import Callable

from api import Json, Refused, has_condition, uid

from .machine import Machine
from .probes import port_number
from .relay import Address, Relay

# Added to a port that only root may bind, when this is not root.
PORT_SHIFT = 20000
# Followed by a port of the Service, it names the annotation that says where that port is served.
ADDRESS_ANNOTATION = "test-node/port-"
HOST = re.compile(
    r"(?:(?<=://)|(?<![^=,])(?=[^=,/]+:\d))"
    r"(?P<name>[a-z][a-z0-9-]*)(?:\.(?P<namespace>[a-z0-9-]+)(?:\.svc(?:\.cluster\.local\.?)?)?)?"
    r"(?::(?P<port>\d+))?(?![^/,])"
)


class Services:
    def __init__(self, machine: Machine, pods: Callable[[], list[Json]]) -> None:
        self._machine = machine
        self._pods = pods
        self._latest: dict[str, Json] = {}
        self._relays: dict[str, dict[Address, Relay]] = {}
        self._headless: dict[tuple[str, str], str] = {}
        self._binds_low_ports = binds_low_ports(machine.addresses.control_plane)

    def changed(self, service: Json) -> None:
        if not service["spec"].get("selector") or "clusterIP" not in service["spec"]:
            return
        meta = service["metadata"]
        self._latest[meta["uid"]] = service
        ports = [port["port"] for port in service["spec"].get("ports", []) if port["protocol"] == "TCP"]
        wanted = {self._address(service, port): port for port in ports}
        relays = self._relays.setdefault(meta["uid"], {})
        for address in relays.keys() - wanted:
            relays.pop(address).close()
        for address in wanted.keys() - relays:
            relays[address] = Relay(address, functools.partial(self._targets, meta["uid"], wanted[address]))
        notes = {f"{ADDRESS_ANNOTATION}{port}": f"{host}:{served}" for (host, served), port in wanted.items()}
        if not notes.items() <= meta.get("annotations", {}).items():
            with contextlib.suppress(Refused):
                path = f"/api/v1/namespaces/{meta['namespace']}/services/{meta['name']}"
                self._machine.api.call("PATCH", path, {"metadata": {"annotations": notes}})

    def gone(self, service: Json) -> None:
        for relay in self._relays.pop(uid(service), {}).values():
            relay.close()

    def translate(self, text: str, own_namespace: str) -> str:
        """Replaces the names of Services in `scheme://HOST` and `HOST:PORT`."""

        def replace(found: re.Match[str]) -> str:
            path = f"/api/v1/namespaces/{found['namespace'] or own_namespace}/services/{found['name']}"
            try:
                service = self._machine.api.call("GET", path)
            except Refused:
                return found[0]
            default_port = 443 if text.endswith("https://", 0, found.start()) else 80
            host, port = self._address(service, int(found["port"] or default_port))
            return f"{host}:{port}"

        return HOST.sub(replace, text)

    def _address(self, service: Json, port: int) -> Address:
        host = service["spec"].get("clusterIP", "None")
        if host == "None":
            key = (service["metadata"]["namespace"], service["metadata"]["name"])
            host = self._headless.get(key) or self._headless.setdefault(key, self._machine.addresses.take())
        return host, port if port >= 1024 or self._binds_low_ports else port + PORT_SHIFT

    def _targets(self, service_uid: str, port: int) -> list[Address]:
        service = self._latest[service_uid]
        spec = service["spec"]
        mapped = next((each["targetPort"] for each in spec["ports"] if each["port"] == port), port)
        # Nothing maps the ports of a headless Service.
        target = port if spec["clusterIP"] == "None" else mapped
        return [
            (pod["status"]["podIP"], number)
            for pod in self._pods()
            if selects(service, pod) and (number := port_number(target, pod["spec"]["containers"]))
        ]


def selects(service: Json, pod: Json) -> bool:
    meta, status = pod["metadata"], pod["status"]
    ready = has_condition(pod, "Ready")
    return bool(
        meta["namespace"] == service["metadata"]["namespace"]
        and service["spec"]["selector"].items() <= meta.get("labels", {}).items()
        and "podIP" in status
        and ((ready and "deletionTimestamp" not in meta) or service["spec"].get("publishNotReadyAddresses"))
    )


def binds_low_ports(address: str) -> bool:
    try:
        socket.create_server((address, 80)).close()
    except OSError:
        return False
    return True
