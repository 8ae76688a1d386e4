"""The Node object, and the part of a kubelet's API that the API server calls for logs and port forwarding."""

from __future__ import annotations

import contextlib
import ssl
from collections.abc import Callable, Iterable
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Optional
from urllib.parse import parse_qsl, urlsplit

from . import websocket_port_forward as websocket
from .container_log import Line
from .machine import NODE_NAME, Machine, in_background
from .pod import Pod
from .port_forward import PortForward

FindPod = Callable[[str, str], Optional[Pod]]


def format_lines(lines: Iterable[Line], query: dict[str, str]) -> Iterable[bytes]:
    since = datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00:00Z").replace("Z", "+00:00"))
    for time, text in lines:
        if time >= since:
            yield f"{time:%Y-%m-%dT%H:%M:%S.%f}000Z ".encode() + text if query.get("timestamps") == "true" else text


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_GET(self) -> None:
        # A port-forward over WebSocket is a GET, also when the API server has turned it into SPDY.
        if self.path.startswith("/portForward/"):
            return self.do_POST()
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        _, endpoint, namespace, name, container = url.path.split("/")
        pod = self.server.find(namespace, name)
        if endpoint != "containerLogs" or not pod:
            return self._answer(404, f'pod "{name}" does not exist'.encode())
        log = pod.log(container, previous=query.get("previous") == "true")
        if log is None:
            return self._answer(400, f'container "{container}" in pod "{name}" is waiting to start'.encode())
        follow = query.get("follow") == "true"
        lines = format_lines(log.lines(int(query["tailLines"]) if "tailLines" in query else None, follow), query)
        if follow:
            return self._stream(lines)
        whole = b"".join(lines)
        return self._answer(200, whole[: int(query.get("limitBytes", len(whole)))])

    def do_POST(self) -> None:
        url = urlsplit(self.path)
        _, endpoint, namespace, name = url.path.split("/")
        pod = self.server.find(namespace, name)
        if endpoint != "portForward" or not pod:
            return self._answer(404, f'pod "{name}" does not exist'.encode())
        address = pod.latest["status"]["podIP"]
        if key := self.headers["Sec-WebSocket-Key"]:
            accept = {"Sec-WebSocket-Accept": websocket.accept_key(key), "Sec-WebSocket-Protocol": websocket.PROTOCOL}
            self._upgrade("websocket", accept)
            port = int(dict(parse_qsl(url.query))["port"])
            return websocket.WebSocketPortForward(self.rfile, self.wfile).serve(address, port)
        self._upgrade("SPDY/3.1", {"X-Stream-Protocol-Version": "portforward.k8s.io"})
        return PortForward(self.rfile, self.wfile, address).serve()

    def _upgrade(self, protocol: str, headers: dict[str, str]) -> None:
        self.send_response(101)
        for name, value in {"Connection": "Upgrade", "Upgrade": protocol, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = True

    def _stream(self, pieces: Iterable[bytes]) -> None:
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        with contextlib.suppress(OSError):
            for piece in pieces:
                self.wfile.write(piece)

    def _answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, host: str, find: FindPod) -> None:
        super().__init__((host, 0), Handler)
        self.find = find


def serve(machine: Machine, find: FindPod) -> None:
    host = machine.addresses.control_plane
    server = Server(host, find)
    # The API server does not check a kubelet's certificate, so its own will do.
    keys = machine.folder / "control-plane"
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(keys / "server.crt", keys / "server.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    in_background(server.serve_forever)
    status = {
        "addresses": [{"type": "InternalIP", "address": host}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": server.server_port}},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    machine.api.call("POST", "/api/v1/nodes", {"metadata": {"name": NODE_NAME}, "status": status})
