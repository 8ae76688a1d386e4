"""HTTP calls to a router."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection

from cluster import WAIT_SECONDS, until


@dataclass
class Reply:
    status: int
    body: str


def connect(host: str, port: int = 80) -> HTTPConnection:
    return HTTPConnection(host, port, timeout=WAIT_SECONDS)


def send(connection: HTTPConnection, method: str, path: str, body: bytes | None = None) -> Reply:
    connection.request(method, path, body, {} if body is None else {"Content-Type": "application/octet-stream"})
    response = connection.getresponse()
    return Reply(response.status, response.read().decode(errors="replace"))


def get(host: str, path: str, port: int = 80) -> Reply:
    with closing(connect(host, port)) as connection:
        return send(connection, "GET", path)


def first_answer(host: str, path: str, port: int = 80) -> Reply:
    """Waits until a router listens and has the route. Any other failure is returned as it is."""

    def routed() -> Reply | None:
        try:
            reply = get(host, path, port)
        except ConnectionRefusedError:
            return None
        return None if reply.status == 404 else reply

    return until(f"a route for {path}", routed)
