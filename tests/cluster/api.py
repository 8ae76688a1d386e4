"""As much of a Kubernetes client as the test cluster needs."""

from __future__ import annotations

import json
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any

Json = dict[str, Any]

RETRY_SECONDS = 0.2
UNREACHABLE = (OSError, HTTPException)


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


@dataclass
class Api:
    host: str
    port: int
    authority: Path
    token: str

    def __post_init__(self) -> None:
        self._tls = ssl.create_default_context(cafile=self.authority)

    def write_kubeconfig(self, path: Path, token: str, namespace: str = "default") -> None:
        cluster = {"server": f"https://{self.host}:{self.port}", "certificate-authority": str(self.authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
            "current-context": "test",
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))

    def open(self, method: str, path: str, body: Json | None = None) -> HTTPResponse:
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind, "Connection": "close"}
        connection = HTTPSConnection(self.host, self.port, context=self._tls)
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        if response.status >= 300:
            raise Refused(response.status, response.read().decode(errors="replace"))
        return response

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """Waits out an API server that is away."""
        while True:
            try:
                with self.open(method, path, body) as response:
                    answer: Json = json.load(response)
                    return answer
            except Refused as refusal:
                if refusal.status < 500 and refusal.status != 429:
                    raise
            except UNREACHABLE:
                pass
            time.sleep(RETRY_SECONDS)

    def watch(self, path: str, changed: Callable[[Json], None], gone: Callable[[Json], None]) -> None:
        """Reports a collection's objects and each change to them, for ever."""
        known: dict[str, Json] = {}

        def report(item: Json, exists: bool) -> None:
            if exists:
                known[uid(item)] = item
                changed(item)
            else:
                known.pop(uid(item), None)
                gone(item)

        while True:
            try:
                listing = self.call("GET", path)
                for missing in known.keys() - map(uid, listing["items"]):
                    report(known[missing], exists=False)
                for item in listing["items"]:
                    report(item, exists=True)
                version = listing["metadata"]["resourceVersion"]
                with self.open("GET", f"{path}?watch=1&resourceVersion={version}") as events:
                    for event in map(json.loads, events):
                        if event["type"] == "ERROR":
                            break
                        report(event["object"], exists=event["type"] != "DELETED")
            except (Refused, json.JSONDecodeError, *UNREACHABLE):
                time.sleep(RETRY_SECONDS)


def uid(item: Json) -> str:
    return str(item["metadata"]["uid"])


def has_condition(item: Json, kind: str) -> bool:
    return any((each["type"], each["status"]) == (kind, "True") for each in item["status"].get("conditions") or [])
