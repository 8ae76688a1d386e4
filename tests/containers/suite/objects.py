"""Fission's objects, and the few of Kubernetes' that scenarios make."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field

from .cluster import Json

# Answers with its pod's name.
HOSTNAME = "import os\ndef main():\n    return os.environ['HOSTNAME']\n"


def core(kind: str, namespace: str, name: str, **fields: object) -> Json:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"namespace": namespace, "name": name}, **fields}


def fission(kind: str, namespace: str, name: str, spec: Json) -> Json:
    return core(kind, namespace, name, spec=spec) | {"apiVersion": "fission.io/v1"}


def environment(namespace: str, name: str, image: str, **spec: object) -> Json:
    return fission("Environment", namespace, name, {"version": 3, "poolsize": 1, "runtime": {"image": image}, **spec})


@dataclass
class Function:
    namespace: str
    name: str
    source: str = HOSTNAME
    environment: str = "python"
    strategy: Json = field(default_factory=dict)
    spec: Json = field(default_factory=dict)

    @property
    def path(self) -> str:
        return f"/{self.namespace}/{self.name}"

    @property
    def selector(self) -> str:
        return f"functionName={self.name}"

    def objects(self) -> list[Json]:
        """A Package unless it is a container function, a Function, and an HTTPTrigger for GET and POST."""
        strategy = {"ExecutorType": "poolmgr", "SpecializationTimeout": 400, **self.strategy}
        spec: Json = {"InvokeStrategy": {"StrategyType": "execution", "ExecutionStrategy": strategy}}
        spec |= {"environment": {"namespace": "", "name": ""}, "package": {}, "idletimeout": 3600}
        objects = []
        if strategy["ExecutorType"] != "container":
            spec["environment"] = {"namespace": self.namespace, "name": self.environment}
            spec["package"] = {"packageref": {"namespace": self.namespace, "name": self.name}}
            archive = {"type": "literal", "literal": base64.b64encode(self.source.encode()).decode()}
            package = {"environment": spec["environment"], "deployment": archive}
            objects.append(fission("Package", self.namespace, self.name, package) | {"status": {"buildstatus": "none"}})
        reference = {"type": "name", "name": self.name}
        trigger = {"relativeurl": self.path, "methods": ["GET", "POST"], "functionref": reference}
        objects.append(fission("Function", self.namespace, self.name, spec | self.spec))
        objects.append(fission("HTTPTrigger", self.namespace, self.name, trigger))
        return objects
