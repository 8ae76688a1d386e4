"""Starts a real host on a port of its own, and talks to it over real sockets."""

import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).resolve().parents[2]
HOSTS = REPOSITORY / "services/executor/backend/process/hosts"
EXAMPLE = REPOSITORY / "examples/hello"
PATIENCE_SECONDS = 20
# The end-to-end tests have the same cache, so each library is installed once.
LIBRARIES = str(Path(os.environ.get("TAPLINE_CACHE_DIR", REPOSITORY / "target/tmp/cache"), "libraries"))
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "", "PIP_CONFIG_FILE": os.devnull, "UV_OFFLINE": "1"}


def until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.005)


def install(*installer):
    """Puts libraries in the cache as Tapline does before it starts a host, and returns their folders."""
    variables = {**os.environ, "TAPLINE_HOST_LIBRARIES": LIBRARIES}
    return subprocess.check_output(installer, env=variables, text=True).splitlines()


def reserve_port(test):
    """Keeps a port bound, so that no other test is given it. A host can still listen there, with SO_REUSEADDR."""
    holder = socket.socket()
    test.addCleanup(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def write_files(folder, files):
    """Each file is given as its text, or as the path that it is a link to."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            (folder / name).symlink_to(content)
        else:
            (folder / name).write_text(content)
    return folder


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)


def answer_on(connection):
    response = connection.getresponse()
    return Answer(response.status, response.headers, response.read())


def receive_until(raw, ending):
    received = b""
    while not received.endswith(ending):
        byte = raw.recv(1)
        if not byte:
            raise AssertionError(f"the connection closed after {received!r}")
        received += byte
    return received


class Host:
    def __init__(self, test, command, variables):
        self._test = test
        scratch = tempfile.TemporaryDirectory()
        test.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name).resolve()
        self.volume = self.folder / "userfunc"
        self.volume.mkdir()
        self.port = reserve_port(test)
        variables = {**os.environ, "PORT": str(self.port), "USERFUNCVOL": str(self.volume), **variables}
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, env=variables, cwd=self.folder, stdout=log, stderr=log)
        test.addCleanup(self.process.wait)
        test.addCleanup(self.process.kill)
        until(lambda: self.process.poll() is not None or self.is_listening(), "the host to listen")
        test.assertIsNone(self.process.poll(), self.log)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def wait_for_log(self, text):
        until(lambda: text in self.log, f"{text!r} in the log")

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def open_gate(self):
        """Lets go a function that waits for the file `gate` in its working directory."""
        (self.folder / "gate").touch()

    def connect(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        self._test.addCleanup(connection.close)
        connection.connect()
        return connection

    def begin(self, path="/", method="GET", body=None, headers=None):
        connection = self.connect()
        connection.request(method, path, body, headers or {})
        return connection

    def call(self, path="/", method="GET", body=None, headers=None):
        return answer_on(self.begin(path, method, body, headers))

    def post(self, body, content_type):
        return self.call("/", "POST", body, {"Content-Type": content_type})

    def load(self, package, entry_point=""):
        """The package is the text of its only file, or a dict for `write_files`."""
        target = Path(tempfile.mkdtemp(dir=self.volume)) / "deployarchive"
        return self.load_path(write_files(target, package if isinstance(package, dict) else {"": package}), entry_point)

    def load_path(self, target, entry_point=""):
        return self.call("/v2/specialize", "POST", json.dumps({"filepath": str(target), "functionName": entry_point}))


class HostTest(unittest.TestCase):
    command = ()
    variables = ()

    def start(self, **variables):
        return Host(self, self.command, {**dict(self.variables), **variables})

    def new_folder(self, files=()):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        return write_files(Path(scratch.name).resolve(), dict(files))

    def serve(self, package, entry_point="", **variables):
        host = self.start(**variables)
        answer = host.load(package, entry_point)
        self.assertLess(answer.status, 300, answer.text)
        return host

    def assert_load_fails(self, package, entry_point, *phrases):
        answer = self.start().load(package, entry_point)
        self.assertEqual(answer.status, 500, answer.text)
        for phrase in phrases:
            self.assertIn(phrase, answer.text)
        self.assertNotIn(str(HOSTS), answer.text)
