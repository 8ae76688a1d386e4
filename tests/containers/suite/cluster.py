"""A cluster, as kubectl and helm reach it."""

from __future__ import annotations

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

# Long enough for an emulated node on a busy machine. It ends a scenario that hangs, and measures nothing.
WAIT_SECONDS = 420
POLL_SECONDS = 2


class Failed(Exception):
    pass


def expect(holds: object, complaint: str) -> None:
    if not holds:
        raise Failed(complaint)


def until(what: str, look: Callable[[], T | None], seconds: float = WAIT_SECONDS) -> T:
    """Returns the first result that is not empty or false."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        expect(time.monotonic() < deadline, f"gave up after {seconds} s of waiting for {what}")
        time.sleep(POLL_SECONDS)
    return found


def name_of(item: Json) -> str:
    return str(item["metadata"]["name"])


def is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", [])
    is_leaving = "deletionTimestamp" in pod["metadata"]
    return not is_leaving and any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


class Cluster:
    def __init__(self, kubeconfig: Path) -> None:
        self._kubeconfig = kubeconfig

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return self._run("kubectl", arguments, stdin)

    def helm(self, *arguments: str, stdin: str = "") -> str:
        return self._run("helm", arguments, stdin)

    def apply(self, *objects: Json) -> None:
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--server-side", "--validate=false", "--filename=-", stdin=json.dumps(listing))

    def items(self, kind: str, *flags: str) -> list[Json]:
        found: list[Json] = json.loads(self.kubectl("get", kind, "--output=json", *flags))["items"]
        return found

    def pods(self, namespace: str, selector: str = "") -> list[Json]:
        return self.items("pods", f"--namespace={namespace}", f"--selector={selector}")

    def settled(self, namespace: str, selector: str, count: int) -> list[Json]:
        """Waits until there are just so many pods, all ready."""

        def look() -> list[Json] | None:
            pods = self.pods(namespace, selector)
            return pods if len(pods) == count and all(map(is_ready, pods)) else None

        return until(f"{count} ready pods in {namespace} with {selector!r}", look)

    def _run(self, program: str, arguments: tuple[str, ...], stdin: str) -> str:
        command = [program, f"--kubeconfig={self._kubeconfig}", *arguments]
        try:
            done = subprocess.run(
                command, input=stdin, capture_output=True, text=True, timeout=3 * WAIT_SECONDS, check=False
            )
        except subprocess.TimeoutExpired as timeout:
            raise Failed(str(timeout)) from timeout
        expect(done.returncode == 0, f"{program} {' '.join(arguments)}: {done.stderr.strip()}")
        return done.stdout
