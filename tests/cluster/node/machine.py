"""What all pods of the node share."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from addresses import Addresses
from api import Api, Json
from children import Children

NODE_NAME = "test-node"
# A container's first process survives SIGTERM unless it handles it, and so uses up its grace period.
AS_FIRST_PROCESS = ["/bin/sh", "-c", 'trap "" TERM && exec "$@"', "sh"]


@dataclass(frozen=True)
class Machine:
    api: Api
    addresses: Addresses
    children: Children
    folder: Path


@dataclass
class Launch:
    command: list[str]
    variables: dict[str, str]


class Runtime(Protocol):
    """Says how a container becomes a process, and gives the pods their network."""

    def start(self, pods: Callable[[], list[Json]]) -> None:
        """`pods` lists the node's pods."""

    def prepare(self, pod: Json, container: Json, folder: Path) -> Launch:
        """`folder` is the pod's, with its volumes filled."""

    def remove(self, pod: Json) -> None:
        """Called once all of the pod's containers have ended."""


class CannotStart(Exception):
    """Keeps a container waiting, for a reason that a kubelet would give."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
