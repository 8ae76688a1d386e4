"""The server that Fission's image runs with WSGI_FRAMEWORK=GEVENT, which is the one that takes WebSockets."""

# gevent has no type annotations.
# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

import os
import signal
import socket
from typing import Any, NoReturn

import gevent
from _tapline_server import BACKLOG
from _tapline_wsgi import Application
from gevent.event import Event
from gevent.pywsgi import WSGIServer
from gevent_ws import WebSocketHandler

in_flight: set[object] = set()
one_finished = Event()


class Handler(WebSocketHandler):  # type: ignore[misc]
    def handle(self) -> Any:
        # The head and the body are written apart, and the body would otherwise wait for an acknowledgement.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return super().handle()

    def handle_one_response(self) -> Any:
        in_flight.add(self)
        try:
            return super().handle_one_response()
        finally:
            in_flight.remove(self)
            one_finished.set()


def run(application: Application, address: str, port: int) -> NoReturn:
    """Serves until SIGTERM, and then until the requests in flight are answered."""
    terminated = Event()
    gevent.signal_handler(signal.SIGTERM, terminated.set)
    server = WSGIServer((address, port), application, backlog=BACKLOG, log=None, handler_class=Handler)
    server.start()
    terminated.wait()
    server.close()
    while in_flight:
        one_finished.clear()
        one_finished.wait()
    os._exit(0)  # threads that the function left running must not hold the worker
