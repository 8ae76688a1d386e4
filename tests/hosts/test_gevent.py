"""The Python host with WSGI_FRAMEWORK=GEVENT."""

import signal
import sys
import unittest

from harness import HOSTS, LIBRARIES, PATIENCE_SECONDS, HostTest, answer_on, install, until
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

CHAT = """from flask import request
def main(ws, clients):
    ws.send(f"{request.args['name']} is one of {len(clients)}")
    while (message := ws.receive()) not in (None, "leave"):
        assert message != "throw", "as asked"
        for client in clients:
            client.send(message)
"""


class Gevent(HostTest):
    command = (sys.executable, "-u", "-B", HOSTS / "python/host.py")
    variables = (("TAPLINE_HOST_LIBRARIES", LIBRARIES), ("WSGI_FRAMEWORK", "GEVENT"))

    @classmethod
    def setUpClass(cls):
        install(sys.executable, "-B", HOSTS / "python/_tapline_libraries.py", "gevent_ws", "flask")

    def close_code(self, socket, message):
        socket.send(message)
        with self.assertRaises(ConnectionClosed) as closed:
            socket.recv(PATIENCE_SECONDS)
        return closed.exception.rcvd.code

    def test_a_handler_gets_its_socket_and_the_others(self):
        host = self.serve(CHAT)
        url = f"ws://127.0.0.1:{host.port}/?name="
        with connect(f"{url}a", proxy=None) as first, connect(f"{url}b", proxy=None) as second:
            self.assertEqual(
                [each.recv(PATIENCE_SECONDS) for each in (first, second)], ["a is one of 1", "b is one of 2"]
            )
            second.send(b"to all")
            self.assertEqual([each.recv(PATIENCE_SECONDS) for each in (first, second)], [b"to all"] * 2)
            self.assertEqual([self.close_code(first, "leave"), self.close_code(second, "throw")], [1000, 1011])
        self.assertIn("AssertionError: as asked", host.log)
        with connect(f"{url}c", proxy=None) as last:
            self.assertEqual(last.recv(PATIENCE_SECONDS), "c is one of 1")

    def test_sigterm_finishes_the_request_in_flight(self):
        host = self.serve(
            "import gevent, os\ndef main():\n    print('waiting')\n"
            "    while not os.path.exists('gate'): gevent.sleep(0.005)\n    return 'done'"
        )
        host.connect()
        busy = host.begin()
        host.wait_for_log("waiting")
        host.process.send_signal(signal.SIGTERM)
        until(lambda: not host.is_listening(), "the port to close")
        host.open_gate()
        self.assertEqual(answer_on(busy).text, "done")
        self.assertEqual(host.process.wait(PATIENCE_SECONDS), 0)


if __name__ == "__main__":
    unittest.main()
