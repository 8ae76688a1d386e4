"""Scenarios in which functions work."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor

from .cluster import expect, name_of, until
from .objects import Function, core
from .release import Release

SERVER = """
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(os.environ["HOSTNAME"].encode())
http.server.ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""


def incident(release: Release) -> None:
    """Ten calls two seconds apart, in a namespace that is newer than the executor, add one pod."""
    namespace = release.new_namespace("incident")
    pooled = name_of(release.cluster.pods(namespace)[0])
    function = release.deploy(Function(namespace, "hello"))
    answers = set()
    for _ in range(10):
        answers.add(release.call(function).ok())
        time.sleep(2)
    expect(answers == {pooled}, f"the pool's pod was {pooled}, and the answers came from {answers}")
    release.cluster.settled(namespace, "", 2)


def quota(release: Release) -> None:
    """At a full quota, a burst queues for the pods that there are, and a new function takes an idle one's place."""
    namespace = release.new_namespace("quota")
    release.cluster.apply(core("ResourceQuota", namespace, "small", spec={"hard": {"pods": "1"}}))
    quotas = ("resourcequotas", f"--namespace={namespace}")
    until("the quota to count", lambda: release.cluster.items(*quotas)[0].get("status", {}).get("used"))
    first = release.deploy(Function(namespace, "first"))
    pod = release.call(first).ok()
    with ThreadPoolExecutor(4) as callers:
        answers = set(callers.map(lambda _: release.call(first).ok(), range(20)))
    expect(answers == {pod}, f"the quota allows only {pod}, and the answers came from {answers}")

    second = release.deploy(Function(namespace, "second"))
    successor = release.call(second).ok()
    pods = [name_of(each) for each in release.cluster.pods(namespace)]
    expect(pods == [successor] != [pod], f"{successor} was to replace {pod}, and there are {pods}")


def secrets(release: Release) -> None:
    """A function reads its Secret and ConfigMap, and a changed Secret reaches it."""
    namespace = release.shared
    source = f"""
from pathlib import Path
def main():
    return Path("/secrets/{namespace}/login/word").read_text() + Path("/configs/{namespace}/tone/mark").read_text()
"""
    release.cluster.apply(
        core("Secret", namespace, "login", stringData={"word": "first"}),
        core("ConfigMap", namespace, "tone", data={"mark": "!"}),
    )
    spec = {
        "secrets": [{"namespace": namespace, "name": "login"}],
        "configmaps": [{"namespace": namespace, "name": "tone"}],
    }
    function = release.deploy(Function(namespace, "secrets", source, spec=spec))
    answer = release.call(function).ok()
    expect(answer == "first!", f"the function read {answer!r}")
    release.cluster.apply(core("Secret", namespace, "login", stringData={"word": "second"}))
    until("the new Secret", lambda: release.call(function).ok() == "second!")


def newdeploy(release: Release) -> None:
    """A newdeploy function wakes from zero, answers, and goes back to zero."""
    strategy = {"ExecutorType": "newdeploy", "MinScale": 0, "MaxScale": 1}
    function = release.deploy(Function(release.shared, "newdeploy", strategy=strategy, spec={"idletimeout": 30}))
    expect_answer_from_a_replica(release, function)
    until("the scale-down", lambda: not release.cluster.pods(function.namespace, function.selector))


def container(release: Release) -> None:
    """A container function runs its own image and command, with no fetcher."""
    server = {
        "name": "container",
        "image": release.runtime_image,
        "command": ["python3", "-c", SERVER],
        "ports": [{"name": "http-env", "containerPort": 8000}],
    }
    strategy = {"ExecutorType": "container", "MinScale": 0, "MaxScale": 1}
    spec = {"podspec": {"containers": [server], "terminationGracePeriodSeconds": 5}, "functionTimeout": 10}
    expect_answer_from_a_replica(
        release, release.deploy(Function(release.shared, "container", strategy=strategy, spec=spec))
    )


def expect_answer_from_a_replica(release: Release, function: Function) -> None:
    answer = release.call(function).ok()
    pods = release.cluster.pods(function.namespace, function.selector)
    owners = {name_of(pod): [owner["kind"] for owner in pod["metadata"].get("ownerReferences", [])] for pod in pods}
    expect(owners == {answer: ["ReplicaSet"]}, f"{answer} answered, and the function's pods are {owners}")
