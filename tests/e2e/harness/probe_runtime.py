"""A Fission runtime that writes down what it is really asked to do, so that no test has to trust Tapline's counts.

Usage: probe_runtime.py FOLDER, with PORT set. It appends to FOLDER/journal. The file FOLDER/gate-NAME opens a gate.

The code that it loads is a JSON object:

    function, version   reported with every request
    load_gate           loading waits for this gate
    load_seconds        loading takes this long
    load_error          loading fails with this text
    reports_in_header   what was seen, with the body's SHA-256 and the trailer, goes in the header X-Seen

PROBE_CODE, if set, is loaded from the start. With PROBE_HEEDS_TERM it ends at SIGTERM even as a first process.

A request is answered with what was seen of it, as JSON, unless its query says otherwise:

    print=TEXT          print this line first
    hold=GATE           wait for the gate first
    status=N            answer with this status
    header=NAME:VALUE   add this header; may be repeated
    hang_up             close the connection without answering
    close               close the connection after answering, unannounced
    crash               exit without answering
    echo                send each piece of the body back as it comes
    stream=GATE         send "first", then "last" once the gate is open
    ticks               send lines until the connection breaks
    stop_listening      refuse connections from now on
    digest              answer with the SHA-256 of the body
    variable=NAME       answer with this environment variable, or "unset"
    file=NAME/PATH      answer with this file of the folder that the variable names
    trailer             send the request's trailer back as one
    raw=TEXT            send this text as the whole reply
    late=TEXT           send this text once the next request on the connection has come, ahead of its reply
    tunnel              switch protocols, say "hello", and echo lines up to "bye"; then wait at `hold`, if given
"""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qs

FOLDER = Path(sys.argv[1])
POLL_SECONDS = 0.005

journal = os.open(FOLDER / "journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
connection_numbers = itertools.count(1)
code: dict[str, Any] = {}
running: set[Handler] = set()
arrival = threading.Lock()


def record(event: str, **facts: object) -> bytes:
    line = json.dumps({"event": event, "pod": os.getpid(), **facts}).encode() + b"\n"
    # One appending write, so that the lines of several pods never mix.
    os.write(journal, line)
    return line


def wait_at(gate: str) -> None:
    while not (FOLDER / f"gate-{gate}").exists():
        time.sleep(POLL_SECONDS)


def first_and_last(gate: str) -> Iterator[bytes]:
    yield b"first\n"
    wait_at(gate)
    yield b"last\n"


def ticks() -> Iterator[bytes]:
    while True:
        yield b"tick\n"
        time.sleep(POLL_SECONDS)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    trailer = b""
    late = b""

    def handle(self) -> None:
        self.connection_number = next(connection_numbers)
        try:
            super().handle()
        except ConnectionError:
            pass
        finally:
            running.discard(self)

    def serve(self) -> None:
        if self.path == "/v2/specialize" and not code:
            self.load()
        else:
            self.call()

    do_DELETE = do_GET = do_HEAD = do_OPTIONS = do_PATCH = do_POST = do_PUT = do_TRACE = serve

    def load(self) -> None:
        package = Path(json.loads(b"".join(self.body()))["filepath"])
        code.update(json.loads(package.read_text()))
        record("load", function=code["function"])
        if "load_gate" in code:
            wait_at(code["load_gate"])
        time.sleep(code.get("load_seconds", 0))
        error = code.get("load_error")
        if error is not None:
            code.clear()
        self.answer(200 if error is None else 500, (error or "").encode())

    def call(self) -> None:
        seen = self.arrive()
        query = parse_qs(self.path.partition("?")[2], keep_blank_values=True)
        for text in query.get("print", []):
            print(text, flush=True)
        self.wfile.write(self.late)
        self.late = query.get("late", [""])[0].encode()
        if "echo" in query:
            return self.stream(self.body())
        if "stop_listening" in query:
            self.server.shutdown()
            self.server.server_close()
        if "tunnel" in query:
            return self.tunnel(query.get("hold", []))
        digest = hashlib.sha256()
        for piece in self.body():
            digest.update(piece)
        for gate in query.get("hold", []):
            wait_at(gate)
        if "crash" in query:
            os._exit(1)
        if "stream" in query:
            self.stream(first_and_last(query["stream"][0]))
        elif "ticks" in query:
            self.stream(ticks())
        elif "digest" in query:
            self.answer(200, digest.hexdigest().encode())
        elif "variable" in query:
            self.answer(200, os.environ.get(query["variable"][0], "unset").encode())
        elif "file" in query:
            variable, _, path = query["file"][0].partition("/")
            self.answer(200, Path(os.environ[variable], path).read_bytes())
        elif "trailer" in query:
            self.stream([b"body"], self.trailer)
        elif "raw" in query:
            running.discard(self)
            self.wfile.write(query["raw"][0].encode())
        elif "hang_up" in query:
            running.discard(self)
        elif "reports_in_header" in code:
            report = json.loads(seen) | {"body": digest.hexdigest(), "trailer": self.trailer.decode()}
            self.answer(200, b"ok", [f"X-Seen:{json.dumps(report)}", *query.get("header", [])])
        else:
            self.answer(int(query.get("status", ["200"])[0]), seen, query.get("header", []))
        self.close_connection |= "hang_up" in query or "close" in query

    def tunnel(self, gates: list[str]) -> None:
        self.close_connection = True
        self.wfile.write(
            b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello\n"
        )
        while (line := self.rfile.readline()) not in (b"", b"bye\n"):
            self.wfile.write(line)
        for gate in gates:
            wait_at(gate)

    def arrive(self) -> bytes:
        with arrival:
            running.add(self)
            return record(
                "call",
                function=code["function"],
                version=code["version"],
                connection=self.connection_number,
                at_once=len(running),
                method=self.command,
                # self.path has lost its leading slashes but one.
                target=self.requestline.split()[1],
                headers=[(name.lower(), value) for name, value in self.headers.items()],
            )

    def body(self) -> Iterator[bytes]:
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.trailer = b"".join(itertools.takewhile(lambda line: line != b"\r\n", self.rfile))
        elif length := int(self.headers.get("Content-Length", 0)):
            yield self.rfile.read(length)

    def answer(self, status: int, body: bytes, headers: Iterable[str] = ()) -> None:
        # Before the last byte, after which the next request may rightly come.
        running.discard(self)
        self.send_response(status)
        for header in headers:
            self.send_header(*header.split(":", 1))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, pieces: Iterable[bytes], trailer: bytes = b"") -> None:
        self.send_response(200)
        if trailer:
            self.send_header("Trailer", trailer.partition(b":")[0].decode())
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        running.discard(self)
        self.wfile.write(b"0\r\n%s\r\n" % trailer)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """The journal has it."""


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128


if __name__ == "__main__":
    record("start")
    code.update(json.loads(os.environ.get("PROBE_CODE", "{}")))
    if "PROBE_HEEDS_TERM" in os.environ:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    Server((os.environ.get("TAPLINE_HOST_ADDRESS", "127.0.0.1"), int(os.environ["PORT"])), Handler).serve_forever()
    threading.Event().wait()
