"""`tapline deploy` with Fission's real storage service, builder manager and webhook."""

import hashlib
import random

from calls import Reply, first_answer, get
from setups import install_moved
from suite import InteropTest, for_each_release

DIGEST = "import hashlib\nmain = lambda: hashlib.sha256(open(__file__[:-7] + 'data', 'rb').read()).hexdigest()\n"
BUILD = '#!/bin/sh\ncp -r "$SRC_PKG" "$DEPLOY_PKG"\necho \'WORD = "{}"\' >"$DEPLOY_PKG/made.py"\n{}\n'


@for_each_release
class DeployBesideFission(InteropTest):
    @classmethod
    def set_up_cluster(cls):
        install_moved(cls.cluster)
        cls.router = cls.cluster.address("router")
        cls.project = cls.cluster.folder / "project"
        cls.project.mkdir()

    def tapline(self, words):
        cache = str(self.cluster.folder / "cache")
        return self.cluster.run(self.cluster.tapline, *words.split(), folder=self.project, TAPLINE_CACHE_DIR=cache)

    def deploy(self, flags=""):
        return self.tapline(f"deploy --timeout=40s {flags}")

    def package(self):
        [package] = self.cluster.get("packages")
        return package

    def pods(self):
        return [pod["metadata"]["name"] for pod in self.cluster.ready_pods("default", "functionName=app")]

    def write_build(self, word, ending=""):
        script = self.project / "app/build.sh"
        script.write_text(BUILD.format(word, ending))
        script.chmod(0o755)

    def test_storage_and_builder(self):
        self.tapline("init")
        self.tapline("new app --language python")
        data = random.Random(1).randbytes(1_000_000)
        (self.project / "app/data").write_bytes(data)
        (self.project / "app/main.py").write_text(DIGEST)

        with self.subTest("a large archive goes to storagesvc, and the builder manager leaves it alone"):
            self.assertIn("to storagesvc", self.deploy())
            self.assertEqual(first_answer(self.router, "/app"), Reply(200, hashlib.sha256(data).hexdigest()))
            package, pods = self.package(), self.pods()
            self.assertIn("storagesvc", package["spec"]["deployment"]["url"])
            again = self.deploy()
            self.assertIn("4 unchanged", again)
            self.assertNotIn("upload", again)
            self.assertEqual((self.package()["spec"], self.pods()), (package["spec"], pods))
            self.assertEqual(self.package()["status"]["buildstatus"], "none")

        (self.project / "app/main.py").write_text("import made\nmain = lambda: made.WORD\n")
        specs = self.project / "specs/app.yaml"
        specs.write_text(specs.read_text().replace("  source:", "  buildcmd: ./build.sh\n  source:"))
        for word in ("first", "second"):
            with self.subTest("--cluster-build", word=word):
                self.write_build(word)
                self.deploy("--cluster-build")
                self.assertEqual(get(self.router, "/app"), Reply(200, word))
                self.assertEqual(self.package()["status"]["buildstatus"], "succeeded")
                self.assertIn("4 unchanged", self.deploy("--cluster-build"))
            # The first source goes to storagesvc, and the later ones are literals.
            (self.project / "app/data").unlink(missing_ok=True)

        with self.subTest("a failed build prints its log"):
            self.write_build("third", "echo out of luck; exit 1")
            with self.assertRaisesRegex(RuntimeError, "out of luck"):
                self.deploy("--cluster-build")
            self.assertEqual(get(self.router, "/app"), Reply(200, "second"))

        with self.subTest("a build on this machine replaces the failed one"):
            self.write_build("local")
            self.deploy()
            self.assertEqual(get(self.router, "/app"), Reply(200, "local"))
            self.assertIn("4 unchanged", self.deploy())
