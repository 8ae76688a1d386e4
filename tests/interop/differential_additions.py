"""Cases for what only Fission's main branch has: variables, mount paths, versions, aliases and sticky keys."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator

from cluster import Cluster, Json
from differential_cases import Cases, resource, trigger
from differential_wire import Request

REPLICAS = 3
STICKY = {"sticky": {"source": "header", "name": "X-Session"}}
KEYS = tuple(f"key-{number}" for number in range(20))
REPORTS_SETTINGS = """import glob, os
def main():
    files = glob.glob("/secrets/**", recursive=True) + glob.glob("/configs/**", recursive=True)
    return {
        "variables": {name: value for name, value in os.environ.items() if name.startswith("T_")},
        "files": {name: open(name).read() for name in files if os.path.isfile(name)},
    }
"""
REPORTS_POD = "import os\nPOD = os.urandom(8).hex()\ndef main():\n    return POD\n"
SECRET_KEY = {"secretKeyRef": {"name": "db", "key": "T_PASSWORD"}}


def replicated(scale: int = 1) -> Json:
    strategy = {"ExecutorType": "newdeploy", "MinScale": scale, "MaxScale": scale}
    return {"InvokeStrategy": {"StrategyType": "execution", "ExecutionStrategy": strategy}}


def mounted(name: str, path: str) -> Json:
    return {"namespace": "default", "name": name, "mountPath": path}


# Function specs that one of the two may refuse. `tapline check` must agree with Fission's webhook.
SPECS_TO_VALIDATE: dict[str, Json] = {
    "a plain variable": replicated() | {"env": [{"name": "A", "value": "1"}]},
    "a Secret's key": replicated() | {"env": [{"name": "A", "valueFrom": SECRET_KEY}]},
    "a repeated name": replicated() | {"env": [{"name": "A"}, {"name": "A"}]},
    "value and valueFrom": replicated() | {"env": [{"name": "A", "value": "1", "valueFrom": SECRET_KEY}]},
    "a pod's field": replicated() | {"env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]},
    "two sources": replicated() | {"envFrom": [{"secretRef": {"name": "db"}, "configMapRef": {"name": "site"}}]},
    "no source": replicated() | {"envFrom": [{"prefix": "A"}]},
    **{
        f"the name {name}": replicated() | {"env": [{"name": name, "value": "1"}]}
        for name in ("FISSION_X", "LD_PRELOAD", "NODE_OPTIONS", "PYTHONPATH", "https_proxy", "pythonpath", "PATH")
    },
    **{f"the path {path}": {"secrets": [mounted("db", path)]} for path in ("a/b", "/a", "a\\b", ".", "../a", "a/../b")},
    "one folder twice": {"configmaps": [mounted("site", "a"), mounted("other", "a/")]},
}


def package(name: str, environment: str, code: str) -> Json:
    deployment = {"type": "literal", "literal": base64.b64encode(code.encode()).decode()}
    spec = {"environment": {"namespace": "default", "name": environment}, "deployment": deployment}
    return resource("Package", name, spec) | {"status": {"buildstatus": "succeeded"}}


def function(name: str, environment: str, spec: Json) -> Json:
    usual = {
        "environment": {"namespace": "default", "name": environment},
        "package": {"packageref": {"namespace": "default", "name": name}},
        "InvokeStrategy": {"StrategyType": "execution", "ExecutionStrategy": {"ExecutorType": "poolmgr"}},
        "idletimeout": 3600,
        "requestsPerPod": 100,
    }
    return resource("Function", name, usual | spec)


def data() -> Iterator[Json]:
    entries = {"T_PASSWORD": "secret", "T_BOTH": "secret", "T_POD_SPEC": "secret", "T_OWN": "secret"}
    yield {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": entries}
    for name in ("site", "other"):
        yield {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"T_BOTH": name}}


def python_environment() -> Json:
    container = {"name": "python", "env": [{"name": name, "value": "pod spec"} for name in ("T_POD_SPEC", "T_OWN")]}
    runtime = {"image": "python-env", "podspec": {"containers": [container]}}
    return resource("Environment", "python", {"version": 3, "poolsize": 1, "runtime": runtime})


def add_variables(cluster: Cluster, cases: Cases) -> None:
    optional = {"secretKeyRef": {"name": "absent", "key": "a", "optional": True}}
    variables = {
        "env": [
            {"name": "T_OWN", "value": "own"},
            {"name": "T_KEY", "valueFrom": SECRET_KEY},
            {"name": "T_JOINED", "value": "$(T_OWN) $(T_PASSWORD) $$(T_OWN) $(T_NONE)"},
            {"name": "T_OPTIONAL", "valueFrom": optional},
        ],
        "envFrom": [
            {"secretRef": {"name": "db"}},
            {"configMapRef": {"name": "site"}},
            {"configMapRef": {"name": "other"}, "prefix": "T_PREFIX_"},
        ],
    }
    files = {"secrets": [mounted("db", "app/db")], "configmaps": [mounted("site", "site"), mounted("other", "")]}
    cluster.apply(python_environment(), *data())
    for name, spec in (("variables", replicated() | variables | files), ("mounts", files)):
        cluster.apply(package(name, "python", REPORTS_SETTINGS), function(name, "python", spec))
        cases.objects.append(trigger(name, name, relativeurl=f"/{name}", methods=["GET"]))
        cases.public.append(Request(f"/{name}"))


def add_versions(cluster: Cluster, cases: Cases) -> None:
    """Fission's own CLI publishes two versions, and the live code is a third."""
    for number in (1, 2, 3):
        code = json.dumps({"function": f"code {number}", "version": number, "reports_in_header": True})
        spec = {"state": STICKY, "functionTimeout": 60 + number}
        cluster.apply(package("shop", "probe", code), function("shop", "probe", spec))
        if number < 3:
            cluster.fission("function", "publish", "--name=shop")
    split: Json = {"version": "shop-v1", "secondaryVersion": "shop-v2"}
    aliases: dict[str, Json] = {
        "prod": {"version": "shop-v1"},
        "all": split | {"weight": 100},
        "none": split | {"weight": 0},
        "half": split | {"weight": 50},
    }
    cluster.apply(*(resource("FunctionAlias", name, {"functionName": "shop"} | it) for name, it in aliases.items()))
    references = {f"alias-{name}": {"name": "shop", "alias": name} for name in (*aliases, "missing")}
    references |= {f"version-{number}": {"name": "shop", "version": f"shop-v{number}"} for number in (1, 2, 9)}
    references |= {"alias-of-another": {"name": "one", "alias": "prod"}, "live": {"name": "shop"}}
    for name, reference in references.items():
        spec = {"prefix": f"/{name}", "methods": ["GET"], "functionref": {"type": "name", **reference}}
        cases.objects.append(trigger(name, "shop", **spec))
        # The key decides the side of a weighted alias, so both routers must choose the same.
        keys = KEYS if name == "alias-half" else KEYS[:1]
        cases.public += [Request(f"/{name}/x?a=1", headers=(("X-Session", key),)) for key in keys]
    names = ("shop", "shop:prod", "shop:shop-v2/x", "default/shop:prod", "shop:missing", "shop:", "one:prod")
    cases.internal += [Request(f"/fission-function/{name}") for name in names]


def add_sticky_function(cluster: Cluster, cases: Cases) -> None:
    spec = replicated(REPLICAS) | {"state": STICKY}
    cluster.apply(package("sticky", "python", REPORTS_POD), function("sticky", "python", spec))
    cases.objects.append(trigger("sticky", "sticky", relativeurl="/sticky", methods=["GET"]))
