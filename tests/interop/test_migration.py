"""The steps of docs/migration.md, in and back, under load, beside a running Fission with its NetworkPolicies on."""

import json
import re
import shutil
import sys
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import migration_monitoring
from cluster import FISSION_VALUES, until
from migration_load import Load
from migration_manual import Manual
from migration_tenant import Tenant
from policies import Audit
from suite import InteropTest, for_each_release

# The namespace that the manual moves first, and the one in which Fission's chart guards function pods.
FIRST, SECOND = "team-a", "default"
LATE = "team-b"


@for_each_release
@unittest.skipUnless(shutil.which("prometheus"), "prometheus is not on PATH")
class Migration(InteropTest):
    def test_in_and_back(self):
        self.manual = Manual(self.cluster)
        with ExitStack() as undo:
            self.audit = Audit(undo, self.cluster)
            migration_monitoring.start_prometheus(undo, self.cluster)
            self.cluster.kubectl("create", "namespace", FIRST)
            self.cluster.install_fission(self.write_fission_values([FIRST]))
            self.tenants = [Tenant(self.cluster, namespace) for namespace in (FIRST, SECOND)]
            self.load = Load(undo, self.cluster.address("router"))
            for canary, replicated in self.for_each_tenant(Tenant.create_functions):
                self.load.add_caller(canary, calls_per_connection=20)
                self.load.add_caller(replicated, calls_per_connection=1)
            self.steps_in()
            self.steps_back()
        self.assertEqual((self.load.failures, self.audit.refused), ([], set()))

        # The audit saw the connections that matter, and a policy stood in the way of each.
        expected = {("tapline-router", "tapline-executor", 50051), ("tapline-router", "tapline-function", 8888)}
        if self.cluster.release.signs_requests:
            expected |= {("tapline-function", "storagesvc", 8000), ("tapline-router", "router", 8889)}
            expected |= {("timer", "tapline-router", 8889), ("router", "executor", 8888), ("router", "function", 8888)}
        self.assertEqual(expected - self.audit.admitted, set())
        print(f"{len(self.audit.admitted)} kinds of connection passed a policy", file=sys.stderr)

    def steps_in(self):
        self.assertIn(" 0 errors", self.manual.follow("## Look first"))

        self.write_tapline_values([FIRST])
        self.manual.run(self.manual.block("**1. ").splitlines()[0].removeprefix("# "))
        self.check("step 1", moved=[])

        through = self.cluster.address("tapline-router")
        self.assertEqual([tenant.system_of_calls(through) for tenant in self.tenants], ["tapline", "fission"])

        self.manual.follow("**3. ")
        self.check("step 3", moved=[FIRST])

        self.upgrade_tapline([FIRST, SECOND])
        self.check("step 4", moved=[FIRST, SECOND])

        self.upgrade_tapline([FIRST, SECOND], fallbacks=False)
        self.manual.follow("**5. ")
        self.check("step 5", moved=[FIRST, SECOND])
        self.assertEqual(self.cluster.get("deployments", "fission", "svc in (router,executor)"), [])

        # Fission's executor is no longer there to prepare a new namespace for builds.
        self.cluster.kubectl("create", "namespace", LATE)
        self.write_fission_values([FIRST, LATE])
        self.manual.follow("**5. ")
        self.upgrade_tapline([FIRST, SECOND, LATE], fallbacks=False)
        self.tenants[0].wait_for_webhook()
        Tenant(self.cluster, LATE).build_and_call("tapline")

    def steps_back(self):
        self.manual.run(self.manual.block("**3. ").partition("\n")[2])
        self.upgrade_tapline([FIRST, SECOND])
        self.check("Fission's return", moved=[FIRST, SECOND])

        self.upgrade_tapline([SECOND])
        self.manual.follow("**One namespace.**")
        self.assertEqual(self.cluster.get("pods", FIRST, "tapline.io/instance"), [])
        self.check("one namespace back", moved=[SECOND])

        self.manual.follow("**Everything:**")
        self.assertEqual(self.cluster.kubectl("get", "pods", "-A", "--selector=tapline.io/instance", "-oname"), "")
        self.check("everything back", moved=[])

    def check(self, step, moved):
        def works(tenant):
            system = "tapline" if tenant.namespace in moved else "fission"
            until(f"{system} to serve {tenant.namespace}", lambda: tenant.system_of_calls() == system)
            since = time.time()
            tenant.build_and_call(system)
            tenant.wait_for_timer(since)
            tenant.run_canary()

        self.tenants[0].wait_for_webhook()
        before = self.load.answered.copy()
        self.for_each_tenant(works)
        self.assertEqual(len(self.load.answered - before), 2 * len(self.tenants), f"a caller is stuck after {step}")
        with self.subTest(step):
            failures, self.load.failures = self.load.failures, []
            self.assertEqual((failures, self.audit.refused), ([], set()))
        calls = f"{self.load.answered.total()} calls so far, the longest in {self.load.longest_seconds:.1f} s"
        print(f"{time.strftime('%T')} {step}: {calls}", file=sys.stderr)

    def for_each_tenant(self, work):
        with ThreadPoolExecutor() as threads:
            return list(threads.map(work, self.tenants))

    def write_fission_values(self, more_namespaces):
        values = FISSION_VALUES | {
            "additionalFissionNamespaces": more_namespaces,
            "networkPolicy": {"enabled": True},
            "serviceMonitor": {"enabled": True, "namespace": "fission"},
            "canaryDeployment": {"enabled": True},
            "prometheus": {"serviceEndpoint": f"http://{migration_monitoring.ADDRESS}"},
        }
        (self.manual.folder / "fission.yaml").write_text(json.dumps(values))
        return values

    def write_tapline_values(self, namespaces, fallbacks=True):
        """The manual's, with the changes that its text asks for."""
        values = self.manual.block("**1. ").replace("REGISTRY/", "").replace(f"[{FIRST}]", json.dumps(namespaces))
        if not self.cluster.release.signs_requests:
            values = re.sub(r"(?m)^  internal.*\n", "", values)
        if not fallbacks:
            values = re.sub(r"(?m)^(  (fallback|internalFallback):).*", r'\1 ""', values)
        (self.manual.folder / "tapline.yaml").write_text(values)

    def upgrade_tapline(self, namespaces, fallbacks=True):
        self.write_tapline_values(namespaces, fallbacks)
        self.manual.follow("**4. ")
