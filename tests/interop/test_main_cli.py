"""Fission's commands for versions, aliases and asynchronous calls work with nothing of Fission in the cluster."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.error
import urllib.request
from pathlib import Path

import releases

CHECKOUT = Path(os.environ.get("TAPLINE_TEST_FISSION", "/nonexistent")).resolve() / "main"
CLI = CHECKOUT / "bin/fission"


@unittest.skipUnless(CLI.exists(), "TAPLINE_TEST_FISSION has no main/bin/fission")
class FissionCommands(unittest.TestCase):
    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory()
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)
        crds = self.folder / "crds"
        crds.mkdir()
        for definition in (CHECKOUT / "crds/v1").glob("fission.io_*.yaml"):
            (crds / definition.name).write_bytes(definition.read_bytes())
        command: list[str | Path] = [sys.executable, "-B", releases.REPOSITORY / "tests/cluster/up"]
        command += ["--dir", self.folder / "cluster", "--crds", crds, "--tapline", releases.tapline_binary()]
        cluster = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.addCleanup(cluster.communicate)
        self.addCleanup(cluster.terminate)
        assert cluster.stdout
        name, _, self.kubeconfig = cluster.stdout.readline().strip().partition("=")
        self.assertEqual(name, "KUBECONFIG")
        chart = releases.REPOSITORY / "helm/tapline"
        self.variables = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "KUBECONFIG": self.kubeconfig}
        self.run_ok("helm", "install", "tapline", chart, "--namespace=tapline", "--create-namespace", "--wait")
        service = json.loads(self.run_ok("kubectl", "-n", "tapline", "get", "service", "tapline-router", "-ojson"))
        self.router = service["metadata"]["annotations"]["test-node/port-80"]

    def run_ok(self, *command: str | Path) -> str:
        done = subprocess.run(
            command, cwd=self.folder, env=self.variables, capture_output=True, text=True, timeout=90, check=False
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def fission(self, words: str) -> str:
        return self.run_ok(CLI, *words.split())

    def write_code(self, verb: str, code: str) -> None:
        (self.folder / "f.py").write_text(code)
        self.fission(f"function {verb} --name f --env python --code f.py")
        package = self.run_ok("kubectl", "get", "function", "f", "-ojsonpath={.spec.package.packageref.name}")
        self.run_ok("kubectl", "wait", f"package/{package}", "--for=jsonpath={.status.buildstatus}=none")

    def until_answered(self, path: str, *expected: str) -> None:
        deadline = time.monotonic() + 30
        seen: set[str] = set()
        while not seen.issuperset(expected):
            self.assertLess(time.monotonic(), deadline, f"{path} answered {seen}")
            try:
                with urllib.request.urlopen(f"http://{self.router}{path}", timeout=30) as response:
                    seen.add(response.read().decode())
            except urllib.error.HTTPError as error:
                error.close()
                self.assertEqual(error.code, 404)
            time.sleep(0.02)

    def test_publish_alias_and_rollback(self) -> None:
        tapline = releases.tapline_binary()
        self.fission("environment create --name python --image ghcr.io/fission/python-env --poolsize 1")
        self.write_code("create", "def main():\n    return 'one'\n")
        self.assertIn("f-v1", self.fission("function publish --name f"))
        self.assertIn("Nothing has changed since f-v1", self.run_ok(tapline, "publish", "f", "--cluster"))
        self.fission("alias create --name prod --function f --version f-v1 --wait")
        self.fission("route create --name prod --url /prod --function f --function-alias prod")
        self.until_answered("/prod", "one")

        self.write_code("update", "def main():\n    return 'two'\n")
        self.assertIn("Published f-v2", self.run_ok(tapline, "publish", "f", "--cluster"))
        self.assertIn("f-v2", self.fission("function publish --name f"))
        self.assertNotIn("f-v3", self.fission("function versions --name f"))
        self.fission("alias update --name prod --weight 50 --secondary-version f-v2 --wait")
        self.until_answered("/prod", "one", "two")
        self.fission("alias update --name prod --version f-v2 --clear-weight --wait")
        self.assertIn("f-v2", self.fission("alias get --name prod"))
        self.assertIn("f-v2 -> f-v1", self.fission("function rollback --name f --alias prod --wait"))
        self.until_answered("/prod", "one")

        self.write_code("update", "import missing\n")
        self.fission("function publish --name f")
        self.fission("alias update --name prod --version f-v3")
        reason = '--for=jsonpath={.status.conditions[?(@.type=="Ready")].reason}=LoadFailed'
        self.run_ok("kubectl", "wait", "functionalias/prod", reason)
        self.until_answered("/prod", "one")
        self.assertIn("f-v3 -> f-v1", self.fission("function rollback --name f --alias prod --wait"))

    def test_asynchronous_calls_and_dead_letters(self) -> None:
        self.run_ok("kubectl", "-n", "tapline", "create", "secret", "generic", "signing", "--from-literal=secret=s")
        values = "store.sqlite.enabled=true,executor.replicas=1"
        values += ",router.internal.enabled=true,internalAuth.secretName=signing"
        chart = releases.REPOSITORY / "helm/tapline"
        # Helm's own wait would not end, since the test node binds no volume claim.
        self.run_ok("helm", "upgrade", "tapline", chart, "--namespace=tapline", "--set", values)
        self.run_ok("kubectl", "-n", "tapline", "rollout", "status", "deployment")
        services = json.loads(self.run_ok("kubectl", "-n", "tapline", "get", "services", "-ojson"))["items"]
        addresses = [service["metadata"].get("annotations", {}).get("test-node/port-8889") for service in services]
        self.variables["FISSION_ROUTER_INTERNAL_URL"] = f"http://{next(filter(None, addresses))}"
        self.variables["FISSION_INTERNAL_AUTH_SECRET"] = "s"
        self.fission("environment create --name python --image ghcr.io/fission/python-env --poolsize 1")
        self.write_code("create", "def main():\n    return 'gone', 410\n")

        def until_printed(words: str, text: str) -> str:
            deadline = time.monotonic() + 30
            while text not in (printed := self.fission(words)):
                self.assertLess(time.monotonic(), deadline, printed)
            return printed

        accepted = self.fission("function test --name f --async --method POST --body job")
        (invocation,) = re.findall(r"asyncinv/\w+", accepted)
        self.assertIn("http_4xx", until_printed("function dlq list", invocation))
        self.assertIn("am9i", self.fission(f"function dlq show --id {invocation}"))
        self.assertIn("1", self.fission("function dlq redrive --all"))
        until_printed("function dlq list", invocation)
        self.assertIn("1", self.fission("function dlq purge"))
        self.assertNotIn(invocation, self.fission("function dlq list"))
