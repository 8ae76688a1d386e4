"""Passes TCP connections on, to each of its targets in turn."""

from __future__ import annotations

import contextlib
import itertools
import socket
from collections.abc import Callable

from .machine import in_background

Address = tuple[str, int]


class Relay:
    def __init__(self, address: Address, targets: Callable[[], list[Address]]) -> None:
        self._listener = socket.create_server(address, backlog=1024)
        self._targets = targets
        in_background(self._accept)

    def close(self) -> None:
        # Closing alone would not wake the thread that accepts.
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            for turn in itertools.count():
                in_background(self._serve, self._listener.accept()[0], turn)

    def _serve(self, client: socket.socket, turn: int) -> None:
        with client, contextlib.suppress(OSError):
            if targets := self._targets():
                with socket.create_connection(targets[turn % len(targets)]) as server:
                    upstream = in_background(copy, client, server)
                    copy(server, client)
                    upstream.join()


def copy(source: socket.socket, sink: socket.socket) -> None:
    ending = socket.SHUT_WR
    try:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    except OSError:
        ending = socket.SHUT_RDWR
    with contextlib.suppress(OSError):
        sink.shutdown(ending)
