"""A container's environment variables."""

from __future__ import annotations

import re

from api import Api, Json

from .machine import CannotStart
from .sources import entry, read_data, read_field

WHOLE_OBJECTS = {"secretRef": "secrets", "configMapRef": "configmaps"}
SINGLE_KEYS = {"secretKeyRef": "secrets", "configMapKeyRef": "configmaps"}


def expand(text: str, variables: dict[str, str]) -> str:
    """Replaces `$(NAME)` where NAME is set. `$$` stands for `$`."""
    return re.sub(r"\$\$|\$\(([^)]+)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)


def resolve(api: Api, pod: Json, container: Json) -> dict[str, str]:
    variables: dict[str, str] = {}
    for source in container.get("envFrom", []):
        for field in source.keys() & WHOLE_OBJECTS:
            for key, data in read_data(api, pod, WHOLE_OBJECTS[field], source[field], for_variables=True).items():
                variables[source.get("prefix", "") + key] = as_text(key, data)
    for variable in container.get("env", []):
        source = variable.get("valueFrom")
        value = value_from(api, pod, source) if source else expand(variable.get("value", ""), variables)
        if value is not None:
            variables[variable["name"]] = value
    return variables


def value_from(api: Api, pod: Json, source: Json) -> str | None:
    for field in source.keys() & SINGLE_KEYS:
        reference = source[field]
        entries = read_data(api, pod, SINGLE_KEYS[field], reference, for_variables=True)
        data = entry(entries, reference["key"], reference)
        return None if data is None else as_text(reference["key"], data)
    return read_field(pod, source)


def as_text(key: str, data: bytes) -> str:
    """A container runtime takes only UTF-8 without a NUL."""
    text = data.decode(errors="replace")
    if "\0" in text or text.encode() != data:
        raise CannotStart("CreateContainerError", f"the value of {key} is not text")
    return text
