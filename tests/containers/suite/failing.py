"""Scenarios in which a function fails, and its author must be told why."""

from __future__ import annotations

from .cluster import expect, until
from .objects import Function, environment
from .release import Release

# Takes up to 1 GiB.
GREEDY = """
def main():
    hoard = []
    while len(hoard) < 64:
        hoard.append(b"x" * 2**24)
    return "it was not killed"
"""


def failed_load(release: Release) -> None:
    """Code that raises while it loads gives 500 and its traceback, and the mended code is served."""
    function = release.deploy(Function(release.shared, "broken", "raise ValueError('no such ' + 'luck')\n"))
    reply = release.call(function)
    expect(reply.status == 500 and "luck" not in reply.text, f"expected 500 without the cause, not {reply}")
    release.expect_explained(function, "ValueError: no such luck")

    mended = release.deploy(Function(release.shared, "broken"))
    until("the mended code", lambda: release.call(mended).status == 200)


def unpullable_image(release: Release) -> None:
    """An image that cannot be pulled gives 503, and is named."""
    image = "registry.invalid/absent:1"
    release.cluster.apply(environment(release.shared, "absent", image, poolsize=0))
    function = release.deploy(Function(release.shared, "unpullable", environment="absent"))
    reply = release.call(function)
    expect(reply.status == 503, f"expected 503, not {reply}")
    release.expect_explained(function, image)
    release.cluster.kubectl("delete", "environments.fission.io/absent", f"--namespace={release.shared}")


def out_of_memory(release: Release) -> None:
    """A container that is killed for memory gives 502, is reported with its limit, and is replaced."""
    resources = {"limits": {"memory": "128Mi"}}
    release.cluster.apply(environment(release.shared, "small", release.runtime_image, poolsize=0, resources=resources))
    function = release.deploy(Function(release.shared, "greedy", GREEDY, "small", spec={"functionTimeout": 300}))
    reply = release.call(function)
    expect(reply.status == 502, f"expected 502, not {reply}")
    release.expect_explained(function, "OOMKilled", "128Mi")

    modest = release.deploy(Function(release.shared, "greedy", environment="small"))
    until("the mended code", lambda: release.call(modest).status == 200)
    release.cluster.kubectl("delete", "environments.fission.io/small", f"--namespace={release.shared}")
