"""The same functions on each built-in host and on the server of the image that it stands for. No cluster is needed."""

import os
import subprocess
import sys
import tempfile
import threading
import unittest
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import host_cases
import host_runs
from cluster import enter_new_network
from releases import REPOSITORY, folder_in, tapline_binary
from setups import FUNCTIONS

INSTALLERS = REPOSITORY / "services/executor/backend/process/hosts"
CACHE = REPOSITORY / "target/tmp/cache"


class Fetcher(BaseHTTPRequestHandler):
    """Fission's servers tell the fetcher in their pod when a WebSocket opens."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@unittest.skipUnless(os.environ.get("TAPLINE_TEST_ENVIRONMENTS"), "TAPLINE_TEST_ENVIRONMENTS is not set")
class Hosts(unittest.TestCase):
    maxDiff = None

    @classmethod
    def setUpClass(cls):
        undo = ExitStack()
        cls.addClassCleanup(undo.close)
        cls.environments = folder_in("TAPLINE_TEST_ENVIRONMENTS")
        cls.scratch = Path(undo.enter_context(tempfile.TemporaryDirectory()))
        # This interpreter has no libraries, so the hosts run on those that Tapline installs.
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", cls.scratch / "venv"], check=True)
        cls.variables = {**os.environ, "PATH": f"{cls.scratch}/venv/bin:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
        cls.variables |= {"TAPLINE_CACHE_DIR": str(CACHE), "TMPDIR": str(cls.scratch)}
        cls.install("python3", "python/_tapline_libraries.py", "flask", "requests", "gevent_ws", "fastapi", "uvicorn")
        cls.install("node", "node/libraries.cjs", "express", "ws")

        # Fission's servers listen on every interface.
        enter_new_network(undo)
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        fetcher = undo.enter_context(HTTPServer(("127.0.0.1", 8000), Fetcher))
        threading.Thread(target=fetcher.serve_forever).start()
        undo.callback(fetcher.shutdown)

    @classmethod
    def install(cls, interpreter, installer, *names):
        variables = {**cls.variables, "TAPLINE_HOST_LIBRARIES": str(CACHE / "libraries")}
        subprocess.check_output([interpreter, INSTALLERS / installer, *names], env=variables)

    def python_server(self, image):
        return [self.environments / image / "venv/bin/python3", "-B", self.environments / image / "server.py"]

    def compare(self, cases, language, server, **variables):
        """`server` is the command of Fission's server, which runs in a folder of its own."""

        def run(case, command):
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
            return host_runs.run(case, command, self.variables | variables, folder)

        for name, case in cases.items():
            with self.subTest(name):
                ours = run(case, [tapline_binary(), "host", language])
                theirs = run(case, server)
                self.assertEqual((ours.loads, ours.marks), (case.loads, list(case.marks)))
                self.assertEqual((ours.loads, ours.marks, ours.replies), (theirs.loads, theirs.marks, theirs.replies))
                for call, answer, expected in zip(case.calls, ours.answers, theirs.answers):
                    with self.subTest(name, call=f"{call.method} {call.path} {call.headers}"):
                        self.assertEqual(answer["status"], call.status, answer)
                        differing = [part for part in answer if answer[part] != expected[part]]
                        self.assertEqual(differing, list(call.differs), f"\nTapline: {answer}\nFission: {expected}")

    def test_python_without_flask(self):
        empty = str(self.scratch / "empty cache")
        self.compare(host_cases.WITHOUT_FLASK, "python", self.python_server("python"), TAPLINE_CACHE_DIR=empty)

    def test_python_with_flask(self):
        self.compare(host_cases.FLASK, "python", self.python_server("python"))

    def test_python_with_gevent(self):
        self.compare(host_cases.GEVENT, "python", self.python_server("python"), WSGI_FRAMEWORK="GEVENT")

    def test_fastapi(self):
        self.compare(host_cases.FASTAPI, "fastapi", self.python_server("python-fastapi"))

    def test_node(self):
        self.compare(host_cases.NODE, "node", ["node", self.environments / "nodejs/server.js"])

    def test_binary(self):
        # By default the server copies the program to /bin.
        self.compare(host_cases.BINARY, "binary", [self.environments / "binary/server", "-i", "copy"])

    def test_go(self):
        plugin = self.scratch / "mirror.so"
        subprocess.run(["go", "build", "-buildmode=plugin", "-o", plugin, FUNCTIONS / "mirror.go"], check=True)
        self.compare(host_cases.go_cases(plugin), "go", [self.environments / "go/server"])
