"""HTTP/1.1 on one side and WSGI on the other, one request at a time."""

from __future__ import annotations

import io
import re
import socket
import sys
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from _tapline_errors import failure_text, log_failure

Environ = dict[str, Any]
Body = Iterable[bytes]
StartResponse = Callable[..., object]
Application = Callable[[Environ, StartResponse], Body]

MAX_HEAD_BYTES = 1 << 20
MAX_BODY_BYTES = 256 << 20

REQUEST_LINE = re.compile(r"(\S+) (\S+) (HTTP/1\.[01])")
REASONS = {status.value: status.phrase for status in HTTPStatus}


class BadRequest(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class CallerGone(Exception):
    """Tells a broken connection from an OSError of the function's own."""


def status_line(status: int) -> str:
    return f"{status} {REASONS.get(status, 'Unknown')}"


def plain_text(start_response: StartResponse, status: int, text: str) -> Body:
    body = text.encode(errors="replace")
    headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
    start_response(status_line(status), headers)
    return [body]


def read_request(reader: io.BufferedReader, connection: socket.socket) -> Environ:
    request_line = REQUEST_LINE.fullmatch(read_line(reader) or read_line(reader))
    if request_line is None:
        raise BadRequest(400, "Malformed request line")
    method, target, protocol = request_line.groups()
    path, _, query = target.partition("?")
    environ: Environ = {
        **read_headers(reader),
        "REQUEST_METHOD": method,
        "REQUEST_URI": target,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote(path, "latin-1"),
        "QUERY_STRING": query,
        "SERVER_PROTOCOL": protocol,
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "http",
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }
    chunked = environ.pop("HTTP_TRANSFER_ENCODING", "").lower() == "chunked"
    length = 0 if chunked else parse_size(environ.get("CONTENT_LENGTH", "0"), 10, MAX_BODY_BYTES)
    if environ.get("HTTP_EXPECT", "").lower() == "100-continue":
        connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = read_chunks(reader) if chunked else read_exactly(reader, length)
    if chunked:
        environ["CONTENT_LENGTH"] = str(len(body))
    environ["wsgi.input"] = io.BytesIO(body)
    return environ


def read_line(reader: io.BufferedReader) -> str:
    line = reader.readline(MAX_HEAD_BYTES)
    if not line.endswith(b"\n"):
        raise BadRequest(431, "The request's headers are too large") if len(line) == MAX_HEAD_BYTES else CallerGone()
    return line.decode("latin-1").rstrip("\r\n")


def read_headers(reader: io.BufferedReader) -> dict[str, str]:
    headers: dict[str, str] = {}
    size = 0
    while line := read_line(reader):
        size += len(line)
        if size > MAX_HEAD_BYTES:
            raise BadRequest(431, "The request's headers are too large")
        name, colon, value = line.partition(":")
        if not colon:
            raise BadRequest(400, "Malformed header")
        key, value = "HTTP_" + name.upper().replace("-", "_"), value.strip(" \t")
        if key in ("HTTP_CONTENT_TYPE", "HTTP_CONTENT_LENGTH", "HTTP_TRANSFER_ENCODING") and "_" in name:
            continue  # WSGI spells both alike, but only the real header may frame the body
        if key in ("HTTP_CONTENT_TYPE", "HTTP_CONTENT_LENGTH"):
            key = key.removeprefix("HTTP_")
        separator = "; " if key == "HTTP_COOKIE" else ", "
        headers[key] = headers[key] + separator + value if key in headers else value
    return headers


def parse_size(text: str, base: int, limit: int) -> int:
    if not re.fullmatch(r"[0-9]{1,18}" if base == 10 else r"[0-9a-fA-F]{1,16}", text):
        raise BadRequest(400, "Malformed body length")
    if int(text, base) > limit:
        raise BadRequest(413, f"The request's body is over {MAX_BODY_BYTES >> 20} MiB")
    return int(text, base)


def read_exactly(reader: io.BufferedReader, length: int) -> bytes:
    data = reader.read(length)
    if len(data) < length:
        raise CallerGone
    return data


def read_chunks(reader: io.BufferedReader) -> bytes:
    body = io.BytesIO()
    while size := parse_size(read_line(reader).partition(";")[0].strip(), 16, MAX_BODY_BYTES - body.tell()):
        body.write(read_exactly(reader, size))
        if read_line(reader):
            raise BadRequest(400, "Malformed chunk")
    read_headers(reader)  # trailers
    return body.getvalue()


class Reply:
    """One response. Its last bytes are left to the caller, who can tidy up before the client sees the end."""

    def __init__(self, connection: socket.socket, environ: Environ) -> None:
        self._connection = connection
        self._environ = environ
        self._modern = environ.get("SERVER_PROTOCOL") == "HTTP/1.1"
        self.keep_alive = self._modern and "close" not in environ.get("HTTP_CONNECTION", "").lower()
        self._unsent = b""
        self._begun = False
        self._chunked = False
        self._remaining: int | None = None

    def produce(self, application: Application) -> bytes:
        try:
            self._stream(application(self._environ, self._start))
        except CallerGone:
            self.keep_alive = False
            return b""
        except BaseException as error:  # sys.exit() in a handler ends its request, not the worker
            log_failure(error)
            if self._begun:
                # Only a cut connection can tell the client that the body is incomplete.
                self.keep_alive = False
                return b""
            return self.refuse(500, failure_text(error))
        return self._unsent

    def refuse(self, status: int, text: str) -> bytes:
        self._stream(plain_text(self._start, status, text))
        return self._unsent

    def _start(self, status: str, headers: list[tuple[str, str]], exc_info: object = None) -> Callable[[bytes], None]:
        code = int(status[:3])
        lengths = [int(value) for name, value in headers if name.lower() == "content-length"]
        framing = ("connection", "content-length", "transfer-encoding")
        lines = [f"HTTP/1.1 {status}", *(f"{name}: {value}" for name, value in headers if name.lower() not in framing)]
        if any("\r" in line or "\n" in line for line in lines):
            raise ValueError("a response header contains a line break")
        if lengths and code != 204:
            lines.append(f"Content-Length: {lengths[-1]}")
        bodiless = self._environ.get("REQUEST_METHOD") == "HEAD" or code in (204, 304) or code < 200
        self._remaining = 0 if bodiless else lengths[-1] if lengths else None
        self._chunked = self._remaining is None and self._modern
        if self._chunked:
            lines.append("Transfer-Encoding: chunked")
        if not self.keep_alive:
            lines.append("Connection: close")
        self._unsent = "\r\n".join([*lines, "", ""]).encode("latin-1")
        return self._write

    def _stream(self, body: Body) -> None:
        try:
            for piece in body:
                self._write(piece)
                if self._remaining == 0:
                    break
        finally:
            if hasattr(body, "close"):
                body.close()
        if self._chunked:
            self._unsent += b"0\r\n\r\n"
        if self._remaining:
            self.keep_alive = False

    def _write(self, piece: bytes) -> None:
        if not piece:
            return
        if self._remaining is not None:
            piece = piece[: self._remaining]
            self._remaining -= len(piece)
        self._unsent += b"%x\r\n%b\r\n" % (len(piece), piece) if self._chunked else piece
        if self._remaining != 0:
            self._begun = True
            try:
                self._connection.sendall(self._unsent)
            except OSError as error:
                raise CallerGone from error
            self._unsent = b""
