"""Port forwarding, for which Kubernetes uses SPDY/3: each connection is an `error` stream and a `data` stream."""

from __future__ import annotations

import contextlib
import io
import socket
import struct
import threading
import zlib

from .machine import in_background

SYN_STREAM, SYN_REPLY, RST_STREAM, PING = 1, 2, 3, 6
CONTROL_FRAME = 0x8003_0000
FIN = 1
# The protocol fixes this dictionary for compressing headers.
WORDS = (
    b"options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,accept-ranges,age,allow,"
    b"authorization,cache-control,connection,content-base,content-encoding,content-language,content-length,"
    b"content-location,content-md5,content-range,content-type,date,etag,expect,expires,from,host,if-match,"
    b"if-modified-since,if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,"
    b"proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,"
    b"user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,"
    b"keep-alive,origin"
)
DICTIONARY = b"".join(struct.pack("!I", len(word)) + word for word in WORDS.split(b",")) + (
    b"100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    b"203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized403 Forbidden"
    b"404 Not Found500 Internal Server Error501 Not Implemented503 Service Unavailable"
    b"Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMT"
    b"chunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+xml,text/plain,text/javascript,"
    b"publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)


class PortForward:
    def __init__(self, reader: io.BufferedIOBase, writer: io.BufferedIOBase, pod_address: str) -> None:
        self._reader = reader
        self._writer = writer
        self._pod_address = pod_address
        self._inflate = zlib.decompressobj(zdict=DICTIONARY)
        self._deflate = zlib.compressobj(zdict=DICTIONARY)
        self._writing = threading.Lock()
        self._error_streams: dict[str, int] = {}
        self._sockets: dict[int, socket.socket] = {}

    def serve(self) -> None:
        with contextlib.suppress(OSError):
            while len(head := self._reader.read(8)) == 8:
                first, second = struct.unpack("!II", head)
                self._receive(first, second >> 24, self._reader.read(second & 0xFFFFFF))
        for stream in list(self._sockets):
            self._shut(stream, socket.SHUT_RDWR)

    def _receive(self, first_word: int, flags: int, payload: bytes) -> None:
        if first_word == CONTROL_FRAME | SYN_STREAM:
            self._open(int.from_bytes(payload[:4], "big"), self._headers(payload[10:]))
        elif first_word == CONTROL_FRAME | RST_STREAM:
            self._shut(int.from_bytes(payload[:4], "big"), socket.SHUT_RDWR)
        elif first_word == CONTROL_FRAME | PING:
            self._send(first_word, 0, payload)
        elif connection := self._sockets.get(first_word):
            with contextlib.suppress(OSError):
                connection.sendall(payload)
            if flags & FIN:
                self._shut(first_word, socket.SHUT_WR)

    def _headers(self, compressed: bytes) -> dict[str, str]:
        block = io.BytesIO(self._inflate.decompress(compressed))

        def number() -> int:
            return int.from_bytes(block.read(4), "big")

        return {block.read(number()).decode(): block.read(number()).decode() for _ in range(number())}

    def _open(self, stream: int, headers: dict[str, str]) -> None:
        no_headers = self._deflate.compress(bytes(4)) + self._deflate.flush(zlib.Z_SYNC_FLUSH)
        self._send(CONTROL_FRAME | SYN_REPLY, 0, struct.pack("!I", stream) + no_headers)
        if headers["streamtype"] == "error":
            self._error_streams[headers["requestid"]] = stream
            return
        error_stream = self._error_streams.pop(headers["requestid"])
        try:
            self._sockets[stream] = socket.create_connection((self._pod_address, int(headers["port"])))
        except OSError as error:
            self._send(error_stream, FIN, str(error).encode())
            self._send(stream, FIN, b"")
            return
        in_background(self._copy_replies, stream, error_stream)

    def _copy_replies(self, stream: int, error_stream: int) -> None:
        with contextlib.suppress(OSError, ValueError), self._sockets[stream] as connection:
            while chunk := connection.recv(1 << 16):
                self._send(stream, 0, chunk)
            self._send(stream, FIN, b"")
            self._send(error_stream, FIN, b"")

    def _shut(self, stream: int, direction: int) -> None:
        with contextlib.suppress(KeyError, OSError):
            self._sockets[stream].shutdown(direction)

    def _send(self, first_word: int, flags: int, payload: bytes) -> None:
        with self._writing:
            self._writer.write(struct.pack("!II", first_word, flags << 24 | len(payload)) + payload)
