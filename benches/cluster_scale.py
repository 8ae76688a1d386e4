"""One executor on a real API server, with thousands of functions."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import tenants
from bench_cluster import Api, Audit, Cluster, cpu_seconds, paused, test_cluster
from compare import Result
from rig import BINARY, Json, Rig, Service, free_port, status, until

MANY = int(os.environ.get("TAPLINE_BENCH_FUNCTIONS", "10000"))
FEW = MANY // 10
EDITS = 40
# The test node needs a third of a second for each pod, so the bursts of cold starts are few and small.
BURSTS, BURST = 3, 32
# Longer than the interval of any check that the executor makes of its pods.
IDLE_SECONDS = 35
LISTED_NAMESPACES = 200
# The other controllers watch every object, and would double the time that the API server takes to store them.
CLUSTER_FLAGS = (
    "--controllers=deployment,replicaset,serviceaccount",
    "--controller-flag=--kube-api-qps=1000",
    "--controller-flag=--kube-api-burst=1000",
)


@dataclass
class Figures:
    seconds_to_ready: float
    peak_mib: float
    edit_ms: float
    edit_cpu_ms: float


class Bench:
    def __init__(self, rig: Rig, cluster: Cluster) -> None:
        self.rig, self.cluster = rig, cluster
        self.edits = 0
        # The audit log has only the calls of service accounts.
        cluster.run("kubectl", "create", "serviceaccount", "executor")
        binding = ["executor", "--clusterrole=cluster-admin", "--serviceaccount=default:executor"]
        cluster.run("kubectl", "create", "clusterrolebinding", *binding)
        config = json.loads(cluster.kubeconfig.read_text())
        config["users"][0]["user"]["token"] = cluster.run("kubectl", "create", "token", "executor").strip()
        self.kubeconfig = rig.file(json.dumps(config))

    @contextmanager
    def executor(self, *flags: str) -> Iterator[tuple[Service, float]]:
        """Also gives the seconds that it took to serve its catalog."""
        port, began = free_port(), time.perf_counter()
        command = [BINARY, "executor", "--grpc", port, "--metrics", 0, *flags]
        executor = self.rig.spawn("0,1", port, command, KUBECONFIG=str(self.kubeconfig))
        process = self.rig.processes[-1]

        def is_ready() -> bool:
            time.sleep(0.05)
            ask = [str(BINARY), "status", "no/such", f"--executor=127.0.0.1:{port}"]
            return b"there is no function" in subprocess.run(ask, capture_output=True, check=False).stderr

        until("the executor to lead", is_ready)
        yield executor, time.perf_counter() - began
        process.send_signal(signal.SIGTERM)
        process.wait()

    def edit(self, executor: Service, router: Service, count: int) -> tuple[float, float]:
        """The milliseconds until a router has an edit, and those of the executor's CPU for one."""
        api, times = self.cluster.api, []
        newdeploy = list(filter(tenants.is_newdeploy, range(count)))
        before = cpu_seconds(executor.pid)
        for turn in range(EDITS):
            self.edits += 1
            number, url = turn * count // EDITS, f"/edit/{self.edits}"
            began = time.perf_counter()
            api.call("PATCH", tenants.path("httptriggers", number), {"spec": {"relativeurl": url}})
            # A method that the trigger lacks shows its route, and starts no pod.
            until("the new route", partial(answers, router.port, url, 405))
            times.append(1000 * (time.perf_counter() - began))
            for function in (number, newdeploy[turn % len(newdeploy)]):
                time.sleep(0.04)
                api.call("PATCH", tenants.path("functions", function), {"spec": {"idletimeout": 600 + self.edits}})
            time.sleep(0.04)
        # The conditions are written later, and are part of the cost.
        time.sleep(2)
        return median(times), 1000 * (cpu_seconds(executor.pid) - before) / (3 * EDITS)

    @contextmanager
    def serving(self, count: int) -> Iterator[tuple[Figures, Service, Service]]:
        """Starts an executor and a router, and makes the edits."""
        self.cluster.until_quiet()
        with self.executor() as (executor, seconds):
            router = self.rig.router(executor, cores="0,1")
            self.cluster.until_quiet()
            edit = self.edit(executor, router, count)
            yield Figures(seconds, executor.memory("VmHWM") / 1024, *edit), executor, router
            os.kill(router.pid, signal.SIGKILL)
        # The next executor would wait for that router, and then write a list without it.
        self.cluster.api.call("DELETE", "/api/v1/namespaces/default/configmaps/tapline-routers")

    def idle_requests(self) -> Result:
        self.cluster.until_quiet()
        with self.cluster.audit() as audit:
            time.sleep(IDLE_SECONDS)
            others = [call for call in audit.calls() if call["verb"] != "watch" and not is_about(call, "leases")]
            if not any(is_about(call, "leases") for call in audit.calls()):
                raise RuntimeError("the audit log does not have the executor's calls")
        detail = f"in {IDLE_SECONDS} s, other than watches and leader election"
        detail += "".join(sorted({f"; {call['verb']} {call['requestURI'].partition('?')[0]}" for call in others})[:3])
        return Result("API requests at idle", len(others), "", detail, at_most=0)

    def api_connections(self, executor: Service) -> int:
        process = Path(f"/proc/{executor.pid}")
        sockets = {str(descriptor.readlink()) for descriptor in (process / "fd").iterdir()}
        rows = [line.split() for line in (process / "net/tcp").read_text().splitlines()]
        port = f":{self.cluster.api.connection.port:04X}"
        return sum(row[2].endswith(port) and f"socket:[{row[9]}]" in sockets for row in rows)

    def fill_pools(self) -> list[Json]:
        """One pod for each cold start, in a namespace of its own. They come a few at a time, to spare the node."""

        def are_ready(count: int) -> bool:
            time.sleep(0.5)
            return len(self.cluster.ready_pods(None, "managed=true")) == count

        for number in range(BURSTS * BURST):
            self.cluster.api.call("PATCH", tenants.path("environments", number, "bench"), {"spec": {"poolsize": 1}})
            if (number + 1) % 16 == 0:
                until("the pools", partial(are_ready, number + 1))
        return self.cluster.ready_pods(None, "managed=true")

    def cold_starts(self, router: Service) -> Result:
        cluster, pods = self.cluster, self.fill_pools()[:BURST]
        patches = [partial(Api(self.kubeconfig).annotate, pod) for pod in pods]
        patch_rates, start_rates, marked_rates = [], [], []
        # The controller manager and the node would refill the pools on the cores that are being timed.
        with paused(cluster.controller_manager()), paused(cluster.pid), ThreadPoolExecutor(BURST) as callers:

            def rate(calls: list[Callable[[], int]]) -> float:
                began = time.perf_counter()
                if set(callers.map(lambda call: call(), calls)) != {200}:
                    raise RuntimeError("a call failed")
                return len(calls) / (time.perf_counter() - began)

            cluster.until_quiet()
            rate(list(patches))
            for burst in range(BURSTS):
                cluster.until_quiet()
                patch_rates.append(rate(list(patches)))
                cluster.until_quiet()
                numbers = range(burst * BURST, (burst + 1) * BURST)
                paths = [f"/fission-function/{tenants.namespace(number)}/f{number}" for number in numbers]
                with cluster.audit() as audit:
                    began = time.perf_counter()
                    start_rates.append(rate([partial(status, router.port, path) for path in paths]))
                    until("the pods to be marked", partial(has_pod_patches, audit, 2 * len(paths)))
                    marked_rates.append(len(paths) / (time.perf_counter() - began))
        ratio = median(starts / patches for starts, patches in zip(start_rates, patch_rates))
        detail = (
            f"{median(start_rates):.0f}/s, and {median(marked_rates):.0f}/s until each pod is also marked as loaded"
        )
        detail += f"; {median(patch_rates):.0f} patches/s"
        return Result("Cold starts from warm pools, over pod patches", ratio, "x", detail, at_least=0.5)

    def listed_namespaces(self) -> Result:
        names = [f"tenant-{number}" for number in range(LISTED_NAMESPACES)]
        for name in names[tenants.NAMESPACES :]:
            self.cluster.api.create(tenants.core("Namespace", name))
        self.cluster.until_quiet()
        with self.executor(f"--namespaces={','.join(names)}") as (executor, seconds):
            self.cluster.until_quiet()
            connections = self.api_connections(executor)
            descriptors = len(list(Path(f"/proc/{executor.pid}/fd").iterdir()))
            detail = (
                f"{descriptors} descriptors; ready in {seconds:.1f} s, with {executor.memory('VmHWM') / 1024:.0f} MiB"
            )
        return Result(f"Connections, with a list of {LISTED_NAMESPACES} namespaces", connections, "", detail, at_most=5)


def answers(port: int, url: str, expected: int) -> bool:
    return status(port, url, "") == expected


def is_about(call: Json, resource: str) -> bool:
    return bool(call.get("objectRef", {}).get("resource") == resource)


def has_pod_patches(audit: Audit, count: int) -> bool:
    time.sleep(0.01)
    return sum(call["verb"] == "patch" and is_about(call, "pods") for call in audit.calls()) >= count


def compare_sizes(few: Figures, many: Figures) -> Iterator[Result]:
    at_few = f"at {FEW:,}"
    yield Result("One edit reaches a router", many.edit_ms, " ms", f"{few.edit_ms:.1f} ms {at_few}", at_most=50)
    detail = f"{many.edit_cpu_ms:.2f} ms; {few.edit_cpu_ms:.2f} ms {at_few}"
    yield Result(f"Its executor CPU, over that {at_few}", many.edit_cpu_ms / few.edit_cpu_ms, "x", detail, at_most=2)
    ratio = many.seconds_to_ready / few.seconds_to_ready
    detail = f"{many.seconds_to_ready:.1f} s; {few.seconds_to_ready:.1f} s {at_few}"
    yield Result(f"Start to ready, over that {at_few}", ratio, "x", detail, at_most=12)
    literals = sum(map(tenants.literal_bytes, range(MANY))) >> 20
    detail = f"with {literals} MiB of literals; {few.peak_mib:.0f} MiB {at_few}"
    yield Result("The executor's peak memory", many.peak_mib, " MiB", detail, at_most=200)


def cluster(rig: Rig) -> Iterator[Result]:
    if FEW < tenants.NEWDEPLOY_EVERY:
        raise ValueError(f"TAPLINE_BENCH_FUNCTIONS must be at least {10 * tenants.NEWDEPLOY_EVERY}")
    with test_cluster(rig, *CLUSTER_FLAGS) as control_plane:
        bench = Bench(rig, control_plane)
        tenants.add_namespaces(control_plane)
        with bench.executor():
            templates = tenants.make_templates(control_plane)
        control_plane.store(tenants.copies(templates, range(FEW)))
        with bench.serving(FEW) as (few, _, _):
            pass
        control_plane.store(tenants.copies(templates, range(FEW, MANY)))
        listed = bench.listed_namespaces()
        with bench.serving(MANY) as (many, executor, router):
            yield from compare_sizes(few, many)
            yield bench.idle_requests()
            yield Result("Connections to the API server", bench.api_connections(executor), "", at_most=5)
            yield listed
            yield bench.cold_starts(router)
