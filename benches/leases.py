"""Opens lease streams by the ten thousand, on just enough HTTP/2 that the client is not what is measured."""

import json
import socket
import struct
import subprocess

from rig import BINARY

DATA, HEADERS, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 4, 6, 7, 8
ACK, END_STREAM, END_HEADERS = 1, 1, 4
BATCH = 500


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def short(data: bytes) -> bytes:
    """Below 127 bytes, HPACK and protobuf both give a length in one byte."""
    if len(data) >= 127:
        raise ValueError(f"too long for one byte of length: {data!r}")
    return bytes([len(data)]) + data


def acquire(port: int) -> bytes:
    """The gRPC message that asks for a slot of the executor's only function."""
    listing = subprocess.check_output([BINARY, "status", "--json", f"--executor=127.0.0.1:{port}"])
    meta = json.loads(listing)["functions"][0]
    texts = [meta[name] for name in ("namespace", "name", "uid", "resourceVersion")]
    fields = b"".join(bytes([number << 3 | 2]) + short(text.encode()) for number, text in enumerate(texts, 1))
    message = b"\x0a" + short(b"\x0a" + short(fields + bytes([5 << 3, int(meta["generation"])])))
    return struct.pack(">BI", 0, len(message)) + message


class Holder:
    def __init__(self, port: int) -> None:
        self.message, self.next_stream = acquire(port), 1
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = self.socket.makefile("rb")
        window = frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30))
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0, b"") + window)

    def hold(self, count: int) -> None:
        """Returns when so many more leases have been granted."""
        pseudo = {":method": "POST", ":scheme": "http", ":path": "/tapline.v1.Executor/Lease", ":authority": "bench"}
        headers = {**pseudo, "content-type": "application/grpc", "te": "trailers"}
        block = b"".join(b"\0" + short(name.encode()) + short(value.encode()) for name, value in headers.items())
        for done in range(0, count, BATCH):
            streams = range(self.next_stream, self.next_stream + 2 * min(BATCH, count - done), 2)
            self.next_stream = streams.stop
            calls = (frame(HEADERS, END_HEADERS, at, block) + frame(DATA, 0, at, self.message) for at in streams)
            self.socket.sendall(b"".join(calls))
            for _ in streams:
                self._await_grant()

    def _await_grant(self) -> None:
        while True:
            high, low, kind, flags, _ = struct.unpack(">BHBBI", self.reader.read(9))
            payload = self.reader.read(high << 16 | low)
            if kind == DATA:
                return
            if kind == GOAWAY or (kind == HEADERS and flags & END_STREAM):
                raise RuntimeError("the executor refused a lease")
            if kind in (SETTINGS, PING) and not flags & ACK:
                self.socket.sendall(frame(kind, ACK, 0, payload if kind == PING else b""))
