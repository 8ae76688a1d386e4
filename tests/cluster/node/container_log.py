"""What one run of a container prints. As with a container runtime, a line has the time at which it was read."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

from .machine import in_background

Line = tuple[datetime, bytes]


class ContainerLog:
    def __init__(self, pipe: int, file: Path) -> None:
        """Reads the pipe to its end, and appends what comes to the file too."""
        self._lines: list[Line] = []
        self._has_ended = False
        self._changed = threading.Condition()
        file.touch()
        in_background(self._read, pipe, file)

    def _read(self, pipe: int, file: Path) -> None:
        try:
            with open(pipe, "rb") as source, file.open("ab", buffering=0) as copy:
                for text in source:
                    line = (datetime.now(timezone.utc), text)
                    copy.write(text)
                    with self._changed:
                        self._lines.append(line)
                        self._changed.notify_all()
        finally:
            with self._changed:
                self._has_ended = True
                self._changed.notify_all()

    def lines(self, tail: int | None, follow: bool) -> Iterator[Line]:
        position = 0 if tail is None else max(0, len(self._lines) - tail)
        while True:
            with self._changed:
                while follow and position == len(self._lines) and not self._has_ended:
                    self._changed.wait()
                lines = self._lines[position:]
            yield from lines
            if not follow or not lines:
                return
            position += len(lines)
