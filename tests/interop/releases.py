"""Where Fission's real parts are. README.md says what each folder must hold."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
NAMES = ("v1.22", "v1.27", "main")


@dataclass(frozen=True)
class Release:
    name: str
    folder: Path
    environments: Path

    @property
    def chart(self) -> Path:
        return self.folder / "charts/fission-all"

    @property
    def signs_requests(self) -> bool:
        """Such a release also serves /fission-function/ on a port of its own."""
        return self.name != "v1.22"


class Missing(Exception):
    pass


def find(name: str) -> Release:
    fission, environments = map(folder_in, ("TAPLINE_TEST_FISSION", "TAPLINE_TEST_ENVIRONMENTS"))
    if not (fission / name).is_dir():
        raise Missing(f"there is no {fission / name}")
    return Release(name, fission / name, environments)


def folder_in(variable: str) -> Path:
    if not os.environ.get(variable):
        raise Missing(f"{variable} is not set")
    return Path(os.environ[variable]).resolve()


def tapline_binary() -> Path:
    return Path(os.environ.get("TAPLINE", REPOSITORY / "target/debug/tapline")).resolve()
