"""What each image holds: programs of this machine, at the paths that the real image has them."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from pathlib import Path

from node.stand_ins import PROBE_RUNTIME


@dataclass(frozen=True)
class Image:
    entrypoint: list[str]
    files: dict[str, Path]
    working_folder: str = "/"
    variables: dict[str, str] = field(default_factory=dict)


def catalog(tapline: Path, fission: Path, environments: Path) -> dict[str, Image]:
    """By the last part of the image's name, without a tag."""

    def program(name: str, path: str) -> Image:
        return Image([path], {path: fission / "bin" / name})

    def python(folder: str) -> Image:
        interpreter = str(environments / folder / "venv/bin/python3")
        return Image([interpreter, "server.py"], {"/app": environments / folder}, "/app", {"PYTHONUNBUFFERED": "1"})

    builder = {
        "/builder": fission / "bin/builder",
        "/usr/local/bin/build": environments / "python/builder/defaultBuildCmd",
    }
    probe = [sys.executable, "-ISB", str(PROBE_RUNTIME), "/tmp"]
    return {
        "tapline": Image(["tapline"], {"/usr/local/bin/tapline": tapline}),
        "fission-bundle": program("fission-bundle", "/fission-bundle"),
        "fetcher": program("fetcher", "/fetcher"),
        "pre-upgrade-checks": program("preupgradechecks", "/pre-upgrade-checks"),
        "python-env": python("python"),
        "python-fastapi-env": python("python-fastapi"),
        "node-env": Image(["node", "server.js"], {"/usr/src/app": environments / "nodejs"}, "/usr/src/app"),
        "go-env": Image(["/server"], {"/server": environments / "go/server"}),
        "binary-env": Image(["/app/server"], {"/app/server": environments / "binary/server"}, "/app"),
        "python-builder": Image(["/builder"], builder),
        "probe": Image(probe, {}, variables={"PORT": "8888", "TAPLINE_HOST_ADDRESS": "0.0.0.0"}),
    }
