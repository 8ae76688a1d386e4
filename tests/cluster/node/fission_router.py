"""Stands in for Fission's router: on both of its ports, it answers with its name, the port and the path."""

from __future__ import annotations

import os
import signal
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

PORTS = (8888, 8889)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = f"fission {self.connection.getsockname()[1]} {self.path}".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ThreadingTCPServer.allow_reuse_address = True
    for server in [ThreadingTCPServer((os.environ["TAPLINE_HOST_ADDRESS"], port), Handler) for port in PORTS]:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    signal.pause()
