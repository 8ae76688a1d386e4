"""Where variables and volumes get their values: Secrets, ConfigMaps and the pod's own fields."""

from __future__ import annotations

import base64
import json
import re
from typing import Any

from api import Api, Json, Refused

from .machine import CannotStart


def unusable(message: str) -> CannotStart:
    return CannotStart("CreateContainerConfigError", message)


def read_data(api: Api, pod: Json, plural: str, reference: Json, for_variables: bool = False) -> dict[str, bytes]:
    """The entries of the Secret or ConfigMap that the reference names. A ConfigMap's `binaryData` is only for files."""
    name = reference.get("name") or reference["secretName"]
    try:
        found = api.call("GET", f"/api/v1/namespaces/{pod['metadata']['namespace']}/{plural}/{name}")
    except Refused as refusal:
        if reference.get("optional"):
            return {}
        raise unusable(f'{plural.removesuffix("s")} "{name}" not found') from refusal
    if plural == "secrets":
        return decoded(found.get("data", {}))
    text = {key: value.encode() for key, value in found.get("data", {}).items()}
    return text if for_variables else text | decoded(found.get("binaryData", {}))


def decoded(entries: dict[str, str]) -> dict[str, bytes]:
    return {key: base64.b64decode(value) for key, value in entries.items()}


def entry(entries: dict[str, bytes], key: str, reference: Json) -> bytes | None:
    if key not in entries and not reference.get("optional"):
        raise unusable(f"couldn't find key {key} in {reference.get('name') or reference['secretName']}")
    return entries.get(key)


def read_field(pod: Json, source: Json) -> str:
    if "fieldRef" not in source:
        raise unusable(f"the test node has no value for {source}")
    path, _, key = re.sub(r"'\]$", "", source["fieldRef"]["fieldPath"]).partition("['")
    part, field = path.split(".")
    value: Any = pod[part].get(field, {})
    if key:
        return str(value.get(key, ""))
    if isinstance(value, dict):
        return "\n".join(f"{name}={json.dumps(text)}" for name, text in sorted(value.items()))
    if isinstance(value, list):
        return ",".join(address["ip"] for address in value)
    return str(value)
