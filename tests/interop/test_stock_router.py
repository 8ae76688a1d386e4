"""Fission's own router on Tapline's executor, as docs/migration.md describes."""

import json
from concurrent.futures import ThreadPoolExecutor

from calls import Reply, first_answer, get
from cluster import until
from setups import create_environment, create_function, source_file
from suite import InteropTest, for_each_release


@for_each_release
class StockRouter(InteropTest):
    @classmethod
    def set_up_cluster(cls):
        cluster = cls.cluster
        cluster.install_fission()
        cluster.kubectl("scale", "--namespace=fission", "deployment/executor", "--replicas=0")
        cluster.install_tapline({"executor": {"fissionApi": {"enabled": True}}})
        [router] = cluster.get("deployments", "fission", "svc=router")
        arguments = router["spec"]["template"]["spec"]["containers"][0]["args"]
        place = f"/spec/template/spec/containers/0/args/{arguments.index('--executorUrl') + 1}"
        patch = json.dumps([{"op": "replace", "path": place, "value": "http://tapline-executor.fission:8888"}])
        cluster.kubectl("patch", "--namespace=fission", "deployment/router", "--type=json", f"--patch={patch}")
        cluster.kubectl("rollout", "status", "--namespace=fission", "deployment/router")
        routers = router["spec"]["replicas"]
        until("the old pods to go", lambda: len(cluster.get("pods", "fission", "svc in (router,executor)")) == routers)
        cls.router = cluster.address("router")
        create_environment(cluster, "python", "python-env")

    def create(self, name, *flags):
        code = source_file(self.cluster, "pod.py", "import os\nmain = lambda: os.environ['HOSTNAME']\n")
        create_function(self.cluster, name, "python", f"--code={code}", *flags)
        reply = first_answer(self.router, f"/{name}")
        [pod] = self.cluster.ready_pods("default", f"functionName={name},tapline.io/instance")
        self.assertEqual(reply, Reply(200, pod["metadata"]["name"]))
        return reply

    def test_both_routers_share_the_one_pod_of_a_function(self):
        first = self.create("shared", "--concurrency=1")
        routers = [self.router, self.cluster.address("tapline-router")] * 50
        with ThreadPoolExecutor(4) as callers:
            self.assertEqual(list(callers.map(lambda router: get(router, "/shared"), routers)), [first] * 100)

    def test_a_newdeploy_function_is_woken(self):
        first = self.create("replicated", "--executortype=newdeploy")
        self.assertEqual(get(self.router, "/replicated"), first)

    def test_an_update_is_served(self):
        self.create("updated")
        code = source_file(self.cluster, "new.py", "main = lambda: 'new'\n")
        self.cluster.fission("fn", "update", "--name=updated", f"--code={code}")
        until("the new code", lambda: get(self.router, "/updated") == Reply(200, "new"))

    def test_the_executor_refuses_an_unsigned_call_where_the_router_signs(self):
        def status(pod):
            try:
                return get(pod["status"]["podIP"], "/v2/getServiceForFunction", 8888).status
            except ConnectionRefusedError:
                return None

        self.create("signed")
        statuses = set(map(status, self.cluster.ready_pods("fission", "app.kubernetes.io/component=executor")))
        self.assertEqual(401 in statuses, self.cluster.release.signs_requests, statuses)
