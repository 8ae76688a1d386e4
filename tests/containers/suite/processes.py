"""A pod's processes, as another pod with hostPID sees them on its node."""

from __future__ import annotations

from .cluster import Json, name_of, until
from .release import HOME, Release

# The arguments are containers' ids, which are part of their cgroups' names.
FIND = """
import os, pathlib, signal, sys, time
def processes():
    found = []
    for file in pathlib.Path("/proc").glob("[0-9]*/cgroup"):
        try:
            if any(container in file.read_text() for container in sys.argv[1:]):
                found.append(int(file.parent.name))
        except OSError:
            pass
    return found
"""
KILL = """
victims = processes()
for victim in victims:
    os.kill(victim, signal.SIGKILL)
sys.exit(0 if victims else "no process of the pod was found")
"""
AWAIT_END = """
deadline = time.monotonic() + 60
while processes():
    if time.monotonic() > deadline:
        sys.exit(f"these processes of the pod still run: {processes()}")
    time.sleep(1)
"""


def kill(release: Release, pod: Json) -> None:
    """Sends SIGKILL, where deleting the pod would send SIGTERM first. Returns once the kubelet has restarted it."""

    def restarts(item: Json) -> int:
        return int(item["status"]["containerStatuses"][0]["restartCount"])

    def has_restarted() -> bool:
        pods = release.cluster.pods(HOME)
        return any(name_of(now) == name_of(pod) and restarts(now) > restarts(pod) for now in pods)

    run_beside(release, pod, KILL)
    until(f"{name_of(pod)} to restart", has_restarted)


def expect_ended(release: Release, pod: Json) -> None:
    run_beside(release, pod, AWAIT_END)


def run_beside(release: Release, pod: Json, script: str) -> None:
    containers = [status["containerID"].rpartition("/")[2] for status in pod["status"]["containerStatuses"]]
    command = ["python3", "-c", FIND + script, *containers]
    container = {"name": "processes", "image": release.runtime_image, "command": command}
    release.run_pod(release.shared, container, hostPID=True, nodeName=pod["spec"]["nodeName"])
