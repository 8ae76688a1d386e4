"""Makes a response from a handler's plain result, so that a function which imports no Flask needs none."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from _tapline_wsgi import Body, StartResponse, status_line


class NeedsFlask(Exception):
    """The result has a value that only Flask can turn into JSON, such as a date."""


def respond(result: Any, start_response: StartResponse) -> Body:
    content, status, headers = unpack(result)
    body, content_type = encode(content)
    if not any(name.lower() == "content-type" for name, _ in headers):
        headers.append(("Content-Type", content_type))
    if isinstance(body, list):
        headers.append(("Content-Length", str(len(body[0]))))
    start_response(status_line(int(status)) if str(status).isdigit() else status, headers)
    return body


def unpack(result: Any) -> tuple[Any, Any, list[tuple[str, str]]]:
    """Fills in `body`, `(body, status)` and `(body, headers)` to `(body, status, headers)`."""
    if not isinstance(result, tuple):
        return result, 200, []
    if len(result) == 2:
        result = (result[0], 200, result[1]) if isinstance(result[1], (Mapping, list, tuple)) else (*result, None)
    content, status, given = result
    pairs = given.items() if isinstance(given, Mapping) else given or ()
    headers = [(name, str(one)) for name, value in pairs for one in (value if isinstance(value, list) else [value])]
    return content, status or 200, headers


def encode(content: Any) -> tuple[Body, str]:
    html = "text/html; charset=utf-8"
    if isinstance(content, (dict, list)):
        text = json.dumps(content, separators=(",", ":"), sort_keys=True, default=leave_to_flask)
        return [f"{text}\n".encode()], "application/json"
    if isinstance(content, (str, bytes, bytearray)):
        return [to_bytes(content)], html
    if isinstance(content, Iterator):
        return (to_bytes(piece) for piece in content), html
    raise TypeError(f"the function returned {type(content).__name__}, not a string, bytes, dict, list or generator")


def leave_to_flask(value: object) -> None:
    raise NeedsFlask


def to_bytes(piece: str | bytes | bytearray) -> bytes:
    return piece.encode() if isinstance(piece, str) else bytes(piece)
