"""Kills a container that passes its memory limit. It polls, where a real node has a cgroup."""

from __future__ import annotations

import re
from pathlib import Path

from api import Json
from children import Child

from .machine import in_background

POLL_SECONDS = 0.1
UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


class Limit:
    def __init__(self, container: Json, child: Child) -> None:
        self.was_passed = False
        quantity = container.get("resources", {}).get("limits", {}).get("memory", "")
        # A limit of 0 is no limit.
        if found := re.fullmatch(rf"([1-9]\d*)({'|'.join(UNITS)})", quantity):
            in_background(self._enforce, child, int(found[1]) * UNITS[found[2]])

    def _enforce(self, child: Child, limit: int) -> None:
        while not child.ended.wait(POLL_SECONDS):
            if anonymous_bytes(child.pid) > limit:
                self.was_passed = True
                child.kill()


def anonymous_bytes(pid: int) -> int:
    """Of the process and its descendants. Mapped files are left out, since the kernel can reclaim them."""
    process = Path(f"/proc/{pid}")
    try:
        own = re.search(r"RssAnon:\s*(\d+) kB", (process / "status").read_text())
        children = [int(child) for task in process.glob("task/*/children") for child in task.read_text().split()]
    except OSError:
        return 0
    return (int(own[1]) * 1024 if own else 0) + sum(map(anonymous_bytes, children))
