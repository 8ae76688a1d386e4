"""Requests to the router: one, or a steady load."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from .cluster import WAIT_SECONDS, expect, until

Address = tuple[str, int]

CALLERS = 3
PAUSE_SECONDS = 0.3


@dataclass
class Reply:
    # 0 if there was no answer, and then `text` says why.
    status: int
    text: str
    began: float
    seconds: float

    def ok(self) -> str:
        expect(self.status == 200, f"expected 200, not {self}")
        return self.text

    def __str__(self) -> str:
        began = time.strftime("%H:%M:%S", time.gmtime(self.began))
        return f"{self.status} {self.text.strip()[:300]!r}, sent at {began} UTC and answered in {self.seconds:.1f} s"


def call(router: Address, path: str, method: str = "POST") -> Reply:
    """On a new connection. The default is POST, which no router sends twice."""
    began = time.time()
    connection = HTTPConnection(*router, timeout=WAIT_SECONDS)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return Reply(response.status, response.read().decode(errors="replace"), began, time.time() - began)
    except (OSError, HTTPException) as error:
        return Reply(0, repr(error), began, time.time() - began)
    finally:
        connection.close()


class Load:
    """Calls a function for as long as the `with` block runs, and for a few calls before and after."""

    def __init__(self, router: Address, path: str) -> None:
        self.replies: list[Reply] = []
        self._stop = threading.Event()
        self._callers = [threading.Thread(target=self._call, args=(router, path), daemon=True) for _ in range(CALLERS)]

    def __enter__(self) -> Load:
        for caller in self._callers:
            caller.start()
        self._advance()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if not error:
                self._advance()
        finally:
            self._stop.set()
        for caller in self._callers:
            caller.join()

    def failures(self) -> list[Reply]:
        return [reply for reply in self.replies if reply.status != 200]

    def pods(self) -> set[str]:
        return {reply.text for reply in self.replies if reply.status == 200}

    def __str__(self) -> str:
        slowest = max(self.replies, key=lambda reply: reply.seconds)
        return f"{len(self.failures())} of {len(self.replies)} requests failed; the slowest: {slowest}"

    def _advance(self) -> None:
        first = len(self.replies)
        until("20 more answers", lambda: sum(reply.status == 200 for reply in self.replies[first:]) >= 20)

    def _call(self, router: Address, path: str) -> None:
        while not self._stop.wait(PAUSE_SECONDS):
            self.replies.append(call(router, path))
