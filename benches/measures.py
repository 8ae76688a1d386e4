"""The measures of a warm router, and of size."""

import math
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from compare import ROUNDS, Contender, Result, compare
from leases import Holder
from rig import (
    SLOW_FUNCTION,
    Rig,
    Service,
    function,
    pods_of,
    rate_of,
    start_wrk,
    status,
    trigger,
    until,
)

PATH = "/fission-function/f"


def rate(port: int, path: str = PATH, connections: int = 32, *flags: str) -> Contender:
    return lambda: rate_of(start_wrk(port, path, connections, *flags))


def one_pod(rig: Rig, runtime: str) -> Service:
    return rig.executor(rig.specs(function("f", requestsPerPod=64, concurrency=1)), runtime)


def warmed(router: Service, path: str = PATH) -> Service:
    until("a first answer", lambda: status(router.port, path) == 200)
    return router


def peers(rig: Rig, runtime: str) -> dict[str, int]:
    pod = rig.bare_function(runtime)
    return {"nginx": rig.nginx(pod), "HAProxy": rig.haproxy([pod])}


def warm(rig: Rig) -> Iterator[Result]:
    ours, others = warmed(rig.router(one_pod(rig, rig.quick_function))).port, peers(rig, rig.quick_function)
    rates = {name: rate(port) for name, port in others.items()}
    yield compare("Warm throughput", "requests/s", rate(ours), rates, least=1.0)

    half = int(min(rate(port)() for port in (ours, *others.values())) / 2)

    def p99(port: int) -> float:
        load = ["target/benches/open_loop", f"127.0.0.1:{port}", PATH, str(half), str(half // 4)]
        return float(subprocess.check_output(["taskset", "-c", "0", *load]))

    tails: dict[str, Contender] = {name: partial(p99, port) for name, port in others.items()}
    # A virtual machine stalls for about as large a share of the time as a p99 leaves out, so this takes more rounds.
    name, unit = "p99 at half of saturation", f"µs at {half:,}/s"
    yield compare(name, unit, partial(p99, ours), tails, most=1.0, rounds=8 * ROUNDS)


def exclusive(rig: Rig) -> Iterator[Result]:
    executor = rig.executor(rig.specs(function("f", concurrency=32)), rig.quick_function)
    ours = rate(warmed(rig.router(executor)).port, PATH, 64)
    until("32 pods", lambda: ours() > 0 and len(pods_of(executor)) == 32)
    haproxy = rig.haproxy(pods_of(executor), 1)
    yield compare("32 pods of one slot", "requests/s", ours, {"HAProxy": rate(haproxy, PATH, 64)}, least=0.9)


def bodies(rig: Rig) -> Iterator[Result]:
    post = ["-s", str(rig.file('wrk.method = "POST"\nwrk.body = string.rep("x", 2^20)\n'))]
    for name, runtime, flags in (("down", rig.quick_function, []), ("up", SLOW_FUNCTION, post)):
        router = warmed(rig.router(one_pod(rig, runtime)))
        others = {who: rate(port, "/large", 8, *flags) for who, port in peers(rig, runtime).items()}
        ours, before = rate(router.port, f"{PATH}/large", 8, *flags), router.memory()
        result = compare(f"1 MiB bodies, {name}", "MiB/s", ours, others, least=0.9)
        result.detail += f"; peak memory {(router.memory('VmHWM') - before) / 1024:.1f} MiB above the start"
        yield result


def options(rig: Rig) -> Iterator[Result]:
    def variant(*flags: str, cores: str = "1", **variables: str) -> Contender:
        return rate(warmed(rig.router(one_pod(rig, rig.quick_function), *flags, cores=cores, **variables)).port)

    plain = variant()
    traced = variant(
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{rig.bare_function(SLOW_FUNCTION)}",
        OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
        OTEL_TRACES_SAMPLER="parentbased_traceidratio",
        OTEL_TRACES_SAMPLER_ARG="0.1",
    )
    yield compare("Tracing, 10% sampled", "requests/s", traced, {"tracing off": plain}, least=0.85)
    yield compare("A lease for each request", "requests/s", variant("--lease-keep=0"), {"kept leases": plain})
    yield compare("The router on both cores", "requests/s", variant(cores="0,1"), {"one core": plain})


def contention(rig: Rig) -> Iterator[Result]:
    executor = rig.executor(rig.specs(function("f", concurrency=4)), f"PAUSE=0.002 {SLOW_FUNCTION}")
    routers = [warmed(rig.router(executor)).port for _ in range(3)]
    rate(routers[0], PATH, 24)()
    deviations = []

    def together() -> float:
        rates = [rate_of(wrk) for wrk in [start_wrk(port, PATH, 8) for port in routers]]
        deviations.append(max(abs(each * 3 / sum(rates) - 1) for each in rates))
        return sum(rates)

    alone = {"one router": rate(routers[0], PATH, 24)}
    yield compare("Three routers at the cap", "requests/s", together, alone, least=0.85)
    yield Result("Their furthest from an equal share", 100 * median(deviations), "%", at_most=20)


def scale(rig: Rig) -> Iterator[Result]:
    def installation(count: int) -> tuple[Service, Contender]:
        specs = rig.specs()

        def save(number: int, version: int = 0) -> str:
            name, stem = f"f{number}", f"/{number}/v{version}"
            path = {"prefix": stem} if number % 2 else {"relativeurl": stem + "/{id:[0-9]+}"}
            rig.save(specs / f"{name}.yaml", function(name, requestsPerPod=64, concurrency=1), trigger(name, **path))
            return f"{stem}/7"

        paths = [save(number) for number in range(count)]
        router, versions = rig.router(rig.executor(specs, rig.quick_function)), iter(range(1, 1000))

        def change() -> float:
            began, path = time.perf_counter(), save(len(paths) - 1, next(versions))
            # A method that the trigger lacks shows its route, and starts no pod.
            until("the new route", lambda: status(router.port, path, "") == 405)
            return 1000 * (time.perf_counter() - began)

        return router, change

    (one, _), (_, change_few), (many, change_many) = map(installation, (1, 1000, 10_000))
    idle = one.memory()
    yield Result(
        "An idle router's memory",
        idle / 1024,
        " MiB",
        f"{one.memory('RssAnon') / 1024:.1f} MiB is not the binary's",
        at_most=20,
    )
    yield Result("More for each function", (many.memory() - idle) / 10_000, " KiB", "with its trigger", at_most=2)
    ours, single = (rate(warmed(router, "/0/v0/7").port, "/0/v0/7") for router in (many, one))
    yield compare("Throughput at 10,000 functions", "requests/s", ours, {"one function": single}, least=0.95)
    yield compare("Changing one of 10,000", "ms", change_many, {"one of 1,000": change_few}, most=2)


def memory(rig: Rig) -> Iterator[Result]:
    count = 50_000
    executor = rig.executor(rig.specs(function("f", requestsPerPod=count + 1, concurrency=1)), rig.quick_function)
    rig.router(executor)
    holder = Holder(executor.port)
    holder.hold(1)
    before, began = executor.memory(), time.perf_counter()
    holder.hold(count)
    took = time.perf_counter() - began
    yield Result(
        "The executor's memory for each lease",
        (executor.memory() - before) / count,
        " KiB",
        f"{count:,} held",
        at_most=16,
    )
    yield Result("Grants", math.floor(count / took), "/s", "on one core and one connection")
