"""Sends a request byte for byte, and writes down what the caller and the function each saw."""

from __future__ import annotations

import hashlib
import hmac
import json
import re
import socket
import time
from dataclasses import dataclass
from typing import BinaryIO

Headers = tuple[tuple[str, str], ...]
# By names such as `status`, `body`, `header vary` and, for what the function saw, `function header host`.
Seen = dict[str, str]

TIMEOUT_SECONDS = 90
# Values that are new for each request or pod. Only their form is compared.
VOLATILE = {
    "<uuid>": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "<traceparent>": r"00-(?!1{32})[0-9a-f]{32}-[0-9a-f]{16}-0[0-3]",
    "<trace>": r"(?<=\")[0-9a-f]{32}(?=\")",
    "<date>": r"\w{3}, \d\d \w{3} \d{4} [\d:]{8} GMT",
    "<pod>": r"\d+(\.\d+){3}:8888",
}


@dataclass(frozen=True)
class Request:
    """Its text stands for bytes, as Latin-1. `body` is sent as it is, so `headers` must frame it."""

    target: str
    method: str = "GET"
    host: str | None = "any.test"
    headers: Headers = ()
    body: str = ""
    version: str = "HTTP/1.1"

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    def header(self, name: str) -> str | None:
        return next((value for each, value in self.headers if each.lower() == name), None)

    def encode(self) -> bytes:
        headers = self.headers if self.host is None else (("Host", self.host), *self.headers)
        lines = [f"{self.method} {self.target} {self.version}", *(f"{name}: {value}" for name, value in headers)]
        return "\r\n".join([*lines, "", self.body]).encode("latin-1")

    def signature(self, secret: str) -> Headers:
        """The headers with which Fission's own callers sign a request for the router's internal port."""
        extracted = hmac.digest(b"", secret.encode(), "sha256")
        key = hmac.digest(extracted, b"fission-internal-v1:router-internal\x01", "sha256")
        now = int(time.time())
        digest = hashlib.sha256(self.body.encode("latin-1")).hexdigest()
        statement = f"{self.method}\n{self.target}\n{digest}\n{now - now % 60}".encode("latin-1")
        return (
            ("X-Fission-Auth-Timestamp", str(now)),
            ("X-Fission-Auth-Signature", hmac.digest(key, statement, "sha256").hex()),
        )


def observe(address: tuple[str, int], request: Request) -> Seen:
    with socket.create_connection(address, TIMEOUT_SECONDS) as connection, connection.makefile("rb") as reply:
        connection.sendall(request.encode())
        seen = read_response(reply, request.method)
    if report := seen.pop("header x-seen", None):
        function = json.loads(report)
        seen["function"] = function["function"]
        seen |= {f"function {name}": function[name] for name in ("method", "target", "body", "trailer")}
        seen |= joined("function header", function["headers"])
    return {name: value if name.endswith("-uid") else steady(value) for name, value in seen.items()}


def read_response(reply: BinaryIO, method: str) -> Seen:
    seen: Seen = {}
    while True:
        version, _, rest = reply.readline().decode("latin-1").rstrip().partition(" ")
        status, _, reason = rest.partition(" ")
        headers = read_headers(reply)
        if not status.startswith("1") or status == "101":
            break
        seen[f"interim {status}"] = repr(sorted(headers))
    seen |= {"version": version, "status": status, "reason": reason} | joined("header", headers)
    body = b""
    if method == "HEAD" or status in ("101", "204", "304"):
        pass
    elif seen.get("header transfer-encoding") == "chunked":
        while (line := reply.readline()) and (size := int(line, 16)):
            body += reply.read(size + 2)[:size]
        seen |= joined("trailer", read_headers(reply)) if line else {"cut": "yes"}
    else:
        body = reply.read(int(seen.get("header content-length", -1)))
    return seen | {"body": body.decode("latin-1")}


def read_headers(reply: BinaryIO) -> list[list[str]]:
    headers = []
    while line := reply.readline().decode("latin-1").rstrip("\r\n"):
        name, _, value = line.partition(":")
        headers.append([name.lower(), value.strip(" \t")])
    return headers


def joined(kind: str, headers: list[list[str]]) -> Seen:
    """A repeated header's values are kept apart by line breaks."""
    return {f"{kind} {name}": "\n".join(value for each, value in headers if each == name) for name, _ in headers}


def steady(value: str) -> str:
    for name, pattern in VOLATILE.items():
        value = re.sub(pattern, name, value)
    return value
