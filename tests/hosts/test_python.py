"""The Python host on the standard library alone."""

import sys
import unittest

from harness import HOSTS, HostTest
from python_common import PythonTests


class WithoutFlask(PythonTests, HostTest):
    # -E and -S hide every installed package.
    command = (sys.executable, "-E", "-S", "-u", "-B", HOSTS / "python/host.py")

    def test_a_function_that_needs_flask_is_told_to_install_it(self):
        self.assert_load_fails("from flask import request", "", "pip install flask")

    def test_a_module_is_named_as_pip_knows_it(self):
        self.assert_load_fails("import yaml", "", "pip install pyyaml")


if __name__ == "__main__":
    unittest.main()
