"""The Node object, and the part of a kubelet's API that the API server calls for logs and port forwarding."""

from __future__ import annotations

import ssl
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Optional
from urllib.parse import parse_qsl, urlsplit

from .machine import NODE_NAME, Machine, in_background
from .pod import Pod
from .port_forward import PortForward

FindPod = Callable[[str, str], Optional[Pod]]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Server

    def do_GET(self) -> None:
        # The API server turns a port-forward over WebSocket into SPDY, and keeps its method.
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
        if "tailLines" in query:
            lines = log.splitlines(keepends=True)
            log = b"".join(lines[max(0, len(lines) - int(query["tailLines"])) :])
        return self._answer(200, log[: int(query.get("limitBytes", len(log)))])

    def do_POST(self) -> None:
        _, endpoint, namespace, name = urlsplit(self.path).path.split("/")
        pod = self.server.find(namespace, name)
        if endpoint != "portForward" or not pod:
            return self._answer(404, f'pod "{name}" does not exist'.encode())
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "SPDY/3.1")
        self.send_header("X-Stream-Protocol-Version", "portforward.k8s.io")
        self.end_headers()
        self.close_connection = True
        return PortForward(self.rfile, self.wfile, pod.latest["status"]["podIP"]).serve()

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
