"""The Python host on an interpreter that has no libraries, so that it installs them."""

import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import HOSTS, LIBRARIES, OFFLINE, HostTest, answer_on, install, until
from python_common import WAIT

# -E and -S hide every installed package.
BARE_PYTHON = (sys.executable, "-E", "-S", "-u", "-B")


class Libraries(HostTest):
    command = (*BARE_PYTHON, HOSTS / "python/host.py")

    @classmethod
    def setUpClass(cls):
        [folder] = install(*BARE_PYTHON, HOSTS / "python/_tapline_libraries.py", "flask")
        cls.flask = Path(folder)

    def serve_before_flask_is_cached(self, package):
        """The worker starts with an empty cache. Flask is there by its first request, which saves installing it."""
        cache = self.new_folder()
        host = self.serve(package, TAPLINE_HOST_LIBRARIES=str(cache), **OFFLINE)
        (cache / self.flask.parent.name).symlink_to(self.flask.parent)
        return host

    def test_workers_that_start_together_install_a_library_once(self):
        cache = str(self.new_folder())
        hosts = [self.start(TAPLINE_HOST_LIBRARIES=cache) for _ in range(3)]
        source = "from dateutil.parser import parse\ndef main(): return str(parse('2 Jan 2003').date())"
        with ThreadPoolExecutor() as threads:
            self.assertEqual(list(threads.map(lambda host: host.load(source).text, hosts)), [""] * 3)
        self.assertEqual([host.call().text for host in hosts], ["2003-01-02"] * 3)
        logs = "".join(host.log for host in hosts)
        self.assertEqual((logs.count("Installing dateutil into"), logs.count("Installed dateutil")), (1, 1))

        later = self.serve(source, TAPLINE_HOST_LIBRARIES=cache, **OFFLINE)
        self.assertEqual((later.call().text, later.log), ("2003-01-02", ""))

    def test_a_cached_flask_is_imported_before_the_function(self):
        source = "import sys\nwarm = 'flask' in sys.modules\ndef main(): return [warm]"
        self.assertEqual(self.serve(source, TAPLINE_HOST_LIBRARIES=LIBRARIES).call().json, [True])

    def test_the_first_request_that_imports_flask_is_served_by_it_and_runs_once(self):
        for statement in ("import flask", "from part import flask", "flask = importlib.import_module('flask')"):
            main = f"""import importlib
def main():
    print("called")
    {statement}
    flask.after_this_request(lambda response: response.set_cookie("a", "1") or response)
    return flask.request.get_data()"""
            host = self.serve_before_flask_is_cached(
                {"main.py": main, "part.py": "import flask\nflask.current_app.name"}
            )
            for body in ("first", "second"):
                answer = host.post(body, "text/plain")
                self.assertEqual((answer.text, answer.headers["Set-Cookie"]), (body, "a=1; Path=/"), statement)
            self.assertEqual(host.log, "called\n" * 2)

    def test_requests_that_began_before_the_import_each_get_their_own_context(self):
        main = "def main(): wait(); from flask import abort, request; abort(int(request.args['status']))"
        host = self.serve_before_flask_is_cached(WAIT + main)
        connections = [host.begin(f"/?status={status}") for status in (401, 403, 404)]
        until(lambda: host.log.count("waiting") == 3, "three requests at once")
        host.open_gate()
        self.assertEqual([answer_on(connection).status for connection in connections], [401, 403, 404])

    def test_a_value_that_only_flask_can_encode_brings_flask_in(self):
        host = self.serve_before_flask_is_cached("import uuid\ndef main(): return [uuid.UUID(int=0)]")
        self.assertEqual(host.call().json, ["00000000-0000-0000-0000-000000000000"])

    def test_a_packages_own_flask_is_used_if_there_is_no_other(self):
        package = {entry.name: entry for entry in self.flask.iterdir()}
        package["main.py"] = "from flask import current_app, request\ncurrent_app.name\ndef main(): return request.path"
        self.assertEqual(self.serve(package).call("/own").text, "/own")


if __name__ == "__main__":
    unittest.main()
