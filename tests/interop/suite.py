"""Runs a class of tests once for each release of Fission, each time on a cluster of its own."""

from __future__ import annotations

import shutil
import sys
import unittest
from typing import ClassVar

import releases
from cluster import Cluster


class InteropTest(unittest.TestCase):
    """A subclass has `@for_each_release`, and installs what its tests share in `set_up_cluster`."""

    release_names: ClassVar[tuple[str, ...]] = releases.NAMES
    release_name: ClassVar[str]
    cluster: ClassVar[Cluster]
    failed: ClassVar[bool]
    maxDiff = None

    @classmethod
    def setUpClass(cls) -> None:
        cls.cluster = Cluster(releases.find(cls.release_name))
        cls.addClassCleanup(cls.tear_down_cluster)
        cls.failed = True
        cls.set_up_cluster()
        cls.failed = False

    @classmethod
    def set_up_cluster(cls) -> None:
        pass

    @classmethod
    def tear_down_cluster(cls) -> None:
        cls.cluster.close()
        if cls.failed:
            print(f"The logs of {cls.__name__} are in {cls.cluster.folder}", file=sys.stderr)
        else:
            shutil.rmtree(cls.cluster.folder)

    def run(self, result: unittest.TestResult | None = None) -> unittest.TestResult | None:
        result = result or self.defaultTestResult()
        before = len(result.errors + result.failures)
        super().run(result)
        if len(result.errors + result.failures) > before:
            type(self).failed = True
        return result


def for_each_release(template: type[InteropTest]) -> None:
    """Replaces the class `Name` with `Name_v1_22`, `Name_v1_27` and `Name_main`."""
    for name in template.release_names:
        members = {"release_name": name, "__module__": template.__module__}
        test = type(f"{template.__name__}_{name.replace('.', '_')}", (template,), members)
        try:
            releases.find(name)
        except releases.Missing as missing:
            test = unittest.skip(str(missing))(test)
        setattr(sys.modules[template.__module__], test.__name__, test)
