"""A quiet function beside one greedy caller, on a router with no limit set for callers or namespaces.

Each measure compares the quiet function's p99 beside the greedy caller with that beside the same load from callers that
behave. Everyone calls from one address.
"""

import http.client
import itertools
import multiprocessing
import os
import resource
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial

from compare import Contender, Result, compare
from rig import SLOW_FUNCTION, Json, Rig, environment_and_package, function, start_wrk, status, until

ROUNDS = 5
MAX_CONNECTIONS = 1024
NEW_CONNECTIONS_PER_SECOND = 1000
# Long enough for a greedy caller to take every connection. A request that fails meanwhile counts too.
RAMP_SECONDS = 1.2
TIMED_SECONDS = 1.0
PAUSE_SECONDS = 0.002
GIVE_UP_SECONDS = 5
COLD_FUNCTIONS = 32

QUIET, BUSY = "/fission-function/quiet", "/fission-function/busy"
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"

Load = Callable[[], AbstractContextManager[object]]


def get(path: str, connection: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: bench\r\nConnection: {connection}\r\n\r\n".encode()


def post(path: str, sent: int) -> bytes:
    """The first bytes of a body of 1,000."""
    head = f"POST {path} HTTP/1.1\r\nHost: bench\r\nConnection: close\r\nContent-Length: 1000\r\n\r\n"
    return head.encode() + bytes(sent)


@contextmanager
def in_background(work: Callable[[], None]) -> Iterator[None]:
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    try:
        os.sched_setaffinity(process.pid or 0, {0})
        yield
        if not process.is_alive():
            raise RuntimeError("the load ended early")
    finally:
        process.kill()
        process.join()


def open_connections(port: int, messages: Sequence[bytes]) -> None:
    """At a fixed rate, each with the next message. It reads nothing, and closes none."""
    held = []
    began = time.perf_counter()
    for number, message in enumerate(itertools.cycle(messages)):
        time.sleep(max(0, began + number / NEW_CONNECTIONS_PER_SECOND - time.perf_counter()))
        held.append(socket.create_connection(("127.0.0.1", port)))
        # A reset leaves no port in TIME_WAIT.
        held[-1].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with suppress(ConnectionError):
            held[-1].sendall(message)


def connections(port: int, *messages: bytes) -> Load:
    return partial(in_background, partial(open_connections, port, messages))


@contextmanager
def flood(port: int, count: int, connection: str) -> Iterator[None]:
    """That many callers, each calling again at once, whatever `Retry-After` says."""
    with start_wrk(port, BUSY, count, "-d1m", "--timeout=1m", "-H", f"Connection: {connection}") as wrk:
        try:
            yield
            if wrk.poll() is not None:
                raise RuntimeError("wrk ended early")
        finally:
            wrk.kill()


def start_pods(port: int, callers: int) -> None:
    def call(number: int) -> None:
        while True:
            status(port, f"/fission-function/noisy/f{number}")

    threads = [threading.Thread(target=call, args=(number,)) for number in range(callers)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


class QuietCaller:
    """Makes one request at a time: by turns on a connection that it keeps, and on a new one."""

    def __init__(self, port: int) -> None:
        self.port, self.requests, self.failures = port, 0, 0

    def p99(self, load: Load) -> float:
        """In milliseconds. A request that fails counts as one that took until we gave up."""
        cores, times = os.sched_getaffinity(0), []
        os.sched_setaffinity(0, {0})
        with load(), closing(self.connection()) as kept:
            timed_from = time.perf_counter() + RAMP_SECONDS
            while (began := time.perf_counter()) < timed_from + TIMED_SECONDS:
                with closing(self.connection()) as new:
                    is_answered = self.call(kept if self.requests % 2 else new)
                if (ended := time.perf_counter()) > timed_from:
                    times.append(ended - began if is_answered else GIVE_UP_SECONDS)
                time.sleep(PAUSE_SECONDS)
        os.sched_setaffinity(0, cores)
        return 1000 * sorted(times)[len(times) * 99 // 100]

    def connection(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=GIVE_UP_SECONDS)

    def call(self, connection: http.client.HTTPConnection) -> bool:
        try:
            connection.request("GET", QUIET)
            response = connection.getresponse()
            is_answered = (response.status, response.read()) == (200, b"hello")
        except (OSError, http.client.HTTPException):
            connection.close()
            is_answered = False
        self.requests += 1
        self.failures += not is_answered
        return is_answered


class Comparison:
    """Counts the quiet function's requests beside every greedy caller."""

    def __init__(self) -> None:
        self.callers: dict[str, QuietCaller] = {}

    def beside(self, name: str, greedy: tuple[int, Load], behaving: tuple[int, Load]) -> Result:
        """Each load comes with the port of the router that it calls."""
        quiet, control = self.callers.setdefault(name, QuietCaller(greedy[0])), QuietCaller(behaving[0])
        others: dict[str, Contender] = {"callers that behave": partial(control.p99, behaving[1])}
        ours = partial(quiet.p99, greedy[1])
        result = compare(f"A quiet p99 beside {name}", "ms", ours, others, most=2, rounds=ROUNDS)
        if control.failures:
            raise RuntimeError(f"{control.failures} requests failed beside callers that behave")
        return result

    def answered(self) -> Result:
        requests = sum(caller.requests for caller in self.callers.values())
        failures = {name: caller.failures for name, caller in self.callers.items() if caller.failures}
        detail = "".join(f"; {count:,} failed beside {name}" for name, count in failures.items())
        share = 100 * (1 - sum(failures.values()) / requests)
        return Result("Its requests that were answered", share, "%", f"of {requests:,}{detail}", at_least=100)


def in_namespace(namespace: str, *objects: Json) -> list[Json]:
    return [{**each, "metadata": {**each["metadata"], "namespace": namespace}} for each in objects]


def greedy(rig: Rig) -> Iterator[Result]:
    def router(runtime: str, max_connections: int, *objects: Json) -> int:
        executor = rig.executor(rig.specs(*objects), runtime)
        port = rig.router(executor, f"--max-connections={max_connections}").port
        until("a first answer", lambda: status(port, QUIET) == 200)
        return port

    # The load and wrk inherit this.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16 * MAX_CONNECTIONS), most_files))
    comparison = Comparison()
    functions = [function(name, requestsPerPod=64, concurrency=1) for name in ("quiet", "busy")]
    port = router(rig.quick_function, MAX_CONNECTIONS, *functions)
    idle = connections(port, b"", b"GET / HTTP/1.1\r\nHo", HTTP2_PREFACE, get(BUSY, "keep-alive"))
    yield comparison.beside("idle connections", (port, idle), (port, connections(port, get(BUSY, "close"))))

    port = router(SLOW_FUNCTION, MAX_CONNECTIONS, *functions)
    slow = connections(port, post(BUSY, 1))
    yield comparison.beside("slow bodies", (port, slow), (port, connections(port, post(BUSY, 1000))))

    # The same callers behave if the router has room for them.
    port, large = (router(rig.quick_function, count, *functions) for count in (MAX_CONNECTIONS, 4 * MAX_CONNECTIONS))
    for name, count, connection in (
        ("a flood past a function's share", MAX_CONNECTIONS * 3 // 4, "keep-alive"),
        ("a flood past the connection limit", MAX_CONNECTIONS * 3 // 2, "close"),
    ):
        ours, theirs = ((each, partial(flood, each, count, connection)) for each in (port, large))
        yield comparison.beside(name, ours, theirs)

    # Every call of these functions is a cold start, the quiet one's too. Two callers already keep the core busy.
    cold = [function(f"f{number}", onceOnly=True) for number in range(COLD_FUNCTIONS)]
    noisy = in_namespace("noisy", *environment_and_package(), *cold)
    port = router(rig.quick_function, MAX_CONNECTIONS, function("quiet", onceOnly=True), *noisy)
    storm, steady = (partial(in_background, partial(start_pods, port, count)) for count in (COLD_FUNCTIONS, 2))
    yield comparison.beside("another namespace's cold starts", (port, storm), (port, steady))
    yield comparison.answered()
