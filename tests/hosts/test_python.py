"""The Python host on the standard library alone."""

import sys
import unittest

from harness import HOSTS, OFFLINE, HostTest
from python_common import PythonTests


class WithoutFlask(PythonTests, HostTest):
    # -E and -S hide every installed package.
    command = (sys.executable, "-E", "-S", "-u", "-B", HOSTS / "python/host.py")

    def test_offline_one_line_says_what_to_install(self):
        cache = self.new_folder()
        answer = self.start(TAPLINE_HOST_LIBRARIES=str(cache), **OFFLINE).load("from flask import request")
        self.assertEqual(answer.status, 500)
        self.assertRegex(answer.text, r"\Aflask is missing .*; install it with: .*pip.* 'flask>=3,<4'\n\Z")
        self.assertEqual([path for path in cache.glob("*/*") if path.suffix not in (".lock", ".partial")], [])

    def test_nothing_is_installed_unless_the_functions_own_code_imports_it(self):
        cache = self.new_folder()
        built = self.new_folder({"optional.py": "try: import flask\nexcept ImportError: pass"})
        package = {
            "main.py": "import optional\ndef main(): return {'a': 1}, 201",
            "other.py": "import flask",
            "optional.py": built / "optional.py",
        }
        answer = self.serve(package, TAPLINE_HOST_LIBRARIES=str(cache), **OFFLINE).call()
        self.assertEqual((answer.status, answer.json, list(cache.iterdir())), (201, {"a": 1}, []))

    def test_without_gevent_a_function_that_asks_for_it_still_answers(self):
        self.assertEqual(self.serve(self.greeting, WSGI_FRAMEWORK="GEVENT").call().text, "hello")

    def test_a_module_is_named_as_pip_knows_it(self):
        self.assert_load_fails("import yaml", "", "pip install pyyaml")


if __name__ == "__main__":
    unittest.main()
