"""Boots a guest with a real kubelet, runs the suite against it, and ends all that it started.

The runtime image holds Fission's Python runtime if TAPLINE_TEST_ENVIRONMENTS names a folder with python/server.py and
python/venv, and otherwise Tapline's built-in host.
"""

from __future__ import annotations

import argparse
import fcntl
import os
import shutil
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import suite.main
from addresses import Addresses
from api import Api
from children import Child, Children
from control_plane import ControlPlane, Failure, Options, run

from . import disk, images, network

CACHE = Path(__file__).resolve().parents[3] / "target/containers"
BOOT_SECONDS = 900
KERNEL_ARGUMENTS = (
    "root=/dev/nvme0n1 rootwait rw init=/init console=ttyS0 quiet panic=-1",
    # QEMU translates a program again for each address that it is loaded at.
    "norandmaps",
    # On a busy machine the kernel would distrust the TSC, and change to a clock that is slow to emulate.
    "tsc=reliable",
    "mitigations=off init_on_alloc=0",
)
CONTROL_PLANE = Options(
    controllers="*",
    scheduler=True,
    api_server_flags=(
        f"--advertise-address={network.LOOPBACK_FROM_GUEST}",
        "--endpoint-reconciler-type=lease",
        # The node is named localhost, where QEMU brings out the kubelet's port.
        "--kubelet-preferred-address-types=Hostname",
    ),
    # A starved guest is slow to report, and its pods must not be evicted for that.
    controller_flags=("--node-monitor-grace-period=10m",),
    server_names=(f"IP:{network.LOOPBACK_FROM_GUEST}", f"IP:{network.API_SERVICE}"),
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/containers/run", description=__doc__)
    parser.add_argument("--tapline", type=Path, required=True, help="the binary for the image: TAPLINE_TEST_BINARY")
    parser.add_argument("--wait", action="store_true", help="run no scenario: print the suite's command, and wait")
    suite.main.add_scenarios_argument(parser)
    return parser.parse_args()


def write_images(folder: Path, debian_root: Path, tapline: Path) -> dict[str, Path]:
    """Returns the archives by their paths in the guest."""
    stripped = folder / "tapline"
    run("strip", "-o", stripped, tapline)
    images.pause(folder / "pause.tar", debian_root)
    images.tapline(folder / "tapline.tar", stripped)
    if environments := os.environ.get("TAPLINE_TEST_ENVIRONMENTS"):
        print(f"The runtime is Fission's, from {environments}", flush=True)
        images.fissions_runtime(folder / "runtime.tar", Path(environments, "python"))
    else:
        print("The runtime is the built-in host, since TAPLINE_TEST_ENVIRONMENTS is not set", flush=True)
        images.built_in_runtime(folder / "runtime.tar", stripped)
    return {f"images/{archive.name}": archive for archive in folder.glob("*.tar")}


def write_credentials(folder: Path, api: Api) -> dict[str, Path]:
    """Returns the files by their paths in the guest."""
    kubeconfig = folder / "guest.kubeconfig"
    replace(api, host=network.LOOPBACK_FROM_GUEST).write_kubeconfig(kubeconfig, api.token)
    return {"etc/kubernetes/kubeconfig": kubeconfig, str(api.authority.relative_to("/")): api.authority}


def boot(children: Children, kernel: Path, root_disk: Path, console: Path) -> Child:
    ports = (network.KUBELET_PORT, suite.main.NODE_PORT)
    forwards = ",".join(f"hostfwd=tcp:{network.LOOPBACK}:{port}-:{port}" for port in ports)
    command = [
        "qemu-system-x86_64",
        *("-accel", "tcg,thread=multi", "-cpu", "Westmere", "-smp", "2", "-m", "4096"),
        *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
        *("-kernel", str(kernel)),
        *("-append", " ".join(KERNEL_ARGUMENTS)),
        *("-drive", f"id=root,if=none,format=raw,cache=unsafe,file={root_disk.name}"),
        *("-device", "nvme,drive=root,serial=root"),
        *("-netdev", f"user,id=net,ipv6=off,{forwards}", "-device", "virtio-net-pci,netdev=net,romfile="),
    ]
    return children.start(command, console, {"PATH": os.environ["PATH"]}, root_disk.parent)


def wait_for_node(control_plane: ControlPlane, guest: Child, console: Path) -> None:
    deadline = time.monotonic() + BOOT_SECONDS
    while not guest.ended.wait(2) and time.monotonic() < deadline:
        control_plane.check()
        for node in control_plane.api.call("GET", "/api/v1/nodes")["items"]:
            if any((each["type"], each["status"]) == ("Ready", "True") for each in node["status"]["conditions"]):
                return
    last_lines = console.read_text(errors="replace").splitlines()[-20:]
    raise Failure("\n".join([f"the node did not become ready. The end of {console}:", *last_lines]))


def run_guest(arguments: argparse.Namespace, children: Children) -> int:
    folder = CACHE / "run"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, mode=0o700)
    debian_root = disk.debian(CACHE)
    files = write_images(folder, debian_root, arguments.tapline)

    addresses = Addresses(network.LOOPBACK, network.SERVICES, network.PODS)
    control_plane = ControlPlane(folder, addresses, children, CONTROL_PLANE)
    disk.make(folder / "disk", debian_root, files | write_credentials(folder, control_plane.api))
    dns = network.Dns(folder, children)
    control_plane.start(crds=None)
    dns.serve(control_plane.api)

    console = folder / "console.log"
    print(f"Booting. The guest's console is {console}", flush=True)
    guest = boot(children, disk.kernel(debian_root), folder / "disk", console)
    wait_for_node(control_plane, guest, console)

    flags = [
        f"--kubeconfig={control_plane.kubeconfig}",
        f"--image={images.TAPLINE}",
        f"--runtime-image={images.RUNTIME}",
        f"--node-address={network.LOOPBACK}",
        f"--logs={folder / 'logs'}",
    ]
    if arguments.wait:
        print("Ready for: tests/containers/check", *flags, flush=True)
        guest.ended.wait()
        raise Failure(f"the guest ended: see {console}")
    return suite.main.main([*flags, *arguments.scenarios])


def main() -> None:
    arguments = parse_arguments()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit("guest: one is running already")
        children = Children()
        try:
            sys.exit(run_guest(arguments, children))
        except Failure as failure:
            sys.exit(f"guest: {failure}")
        finally:
            children.end()


if __name__ == "__main__":
    main()
