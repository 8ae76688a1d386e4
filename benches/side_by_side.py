"""Tapline and Fission, one after the other, each from its own chart on the cluster of tests/interop."""

import json
import os
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import releases
from calls import Reply, connect, first_answer, get, send
from cluster import Cluster, Json, until
from rig import Service, rate_of
from setups import create_environment, create_function, go_plugin, source_file

ROUNDS = 5
ROUND_SECONDS = 2
OPEN_LOOP_RATE = 300
COLD_STARTS = 7
# For a new pod to finish starting, so that it does not compete with the call that is timed.
SETTLE_SECONDS = 1
ROUTERS, CALLERS_EACH, PODS, CROWD_SECONDS = 3, 2, 4, 10
# The router does not notice a new annotation unless the spec changes with it.
STRICT = {"metadata": {"annotations": {"fission.io/concurrency-enforcement": "strict"}}, "spec": {"idletimeout": 3601}}

Figures = dict[str, str]


@dataclass(frozen=True)
class System:
    name: str
    release: str
    tapline: bool = False
    strict: bool = False


SYSTEMS = (
    System("Tapline", "v1.27", tapline=True),
    System("v1.22", "v1.22"),
    System("v1.27", "v1.27"),
    System("v1.27, strict", "v1.27", strict=True),
)


class Installation:
    def __init__(self, cluster: Cluster, system: System) -> None:
        self.cluster = cluster
        self.system = system
        # Tapline too gets the Go plugin from Fission's storage service.
        cluster.install_fission()
        if system.tapline:
            cluster.kubectl("scale", "--namespace=fission", "deployment/router", "deployment/executor", "--replicas=0")
            cluster.install_tapline({"router": {"replicas": 1}})
        self.label = "app.kubernetes.io/component" if system.tapline else "svc"
        self.router = self.pods("router")[0]["status"]["podIP"]
        self.plugin = go_plugin(cluster)
        create_environment(cluster, "go", "go-env")
        create_environment(cluster, "python", "python-env")

    def pods(self, component: str) -> list[Json]:
        return self.cluster.ready_pods("fission", f"{self.label}={component}")

    def processes(self) -> list[int]:
        statuses = (pod["status"]["containerStatuses"][0] for pod in self.pods("router") + self.pods("executor"))
        return [int(status["containerID"].removeprefix("process://")) for status in statuses]

    def create(self, name: str, environment: str, *flags: str) -> None:
        create_function(self.cluster, name, environment, "--idletimeout=3600", *flags)
        if self.system.strict:
            self.cluster.kubectl("patch", f"function/{name}", "--type=merge", f"--patch={json.dumps(STRICT)}")

    def settle(self) -> None:
        until("the pools", lambda: len(self.cluster.ready_pods("default", "managed=true")) >= 2)
        time.sleep(SETTLE_SECONDS)

    def api_requests(self) -> int:
        """So far, by the router, the executor and the fetchers. Leader election is left out: no call causes it."""
        lines = (self.cluster.folder / "control-plane/audit.log").read_text().rpartition("\n")[0].splitlines()
        return sum(
            event["user"]["username"].endswith(("-router", "-executor", "-fetcher"))
            and event.get("objectRef", {}).get("resource") != "leases"
            and event["verb"] != "watch"
            for event in map(json.loads, lines)
        )

    @contextmanager
    def pinned(self) -> Iterator[list[int]]:
        """The router and the executor on core 1, and every other process of the cluster on core 0."""
        ours = self.processes()
        everything = descendants(self.cluster.node.pid)
        for pid in everything:
            pin(pid, "1" if pid in ours else "0")
        yield ours
        for pid in everything:
            pin(pid, "0,1")


def descendants(pid: int) -> list[int]:
    children = [
        int(each) for task in Path(f"/proc/{pid}/task").iterdir() for each in (task / "children").read_text().split()
    ]
    return [pid, *(each for child in children for each in descendants(child))]


def pin(pid: int, cores: str) -> None:
    subprocess.run(
        ["taskset", "--all-tasks", "--pid", "--cpu-list", cores, str(pid)], stdout=subprocess.DEVNULL, check=True
    )


def processor_seconds(pids: list[int]) -> float:
    rows = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(row[11]) + int(row[12]) for row in rows) / os.sysconf("SC_CLK_TCK")


def warm(installation: Installation) -> Figures:
    installation.create("hello", "go", f"--code={installation.plugin}", "--entrypoint=Hello", "--requestsperpod=1000")
    if (reply := first_answer(installation.router, "/hello", 8888)) != Reply(200, "hello"):
        raise RuntimeError(f"the first call failed: {reply}")
    installation.settle()
    address = f"{installation.router}:8888"
    wrk = [
        "taskset",
        "-c",
        "0",
        "wrk",
        "-t1",
        "-c32",
        "--timeout=30s",
        f"-d{ROUND_SECONDS}s",
        f"http://{address}/hello",
    ]
    open_loop = ["taskset", "-c", "0", "target/benches/open_loop", address, "/hello"]
    open_loop += [str(OPEN_LOOP_RATE), str(OPEN_LOOP_RATE * ROUND_SECONDS)]

    def saturate(pids: list[int]) -> tuple[float, float]:
        before = processor_seconds(pids)
        rate = rate_of(subprocess.Popen(wrk, stdout=subprocess.PIPE, text=True))
        return rate, rate * ROUND_SECONDS / (processor_seconds(pids) - before)

    with installation.pinned() as pids:
        saturate(pids)
        before = installation.api_requests()
        rates, per_core = zip(*(saturate(pids) for _ in range(ROUNDS)))
        api_requests = installation.api_requests() - before
        memory = sum(Service(pid, 0).memory() for pid in pids)
        time.sleep(SETTLE_SECONDS)
        try:
            p99 = spread([float(subprocess.check_output(open_loop)) / 1000 for _ in range(ROUNDS)], 1)
        except subprocess.CalledProcessError:
            p99 = "A call failed, or took over 5 s"
    return {
        "Warm requests for each second of the router's and executor's CPU": spread(per_core, 0),
        "Warm requests/s, on their one core": spread(rates, 0),
        f"p99 at {OPEN_LOOP_RATE} requests/s, ms": p99,
        "Memory of router and executor after that load, MiB": f"{memory / 1024:.0f}",
        "API requests for 1,000 warm calls": f"{1000 * api_requests / (sum(rates) * ROUND_SECONDS):.2g}",
    }


def cold(installation: Installation) -> Figures:
    code = source_file(installation.cluster, "hello.py", "main = lambda: 'hello'\n")
    names = [f"cold-{number}" for number in range(COLD_STARTS)]
    for name in names:
        installation.create(name, "python", f"--code={code}")
    installation.settle()
    before = installation.api_requests()
    times = []
    for name in names:
        began = time.perf_counter()
        if (reply := get(installation.router, f"/{name}", 8888)) != Reply(200, "hello"):
            raise RuntimeError(f"a cold start failed: {reply}")
        times.append(1000 * (time.perf_counter() - began))
        installation.settle()
    return {
        "Cold start from a warm pool, ms": spread(times, 0),
        "API requests for a cold start": f"{(installation.api_requests() - before) / len(names):.1f}",
    }


def crowded(installation: Installation) -> Figures:
    cluster = installation.cluster
    deployment = "deployment/tapline-router" if installation.system.tapline else "deployment/router"
    cluster.kubectl("scale", "--namespace=fission", deployment, f"--replicas={ROUTERS}")
    installation.create(
        "crowded", "go", f"--code={installation.plugin}", "--entrypoint=Overlap", f"--concurrency={PODS}"
    )
    until("the routers", lambda: len(installation.pods("router")) == ROUTERS)
    routers = [pod["status"]["podIP"] for pod in installation.pods("router")]
    for router in routers:
        first_answer(router, "/crowded", 8888)

    def call_for_a_while(router: str) -> list[Reply]:
        replies = []
        deadline = time.monotonic() + CROWD_SECONDS
        with closing(connect(router, 8888)) as connection:
            while time.monotonic() < deadline:
                replies.append(send(connection, "GET", "/crowded"))
        return replies

    with ThreadPoolExecutor(ROUTERS * CALLERS_EACH) as callers:
        replies = [reply for each in callers.map(call_for_a_while, routers * CALLERS_EACH) for reply in each]
    overlaps = Counter(int(reply.body) for reply in replies if reply.status == 200)
    served = sum(overlaps.values())
    return {
        "Three routers: most requests at once on a pod with `requestsPerPod: 1`": str(max(overlaps, default=0)),
        "Requests that met another there": f"{(served - overlaps[1]) / max(served, 1):.0%}",
        f"Pods, with `concurrency: {PODS}`": str(len(cluster.get("pods", labels="functionName=crowded"))),
        "Calls served, and refused": f"{served:,}, {len(replies) - served:,}",
    }


def spread(figures: Sequence[float], decimals: int) -> str:
    return f"{median(figures):,.{decimals}f} ({min(figures):,.{decimals}f} to {max(figures):,.{decimals}f})"


def measure(system: System) -> Figures:
    with closing(Cluster(releases.find(system.release))) as cluster:
        installation = Installation(cluster, system)
        figures = warm(installation) | cold(installation) | crowded(installation)
    shutil.rmtree(cluster.folder)
    print(system.name, json.dumps(figures, indent=2), flush=True)
    return figures


def write_table(page: Path) -> None:
    try:
        for system in SYSTEMS:
            releases.find(system.release)
    except releases.Missing as missing:
        print(f"Not measured beside Fission: {missing}")
        return
    columns = [measure(system) for system in SYSTEMS]
    rows = [["Beside Fission", *(system.name for system in SYSTEMS)]]
    rows += [[name, *(column[name] for column in columns)] for name in columns[0]]
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|\n")
    page.write_text(
        re.sub(r"^\| Beside Fission \|.*\n(\|.*\n)*", lambda _: "".join(lines), page.read_text(), flags=re.M)
    )
