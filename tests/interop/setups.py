"""Installations and functions that several tests start from."""

from __future__ import annotations

import subprocess
import zipfile
from collections.abc import Mapping
from pathlib import Path

from cluster import Cluster, Json
from releases import REPOSITORY

FUNCTIONS = Path(__file__).with_name("functions")
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def take_over_values(cluster: Cluster) -> Json:
    return {"takeOver": {"enabled": True}, "router": {"internal": {"enabled": cluster.release.signs_requests}}}


def install_moved(cluster: Cluster) -> None:
    """Where docs/migration.md ends: Tapline is the router and the executor, and the rest is Fission's."""
    cluster.run("helm", "plugin", "install", REPOSITORY / "helm/take-over")
    cluster.install_fission(flags=["--post-renderer=tapline-take-over", "--post-renderer-args=--retire"])
    cluster.install_tapline(take_over_values(cluster))


def create_environment(cluster: Cluster, name: str, image: str, *flags: str) -> None:
    cluster.fission("env", "create", f"--name={name}", f"--image=ghcr.io/fission/{image}", "--poolsize=1", *flags)


def create_function(cluster: Cluster, name: str, environment: str, *flags: str) -> None:
    """With a trigger for every method on the prefix /NAME. Flags that name a namespace are for both."""
    cluster.fission("fn", "create", f"--name={name}", f"--env={environment}", *flags)
    route = [f"--name={name}", f"--function={name}", f"--prefix=/{name}", *(f"--method={each}" for each in METHODS)]
    cluster.fission("route", "create", *route, *(flag for flag in flags if flag.startswith("--namespace")))


def go_plugin(cluster: Cluster) -> Path:
    """It loads only into a runtime that the same Go built with the same flags."""
    plugin = cluster.folder / "echo.so"
    subprocess.run(["go", "build", "-buildmode=plugin", "-ldflags=-s", "-o", plugin, FUNCTIONS / "echo.go"], check=True)
    return plugin


def source_file(cluster: Cluster, name: str, text: str) -> Path:
    file = cluster.folder / "sources" / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def zip_file(cluster: Cluster, name: str, files: Mapping[str, str | bytes]) -> Path:
    """Every entry is executable, so that a build script can run."""
    path = cluster.folder / f"{name}.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for file, content in files.items():
            entry = zipfile.ZipInfo(file)
            entry.external_attr = 0o100755 << 16
            archive.writestr(entry, content)
    return path
