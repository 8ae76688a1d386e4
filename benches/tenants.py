"""Fills the test cluster with namespaces, functions and unrelated Secrets."""

import base64
import json
import uuid
from collections.abc import Iterator
from typing import Optional

from bench_cluster import Cluster, path_of
from rig import Json, resource, until

NAMESPACES = 100
SECRETS, SECRET_BYTES = 1000, 100_000
# One literal in eleven is as large as Fission's CLI makes them. The odd numbers spread these over the namespaces.
LARGE_EVERY, LARGE_BYTES, SMALL_BYTES = 11, 256 << 10, 2 << 10
NEWDEPLOY_EVERY = 101
TEMPLATE = "template"


def namespace(number: int) -> str:
    """That of the function with this number."""
    return f"tenant-{number % NAMESPACES}"


def is_newdeploy(number: int) -> bool:
    return number % NEWDEPLOY_EVERY == NEWDEPLOY_EVERY - 1


def literal_bytes(number: int) -> int:
    return LARGE_BYTES if number % LARGE_EVERY == 0 else SMALL_BYTES


def path(kind: str, number: int, name: Optional[str] = None) -> str:
    return f"/apis/fission.io/v1/namespaces/{namespace(number)}/{kind}/{name or f'f{number}'}"


def core(kind: str, name: str, **meta: object) -> Json:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **meta}}


def fission(kind: str, number: int, name: str, spec: Json) -> Json:
    return {**resource(kind, name, spec), "metadata": {"namespace": namespace(number), "name": name}}


def add_namespaces(cluster: Cluster) -> None:
    """Each has an Environment with no pool yet, and its share of the Secrets."""
    for number in range(NAMESPACES):
        cluster.api.create(core("Namespace", namespace(number)))
        spec = {"version": 3, "poolsize": 0, "runtime": {"image": "empty"}}
        cluster.api.create(fission("Environment", number, "bench", spec))
    data = {"data": {"key": base64.b64encode(bytes(SECRET_BYTES)).decode()}}
    # `kubectl apply` leaves a copy of the data in the metadata.
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(data)}
    for number in range(SECRETS):
        meta = {"namespace": namespace(number), "annotations": {} if number % 3 else applied}
        cluster.api.create({**core("Secret", f"unrelated-{number}", **meta), **data})


def make_templates(cluster: Cluster) -> list[Json]:
    """A Package, a Function and a trigger as the API server stores them, once an executor has written their status."""
    environment, reference = {"environment": {"name": "bench"}}, {"type": "name", "name": TEMPLATE}
    specs: dict[str, Json] = {
        "Package": {**environment, "deployment": {"type": "literal", "literal": "AA=="}},
        "Function": {**environment, "package": {"packageref": {"name": TEMPLATE}}, "idletimeout": 600},
        "HTTPTrigger": {"functionref": reference, "methods": ["GET"], "relativeurl": f"/{TEMPLATE}"},
    }
    paths = [path_of(cluster.api.create(fission(kind, 0, TEMPLATE, spec))) for kind, spec in specs.items()]

    def is_ready(path: str) -> bool:
        return {it["status"] for it in cluster.api.call("GET", path).get("status", {}).get("conditions", [])} == {
            "True"
        }

    until("the conditions", lambda: all(map(is_ready, paths[1:])))
    templates = [cluster.api.call("GET", path) for path in paths]
    for each in paths:
        cluster.api.call("DELETE", each)
    return templates


def copies(templates: list[Json], numbers: range) -> Iterator[Json]:
    text = json.dumps(templates)
    for number in numbers:
        package, function, trigger = json.loads(text.replace(TEMPLATE, f"f{number}"))
        code = str(number).ljust(literal_bytes(number), "#")
        package["spec"]["deployment"]["literal"] = base64.b64encode(code.encode()).decode()
        if is_newdeploy(number):
            function["spec"]["InvokeStrategy"] = {"ExecutionStrategy": {"ExecutorType": "newdeploy", "MaxScale": 2}}
        for item in (package, function, trigger):
            item["metadata"].update(namespace=namespace(number), uid=str(uuid.uuid4()))
            del item["metadata"]["resourceVersion"]
            yield item
