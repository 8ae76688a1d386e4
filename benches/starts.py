"""Sends steady, bursty and mixed traffic to a Python function, with each start policy, and writes the table."""

import asyncio
import base64
import random
import re
import time
import urllib.request
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from rig import BINARY, Rig, free_port, function, resource, status, until

PAGE = Path("docs/scaling.md")
ROUNDS = 3
IDLE_SECONDS = 3
SOURCE = """import time
from flask import request
time.sleep(0.5)
def main():
    time.sleep(float(request.args["seconds"]))
    return "done"
"""

# When each call is due, and how long it runs.
Traffic = list[tuple[float, float]]


@dataclass
class Outcome:
    pods: int
    pod_seconds: float
    p50: float
    p99: float
    longest: float


def steady(rate: int, seconds: int, run_time: float) -> Traffic:
    times = random.Random(1)
    return sorted((times.uniform(0, seconds), run_time) for _ in range(rate * seconds))


def mixed() -> Traffic:
    return [(due, 1.0 if place % 20 == 10 else short) for place, (due, short) in enumerate(steady(50, 8, 0.005))]


async def call(port: int, due: float, run_time: float) -> float:
    """Returns the time from when it was due until it was answered."""
    await asyncio.sleep(due - time.monotonic())
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"GET /fission-function/f?seconds={run_time} HTTP/1.0\r\n\r\n".encode())
    reply = await reader.read()
    writer.close()
    if not reply.endswith(b"done"):
        raise RuntimeError(f"a call failed: {reply!r}")
    return time.monotonic() - due


def total(metrics: int, name: str) -> float:
    with urllib.request.urlopen(f"http://127.0.0.1:{metrics}/metrics") as page:
        return sum(map(float, re.findall(rf"^{name}{{.*}} (\S+)$", page.read().decode(), re.MULTILINE)))


def measure(traffic: Traffic, policy: str, concurrency: int) -> Outcome:
    with closing(Rig()) as rig:
        code = {"type": "literal", "literal": base64.b64encode(SOURCE.encode()).decode()}
        package = resource("Package", "slow", {"environment": {"name": "bench"}, "deployment": code})
        spec = function(
            "f", package={"packageref": {"name": "slow"}}, concurrency=concurrency, idletimeout=IDLE_SECONDS
        )
        port = free_port()
        metrics = free_port()
        flags = [f"--listen={port}", "--grpc=0", f"--metrics={metrics}", f"--start-policy={policy}"]
        # With this, `tapline run` prints no URLs.
        flags.append("--log-format=json")
        rig.spawn("0,1", port, [BINARY, "run", rig.specs(package, spec), *flags])
        until("the routes", lambda: status(port, "/readyz") == 200)

        async def send() -> list[float]:
            # The first second lets the pool fill.
            began = time.monotonic() + 1
            return await asyncio.gather(*(call(port, began + due, run_time) for due, run_time in traffic))

        times = sorted(asyncio.run(send()))
        while total(metrics, "tapline_pods"):
            time.sleep(0.2)
        pods = int(total(metrics, "tapline_pod_starts_total"))
        pod_seconds = total(metrics, "fission_function_running_seconds_sum")
        return Outcome(pods, pod_seconds, times[len(times) // 2], times[len(times) * 99 // 100], times[-1])


def row(name: str, traffic: Traffic, policy: str, concurrency: int = 500) -> str:
    rounds = [measure(traffic, policy, concurrency) for _ in range(ROUNDS)]
    cells = [f"{median(it.pods for it in rounds):.0f}", f"{median(it.pod_seconds for it in rounds):.0f}"]
    cells += [f"{1000 * median(getattr(it, time) for it in rounds):,.0f}" for time in ("p50", "p99", "longest")]
    limit = "" if concurrency == 500 else f", `concurrency: {concurrency}`"
    line = f"| {name} | `{policy}`{limit} | {' | '.join(cells)} |"
    print(line, flush=True)
    return line


def main() -> None:
    burst = ("200 calls of 5 ms at once", [(0.0, 0.005)] * 200)
    loads = [
        burst,
        ("8 calls of 3 s at once", [(0.0, 3.0)] * 8),
        ("Steady: 100 a second, of 20 ms", steady(100, 8, 0.02)),
        ("Bursty: 50 of 20 ms, every 2 s", [(2.0 * number, 0.02) for number in range(4) for _ in range(50)]),
        ("Mixed: 50 a second, of 5 ms, and every 20th of 1 s", mixed()),
    ]
    rows = [row(*burst, "eager", 4)] + [row(*load, policy) for load in loads for policy in ("eager", "wait")]
    head = (
        "| Traffic | Policy | Pods | Pod-seconds | p50, ms | p99, ms | Longest, ms |\n|---|---|---|---|---|---|---|\n"
    )
    PAGE.write_text(re.sub(r"\| Traffic \|.*?\n\n", head + "\n".join(rows) + "\n\n", PAGE.read_text(), flags=re.DOTALL))


if __name__ == "__main__":
    main()
