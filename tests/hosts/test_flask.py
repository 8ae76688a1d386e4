"""The Python host with Flask installed."""

import sys
import unittest

import flask  # noqa: F401 (without it, fail here and not in every test)
from harness import HOSTS, HostTest, receive_until
from python_common import WAIT, PythonTests


class WithFlask(PythonTests, HostTest):
    command = (sys.executable, "-u", "-B", HOSTS / "python/host.py")
    echo = "from flask import request as r\ndef main(): return f'{r.method} {r.path} {r.get_data(as_text=True)}'"

    def test_the_request_is_flasks(self):
        host = self.serve(
            "from flask import request as r\n"
            "def main(): return [r.path, r.args.getlist('q'), r.json, r.headers['X-Fission-Params-Id'], r.cookies]"
        )
        headers = {"Content-Type": "application/json", "x-fission-params-id": "7", "Cookie": "a=b"}
        answer = host.call("/caf%C3%A9?q=1&q=2", "POST", '{"n": 1}', headers)
        self.assertEqual(answer.json, ["/café", ["1", "2"], {"n": 1}, "7", {"a": "b"}])

    def test_the_logger_works_at_import_and_in_the_handler(self):
        host = self.serve(
            "from flask import current_app\ncurrent_app.logger.info('importing')\n"
            "def main(): current_app.logger.debug('handling'); return ''"
        )
        host.call()
        self.assertRegex(host.log, r"^.*INFO.*importing\n.*DEBUG.*handling\n$")

    def test_a_response_keeps_its_status_and_cookies(self):
        host = self.serve(
            "import flask\ndef main():\n    r = flask.redirect('/next')\n"
            "    r.set_cookie('a', '1'); r.set_cookie('b', '2')\n    return r"
        )
        answer = host.call()
        self.assertEqual((answer.status, answer.headers["Location"]), (302, "/next"))
        self.assertEqual(answer.headers.get_all("Set-Cookie"), ["a=1; Path=/", "b=2; Path=/"])

    def test_abort_gives_its_status(self):
        self.assertEqual(self.serve("import flask\ndef main(): flask.abort(403)").call().status, 403)

    def test_a_functions_own_error_page_is_shown_to_its_author_too(self) -> None:
        source = "import flask\nflask.current_app.register_error_handler(500, lambda _: ('own', 500))\n" + self.failing
        self.assertEqual(self.serve(source, TAPLINE_HOST_SHOW_ERRORS="1").call().text, "own")

    def test_a_streamed_response_keeps_the_request(self):
        host = self.serve(
            WAIT + "import flask\ndef events():\n    yield 'first'\n    wait()\n    yield flask.request.path\n"
            "def main(): return flask.Response(flask.stream_with_context(events()), mimetype='text/event-stream')"
        )
        raw = host.begin("/late").sock
        self.assertIn(b"text/event-stream", receive_until(raw, b"first\r\n"))
        host.open_gate()
        self.assertEqual(receive_until(raw, b"\r\n\r\n"), b"5\r\n/late\r\n0\r\n\r\n")

    def test_a_packages_own_flask_does_not_replace_the_hosts(self):
        package = {"main.py": self.echo, "flask/__init__.py": "1 / 0", "werkzeug/__init__.py": "1 / 0"}
        self.assertEqual(self.serve(package).call().text, "GET / ")

    def test_flask_is_imported_before_the_function(self):
        host = self.serve("import sys\nwarm = 'flask' in sys.modules\ndef main(): return [warm]")
        self.assertEqual(host.call().json, [True])


if __name__ == "__main__":
    unittest.main()
