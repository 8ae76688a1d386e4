"""Port forwarding over a WebSocket, which kube-rs uses. Each message begins with its channel's number."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import io
import socket
import struct

from .machine import in_background

PROTOCOL = "v4.channel.k8s.io"
DATA_CHANNEL, ERROR_CHANNEL = b"\0", b"\1"
FINAL, BINARY, CLOSE = 0x80, 0x2, 0x8


def accept_key(key: str) -> str:
    return base64.b64encode(hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()).decode()


class WebSocketPortForward:
    def __init__(self, reader: io.BufferedIOBase, writer: io.BufferedIOBase) -> None:
        self._reader = reader
        self._writer = writer

    def serve(self, pod_address: str, port: int) -> None:
        for channel in (DATA_CHANNEL, ERROR_CHANNEL):
            self._send(BINARY, channel + struct.pack("<H", port))
        try:
            connection = socket.create_connection((pod_address, port))
        except OSError as error:
            return self._send(BINARY, ERROR_CHANNEL + str(error).encode())
        with connection, contextlib.suppress(OSError):
            in_background(self._copy_replies, connection)
            while (message := self._receive()) is not None:
                connection.sendall(message[1:])
            connection.shutdown(socket.SHUT_RDWR)
        return None

    def _copy_replies(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError):
            with contextlib.suppress(ConnectionResetError):
                while chunk := connection.recv(1 << 15):
                    self._send(BINARY, DATA_CHANNEL + chunk)
            self._send(CLOSE, b"")

    def _receive(self) -> bytes | None:
        """The next message, or None at the end. No client that we run sends fragments or pings."""
        head = self._reader.read(2)
        if len(head) < 2 or head[0] != FINAL | BINARY:
            return None
        length = head[1] & 0x7F
        if length >= 126:
            length = int.from_bytes(self._reader.read(2 if length == 126 else 8), "big")
        mask = self._reader.read(4)
        return bytes(byte ^ mask[index % 4] for index, byte in enumerate(self._reader.read(length)))

    def _send(self, opcode: int, payload: bytes) -> None:
        length = bytes([len(payload)]) if len(payload) < 126 else struct.pack("!BH", 126, len(payload))
        self._writer.write(bytes([FINAL | opcode]) + length + payload)
