"""Scenarios in which an operator, or a crash, takes something away."""

from __future__ import annotations

import secrets
import time
from concurrent.futures import ThreadPoolExecutor

from .calls import Load
from .cluster import expect, name_of, until
from .objects import Function, core, environment
from .processes import expect_ended, kill
from .release import HOME, NAME, Release

SLOW = """
import contextlib, os, signal, time
# Fission's Python server outlives SIGTERM. A runtime that loads code on another thread keeps its own handler.
with contextlib.suppress(ValueError):
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
def main():
    print("the request began", flush=True)
    time.sleep(20)
    return os.environ["HOSTNAME"]
"""
# One pod with fewer slots than the load has callers, so that the slots keep passing between routers.
CONTENDED = {"concurrency": 1, "requestsPerPod": 2}


def node_drain(release: Release) -> None:
    """Draining a node lets a request finish, and does not wait out the pod's grace period."""
    cluster = release.cluster
    # Longer than the time limits of the drain and of `expect_ended` together.
    cluster.apply(environment(release.shared, "patient", release.runtime_image, poolsize=0, terminationGracePeriod=500))
    function = release.deploy(Function(release.shared, "drained", SLOW, "patient", spec={"functionTimeout": 500}))
    with ThreadPoolExecutor() as caller:
        in_flight = caller.submit(release.call, function)
        pod = cluster.settled(function.namespace, function.selector, 1)[0]
        log = ("logs", f"--namespace={function.namespace}", name_of(pod), "--container=patient")
        until("the request to begin", lambda: "the request began" in cluster.kubectl(*log))
        node = pod["spec"]["nodeName"]
        # Only the function's pods, since the cluster may have no other node. They have no controller: hence --force.
        selector = f"--pod-selector={function.selector},functionNamespace={function.namespace}"
        try:
            cluster.kubectl("drain", node, selector, "--force", "--delete-emptydir-data", "--timeout=150s")
        finally:
            cluster.kubectl("uncordon", node)
        drained = time.time()
        reply = in_flight.result()
    expect(reply.ok() == name_of(pod), f"the request was to finish on {name_of(pod)}: {reply}")
    print(f"  the drain ended {drained - reply.began - reply.seconds:.0f} s after the request")
    # The pod's object can be deleted while its containers run on.
    expect_ended(release, pod)
    expect(release.call(function).ok() != name_of(pod), "the drained pod answered again")
    cluster.kubectl("delete", "environments.fission.io/patient", f"--namespace={release.shared}")


def rolling_upgrade(release: Release) -> None:
    """`helm upgrade` replaces every router and executor under load. No request fails, and the function's pod stays."""
    function = release.deploy(Function(release.shared, "upgraded", spec=CONTENDED))
    pod = release.call(function).ok()
    before = set(map(name_of, release.cluster.pods(HOME)))
    with Load(release.router, function.path) as load:
        # Both services take this as a flag, so both are rolled.
        release.install(log=f"info,{secrets.token_hex(4)}=off")
    print(f"  {load}")
    survivors = before & set(map(name_of, release.cluster.pods(HOME)))
    expect(not survivors, f"the upgrade did not replace {survivors}")
    expect_undisturbed(load, pod)


def killed_executor(release: Release) -> None:
    """The leader is killed under load. No request fails, and the next leader adopts the function's pod."""
    function = release.deploy(Function(release.shared, "adopted", spec=CONTENDED))
    pod = release.call(function).ok()
    with Load(release.router, function.path) as load:
        kill(release, release.leader())
        # A cold start shows that there is a leader again.
        release.call(release.deploy(Function(release.shared, "later"))).ok()
    print(f"  {load}")
    expect_undisturbed(load, pod)


def killed_router(release: Release) -> None:
    """A router is killed under load. Only connections to it fail, and the slots that it held come back."""
    function = release.deploy(Function(release.shared, "rerouted", spec={"concurrency": 1, "functionTimeout": 10}))
    release.call(function).ok()
    with Load(release.router, function.path) as load:
        kill(release, release.pods("router")[0])
        release.pods("router")
    print(f"  {load}")
    refusals = [str(reply) for reply in load.failures() if reply.status]
    expect(not refusals, f"a living router failed requests: {refusals[:5]}")
    release.cluster.settled(function.namespace, function.selector, 1)


def uninstall(release: Release) -> None:
    """`helm uninstall` and `tapline cleanup` leave the Functions, and nothing that Tapline made."""
    function = release.deploy(Function(release.shared, "last"))
    release.call(function).ok()
    cluster = release.cluster
    ours = ("deployments,pods,services,secrets,configmaps,leases", "--all-namespaces")
    selector = f"--selector=tapline.io/home={HOME}"
    expect(cluster.items(*ours, selector), "nothing has the label by which leftovers are found")
    cluster.helm("uninstall", NAME, f"--namespace={HOME}", "--wait")
    until("the services to end", lambda: not cluster.pods(HOME))

    # In a pod, so that the suite needs no binary beside the image.
    binding = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": f"{HOME}-cleanup"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": function.namespace, "name": "cleanup"}],
    }
    cleanup = {"name": "cleanup", "image": release.image, "args": ["cleanup", f"--own-namespace={HOME}"]}
    cluster.apply(core("ServiceAccount", function.namespace, "cleanup"), binding)
    try:
        release.run_pod(function.namespace, cleanup, serviceAccountName="cleanup")
    finally:
        cluster.kubectl("delete", f"clusterrolebinding/{HOME}-cleanup")
    left = [f"{item['kind']} {name_of(item)}" for item in cluster.items(*ours, selector)]
    expect(not left, f"cleanup left {left}")
    functions = cluster.items("functions.fission.io", f"--namespace={function.namespace}")
    expect(function.name in map(name_of, functions), "the Function is gone")


def expect_undisturbed(load: Load, pod: str) -> None:
    expect(not load.failures(), f"requests failed: {list(map(str, load.failures()[:5]))}")
    expect(load.pods() == {pod}, f"{pod} was to serve throughout, and the answers came from {load.pods()}")
