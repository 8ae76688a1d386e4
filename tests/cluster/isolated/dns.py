"""A DNS server that knows the IPv4 addresses of Services, and nothing else."""

from __future__ import annotations

import re
import socket
import struct
from collections.abc import Callable

from .network import NODE

SERVICE_NAME = re.compile(r"([^.]+)\.([^.]+)\.svc\.cluster\.local")
HEADER_BYTES = 12
TYPE_A = 1
FOUND, NO_SUCH_NAME = 0x8580, 0x8583
# An A record for the name in the question, valid for a second, less its address.
RECORD = struct.pack("!HHHIH", 0xC000 | HEADER_BYTES, TYPE_A, 1, 1, 4)


def resolv_conf(namespace: str) -> str:
    return f"nameserver {NODE}\nsearch {namespace}.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n"


def answer(query: bytes, resolve: Callable[[str, str], list[str]]) -> bytes:
    labels = []
    place = HEADER_BYTES
    while length := query[place]:
        labels.append(query[place + 1 : place + 1 + length].decode().lower())
        place += 1 + length
    service = SERVICE_NAME.fullmatch(".".join(labels))
    addresses = resolve(service[1], service[2]) if service else []
    records = addresses if int.from_bytes(query[place + 1 : place + 3], "big") == TYPE_A else []
    header = query[:2] + struct.pack("!HHHHH", FOUND if addresses else NO_SUCH_NAME, 1, len(records), 0, 0)
    return header + query[HEADER_BYTES : place + 5] + b"".join(RECORD + socket.inet_aton(each) for each in records)


def serve(resolve: Callable[[str, str], list[str]]) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((NODE, 53))
        while True:
            query, client = server.recvfrom(4096)
            server.sendto(answer(query, resolve), client)
