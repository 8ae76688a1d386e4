"""Cold starts, with local processes and on the test cluster."""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from bench_cluster import paused, test_cluster
from compare import ROUNDS, Contender, Result, compare
from rig import BINARY, SOURCE, Rig, environment_and_package, free_port, function, status, until

BURST = 64
# For a new process to finish starting, so that it does not compete with the call that is timed.
SETTLE_SECONDS = 0.5


def timed(*calls: Callable[[], int]) -> float:
    """In milliseconds."""
    began = time.perf_counter()
    if any(call() != 200 for call in calls):
        raise RuntimeError("a call failed")
    return 1000 * (time.perf_counter() - began)


def directly(rig: Rig, cores: str) -> dict[str, Contender]:
    load = json.dumps({"filepath": str(rig.file(SOURCE)), "functionName": ""})

    def sample() -> float:
        port = rig.spawn(cores, free_port(), [BINARY, "host", "python"], USERFUNCVOL=str(rig.root)).port
        time.sleep(SETTLE_SECONDS)
        return timed(partial(status, port, "/v2/specialize", load), partial(status, port, "/"))

    return {"loading and calling it directly": sample}


def cold(rig: Rig) -> Iterator[Result]:
    names = [f"f{number}" for number in range(ROUNDS + BURST)]
    router = rig.router(rig.executor(rig.specs(*map(function, names)), None))

    def through_tapline() -> float:
        time.sleep(SETTLE_SECONDS)
        took = timed(partial(status, router.port, f"/fission-function/{names.pop()}"))
        time.sleep(SETTLE_SECONDS)
        return took

    yield compare("Cold start from a warm pool", "ms", through_tapline, directly(rig, "0"), most=2)

    router = rig.router(rig.executor(rig.specs(*map(function, names)), rig.quick_function))
    calls = [partial(status, router.port, f"/fission-function/{name}") for name in names]
    with ThreadPoolExecutor(len(calls)) as callers:
        took = max(callers.map(timed, calls))
    yield Result("Cold starts", 1000 * len(calls) / took, "/s", f"{len(calls)} at once, each a new nginx process")


def kubernetes(rig: Rig) -> Iterator[Result]:
    names, patches = [f"f{number}" for number in range(ROUNDS + 1)], []
    with test_cluster(rig) as cluster:
        cluster.run("helm", "install", "tapline", "helm/tapline", "-n", "tapline", "--create-namespace", "--wait")
        objects = [*environment_and_package(), *map(function, names)]
        cluster.run("kubectl", "apply", "-f", "-", given="\n".join(map(json.dumps, objects)))
        router = cluster.ready_pods("tapline", "app.kubernetes.io/component=router")[0]["status"]["podIP"]
        pool = partial(cluster.ready_pods, "default", "managed=true")

        def is_warm() -> bool:
            time.sleep(0.1)
            return bool(pool())

        def beyond_a_patch() -> float:
            until("a warm pod", is_warm)
            patch = partial(cluster.api.annotate, pool()[0])
            # This holds back the pool's next pod, which here would start on the cores that are being timed.
            with paused(cluster.controller_manager()):
                time.sleep(SETTLE_SECONDS)
                patches.append(timed(patch))
                time.sleep(SETTLE_SECONDS)
                took = timed(partial(status, 8888, f"/fission-function/{names.pop()}", host=router))
            until("a warm pod", is_warm)
            return took - patches[-1]

        # This one opens the connections.
        beyond_a_patch()
        result = compare("On Kubernetes, beyond a pod patch", "ms", beyond_a_patch, directly(rig, "0,1"), most=2)
    result.detail += f"; the patch takes {median(patches):.1f} ms"
    yield result
