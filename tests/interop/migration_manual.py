"""Runs the commands that docs/migration.md prints."""

from __future__ import annotations

import os
import re

from cluster import Cluster
from releases import REPOSITORY


class Manual:
    """Commands run in a folder that has the repository's `helm`, and the files that the page names."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._text = (REPOSITORY / "docs/migration.md").read_text()
        self.folder = cluster.folder / "operator"
        (self.folder / "bin").mkdir(parents=True)
        (self.folder / "bin/tapline").symlink_to(cluster.tapline)
        (self.folder / "helm").symlink_to(REPOSITORY / "helm")

    def block(self, heading: str) -> str:
        """The first block of code after these words."""
        after = self._text[self._text.index(heading) :]
        return re.split(r"^```.*\n", after, maxsplit=2, flags=re.MULTILINE)[1]

    def run(self, script: str) -> str:
        script = script.replace("FISSION_CHART", str(self._cluster.release.chart))
        path = f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        return self._cluster.run("bash", "-euc", script, folder=self.folder, PATH=path)

    def follow(self, heading: str) -> str:
        return self.run(self.block(heading))
