"""Runs one function on a runtime server, and records all that its author could see."""

from __future__ import annotations

import json
import re
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path

from cluster import WAIT_SECONDS, until

# Some of Fission's servers can listen on no other port.
PORT = 8888
# These describe the connection or the server, and the router drops or replaces most of them.
IGNORED_HEADERS = {"connection", "content-length", "date", "keep-alive", "server", "transfer-encoding"}


@dataclass(frozen=True)
class Call:
    path: str = "/"
    method: str = "GET"
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    # What Tapline's host must answer, so that two servers cannot agree by both failing.
    status: int = 200
    # The parts of the answer in which Fission differs: "status", "headers" or "body".
    differs: Sequence[str] = ()


@dataclass(frozen=True)
class Case:
    # The text of the package's only file, or its files by path. A path is a file to copy.
    package: str | Path | Mapping[str, str | Path]
    entry_point: str = ""
    calls: Sequence[Call] = (Call(),)
    # Each is sent on one WebSocket, and gets one reply.
    messages: Sequence[str | bytes] = ()
    loads: bool = True
    # Words that the function prints or throws. Each starts with "mark_".
    marks: Sequence[str] = ()


@dataclass
class Run:
    loads: bool = False
    answers: list[dict[str, object]] = field(default_factory=list)
    replies: list[str | bytes] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)


def run(case: Case, command: Sequence[str | Path], variables: Mapping[str, str], folder: Path) -> Run:
    target = folder / "userfunc/deployarchive"
    for name, content in case.package.items() if isinstance(case.package, Mapping) else [("", case.package)]:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes(content.read_bytes() if isinstance(content, Path) else content.encode())
    request = json.dumps({"filepath": str(target), "functionName": case.entry_point}).encode()
    seen = Run()
    with started(command, {**variables, "PORT": str(PORT), "USERFUNCVOL": str(target.parent)}, folder):
        load = send(Call("/v2/specialize", "POST", request, {"Content-Type": "application/json"}))
        seen.loads = load["status"] in range(200, 300)
        if seen.loads:
            seen.answers = [send(call) for call in case.calls]
            seen.replies = converse(case.messages) if case.messages else []
    # Both executors log the answer to a load that failed.
    seen.marks = sorted(set(re.findall(r"mark_\w+", f"{(folder / 'log').read_text()} {load['body']!r}")))
    return seen


@contextmanager
def started(command: Sequence[str | Path], variables: Mapping[str, str], folder: Path) -> Iterator[None]:
    def is_listening() -> bool:
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", PORT)) == 0

    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(command, env=variables, cwd=folder, stdout=log, stderr=log)
    try:
        until("the runtime to listen", is_listening)
        yield
        # A server may log a failure after it has answered, but does so before it takes another request.
        send(Call("/v2/specialize", "POST", b"{", {"Content-Type": "application/json"}))
    finally:
        process.kill()
        process.wait()


def send(call: Call) -> dict[str, object]:
    with closing(HTTPConnection("127.0.0.1", PORT, timeout=WAIT_SECONDS)) as connection:
        connection.request(call.method, call.path, call.body, dict(call.headers))
        response = connection.getresponse()
        headers = sorted((name.lower(), value) for name, value in response.getheaders())
        kept = [header for header in headers if header[0] not in IGNORED_HEADERS]
        return {"status": response.status, "headers": kept, "body": response.read()}


def converse(messages: Sequence[str | bytes]) -> list[str | bytes]:
    from websockets.sync.client import connect

    replies = []
    with connect(f"ws://127.0.0.1:{PORT}/?name=a", proxy=None) as websocket:
        for message in messages:
            websocket.send(message)
            replies.append(websocket.recv(WAIT_SECONDS))
    return replies
