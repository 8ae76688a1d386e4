"""`tapline deploy` and `fission spec apply` take turns on one project.

It needs only a release's CLI and CRDs, and so runs on the plain test cluster, without root.
"""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import releases
from cluster import until

CLI = os.environ.get("TAPLINE_TEST_FISSION_CLI")
CRDS = os.environ.get("TAPLINE_TEST_CRDS")
KINDS = "environments,packages,functions,httptriggers"


@unittest.skipUnless(CLI and CRDS, "TAPLINE_TEST_FISSION_CLI or TAPLINE_TEST_CRDS is not set")
class Alternating(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.project = self.folder / "project"
        self.project.mkdir()
        flags = ["--dir", self.folder / "cluster", "--crds", str(CRDS), "--tapline", releases.tapline_binary()]
        up = subprocess.Popen(
            [releases.REPOSITORY / "tests/cluster/up", "--until-stdin-closes", *map(str, flags)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.addCleanup(up.communicate)
        assert up.stdout
        self.assertTrue(up.stdout.readline().startswith(b"KUBECONFIG="))
        chart = str(releases.REPOSITORY / "helm/tapline")
        self.call("helm", "install", "tapline", chart, "-n", "tapline", "--create-namespace")
        # Every later release gives Packages a status subresource.
        self.is_v1_22 = "subresources" not in (Path(str(CRDS)) / "fission.io_packages.yaml").read_text()

    def call(self, *command: str) -> str:
        variables = {"KUBECONFIG": str(self.folder / "cluster/kubeconfig"), "HOME": str(self.folder)}
        variables |= {"PATH": os.environ["PATH"], "TAPLINE_CACHE_DIR": str(self.folder / "cache")}
        done = subprocess.run(command, cwd=self.project, env=variables, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def tapline(self, words: str) -> str:
        return self.call(str(releases.tapline_binary()), *words.split())

    def fission(self, words: str) -> str:
        return self.call(str(CLI), *words.split())

    def has_current_conditions(self) -> bool:
        objects = json.loads(self.call("kubectl", "get", "functions,httptriggers,timetriggers", "-o", "json"))["items"]
        return all(
            {condition["observedGeneration"] for condition in each.get("status", {}).get("conditions", [])}
            == {each["metadata"]["generation"]}
            for each in objects
        )

    def apply(self, flags: str = "") -> None:
        # The CLI gives up if the executor writes an object's status between its read and its update.
        if not self.is_v1_22:
            until("the conditions", self.has_current_conditions)
        self.fission(f"spec apply {flags}")

    def names(self, kinds: str = KINDS) -> list[str]:
        return self.call("kubectl", "get", kinds, "-o", "name").split()

    def running(self) -> tuple[list[int], list[str]]:
        """Each function's generation, and the pods that have loaded one."""
        functions = json.loads(self.call("kubectl", "get", "functions", "-o", "json"))["items"]
        pods = json.loads(self.call("kubectl", "get", "pods", "-l", "functionName", "-o", "json"))["items"]
        staying = [pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        return [function["metadata"]["generation"] for function in functions], staying

    def test_each_takes_over_where_the_other_left_off(self) -> None:
        for name in ("lone", "tree"):
            self.tapline(f"new {name} --language python")
            specs = self.project / f"specs/{name}.yaml"
            # Without Fission's builder, only a deployment archive runs after `fission spec apply`.
            specs.write_text(specs.read_text().replace("source:", "deployment:").replace("pending", "none"))
        self.fission("timetrigger create --spec --name nightly --function lone --cron @daily")
        self.assertIn("8 to create", self.tapline("deploy"))
        first = self.running()
        self.assertEqual(len(first[1]), 2)

        self.apply("--delete")
        self.assertIn("8 unchanged", self.tapline("deploy --delete"))
        if self.is_v1_22:
            # Its CLI adds empty fields to each Package, and so changes each Function, but only once.
            self.apply()
            self.assertIn("8 unchanged", self.tapline("deploy"))
            self.assertEqual(self.running()[0], [2, 2])
        else:
            self.assertEqual(self.running(), first)

        # The zip that Fission's CLI makes has other bytes than Tapline's, and is kept.
        (self.project / "tree/other.py").write_text("")
        self.apply()
        generations = self.running()[0]
        self.assertIn("8 unchanged", self.tapline("deploy"))
        self.assertEqual(self.running()[0], generations)

        # Each deletes what the other has made.
        self.fission("route create --spec --name extra --function lone --url /extra")
        (self.project / "specs/tree.yaml").unlink()
        self.apply("--delete")
        self.assertEqual([name for name in self.names() if "tree" in name], [])
        (self.project / "specs/route-extra.yaml").unlink()
        self.assertIn("0 to update, 1 to delete", self.tapline("deploy --delete"))
        self.assertEqual(self.names("httptriggers"), ["httptrigger.fission.io/lone"])
