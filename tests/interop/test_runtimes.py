"""Fission's runtime servers, loaded by Tapline's fetcher and called through its router."""

import hashlib
import random
from contextlib import closing
from pathlib import Path

from calls import Reply, connect, first_answer, send
from setups import FUNCTIONS, METHODS, create_environment, create_function, go_plugin, install_moved
from suite import InteropTest, for_each_release

RUNTIMES = {
    "bjoern": (["python-env"], "flask_echo.py", "main"),
    "gevent": (["python-env", "--runtime-env=WSGI_FRAMEWORK=GEVENT"], "flask_echo.py", "main"),
    "fastapi": (["python-fastapi-env"], "fastapi_echo.py", "main"),
    "node": (["node-env"], "echo.js", ""),
    "go": (["go-env"], "echo.go", "Echo"),
    "binary": (["binary-env"], "echo.sh", ""),
}
WITHOUT_PATCH = ("bjoern", "gevent", "fastapi")
ESTABLISHED = "01"


def echo_of(method, body):
    return Reply(200, "" if method == "HEAD" else f"{method} {hashlib.sha256(body or b'').hexdigest()}")


@for_each_release
class Runtimes(InteropTest):
    @classmethod
    def set_up_cluster(cls):
        install_moved(cls.cluster)
        cls.router = cls.cluster.address("router")
        for name, (image, file, entry) in RUNTIMES.items():
            code = go_plugin(cls.cluster) if name == "go" else FUNCTIONS / file
            create_environment(cls.cluster, name, *image)
            # One pod each, so that a call meets whatever the call before it left behind.
            flags = [f"--code={code}", f"--entrypoint={entry}", "--concurrency=1", "--idletimeout=3600"]
            create_function(cls.cluster, name, name, *flags)

    def each(self, check, names=RUNTIMES):
        for name in names:
            with self.subTest(runtime=name), closing(connect(self.router)) as connection:
                self.assertEqual(first_answer(self.router, f"/{name}"), echo_of("GET", None))
                check(name, connection)

    def pod(self, name):
        [pod] = self.cluster.ready_pods("default", f"functionName={name}")
        return pod

    def connections_to(self, name):
        """The open connections to the runtime's port, as its pod's kernel table has them."""
        pid = self.pod(name)["status"]["containerStatuses"][0]["containerID"].removeprefix("process://")
        rows = [
            line.split()
            for kind in ("tcp", "tcp6")
            for line in Path(f"/proc/{pid}/net/{kind}").read_text().splitlines()
        ]
        return {row[2] for row in rows if row[1].endswith(f":{8888:04X}") and row[3] == ESTABLISHED}

    def test_every_method_in_any_order(self):
        def check(name, connection):
            choices = random.Random(1)
            for _ in range(150):
                method = choices.choice(METHODS)
                body = choices.randbytes(choices.choice([0, 1, 5000, 300_000])) if method[0] == "P" else None
                reply = send(connection, method, f"/{name}/below", body)
                if method == "PATCH" and name in WITHOUT_PATCH:
                    self.assertEqual(reply.status, 405)
                else:
                    self.assertEqual(reply, echo_of(method, body))

        self.each(check)

    def test_a_post_after_a_head_gets_its_own_answer(self):
        def check(name, connection):
            for _ in range(40):
                self.assertEqual(send(connection, "HEAD", f"/{name}"), echo_of("HEAD", None))
                self.assertEqual(send(connection, "POST", f"/{name}", b"x"), echo_of("POST", b"x"))

        self.each(check)

    def test_a_chunked_upload_arrives_whole(self):
        def check(name, connection):
            self.assertEqual(
                send(connection, "POST", f"/{name}", iter([b"a", b"b" * 70_000])), echo_of("POST", b"a" + b"b" * 70_000)
            )

        self.each(check)

    def test_connections_to_the_runtime_are_kept(self):
        def check(name, connection):
            send(connection, "GET", f"/{name}")
            before = self.connections_to(name)
            for _ in range(30):
                self.assertEqual(send(connection, "POST", f"/{name}", b"x"), echo_of("POST", b"x"))
            # A router that held the lease earlier may have closed its connection meanwhile.
            after = self.connections_to(name)
            self.assertTrue(after and after <= before, (before, after))

        self.each(check)

    def test_a_stream_arrives_piece_by_piece(self):
        def check(name, connection):
            connection.request("GET", f"/{name}/stream")
            response = connection.getresponse()
            self.assertEqual((response.status, response.readline()), (200, b"first\n"))
            (self.cluster.folder / "pods" / self.pod(name)["metadata"]["uid"] / "volumes/userfunc/gate").touch()
            self.assertEqual(response.read(), b"last\n")

        # The binary runtime has no streams.
        self.each(check, [name for name in RUNTIMES if name != "binary"])

    def test_a_websocket_carries_messages_both_ways(self):
        from websockets.sync.client import connect as open_socket

        def check(name, connection):
            with open_socket(f"ws://{self.router}/{name}", proxy=None, compression=None) as socket:
                for message in ("hello", "grüße", "x" * 70_000):
                    socket.send(message)
                    self.assertEqual(socket.recv(timeout=60), message.upper())
            self.assertEqual(send(connection, "GET", f"/{name}"), echo_of("GET", None))

        # The other runtimes have no WebSockets.
        self.each(check, ["gevent", "node"])
