"""Moves an alias and rolls it back under load, beside an update of the live function, and writes the table."""

import base64
import http.client
import json
import re
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rig import BINARY, Rig, environment_and_package, free_port, function, status, until

PAGE = Path("docs/versions.md")
CALLERS = 4
LOAD_SECONDS = 1
IDLE_SECONDS = 2
ROUNDS = 2
CODE = "import time\ntime.sleep({load})\ndef main():\n    time.sleep(0.005)\n    return '{number}'\n"


@dataclass
class Answer:
    status: int
    seconds: float


class Project:
    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.specs = rig.specs()
        self.port = free_port()
        self.grpc = free_port()
        self.variables = {"TAPLINE_STATE_DIR": str(rig.root / "state"), "TAPLINE_CACHE_DIR": str(rig.root / "cache")}
        self.save(1)
        flags = [f"--listen={self.port}", f"--grpc={self.grpc}", "--metrics=0", "--log-format=json"]
        rig.spawn("0,1", self.port, [BINARY, "run", self.specs, *flags], **self.variables)

    def save(self, number: int) -> None:
        environment, package = environment_and_package()
        code = CODE.format(load=LOAD_SECONDS, number=number)
        package["spec"]["deployment"]["literal"] = base64.b64encode(code.encode()).decode()
        versioned = function("f", concurrency=CALLERS, idletimeout=IDLE_SECONDS, versioning={"mode": "auto"})
        self.rig.save(self.specs / "base.yaml", environment, package, versioned)

    def tapline(self, *words: str) -> str:
        return subprocess.check_output([BINARY, *words], cwd=self.specs.parent, env=self.variables, text=True)

    def pods_of(self, version: str) -> int:
        report = json.loads(self.tapline("status", f"f:{version}", "--json", f"--executor=127.0.0.1:{self.grpc}"))
        return int(report["functions"][0]["servingPods"])


class Load:
    """Callers that each send one request after another."""

    def __init__(self, port: int, path: str) -> None:
        self.answers: list[Answer] = []
        self.last_body = ""
        self.is_stopped = threading.Event()
        self.threads = ThreadPoolExecutor(CALLERS)
        self.callers = [self.threads.submit(self.call, port, path) for _ in range(CALLERS)]

    def call(self, port: int, path: str) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            while not self.is_stopped.is_set():
                start = time.monotonic()
                connection.request("GET", path)
                response = connection.getresponse()
                self.last_body = response.read().decode()
                self.answers.append(Answer(response.status, time.monotonic() - start))

    def during(self, change: Callable[[], object], number: int) -> list[Answer]:
        """The answers from the change until two seconds after the new code has first answered."""
        first = len(self.answers)
        change()
        until(f"the answer {number}", lambda: self.last_body == str(number))
        time.sleep(2)
        return self.answers[first:]

    def close(self) -> None:
        self.is_stopped.set()
        for caller in self.callers:
            caller.result()


def start_load(project: Project, path: str) -> Load:
    until(path, lambda: status(project.port, path) == 200)
    load = Load(project.port, path)
    time.sleep(3 * LOAD_SECONDS)
    return load


def row(title: str, answers: list[Answer]) -> str:
    failed = sum(answer.status != 200 for answer in answers)
    cold = sum(answer.seconds > LOAD_SECONDS / 2 for answer in answers)
    line = f"| {title} | {len(answers):,} | {failed} | {cold} | {max(it.seconds for it in answers) * 1000:,.0f} ms |"
    print(line, flush=True)
    return line


def measure(project: Project) -> tuple[list[Answer], list[Answer], list[Answer]]:
    updates: list[Answer] = []
    moves: list[Answer] = []
    rollbacks: list[Answer] = []
    numbers = range(2, 2 + ROUNDS)
    with closing(start_load(project, "/fission-function/f")) as load:
        for number in numbers:
            updates += load.during(partial(project.save, number), number)
    project.tapline("alias", "prod", "f-v1")
    with closing(start_load(project, "/fission-function/f:prod")) as load:
        for number in numbers:
            moves += load.during(partial(project.tapline, "alias", "prod", f"f-v{number}"), number)
            until("the first version to lose its pods", lambda: project.pods_of("f-v1") == 0)
            rollbacks += load.during(partial(project.tapline, "rollback", "prod"), 1)
    return updates, moves, rollbacks


def main() -> None:
    with closing(Rig()) as rig:
        updates, moves, rollbacks = measure(Project(rig))
    head = "| Change | Requests | Failed | Waited for a cold start | Slowest |\n|---|---|---|---|---|\n"
    rows = [row("Update the live function", updates), row("Move an alias", moves), row("Roll it back", rollbacks)]
    table = head + "\n".join(rows) + "\n\n"
    PAGE.write_text(re.sub(r"\| Change \| Requests \|.*?\n\n", table, PAGE.read_text(), flags=re.DOTALL))
    if any(answer.status != 200 or answer.seconds > LOAD_SECONDS / 2 for answer in moves + rollbacks):
        raise SystemExit("a request for the alias failed or waited for a cold start")


if __name__ == "__main__":
    main()
