"""What runs in place of an image, and how its paths and addresses are made to work outside a container."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from api import Json

from .machine import AS_FIRST_PROCESS, CannotStart, Launch, Machine, in_background
from .services import Services
from .variables import expand, resolve
from .volumes import link_below

PROBE_RUNTIME = Path(__file__).resolve().parents[2] / "e2e/harness/probe_runtime.py"
LANGUAGES = ("fastapi", "python", "node", "php", "binary")
LIBRARY_CACHE = Path(__file__).resolve().parents[3] / "target/tmp/cache"
INSTALLER_SETTING = re.compile(r"TAPLINE_CACHE_DIR|NODE_EXTRA_CA_CERTS|pip_.*|npm_config_.*|.*_proxy", re.IGNORECASE)
RUNTIME_PORT = 8888
RUNTIME_FOLDERS = {"USERFUNCVOL": "/userfunc", "FISSION_SECRETS_DIR": "/secrets", "FISSION_CONFIGS_DIR": "/configs"}
ACCOUNT_MOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


class StandIns:
    def __init__(self, machine: Machine, tapline: Path, probe_folder: Path) -> None:
        self._machine = machine
        self._tapline = tapline
        self._probe_folder = probe_folder

    def start(self, pods: Callable[[], list[Json]]) -> None:
        self._probe_folder.mkdir(exist_ok=True)
        (self._probe_folder / "journal").touch()
        self._services = Services(self._machine, pods)
        in_background(self._machine.api.watch, "/api/v1/services", self._services.changed, self._services.gone)

    def prepare(self, pod: Json, container: Json, folder: Path) -> Launch:
        variables = resolve(self._machine.api, pod, container)
        words = [expand(word, variables) for word in container.get("command", []) + container.get("args", [])]
        mounts = {
            mount["mountPath"].rstrip("/"): folder / "volumes" / mount["name"] / mount.get("subPath", "")
            for mount in container.get("volumeMounts", [])
        }

        for parent in set(RUNTIME_FOLDERS.values()) - mounts.keys():
            if any(path.startswith(f"{parent}/") for path in mounts):
                mounts[parent] = folder / "mounts" / container["name"] / parent.lstrip("/")
                link_below(parent, mounts, mounts[parent])

        def translate(text: str) -> str:
            # The executor only writes these into other objects, and never dials them.
            if text.startswith(("--ingress-service=", "--router-url=")):
                return text
            return move_paths(self._services.translate(move_addresses(text, pod), pod["metadata"]["namespace"]), mounts)

        image = container["image"].rpartition("/")[2]
        if Path(words[0]).name == "tapline" if "command" in container else "tapline" in image:
            command = [str(self._tapline), *map(translate, words[1:] if "command" in container else words)]
        else:
            command = self._runtime(image)
            port = str(container.get("ports", [{}])[0].get("containerPort", RUNTIME_PORT))
            variables = {"PORT": port, "TAPLINE_HOST_ADDRESS": pod["status"]["podIP"], **RUNTIME_FOLDERS, **variables}
            variables = installer_variables() | variables

        variables = {"HOME": str(folder), "TMPDIR": str(folder), "HOSTNAME": pod["metadata"]["name"]} | {
            name: translate(value) for name, value in variables.items()
        }
        # The interpreter's own folder comes first, since `python3` is often a version manager's slow script.
        variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        if account := mounts.get(ACCOUNT_MOUNT):
            kubeconfig = folder / f"{container['name']}.kubeconfig"
            self._machine.api.write_kubeconfig(
                kubeconfig, (account / "token").read_text(), pod["metadata"]["namespace"]
            )
            variables["KUBECONFIG"] = str(kubeconfig)
        return Launch(AS_FIRST_PROCESS + command, variables)

    def remove(self, pod: Json) -> None:
        pass

    def _runtime(self, image: str) -> list[str]:
        if "probe" in image:
            return [sys.executable, "-ISB", str(PROBE_RUNTIME), str(self._probe_folder)]
        if "fission-router" in image:
            return [sys.executable, "-ISB", str(Path(__file__).with_name("fission_router.py"))]
        if "empty" in image:
            return [sys.executable, "-ISB", str(Path(__file__).with_name("empty_runtime.py"))]
        if "pause" in image:
            return [sys.executable, "-ISc", "import signal; signal.signal(15, signal.SIG_DFL); signal.pause()"]
        for language in LANGUAGES:
            if language in image:
                return [str(self._tapline), "host", language]
        raise CannotStart("ErrImagePull", f"the test node has no stand-in for the image {image}")


def installer_variables() -> dict[str, str]:
    """What a host needs to install its libraries. Each pod has a home of its own, but all share one cache."""
    settings = {name: value for name, value in os.environ.items() if INSTALLER_SETTING.fullmatch(name)}
    return {"TAPLINE_CACHE_DIR": str(LIBRARY_CACHE), **settings}


def move_paths(text: str, mounts: dict[str, Path]) -> str:
    if not mounts:
        return text
    longest_first = "|".join(map(re.escape, sorted(mounts, key=len, reverse=True)))
    return re.sub(rf"(?<![^=,:\s])({longest_first})(?![^/,\s])", lambda found: str(mounts[found[1]]), text)


def move_addresses(text: str, pod: Json) -> str:
    """The pod's address stands for "every interface", and for localhost where the port is one of the pod's."""
    declared = (port["containerPort"] for each in pod["spec"]["containers"] for port in each.get("ports", []))
    own_ports = "|".join(map(str, {RUNTIME_PORT, *declared}))
    everywhere = r"(?<![^=])(0\.0\.0\.0|\[::\])?(?=:\d+$)"
    localhost = rf"\b(127\.0\.0\.1|localhost)(?=:({own_ports})\b)"
    return re.sub(f"{everywhere}|{localhost}", pod["status"]["podIP"], text)
