"""Installs the chart in a cluster and tries it with real containers.

Use a cluster that you can spare: this cordons a node for a while, and runs pods with hostPID and with cluster-admin.
Unless the scenario `uninstall` is left out, only the CRDs stay behind.
"""

from __future__ import annotations

import argparse
import contextlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from . import failing, operating, serving
from .cluster import Cluster, Failed
from .release import HOME, LABEL, NODE_PORT, Release

__all__ = ["NODE_PORT", "add_scenarios_argument", "main"]

SCENARIOS: dict[str, Callable[[Release], None]] = {
    scenario.__name__: scenario
    for scenario in (
        serving.incident,
        serving.quota,
        serving.secrets,
        serving.newdeploy,
        serving.container,
        failing.failed_load,
        failing.unpullable_image,
        failing.out_of_memory,
        operating.node_drain,
        operating.rolling_upgrade,
        operating.killed_executor,
        operating.killed_router,
        operating.uninstall,
    )
}


def scenario_name(text: str) -> str:
    if text not in SCENARIOS:
        raise argparse.ArgumentTypeError(f"{text!r} is none of {', '.join(SCENARIOS)}")
    return text


def image_with_tag(text: str) -> str:
    if ":" not in text.rpartition("/")[2]:
        raise argparse.ArgumentTypeError(f"{text!r} has no tag")
    return text


def add_scenarios_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scenarios", nargs="*", type=scenario_name, help=f"default: all of {', '.join(SCENARIOS)}")


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubeconfig", type=Path, required=True)
    parser.add_argument("--image", type=image_with_tag, required=True, help="Tapline's, as REPOSITORY:TAG")
    parser.add_argument("--runtime-image", required=True, help="a Python environment's, with python3 on its PATH")
    parser.add_argument("--node-address", help=f"where NodePort {NODE_PORT} is reached; default: a node's InternalIP")
    parser.add_argument("--logs", type=Path, default=Path("target/containers/logs"), help="a folder for them")
    add_scenarios_argument(parser)
    return parser.parse_args(words)


def node_address(cluster: Cluster) -> str:
    addresses = (address for node in cluster.items("nodes") for address in node["status"]["addresses"])
    for address in addresses:
        if address["type"] == "InternalIP":
            return str(address["address"])
    raise Failed("no node has an InternalIP: give --node-address")


def attempt(name: str, step: Callable[[Release], None], release: Release, logs: Path) -> bool:
    began = time.monotonic()
    print(f"{name} ...", flush=True)
    try:
        step(release)
    except Failed as failure:
        print(f"FAILED {name}: {failure}\n  see {logs / name}", flush=True)
        return False
    finally:
        # The failure to report is the step's own.
        with contextlib.suppress(Failed):
            release.save_logs(logs / name)
    print(f"passed {name} in {time.monotonic() - began:.0f} s", flush=True)
    return True


def run(arguments: argparse.Namespace) -> int:
    cluster = Cluster(arguments.kubeconfig)
    router = (arguments.node_address or node_address(cluster), NODE_PORT)
    release = Release(cluster, arguments.image, arguments.runtime_image, router)
    if not attempt("install", Release.install, release, arguments.logs):
        return 1
    chosen = [name for name in SCENARIOS if name in arguments.scenarios or not arguments.scenarios]
    failed = []
    for name in chosen:
        if not attempt(name, SCENARIOS[name], release, arguments.logs):
            failed.append(name)
        release.tidy()
    cluster.kubectl("delete", "namespaces", f"--selector={LABEL}", "--wait=false")
    if "uninstall" in chosen:
        cluster.kubectl("delete", "namespace", HOME, "--wait=false")
    print(f"{len(chosen) - len(failed)} of {len(chosen)} passed", *(f"\nfailed: {name}" for name in failed))
    return 1 if failed else 0


def main(words: Sequence[str]) -> int:
    try:
        return run(parse_arguments(words))
    except Failed as failure:
        print(f"FAILED: {failure}")
        return 1
