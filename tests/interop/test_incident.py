"""Ten calls, two seconds apart, in a namespace that is newer than the router and the executor."""

import time
from collections import Counter

from calls import get
from cluster import until
from setups import create_environment, create_function, source_file
from suite import InteropTest, for_each_release

NAMESPACE = "fission-ffd1f598c169b0ae"


class Incident(InteropTest):
    def add_namespace(self):
        self.cluster.kubectl("create", "namespace", NAMESPACE)

    def add_function(self):
        code = source_file(self.cluster, "hello.py", "main = lambda: 'hello'\n")
        create_environment(self.cluster, "python", "python-env", f"--namespace={NAMESPACE}")
        create_function(self.cluster, "hello", "python", f"--code={code}", f"--namespace={NAMESPACE}")

    def ten_calls(self, service):
        """How often each status came, and how many pods the function has afterwards."""
        router = self.cluster.address(service)
        statuses = Counter()
        for _ in range(10):
            # The pace is the incident's: it is not a wait for anything.
            time.sleep(2)
            statuses[get(router, "/hello").status] += 1
        return dict(statuses), len(self.cluster.get("pods", NAMESPACE, "functionName=hello"))

    def wait_for_pool(self):
        until("the pool", lambda: self.cluster.ready_pods(NAMESPACE, "environmentName=python"))


@for_each_release
class IncidentOnTapline(Incident):
    def test_every_call_is_served_by_one_pod(self):
        self.cluster.install_tapline()
        self.add_namespace()
        self.add_function()
        self.wait_for_pool()
        self.assertEqual(self.ten_calls("tapline-router"), ({200: 10}, 1))


@for_each_release
class IncidentOnFission(Incident):
    def test_by_default_the_namespace_is_not_served(self):
        self.cluster.install_fission()
        self.add_namespace()
        self.add_function()
        self.assertEqual(self.ten_calls("router"), ({404: 10}, 0))


@for_each_release
class IncidentOnFissionWithTenants(Incident):
    release_names = ("v1.27", "main")

    def test_v1_27_takes_a_pod_for_each_call_and_main_takes_one(self):
        self.cluster.install_fission({"tenancy": {"mode": "dynamic"}})
        self.add_namespace()
        self.cluster.fission("tenant", "enable", f"--namespace={NAMESPACE}")
        self.add_function()
        self.wait_for_pool()
        pods = {"v1.27": 10, "main": 1}[self.release_name]
        self.assertEqual(self.ten_calls("router"), ({200: 10}, pods))
