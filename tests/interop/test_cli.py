"""Fission's CLI, storage service, builder manager, timer and webhook, with Tapline as router and executor."""

import hashlib
import random

from calls import Reply, first_answer, get
from cluster import until
from setups import create_environment, create_function, install_moved, source_file, take_over_values, zip_file
from suite import InteropTest, for_each_release


def answering(text):
    return f"def main():\n    print('logged {text}')\n    return '{text}'\n"


@for_each_release
class Cli(InteropTest):
    @classmethod
    def set_up_cluster(cls):
        install_moved(cls.cluster)
        cls.router = cls.cluster.address("router")
        create_environment(cls.cluster, "python", "python-env", "--builder=ghcr.io/fission/python-builder")

    def create(self, name, source, *flags):
        create_function(
            self.cluster, name, "python", f"--code={source_file(self.cluster, name + '.py', source)}", *flags
        )

    def package_of(self, function):
        [found] = (each for each in self.cluster.get("functions") if each["metadata"]["name"] == function)
        name = found["spec"]["package"]["packageref"]["name"]
        return next(each for each in self.cluster.get("packages") if each["metadata"]["name"] == name)

    def wait_for_answer(self, path, body):
        """Until then the old code may answer, but no call may fail."""

        def changed():
            reply = get(self.router, path)
            self.assertEqual(reply.status, 200, reply)
            return reply.body == body

        until(f"{path} to answer {body}", changed)

    def test_create_route_update_and_delete(self):
        code = source_file(
            self.cluster,
            "greet.py",
            "import flask\nmain = lambda: 'hi ' + flask.request.headers['X-Fission-Params-Who']\n",
        )
        self.cluster.fission("fn", "create", "--name=greet", "--env=python", f"--code={code}")
        self.cluster.fission("route", "create", "--name=greet", "--function=greet", "--url=/greet/{who}")
        self.assertEqual(first_answer(self.router, "/greet/ada"), Reply(200, "hi ada"))

        code.write_text(answering("updated"))
        self.cluster.fission("fn", "update", "--name=greet", f"--code={code}")
        self.wait_for_answer("/greet/ada", "updated")

        self.cluster.fission("fn", "delete", "--name=greet")
        until("the route to go", lambda: get(self.router, "/greet/ada").status == 404)
        until("the pods to go", lambda: not self.cluster.get("pods", labels="functionName=greet"))

    def test_log_and_pods(self):
        for kind in ("poolmgr", "newdeploy"):
            with self.subTest(kind):
                self.create(kind, answering(kind), f"--executortype={kind}")
                self.assertEqual(first_answer(self.router, f"/{kind}"), Reply(200, kind))
                [pod] = self.cluster.ready_pods("default", f"functionName={kind}")
                self.assertIn(pod["metadata"]["name"], self.cluster.fission("fn", "pods", f"--name={kind}"))
                self.assertIn(pod["metadata"]["name"], self.cluster.fission("env", "pods", "--name=python"))
                self.assertIn(f"logged {kind}", self.cluster.fission("fn", "log", f"--name={kind}"))

    def test_fn_test(self):
        self.create("tried", answering("tried"))
        first_answer(self.router, "/tried")
        if self.cluster.release.name == "v1.27":
            # This CLI calls the public port, and so gets 404 from Fission's router too.
            with self.assertRaisesRegex(RuntimeError, "404"):
                self.cluster.fission("fn", "test", "--name=tried")
            self.addCleanup(self.replace_routers, take_over_values(self.cluster))
            self.replace_routers({"takeOver": {"enabled": True}})
        self.assertEqual(self.cluster.fission("fn", "test", "--name=tried").strip(), "tried")

    def replace_routers(self, values):
        self.cluster.install_tapline(values)
        routers = "app.kubernetes.io/component=router"
        until("the old routers to go", lambda: len(self.cluster.get("pods", "fission", routers)) == 2)

    def test_spec_apply_and_destroy(self):
        code = source_file(self.cluster, "project/app.py", answering("applied"))

        def fission(*arguments):
            self.cluster.fission(*arguments, folder=code.parent)

        fission("spec", "init")
        fission("env", "create", "--spec", "--name=app", "--image=ghcr.io/fission/python-env", "--poolsize=1")
        fission("fn", "create", "--spec", "--name=app", "--env=app", "--code=app.py")
        fission("route", "create", "--spec", "--name=app", "--function=app", "--url=/app")
        self.cluster.run(self.cluster.tapline, "check", code.parent)
        fission("spec", "apply")
        self.assertEqual(first_answer(self.router, "/app"), Reply(200, "applied"))

        code.write_text(answering("again"))
        fission("spec", "apply")
        self.wait_for_answer("/app", "again")

        fission("spec", "destroy")
        until("the route to go", lambda: get(self.router, "/app").status == 404)
        until("the pool to go", lambda: not self.cluster.get("deployments,pods", labels="environmentName=app"))

    def test_a_large_archive_comes_from_the_storage_service(self):
        data = random.Random(1).randbytes(5_000_000)
        source = (
            "import hashlib\nmain = lambda: hashlib.sha256(open(__file__[:-7] + 'data', 'rb').read()).hexdigest()\n"
        )
        archive = zip_file(self.cluster, "large", {"main.py": source, "data": data})
        for kind in ("poolmgr", "newdeploy"):
            with self.subTest(kind):
                name = f"large-{kind}"
                create_function(self.cluster, name, "python", f"--deployarchive={archive}", f"--executortype={kind}")
                self.assertIn("storagesvc", self.package_of(name)["spec"]["deployment"]["url"])
                self.assertEqual(first_answer(self.router, f"/{name}"), Reply(200, hashlib.sha256(data).hexdigest()))

    def test_a_source_package_is_built_and_outlasts_a_failed_build(self):
        def source(name, ending):
            build = f"""#!/bin/sh
                cp -r "$SRC_PKG" "$DEPLOY_PKG"
                echo 'WORD = "{name}"' >"$DEPLOY_PKG/made.py"
                {ending}"""
            archive = zip_file(
                self.cluster, name, {"main.py": "import made\nmain = lambda: made.WORD\n", "build.sh": build}
            )
            return f"--sourcearchive={archive}"

        def wait_for_build(status):
            until(f"a build that {status}", lambda: self.package_of("built")["status"]["buildstatus"] == status)

        create_function(self.cluster, "built", "python", source("first", ""), "--buildcmd=./build.sh")
        wait_for_build("succeeded")
        until("the built code", lambda: get(self.router, "/built") == Reply(200, "first"))

        self.cluster.fission("fn", "update", "--name=built", source("broken", "exit 1"))
        wait_for_build("failed")
        self.assertEqual(get(self.router, "/built"), Reply(200, "first"))
        self.cluster.kubectl("delete", "pods", "--selector=functionName=built")
        self.assertEqual(get(self.router, "/built"), Reply(200, "first"))

        self.cluster.fission("fn", "update", "--name=built", source("second", ""))
        self.wait_for_answer("/built", "second")

    def test_the_timer_calls_a_function(self):
        self.create(
            "timed",
            "import flask\nmain = lambda: print('by', flask.request.headers['X-Fission-Timer-Name']) or ''\n",
        )
        self.cluster.fission("timer", "create", "--name=often", "--function=timed", "--cron=@every 1s")
        self.addCleanup(self.cluster.fission, "timer", "delete", "--name=often")
        pod = until("a pod", lambda: self.cluster.ready_pods("default", "functionName=timed"))[0]
        until("the timer's call", lambda: "by often" in self.cluster.log(pod, "python"))
        if self.cluster.release.signs_requests:
            self.assertEqual(get(self.cluster.address("router-internal"), "/fission-function/timed", 8889).status, 401)
