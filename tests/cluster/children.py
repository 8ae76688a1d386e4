"""Starts processes that cannot outlive this one, however it ends.

Each child leads a process group and, before it runs, writes its id to a sweeper. The sweeper is this file run as a
program: once its pipe closes, which SIGKILL also brings about, it kills the groups that are left.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

# The pipe comes in as standard input, the one descriptor that every `sh` can name.
REGISTER_THEN_RUN = 'echo "+$$" >&0 && exec "$@" </dev/null'


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


class Child:
    def __init__(self, process: subprocess.Popen[bytes], sweeper: int) -> None:
        self.pid = process.pid
        self.ended = threading.Event()
        self.exit_code = 0
        self._process = process
        threading.Thread(target=self._reap, args=(sweeper,), daemon=True).start()

    def _reap(self, sweeper: int) -> None:
        code = self._process.wait()
        # As in a container, the end of the first process is the end of all.
        kill_group(self.pid)
        os.write(sweeper, b"-%d\n" % self.pid)
        self.exit_code = code if code >= 0 else 128 - code
        self.ended.set()

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()
        self.ended.wait()


class Children:
    def __init__(self) -> None:
        reading, self._sweeper = os.pipe()
        subprocess.Popen(
            [sys.executable, "-IS", __file__], stdin=reading, stdout=subprocess.DEVNULL, start_new_session=True
        )
        os.close(reading)
        self._running: list[Child] = []
        self._lock = threading.Lock()

    def start(
        self, command: Sequence[str], log: Path | int, variables: Mapping[str, str], folder: Path | None = None
    ) -> Child:
        """`log` is a file to append to, or a descriptor, which is closed here."""
        with self._lock, open(log, "ab") as output:
            process = subprocess.Popen(
                ["/bin/sh", "-c", REGISTER_THEN_RUN, "sh", *command],
                stdin=self._sweeper,
                stdout=output,
                stderr=output,
                env=variables,
                cwd=folder,
                start_new_session=True,
            )
            child = Child(process, self._sweeper)
            self._running = [other for other in self._running if not other.ended.is_set()] + [child]
            return child

    def end(self) -> None:
        """Kills every child. The lock is kept, so that no thread starts another."""
        self._lock.acquire()
        for child in reversed(self._running):
            child.kill()


def sweep() -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for leader in groups:
        kill_group(leader)


if __name__ == "__main__":
    sweep()
