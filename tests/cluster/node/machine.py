"""What all pods of the node share."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from addresses import Addresses
from api import Api
from children import Children


@dataclass(frozen=True)
class Machine:
    api: Api
    addresses: Addresses
    children: Children
    folder: Path
    tapline: Path
    probe_folder: Path


class CannotStart(Exception):
    """Keeps a container waiting, for a reason that a kubelet would give."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
