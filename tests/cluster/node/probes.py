"""HTTP and TCP probes. A gRPC probe is taken for a TCP one, and a command passes unrun."""

from __future__ import annotations

import socket
from contextlib import closing
from http.client import HTTPConnection

from api import UNREACHABLE, Json

# Longer than a kubelet's default, since the whole cluster shares a few cores.
TIMEOUT_SECONDS = 5


def port_number(port: int | str, containers: list[Json]) -> int | None:
    if isinstance(port, int):
        return port
    ports = (declared for container in containers for declared in container.get("ports", []))
    return next((declared["containerPort"] for declared in ports if declared.get("name") == port), None)


def passes(probe: Json, container: Json, address: str) -> bool:
    if "httpGet" in probe:
        return get(probe["httpGet"], container, address, TIMEOUT_SECONDS)
    action = probe.get("tcpSocket") or probe.get("grpc")
    if not action:
        return True
    port = port_number(action["port"], [container])
    if port is None:
        return False
    try:
        socket.create_connection((address, port), TIMEOUT_SECONDS).close()
    except UNREACHABLE:
        return False
    return True


def get(action: Json, container: Json, address: str, timeout: float | None) -> bool:
    """The `httpGet` of a probe or a hook."""
    port = port_number(action["port"], [container])
    if port is None:
        return False
    headers = {header["name"]: header["value"] for header in action.get("httpHeaders", [])}
    try:
        with closing(HTTPConnection(address, port, timeout)) as connection:
            connection.request("GET", action["path"], headers=headers)
            return 200 <= connection.getresponse().status < 400
    except UNREACHABLE:
        return False
