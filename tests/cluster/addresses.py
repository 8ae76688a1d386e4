"""The addresses of a cluster's control plane, Services and pods."""

from __future__ import annotations

import errno
import itertools
import random
import socket
import threading
from ipaddress import IPv4Network

CLAIM_PORT = 26000


class Addresses:
    def __init__(self, control_plane: str, services: str, pods: str) -> None:
        self.control_plane = control_plane
        self.services = services
        self._hosts = itertools.cycle(IPv4Network(pods).hosts())
        self._taking = threading.Lock()

    def take(self) -> str:
        """An address for a pod. None comes again until all have been taken."""
        with self._taking:
            return str(next(self._hosts))


class LoopbackAddresses(Addresses):
    """A /16 of 127.0.0.0/8 for one cluster alone, so that several can run at once and use the same ports."""

    def __init__(self) -> None:
        # Whoever has this socket bound owns the range. The kernel lets go of it when the process ends.
        self._claim = socket.socket()
        octet = next((octet for octet in random.sample(range(64, 255), 191) if self._try(octet)), None)
        if octet is None:
            raise OSError("no range of loopback addresses is free")
        super().__init__(f"127.{octet}.0.1", f"127.{octet}.16.0/20", f"127.{octet}.128.0/18")

    def _try(self, octet: int) -> bool:
        try:
            self._claim.bind((f"127.{octet}.0.1", CLAIM_PORT))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return False
        return True
