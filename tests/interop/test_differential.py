"""Gives Fission's router and Tapline's the same triggers and requests, and compares what comes of them.

TAPLINE_TEST_SEED chooses other triggers and requests than the usual ones.
"""

import json
import os
import subprocess
from collections import defaultdict
from dataclasses import replace

import differential_additions as additions
from cluster import until
from differential_cases import FUNCTIONS, cases, trigger
from differential_rules import Comparison, listed_rules
from differential_wire import Request, observe
from suite import InteropTest, for_each_release

USUAL_SEED = 1
SEED = int(os.environ.get("TAPLINE_TEST_SEED", USUAL_SEED))
SHOWN_OF_EACH_KIND = 3


@for_each_release
class Differential(InteropTest):
    @classmethod
    def set_up_cluster(cls):
        cluster = cls.cluster
        cls.cases = cases(SEED, cluster.release.name)
        # The cluster has the CRDs, and there is nothing to upgrade.
        values = {"crds": {"mode": "none"}, "preUpgradeChecks": {"enabled": False}}
        # Without this, Fission keeps a key on one pod only for pooled functions.
        cluster.install_fission(values | {"router": {"endpointSliceCache": {"endpointLB": True}}})
        cluster.install_tapline({"router": {"replicas": 1, "internal": {"enabled": cluster.release.signs_requests}}})
        cluster.apply(*cls.cases.objects)
        if cluster.release.name == "main":
            applied = len(cls.cases.objects)
            for add in (additions.add_variables, additions.add_versions, additions.add_sticky_function):
                add(cluster, cls.cases)
            cluster.apply(*cls.cases.objects[applied:])
        cls.public = [(cluster.address(name), 80) for name in ("router", "tapline-router")]
        # Both routers take changes in order, so they have every trigger once they have this one.
        cluster.apply(trigger("last", "one", relativeurl="/last", methods=["GET"]))
        for router in cls.public:
            cls.wait_for(router, "/last")
            cls.wait_for(router, "/slow")
            if cluster.release.name == "main":
                for path in ("/variables", "/alias-prod", "/alias-all", "/alias-none", "/alias-half"):
                    cls.wait_for(router, path)

    @staticmethod
    def wait_for(router, path):
        def answers():
            try:
                return observe(router, Request(path))["status"] == "200"
            except ConnectionRefusedError:
                return False

        until(f"{router} to serve {path}", answers)

    def compare(self, routers, request):
        fission, tapline = (observe(router, request) for router in routers)
        if not fission["status"]:
            # Now and then, Fission v1.22 closes the connection of an upload without an answer.
            fission = observe(routers[0], request)
        return Comparison(self.cluster.release.name, request, self.cases.trigger_of(request), fission, tapline)

    def comparisons(self):
        yield from (self.compare(self.public, request) for request in self.cases.public)
        routers = self.public
        if self.cluster.release.signs_requests:
            routers = [(self.cluster.address(name), 8889) for name in ("router-internal", "tapline-router-internal")]
        secret = self.cluster.signing_secret()
        for request in self.cases.internal:
            yield self.compare(routers, replace(request, headers=request.signature(secret)) if secret else request)

    def test_the_routers_differ_only_as_the_manual_says(self):
        rules = listed_rules(self.cluster.release.name)
        unused = set(rules)
        unlisted = defaultdict(list)
        called = set()
        for comparison in self.comparisons():
            called.add(comparison.fission.get("function"))
            for name, rule in rules.items():
                if comparison.accept(rule):
                    unused.discard(name)
            if fields := comparison.differing():
                unlisted["status" if "status" in fields else " ".join(fields)].append(comparison)

        self.assertLessEqual(set(FUNCTIONS), called)
        shown = [f"{len(kind)} like this: {each}" for kind in unlisted.values() for each in kind[:SHOWN_OF_EACH_KIND]]
        if shown:
            self.fail(f"With seed {SEED}, docs/routing.md lists none of these:\n\n" + "\n\n".join(shown))
        if SEED == USUAL_SEED:
            self.assertFalse(unused, "docs/routing.md lists these, but the routers agree")

    def test_both_routers_keep_a_key_on_one_replica(self):
        if self.cluster.release.name != "main":
            self.skipTest("the release has no sticky routing")
        for router in self.public:

            def pods_by_key(router=router):
                requests = [Request("/sticky", headers=(("X-Session", key),)) for key in additions.KEYS]
                return [observe(router, request)["body"] for request in requests]

            until(f"{router} to use every replica", lambda: len(set(pods_by_key())) == additions.REPLICAS)
            self.assertEqual(pods_by_key(), pods_by_key())

    def test_check_refuses_the_variables_and_paths_that_the_webhook_refuses(self):
        if self.cluster.release.name != "main":
            self.skipTest("the release has no variables or mount paths")
        specs = self.cluster.folder / "validated/specs"
        specs.mkdir(parents=True)
        others = [additions.python_environment(), additions.package("f", "python", "code"), *additions.data()]
        by_fission = {}
        by_tapline = {}
        for name, spec in additions.SPECS_TO_VALIDATE.items():
            function = additions.function("f", "python", spec)
            (specs / "all.yaml").write_text("\n---\n".join(map(json.dumps, [*others, function])))
            checked = subprocess.run([self.cluster.tapline, "check", specs], capture_output=True, check=False)
            by_tapline[name] = checked.returncode == 0
            try:
                self.cluster.kubectl("create", "--dry-run=server", "--filename=-", given=json.dumps(function))
                by_fission[name] = True
            except RuntimeError:
                by_fission[name] = False
        self.assertEqual(by_tapline, by_fission)
        self.assertEqual(set(by_fission.values()), {True, False})
