"""Connections, threads and shutdown."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import queue
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from _tapline_wsgi import Application, BadRequest, CallerGone, Reply, read_request

BACKLOG = 4096
LINGER_SECONDS = 2
ACCEPT_RETRY_SECONDS = 0.05


class MainThread:
    """Runs a job on the main thread if that is free, and on the calling thread if not.

    Fission's default server has one thread, and functions rely on it: signal handlers, `asyncio.get_event_loop()`
    and a SQLite connection opened at import all fail on another. They keep working while requests don't overlap.
    """

    def __init__(self) -> None:
        self._taken = threading.Lock()
        self._jobs: queue.SimpleQueue[Callable[[], bytes]] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def run(self, job: Callable[[], bytes]) -> bytes:
        if not self._taken.acquire(blocking=False):
            return job()
        try:
            self._jobs.put(job)
            return self._results.get()
        finally:
            self._taken.release()

    def work(self) -> NoReturn:
        while True:
            self._results.put(self._jobs.get()())


class Server:
    def __init__(self, application: Application, address: str, port: int) -> None:
        self._application = application
        self._address = {"SERVER_NAME": address, "SERVER_PORT": str(port)}
        self._main_thread = MainThread()
        self._in_flight = 0
        self._finished_one = threading.Condition()
        self._stopping = False
        self._signals = watch_for_sigterm()
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._listener = socket.create_server((address, port), family=family, backlog=BACKLOG)
        self._listener.setblocking(False)

    def run(self) -> NoReturn:
        threading.Thread(target=self._accept_until_stopped, daemon=True).start()
        self._main_thread.work()

    def _accept_until_stopped(self) -> NoReturn:
        while True:
            ready, _, _ = select.select([self._listener.fileno(), self._signals], [], [])
            if self._signals not in ready:
                self._accept()
            elif signal.SIGTERM in os.read(self._signals, 64):
                break
        self._stopping = True
        self._listener.close()
        with self._finished_one:
            self._finished_one.wait_for(lambda: self._in_flight == 0)
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
            os._exit(0)  # threads that the function left running must not hold the worker

    def _accept(self) -> None:
        try:
            connection, peer = self._listener.accept()
            threading.Thread(target=self._converse, args=(connection, peer[0]), daemon=True).start()
        except (OSError, RuntimeError):  # out of descriptors or threads, until a connection closes
            time.sleep(ACCEPT_RETRY_SECONDS)

    def _converse(self, connection: socket.socket, peer: str) -> None:
        with contextlib.suppress(OSError, CallerGone), connection, connection.makefile("rb") as reader:
            connection.setblocking(True)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            assert isinstance(reader, io.BufferedReader)
            keep_alive = True
            while keep_alive and reader.peek(1):
                with self._request_in_flight():
                    keep_alive = self._answer(reader, connection, peer) and not self._stopping

    def _answer(self, reader: io.BufferedReader, connection: socket.socket, peer: str) -> bool:
        """Serves one request, and returns whether the connection can take another."""
        try:
            environ = read_request(reader, connection)
        except BadRequest as error:
            connection.sendall(Reply(connection, {}).refuse(error.status, str(error)))
            linger(connection)
            return False
        environ.update(self._address, REMOTE_ADDR=peer)
        reply = Reply(connection, environ)
        # The main thread is free again before the last byte leaves, and so before the next request can come.
        connection.sendall(self._main_thread.run(functools.partial(reply.produce, self._application)))
        return reply.keep_alive

    @contextlib.contextmanager
    def _request_in_flight(self) -> Iterator[None]:
        with self._finished_one:
            self._in_flight += 1
        try:
            yield
        finally:
            with self._finished_one:
                self._in_flight -= 1
                self._finished_one.notify()


def watch_for_sigterm() -> int:
    """Returns a descriptor on which signals arrive as their numbers."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    # A handler alone can wait for ever: it runs only once the main thread wakes, and another may get the signal.
    signal.set_wakeup_fd(writable)
    # The handler writes too, in case the function's event loop takes the wake-up descriptor for itself.
    signal.signal(signal.SIGTERM, lambda number, _: os.write(writable, bytes([number])))
    os.register_at_fork(after_in_child=stop_watching_for_sigterm)
    return readable


def stop_watching_for_sigterm() -> None:
    """Without this, `multiprocessing` would stop the worker when it means to stop a child."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def linger(connection: socket.socket) -> None:
    """Discards what is still coming: closing on unread bytes resets the connection, and the reply is lost."""
    connection.shutdown(socket.SHUT_WR)
    connection.settimeout(LINGER_SECONDS)
    deadline = time.monotonic() + LINGER_SECONDS
    while time.monotonic() < deadline and connection.recv(1 << 16):
        pass
