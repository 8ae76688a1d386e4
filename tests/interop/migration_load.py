"""Callers that never retry."""

from __future__ import annotations

import time
from collections import Counter
from contextlib import ExitStack
from http.client import HTTPException

from calls import connect, send
from migration_watch import repeat

PAUSE_SECONDS = 0.1


class Load:
    def __init__(self, undo: ExitStack, host: str) -> None:
        self.answered: Counter[str] = Counter()
        self.failures: list[str] = []
        self.longest_seconds = 0.0
        self._undo = undo
        self._host = host

    def add_caller(self, path: str, calls_per_connection: int) -> None:
        """It sends POSTs, which no router may repeat."""
        connection = connect(self._host)
        self._undo.callback(connection.close)
        calls = 0

        def call() -> None:
            nonlocal calls
            calls += 1
            began = time.monotonic()
            try:
                reply = send(connection, "POST", path, b"order")
                if reply.status == 200:
                    self.answered[path] += 1
                else:
                    self._fail(path, reply)
            except (OSError, HTTPException) as error:
                self._fail(path, error)
                connection.close()
            self.longest_seconds = max(self.longest_seconds, time.monotonic() - began)
            if calls % calls_per_connection == 0:
                connection.close()

        repeat(self._undo, PAUSE_SECONDS, call)

    def _fail(self, path: str, cause: object) -> None:
        self.failures.append(f"{time.strftime('%T')} {path}: {cause!r}")
