"""Threads that follow a cluster while a migration runs."""

from __future__ import annotations

import json
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from cluster import Cluster, Json


def repeat(undo: ExitStack, seconds: float, work: Callable[[], None]) -> None:
    """Works in the background, with a pause after each round, until `undo` closes. That raises what `work` raised."""
    stop = threading.Event()

    def rounds() -> None:
        while not stop.wait(seconds):
            work()

    running = undo.enter_context(ThreadPoolExecutor(1)).submit(rounds)
    undo.callback(running.result)
    undo.callback(stop.set)


class Watch:
    """The objects at a path of the API. With `remember`, also those that have been deleted."""

    def __init__(self, undo: ExitStack, cluster: Cluster, path: str, remember: bool = False) -> None:
        self._objects: dict[str, Json] = {}
        self._remember = remember
        command = ["kubectl", "get", f"--raw={path}?watch=true&resourceVersion=0&timeoutSeconds=86400"]
        self._process = undo.enter_context(subprocess.Popen(command, env=cluster.variables, stdout=subprocess.PIPE))
        reader = threading.Thread(target=self._read)
        reader.start()
        undo.callback(reader.join)
        undo.callback(self._process.kill)

    def objects(self) -> list[Json]:
        if self._process.poll() is not None:
            raise RuntimeError(f"{self._process.args!r} has ended")
        return list(self._objects.values())

    def _read(self) -> None:
        for event in map(json.loads, self._process.stdout or []):
            uid = event["object"]["metadata"]["uid"]
            if event["type"] == "DELETED" and not self._remember:
                del self._objects[uid]
            else:
                self._objects[uid] = event["object"]
