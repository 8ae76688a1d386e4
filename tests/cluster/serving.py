"""Runs a control plane and a node until a signal ends them."""

from __future__ import annotations

import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from addresses import Addresses
from children import Children
from control_plane import ControlPlane, Failure, Options
from node.agent import Agent
from node.machine import Machine, Runtime


@dataclass
class Setup:
    folder: Path
    crds: Path | None
    addresses: Addresses
    # It returns None for a cluster without a node.
    runtime: Callable[[Machine], Runtime | None]
    options: Options | None = None


def end_with_stdin() -> None:
    while os.read(0, 4096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def run_cluster(setup: Setup, children: Children) -> None:
    requests: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda number, _: requests.put(number))
    setup.folder.mkdir(parents=True, exist_ok=True)
    if (setup.folder / "control-plane").exists():
        raise Failure(f"{setup.folder} has held a cluster already: name another folder")
    (setup.folder / "pid").write_text(str(os.getpid()))

    control_plane = ControlPlane(setup.folder, setup.addresses, children, setup.options)
    control_plane.start(setup.crds)
    machine = Machine(control_plane.api, setup.addresses, children, setup.folder)
    if runtime := setup.runtime(machine):
        Agent(machine, runtime).start()
    print(f"KUBECONFIG={control_plane.kubeconfig}", flush=True)

    while True:
        try:
            request = requests.get(timeout=1)
        except queue.Empty:
            control_plane.check()
            continue
        if request == signal.SIGUSR1:
            control_plane.stop_api_server()
        else:
            control_plane.start_api_server()


def serve(setup: Setup, until_stdin_closes: bool) -> None:
    endings = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    for number in endings:
        signal.signal(number, lambda *_: sys.exit(0))
    if until_stdin_closes:
        threading.Thread(target=end_with_stdin, daemon=True).start()
    children = Children()
    try:
        run_cluster(setup, children)
    except Failure as failure:
        sys.exit(f"up: {failure}")
    finally:
        for number in endings:
            signal.signal(number, signal.SIG_IGN)
        children.end()
