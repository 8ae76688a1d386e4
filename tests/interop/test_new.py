"""Fission's CLI accepts and applies what `tapline init` and `tapline new` write. It needs no other part of Fission."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import releases

LANGUAGES = ("python", "fastapi", "node", "go", "php", "shell")


def find_clis() -> list[Path]:
    folder = os.environ.get("TAPLINE_TEST_FISSION")
    return sorted(Path(folder).resolve().glob("*/bin/fission")) if folder else []


@unittest.skipUnless(find_clis(), "TAPLINE_TEST_FISSION has no */bin/fission")
class NewProject(unittest.TestCase):
    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory()
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)
        up = [sys.executable, releases.REPOSITORY / "tests/cluster/up", "--dir", self.folder / "cluster"]
        cluster = subprocess.Popen([*up, "--tapline", releases.tapline_binary()], stdout=subprocess.PIPE, text=True)
        self.addCleanup(cluster.communicate)
        self.addCleanup(cluster.terminate)
        assert cluster.stdout
        name, _, self.kubeconfig = cluster.stdout.readline().strip().partition("=")
        self.assertEqual(name, "KUBECONFIG")

    def run_ok(self, *command: str | Path) -> str:
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "KUBECONFIG": self.kubeconfig}
        project = self.folder / "project"
        project.mkdir(exist_ok=True)
        done = subprocess.run(
            command, cwd=project, env=variables, capture_output=True, text=True, timeout=60, check=False
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def test_every_language_is_valid(self) -> None:
        tapline = releases.tapline_binary()
        self.run_ok(tapline, "init")
        for language in LANGUAGES:
            self.run_ok(tapline, "new", language, f"--language={language}", f"--route=/{language}/{{id}}")
        self.run_ok(tapline, "new", "no", "--language=python", "--method=PUT,DELETE")
        for cli in find_clis():
            with self.subTest(cli=cli):
                report = self.run_ok(cli, "spec", "validate")
                for expected in ("Validation Successful", "7 Functions", "6 Environments", "7 Http Triggers"):
                    self.assertIn(expected, report)
                self.assertNotIn("Warning", report)
                self.run_ok(cli, "spec", "apply")
