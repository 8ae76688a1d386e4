"""Runs a container as a process in its pod's network namespace, on a private overlay of the machine's files."""

from __future__ import annotations

import os
import shlex
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from api import Json
from node.machine import AS_FIRST_PROCESS, CannotStart, Launch, Machine, in_background
from node.variables import expand, resolve

from . import dns, network
from .images import Image
from .services import Services


class Containers:
    def __init__(self, machine: Machine, images: dict[str, Image]) -> None:
        self._machine = machine
        self._images = images
        self._connected: set[str] = set()
        self._connecting = threading.Lock()

    def start(self, pods: Callable[[], list[Json]]) -> None:
        in_background(dns.serve, Services(self._machine.api).addresses)

    def prepare(self, pod: Json, container: Json, folder: Path) -> Launch:
        image = self._images.get(container["image"].rpartition("/")[2].partition(":")[0])
        if not image:
            raise CannotStart("ErrImagePull", f"the node has no image {container['image']}")
        address = pod["status"]["podIP"]
        with self._connecting:
            if address not in self._connected:
                network.add_pod(address)
                self._connected.add(address)
                (folder / "resolv.conf").write_text(dns.resolv_conf(pod["metadata"]["namespace"]))
                (folder / "overlay").mkdir()
        variables = {
            "PATH": os.pathsep.join(["/usr/local/bin", str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": "/tmp",
            "HOSTNAME": pod["metadata"]["name"],
            "KUBERNETES_SERVICE_HOST": self._machine.api.host,
            "KUBERNETES_SERVICE_PORT": str(self._machine.api.port),
            **image.variables,
            **resolve(self._machine.api, pod, container),
        }
        words = [
            expand(word, variables) for word in container.get("command", image.entrypoint) + container.get("args", [])
        ]
        mounts = {
            "/dev": Path("/dev"),
            "/proc": Path("/proc"),
            "/etc/resolv.conf": folder / "resolv.conf",
            **image.files,
        }
        for mount in container.get("volumeMounts", []):
            mounts[mount["mountPath"]] = folder / "volumes" / mount["name"] / mount.get("subPath", "")
        script = root_script(folder / "overlay", mounts, container.get("workingDir", image.working_folder))
        enter = ["nsenter", f"--net=/run/netns/{network.namespace_of(address)}", "unshare", "--mount"]
        return Launch([*AS_FIRST_PROCESS, *enter, "/bin/sh", "-ec", script, "sh", *words], variables)

    def remove(self, pod: Json) -> None:
        if (address := pod["status"]["podIP"]) in self._connected:
            network.remove_pod(address)


def root_script(overlay: Path, mounts: dict[str, Path], working_folder: str) -> str:
    """Mounts a container's root, which only its own mount namespace sees, and runs the script's arguments there."""
    root = overlay / "root"
    # /var/run is a link to /run, which would lead out of the root until it is entered.
    targets = {root / os.path.realpath(path).lstrip("/"): source for path, source in sorted(mounts.items())}
    files = [target for target, source in targets.items() if not source.is_dir()]
    commands: list[list[object]] = [
        ["mount", "-t", "tmpfs", "tmpfs", overlay],
        ["mkdir", overlay / "upper", overlay / "work", root],
        ["mount", "-t", "overlay", "-o", f"lowerdir=/,upperdir={overlay}/upper,workdir={overlay}/work", "root", root],
        ["mkdir", "-p", *(target.parent if target in files else target for target in targets)],
        ["touch", *files],
        *(["mount", "--rbind", source, target] for target, source in targets.items()),
    ]
    enter = shlex.join(["exec", "unshare", f"--root={root}", f"--wd={working_folder}"])
    return "\n".join([*(shlex.join(map(str, command)) for command in commands), f'{enter} "$@"'])
