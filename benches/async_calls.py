"""Measures how fast asynchronous calls are accepted and delivered on SQLite, and writes the table."""

import base64
import http.client
import json
import os
import re
import signal
import sqlite3
import statistics
import subprocess
import time
from contextlib import closing
from pathlib import Path

from rig import BINARY, Json, Rig, environment_and_package, free_port, function, rate_of, resource, status, until

PAGE = Path("docs/async.md")
BACKLOG = int(os.environ.get("TAPLINE_BENCH_BACKLOG", "1000000"))
CONNECTIONS = 64
SECONDS = 5
SAMPLES = 200
BODY = "x" * 100
# It answers with the time at which it began, on the clock that this process reads too.
CLOCK = "import time\ndef main():\n    return str(time.time())\n"


class Installation:
    """`tapline run` on both cores. `quick` is nginx, `clock` is Python, and `stuck` never gets a pod."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.port = free_port()
        self.grpc = free_port()
        self.specs = rig.specs()
        environment, package = environment_and_package()
        package["spec"]["deployment"]["literal"] = base64.b64encode(CLOCK.encode()).decode()
        objects = [environment, package, function("clock", concurrency=1)]
        for name in ("quick", "stuck"):
            objects.append(resource("Environment", name, environment["spec"]))
            objects.append(function(name, environment={"name": name}, concurrency=1, requestsPerPod=64))
        rig.save(self.specs / "base.yaml", *objects)
        self.script = rig.file(f'wrk.method = "POST"\nwrk.body = "{BODY}"\n')
        self.start()

    def start(self) -> None:
        flags = [f"--listen={self.port}", f"--grpc={self.grpc}", "--metrics=0", "--log-format=json"]
        flags += [f"--runtime=quick={self.rig.quick_function}", "--runtime=stuck=exec sleep 3600"]
        state = f"--state-dir={self.rig.root}/state"
        self.service = self.rig.spawn("0,1", self.port, [BINARY, "run", self.specs, state, *flags])
        until("the router's routes", lambda: status(self.port, "/readyz") == 200)

    def waiting(self, name: str) -> int:
        report = subprocess.check_output([BINARY, "status", name, "--json", f"--executor=127.0.0.1:{self.grpc}"])
        return sum(queue["waiting"] + queue["running"] for queue in json.loads(report)["queues"])

    def accept_rate(self, name: str) -> float:
        load = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}s", "-s", str(self.script)]
        load += ["-H", "X-Fission-Invoke-Mode: async", f"http://127.0.0.1:{self.port}/fission-function/{name}"]
        return rate_of(subprocess.Popen(load, stdout=subprocess.PIPE, text=True))

    def delivery_rate(self, name: str) -> float:
        calls = self.waiting(name)
        start = time.monotonic()
        while self.waiting(name):
            time.sleep(0.1)
        return calls / (time.monotonic() - start)

    def delays(self) -> list[float]:
        """From each 202 to the start of a warm function, in milliseconds."""
        delays = []
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            for _ in range(SAMPLES + 1):
                connection.request("POST", "/fission-function/clock", BODY, {"X-Fission-Invoke-Mode": "async"})
                response = connection.getresponse()
                accepted = time.time()
                response.read()
                state: Json = {"state": "waiting"}
                while state["state"] != "succeeded":
                    time.sleep(0.05)
                    connection.request("GET", response.headers["Location"])
                    state = json.load(connection.getresponse())
                delays.append((float(state["result"]["body"]) - accepted) * 1000)
        return delays[1:]

    def measure(self) -> list[str]:
        delays = self.delays()
        alone = self.accept_rate("stuck")
        together = self.accept_rate("quick")
        delivered = self.delivery_rate("quick")
        delay = f"{statistics.median(delays):.1f} ms, {statistics.quantiles(delays, n=100)[98]:.1f} ms"
        return [f"{alone:,.0f}", f"{together:,.0f}", f"{delivered:,.0f}", delay]


def batched_insert_rate(file: Path) -> float:
    """What SQLite alone does on this disk, with one durable commit for as many rows as there are connections."""
    with closing(sqlite3.connect(file)) as database:
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE calls (call BLOB)")
        start = time.monotonic()
        rows = 0
        while time.monotonic() - start < SECONDS:
            with database:
                database.executemany("INSERT INTO calls VALUES (?)", [(bytes(400),)] * CONNECTIONS)
            rows += CONNECTIONS
        return rows / SECONDS


def main() -> None:
    with closing(Rig()) as rig:
        inserts = batched_insert_rate(rig.root / "plain.db")
        installation = Installation(rig)
        empty = installation.measure()
        while installation.waiting("stuck") < BACKLOG:
            installation.accept_rate("stuck")
        full = installation.measure()
        memory = installation.service.memory() / 1024
        size = sum(file.stat().st_size for file in (rig.root / "state").rglob("queue.db*")) / (1 << 20)
        os.killpg(installation.service.pid, signal.SIGKILL)
        start = time.monotonic()
        until("the port to close", lambda: status(installation.port, "/readyz") == 0)
        installation.start()
        until("the backlog to be counted", lambda: installation.waiting("stuck") >= BACKLOG)
        restart = time.monotonic() - start
    names = [
        "Accepted a second",
        "Accepted a second, while they are delivered",
        "Delivered a second",
        "From the 202 to a warm function: median, p99",
    ]
    lines = [f"| | Empty queue | Backlog of {BACKLOG:,} |", "|---|---|---|"]
    lines += [f"| {name} | {first} | {second} |" for name, first, second in zip(names, empty, full)]
    lines += ["", f"With the backlog the file had {size:,.0f} MiB and the process {memory:.0f} MiB, and a restart"]
    lines += [f"took {restart:.1f} s. Plain batched inserts reached {inserts:,.0f} rows a second on that disk."]
    text = "\n".join(lines)
    print(text)
    PAGE.write_text(re.sub(r"(?s)(<!-- async -->\n).*(<!-- /async -->)", rf"\g<1>{text}\n\g<2>", PAGE.read_text()))


if __name__ == "__main__":
    main()
