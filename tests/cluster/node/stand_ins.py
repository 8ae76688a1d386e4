"""What runs in place of an image, and how its paths and addresses are made to work outside a container."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from api import Json

from .machine import CannotStart, Machine
from .services import Services
from .variables import expand, resolve

PROBE_RUNTIME = Path(__file__).resolve().parents[2] / "e2e/harness/probe_runtime.py"
LANGUAGES = ("python", "node", "php", "binary")
RUNTIME_PORT = 8888
RUNTIME_FOLDERS = {"USERFUNCVOL": "/userfunc", "FISSION_SECRETS_DIR": "/secrets", "FISSION_CONFIGS_DIR": "/configs"}
ACCOUNT_MOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
# A container's first process survives SIGTERM unless it handles it, and so uses up its grace period.
AS_FIRST_PROCESS = ["/bin/sh", "-c", 'trap "" TERM && exec "$@"', "sh"]


@dataclass
class Launch:
    command: list[str]
    variables: dict[str, str]


def prepare(machine: Machine, services: Services, pod: Json, container: Json, folder: Path) -> Launch:
    """`folder` is the pod's, with its volumes filled."""
    variables = resolve(machine.api, pod, container)
    words = [expand(word, variables) for word in container.get("command", []) + container.get("args", [])]
    mounts = {
        mount["mountPath"].rstrip("/"): folder / "volumes" / mount["name"] / mount.get("subPath", "")
        for mount in container.get("volumeMounts", [])
    }

    def translate(text: str) -> str:
        # This names a Service to the API server, and is never dialled.
        if text.startswith("--ingress-service="):
            return text
        return move_paths(services.translate(move_addresses(text, pod), pod["metadata"]["namespace"]), mounts)

    image = container["image"].rpartition("/")[2]
    if Path(words[0]).name == "tapline" if "command" in container else "tapline" in image:
        command = [str(machine.tapline), *map(translate, words[1:] if "command" in container else words)]
    else:
        command = runtime(machine, image)
        port = str(container.get("ports", [{}])[0].get("containerPort", RUNTIME_PORT))
        variables = {"PORT": port, "TAPLINE_HOST_ADDRESS": pod["status"]["podIP"], **RUNTIME_FOLDERS, **variables}

    variables = {"HOME": str(folder), "TMPDIR": str(folder), "HOSTNAME": pod["metadata"]["name"]} | {
        name: translate(value) for name, value in variables.items()
    }
    # The interpreter's own folder comes first, since `python3` is often a version manager's slow script.
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    if account := mounts.get(ACCOUNT_MOUNT):
        kubeconfig = folder / f"{container['name']}.kubeconfig"
        machine.api.write_kubeconfig(kubeconfig, (account / "token").read_text(), pod["metadata"]["namespace"])
        variables["KUBECONFIG"] = str(kubeconfig)
    return Launch(AS_FIRST_PROCESS + command, variables)


def runtime(machine: Machine, image: str) -> list[str]:
    if "probe" in image:
        return [sys.executable, "-ISB", str(PROBE_RUNTIME), str(machine.probe_folder)]
    if "fission-router" in image:
        return [sys.executable, "-ISB", str(Path(__file__).with_name("fission_router.py"))]
    if "pause" in image:
        return [sys.executable, "-ISc", "import signal; signal.signal(15, signal.SIG_DFL); signal.pause()"]
    for language in LANGUAGES:
        if language in image:
            return [str(machine.tapline), "host", language]
    raise CannotStart("ErrImagePull", f"the test node has no stand-in for the image {image}")


def move_paths(text: str, mounts: dict[str, Path]) -> str:
    if not mounts:
        return text
    longest_first = "|".join(map(re.escape, sorted(mounts, key=len, reverse=True)))
    return re.sub(rf"(?<![^=,\s])({longest_first})(?![^/,\s])", lambda found: str(mounts[found[1]]), text)


def move_addresses(text: str, pod: Json) -> str:
    """The pod's address stands for "every interface", and for localhost where the port is one of the pod's."""
    declared = (port["containerPort"] for each in pod["spec"]["containers"] for port in each.get("ports", []))
    own_ports = "|".join(map(str, {RUNTIME_PORT, *declared}))
    everywhere = r"(?<![^=])(0\.0\.0\.0|\[::\])?(?=:\d+$)"
    localhost = rf"\b(127\.0\.0\.1|localhost)(?=:({own_ports})\b)"
    return re.sub(f"{everywhere}|{localhost}", pod["status"]["podIP"], text)
