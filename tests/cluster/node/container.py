"""One container's life: started, probed, restarted and stopped."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from pathlib import Path

from api import Json
from children import Child

from . import memory, probes
from .machine import CannotStart

POLL_SECONDS = 0.05
RETRY_SECONDS = 1
LONGEST_BACK_OFF_SECONDS = 30
# A kubelet leaves this long between SIGTERM and SIGKILL, even when the grace period is over.
LEAST_GRACE_SECONDS = 2


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Ending:
    """When a pod's containers must be gone. As with a kubelet, the first grace period stands, and a later one
    shortens neither a preStop hook nor the wait for SIGKILL."""

    def __init__(self) -> None:
        self.begun = threading.Event()
        self.deadline = float("inf")

    def within(self, seconds: float) -> None:
        if not self.begun.is_set():
            self.deadline = time.monotonic() + seconds
            self.begun.set()


class Container:
    def __init__(self, spec: Json, restart_policy: str, address: str, ending: Ending, report: Callable[[], None]):
        self.spec = spec
        self.status: Json = {
            "name": spec["name"],
            "image": spec["image"],
            "imageID": "",
            "ready": False,
            "started": False,
            "restartCount": 0,
            "state": {"waiting": {"reason": "ContainerCreating"}},
        }
        self.finished = False
        self._restart_policy = restart_policy
        self._address = address
        self._ending = ending
        self._report = report

    def run(self, start: Callable[[Json], Child]) -> None:
        runs = 0
        while not self._ending.begun.is_set():
            try:
                child = start(self.spec)
            except CannotStart as obstacle:
                self._set(state={"waiting": {"reason": obstacle.reason, "message": str(obstacle)}})
                self._ending.begun.wait(RETRY_SECONDS)
                continue
            ended = self._see_through(child, runs)
            self._set(state=ended, ready=False, started=False)
            if self._ending.begun.is_set() or not self._restarts_after(child.exit_code):
                break
            self._set(lastState=ended, state={"waiting": {"reason": "CrashLoopBackOff"}} if runs else ended)
            self._ending.begun.wait(min(2**runs - 1, LONGEST_BACK_OFF_SECONDS))
            runs += 1
        self.finished = True
        self._report()

    def _restarts_after(self, exit_code: int) -> bool:
        return self._restart_policy == "Always" or (self._restart_policy == "OnFailure" and exit_code != 0)

    def _see_through(self, child: Child, restarts: int) -> Json:
        """Returns the container's state once the process has ended."""
        identity, started_at = f"process://{child.pid}", now()
        running = {"running": {"startedAt": started_at}}
        self._set(state=running, containerID=identity, started=True, restartCount=restarts)
        limit = memory.Limit(self.spec, child)
        self._probe(child)
        self._stop(child)
        facts = {"containerID": identity, "startedAt": started_at, "finishedAt": now(), "exitCode": child.exit_code}
        reason = "OOMKilled" if limit.was_passed else "Error" if child.exit_code else "Completed"
        return {"terminated": {**facts, "reason": reason}}

    def _probe(self, child: Child) -> None:
        """Every probe must pass once, so that a wrong liveness probe shows too. Then only readiness is probed."""
        due = [self.spec[kind] for kind in ("startupProbe", "readinessProbe", "livenessProbe") if kind in self.spec]
        readiness = self.spec.get("readinessProbe")
        failures, next_probe = 0, 0.0
        while not child.ended.is_set() and not self._ending.begun.is_set():
            if time.monotonic() >= next_probe:
                failures = 0 if all(probes.passes(probe, self.spec, self._address) for probe in due) else failures + 1
                if not failures:
                    self._set(ready=True)
                    due = [readiness] if readiness else []
                elif readiness and failures >= readiness["failureThreshold"]:
                    self._set(ready=False)
                if self.status["ready"]:
                    next_probe = time.monotonic() + (readiness["periodSeconds"] if readiness else float("inf"))
            child.ended.wait(POLL_SECONDS)

    def _stop(self, child: Child) -> None:
        def wait_until(moment: Callable[[], float]) -> None:
            while time.monotonic() < moment() and not child.ended.wait(POLL_SECONDS):
                pass

        hook_ends = time.monotonic() + pre_stop_seconds(self.spec)
        wait_until(lambda: min(hook_ends, self._ending.deadline))
        if (action := pre_stop(self.spec).get("httpGet")) and not child.ended.is_set():
            call = threading.Thread(target=probes.get, args=(action, self.spec, self._address, None), daemon=True)
            call.start()
            wait_until(lambda: self._ending.deadline if call.is_alive() else 0)
        child.terminate()
        earliest_kill = time.monotonic() + LEAST_GRACE_SECONDS
        wait_until(lambda: max(earliest_kill, self._ending.deadline))
        child.kill()

    def _set(self, **fields: object) -> None:
        if not fields.items() <= self.status.items():
            self.status = self.status | fields
            self._report()


def pre_stop(container: Json) -> Json:
    hook: Json = container.get("lifecycle", {}).get("preStop", {})
    return hook


def pre_stop_seconds(container: Json) -> float:
    hook = pre_stop(container)
    command = hook.get("exec", {}).get("command", [])
    if len(command) == 2 and Path(command[0]).name == "sleep":
        return float(command[1])
    return float(hook.get("sleep", {}).get("seconds", 0))
