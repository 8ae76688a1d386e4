"""Fission's CLI accepts and applies what `tapline new` writes. Of Fission, only the CLI and the CRDs are needed."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import releases

LANGUAGES = ("python", "fastapi", "node", "go", "php", "shell")


def find_checkouts() -> list[Path]:
    folder = os.environ.get("TAPLINE_TEST_FISSION")
    return sorted(cli.parents[1] for cli in Path(folder).resolve().glob("*/bin/fission")) if folder else []


@unittest.skipUnless(find_checkouts(), "TAPLINE_TEST_FISSION has no */bin/fission")
class NewProject(unittest.TestCase):
    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory()
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)

    def start_cluster(self, checkout: Path) -> str:
        """Returns the path of its kubeconfig."""
        crds = self.folder / f"crds-{checkout.name}"
        shutil.copytree(checkout / "crds/v1", crds, ignore=shutil.ignore_patterns("kustomization.yaml"))
        command: list[str | Path] = [sys.executable, "-B", releases.REPOSITORY / "tests/cluster/up"]
        command += ["--dir", self.folder / checkout.name, "--crds", crds]
        command += ["--tapline", releases.tapline_binary()]
        cluster = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.addCleanup(cluster.communicate)
        self.addCleanup(cluster.terminate)
        assert cluster.stdout
        name, _, kubeconfig = cluster.stdout.readline().strip().partition("=")
        self.assertEqual(name, "KUBECONFIG")
        return str(kubeconfig)

    def run_ok(self, *command: str | Path, **variables: str) -> str:
        variables |= {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        done = subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=60, check=False
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def test_every_language_is_valid(self) -> None:
        tapline = releases.tapline_binary()
        self.run_ok(tapline, "init")
        for language in LANGUAGES:
            self.run_ok(tapline, "new", language, f"--language={language}", f"--route=/{language}/{{id}}")
        self.run_ok(tapline, "new", "no", "--language=python", "--method=PUT,DELETE")
        for checkout in find_checkouts():
            with self.subTest(release=checkout.name):
                cli = checkout / "bin/fission"
                kubeconfig = self.start_cluster(checkout)
                report = self.run_ok(cli, "spec", "validate", KUBECONFIG=kubeconfig)
                for expected in ("Validation Successful", "7 Functions", "6 Environments", "7 Http Triggers"):
                    self.assertIn(expected, report)
                self.assertNotIn("Warning", report)
                self.assertIn("7 functions created", self.run_ok(cli, "spec", "apply", KUBECONFIG=kubeconfig))
