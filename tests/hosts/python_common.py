"""What the Python host must do both with Flask and without it."""

import http.client

from harness import EXAMPLE, answer_on, receive_until, until
from protocol import ProtocolTests

WAIT = """
import os, time
def wait():
    print("waiting")
    while not os.path.exists("gate"):
        time.sleep(0.005)
"""


class PythonTests(ProtocolTests):
    extension = ".py"
    greeting = "def main(): return 'hello'"
    gated = WAIT + "def main(): wait(); return 'done'"
    failing = "def main():\n    raise ValueError('boom')"
    large = "def main(): return b'x' * (8 << 20)"

    def test_the_example(self):
        self.assertEqual(
            self.serve((EXAMPLE / "hello.py").read_text(), "hello.main").call().text, "Hello from Python!\n"
        )

    def test_entry_points(self):
        package = {
            "main.py": "def main(): return 'main.main'\ndef other(): return 'main.other'",
            "a/b.py": "def run(): return 'a.b.run'",
            "test.py": "def run(): return 'test.run'",
        }
        for entry_point, expected in [("", "main.main"), ("other", "main.other"), ("a.b.run",) * 2, ("test.run",) * 2]:
            self.assertEqual(self.serve(package, entry_point).call().text, expected)

    def test_the_host_shadows_none_of_the_functions_modules(self):
        package = {f"{name}.py": f"NAME = '{name}'" for name in ("host", "server", "loader")}
        package["main.py"] = "import host, server, loader\ndef main(): return [host.NAME, server.NAME, loader.NAME]"
        self.assertEqual(self.serve(package).call().json, ["host", "server", "loader"])

    def test_what_a_handler_may_return(self):
        html, json = "text/html; charset=utf-8", "application/json"
        cases = [
            ("'é'", 200, html, "é"),
            ("b'bytes'", 200, html, "bytes"),
            ("{'b': 1, 'a': None}", 200, json, '{"a":null,"b":1}\n'),
            ("[1]", 200, json, "[1]\n"),
            ("('made', 201)", 201, html, "made"),
            ("('odd', '299 Odd')", 299, html, "odd"),
            ("('a,b', {'Content-Type': 'text/csv'})", 200, "text/csv", "a,b"),
            ("('no', 404, [('content-type', 'a/b')])", 404, "a/b", "no"),
            ("('dropped', 204)", 204, html, ""),
            ("iter(['a', '', b'b'])", 200, html, "ab"),
        ]
        wrong = ["None", "1", "('a', {'X': 'b\\r\\nY: c'})"]
        results = ", ".join([case[0] for case in cases] + wrong)
        connection = self.serve(f"results = [{results}]\ndef main(): return results.pop(0)").connect()
        for source, *expected in cases:
            connection.request("GET", "/")
            answer = answer_on(connection)
            self.assertEqual([answer.status, answer.headers["Content-Type"], answer.text], expected, source)
        for source in wrong:
            connection.request("GET", "/")
            self.assertEqual(answer_on(connection).status, 500, source)

    def test_a_generator_streams(self):
        host = self.serve(WAIT + "def main():\n    yield 'first'\n    wait()\n    yield 'second'")
        raw = host.begin().sock
        self.assertIn(b"Transfer-Encoding: chunked", receive_until(raw, b"first\r\n"))
        host.open_gate()
        self.assertEqual(receive_until(raw, b"\r\n\r\n"), b"6\r\nsecond\r\n0\r\n\r\n")

    def test_a_stream_that_fails_is_cut(self):
        host = self.serve("def main():\n    yield 'first'\n    raise OSError('boom')")
        self.assertRaises(http.client.IncompleteRead, host.call)
        host.wait_for_log("OSError: boom")

    def test_requests_overlap(self):
        host = self.serve(self.gated)
        connections = [host.begin() for _ in range(3)]
        until(lambda: host.log.count("waiting") == 3, "three requests at once")
        host.open_gate()
        self.assertEqual([answer_on(connection).text for connection in connections], ["done"] * 3)

    def test_requests_that_do_not_overlap_run_on_the_main_thread(self):
        host = self.serve(
            "import signal, threading\nsignal.signal(signal.SIGUSR1, signal.SIG_IGN)\n"
            "def main(): return threading.current_thread().name"
        )
        self.assertEqual({host.call().text for _ in range(50)}, {"MainThread"})

    def test_stopping_a_forked_child_does_not_stop_the_worker(self):
        host = self.serve(
            "import multiprocessing\ndef main():\n"
            "    with multiprocessing.get_context('fork').Pool(2) as pool: return pool.map(abs, [-1, -2])"
        )
        self.assertEqual([host.call().json for _ in range(3)], [[1, 2]] * 3)

    def test_sys_exit_ends_only_the_request(self):
        host = self.serve("import sys\ndef main(): sys.exit(3)")
        self.assertEqual([host.call().status, host.call().status], [500, 500])

    def test_failed_loads_say_why(self):
        self.assert_load_fails("x = 1\ndef main(:", "", "SyntaxError", "line 2")
        self.assert_load_fails({"main.py": "import helper", "helper.py": "1 / 0"}, "", "helper.py", "ZeroDivisionError")
        self.assert_load_fails({"main.py": ""}, "lib.other.run", "no lib/other.py")
        self.assert_load_fails(self.greeting, "absent", "no function named 'absent'")
        self.assert_load_fails("raise SystemExit(2)", "", "SystemExit")

    def test_the_name_of_a_missing_modules_package_is_not_guessed(self) -> None:
        answer = self.start().load("import left_pad.core")
        self.assertIn("Add 'left_pad' to the function's files", answer.text)
        self.assertNotIn("pip install", answer.text)

    def test_the_root_logger_takes_every_level(self):
        host = self.serve("import logging\ndef main(): logging.info('visible'); return ''")
        host.call()
        self.assertEqual(host.log, "INFO:root:visible\n")

    def test_a_path_that_exists_only_in_a_pod_is_explained(self):
        host = self.serve("def main(): return open('/userfunc/deployarchive/absent.txt').read()")
        self.assertEqual(host.call().status, 500)
        self.assertIn(f'is {host.volume} here. This names it in both places: os.environ.get("USERFUNCVOL"', host.log)

    def test_dependencies_may_be_links(self):
        built = self.new_folder(
            {"dependency/__init__.py": "from .part import WORD", "dependency/part.py": "WORD = 'a'"}
        )
        package = {
            "main.py": "import dependency\ndef main(): return dependency.WORD",
            "dependency": built / "dependency",
        }
        self.assertEqual(self.serve(package).call().text, "a")

    def test_a_websocket_is_told_what_it_needs(self):
        answer = self.serve(self.greeting).call(headers={"Connection": "Upgrade", "Upgrade": "websocket"})
        self.assertEqual(answer.status, 400)
        self.assertIn("WSGI_FRAMEWORK=GEVENT", answer.text)

    def test_a_body_over_256_mib_is_refused(self):
        self.assert_body_limit(256 << 20)
