"""The functions and requests on which each built-in host is compared with Fission's server.

A difference that is marked here is listed in docs/functions.md.
"""

from __future__ import annotations

import gzip
from dataclasses import replace
from pathlib import Path

from host_runs import Call, Case
from setups import FUNCTIONS

EVERYTHING = ("status", "headers", "body")


def post(content_type: str, body: bytes, status: int = 200, differs: tuple[str, ...] = (), **headers: str) -> Call:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Call("/", "POST", body, {"Content-Type": content_type, **named}, status, differs)


REQUESTS = [
    Call(),
    Call("/a/b%20c/caf%C3%A9?q=1&q=2&page[size]=5&empty=&plus=a+b"),
    Call(headers={"X-Fission-Params-Id": "7", "Cookie": "a=b; c=d", "X-Forwarded-For": "192.0.2.1"}),
    *(Call(method=method) for method in ("HEAD", "DELETE", "OPTIONS")),
    Call(method="PUT", body=b"no type"),
    post("application/json", '{"a": ["é", null]}'.encode()),
    post("application/x-www-form-urlencoded", b"a=1&a=2&b[c]=+"),
    post("text/plain; charset=iso-8859-1", b"\xe9"),
    post("application/octet-stream", bytes(range(256)) * 400),
    post("multipart/form-data; boundary=b", b'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n--b--\r\n'),
    post("text/plain", gzip.compress(b"small", mtime=0), Content_Encoding="gzip"),
]
# Fission's Python servers refuse PATCH, and answer /healthz themselves.
PYTHON_REQUESTS = [*REQUESTS, Call(method="PATCH", differs=EVERYTHING), Call("/healthz", differs=("headers", "body"))]


def python_loading(parameters: str) -> dict[str, Case]:
    def module(*names: str) -> str:
        return "\n".join(f"def {name}({parameters}): return [__name__, '{name}']" for name in names)

    package = {"main.py": module("main", "other"), "a/b.py": module("run")}
    return {
        "one file": Case(module("run"), "ignored.run"),
        "no entry point": Case(package),
        "a function's name": Case(package, "other"),
        "a module in a folder": Case(package, "a.b.run"),
        "a sibling module": Case({"main.py": "from part import main", "part.py": module("main")}),
        "a missing module": Case(package, "absent.main", loads=False),
        "a missing function": Case(package, "main.absent", loads=False),
        "a syntax error": Case("def main(: mark_syntax", loads=False, marks=["mark_syntax"]),
        "an error on import": Case("raise ValueError('mark_import')", loads=False, marks=["mark_import"]),
    }


PLAIN_RESULTS = {
    "'é'": 200,
    "b'\\xff'": 200,
    "{'b': 1.5, 'a': [None, 'é']}": 200,
    "('made', 201)": 201,
    "('a,b', {'Content-Type': 'text/csv', 'X-A': ['1', '2']})": 200,
    "({}, 404, [('X-A', 1)])": 404,
    "('', 204)": 204,
    "iter(['a', b'b'])": 200,
}
PYTHON_LOGS = """import logging, sys
print("mark_import")
def main(*request):
    print("mark_stdout"); print("mark_stderr", file=sys.stderr)
    logging.debug("mark_debug"); logging.info("mark_info"); logging.getLogger("own").warning("mark_warning")
    return []
"""
LOGGED = ["mark_import", "mark_info", "mark_stderr", "mark_stdout", "mark_warning"]

WITHOUT_FLASK = {
    **python_loading(""),
    "results": Case(
        f"results = [{', '.join(PLAIN_RESULTS)}]\ndef main(): return results.pop(0)",
        calls=[Call(status=status) for status in PLAIN_RESULTS.values()],
    ),
    "logs": Case(PYTHON_LOGS, marks=["mark_debug", *LOGGED]),
    # Without Flask there is no HTML page for an error.
    "an error": Case(
        "def main(): raise ValueError('mark_error')",
        calls=[Call(status=500, differs=("headers", "body"))],
        marks=["mark_error"],
    ),
}

FLASK = {
    **WITHOUT_FLASK,
    "an error": replace(WITHOUT_FLASK["an error"], calls=[Call(status=500)]),
    "requests": Case(FUNCTIONS / "flask_mirror.py", calls=PYTHON_REQUESTS),
    "responses": Case(
        FUNCTIONS / "flask_mirror.py",
        calls=[
            *(Call(path) for path in ("/dates", "/file", "/stream", "/logger", "/libraries")),
            Call("/redirect", status=302),
            Call("/abort", status=403),
            Call("/none", status=500),
            Call("/json", "POST", b"{", {"Content-Type": "application/json"}, status=400),
        ],
        marks=["mark_logger"],
    ),
}

GEVENT = {
    **{name: FLASK[name] for name in ("requests", "responses", "logs", "an error")},
    "a WebSocket": Case(
        "from flask import request\ndef main(ws, clients):\n"
        "    while message := ws.receive(): ws.send(repr([message, len(clients), ws.path, request.args['name']]))",
        calls=[],
        messages=["é", b"\xff", "x" * 70_000],
    ),
}

FASTAPI = {
    **python_loading("request"),
    "requests": Case(
        FUNCTIONS / "fastapi_mirror.py",
        # Fission also serves FastAPI's documentation of its own endpoints.
        calls=[*PYTHON_REQUESTS[:-1], Call("/healthz", differs=["body"]), Call("/docs", differs=("headers", "body"))],
    ),
    "responses": Case(
        FUNCTIONS / "fastapi_mirror.py",
        calls=[
            *(Call(path) for path in ("/text", "/none", "/model", "/stream")),
            Call("/redirect", status=307),
            Call("/abort", status=403),
            Call("/error", status=500),
        ],
        marks=["mark_error"],
    ),
    "logs": Case(PYTHON_LOGS, marks=LOGGED),
}


def answering(word: str) -> str:
    return f"async () => ({{ status: 200, body: '{word}' }})"


SCRIPTS = {
    "a.js": f"module.exports = {answering('a')};",
    "index.js": f"module.exports = {answering('index')};",
    "lib/b.cjs": f"exports.run = {answering('b')};",
    "c.mjs": f"export const run = {answering('c')};",
}
# The text of these errors is Tapline's own.
OWN_TEXT = ("headers", "body")

NODE = {
    "one file": Case(SCRIPTS["a.js"]),
    "one file with a named export": Case(SCRIPTS["lib/b.cjs"], "ignored.run"),
    "no entry point": Case(SCRIPTS),
    "the main of package.json": Case({**SCRIPTS, "package.json": '{"main": "a.js"}'}),
    "a file's name": Case(SCRIPTS, "a"),
    "a file in a folder": Case(SCRIPTS, "lib/b.run"),
    "an ES module": Case(SCRIPTS, "c.run"),
    "a dependency": Case({"a.js": "module.exports = require('d');", "node_modules/d/index.js": SCRIPTS["a.js"]}),
    "a missing file": Case(SCRIPTS, "absent", loads=False),
    "a missing export": Case(SCRIPTS, "a.absent", loads=False),
    "a syntax error": Case("module.exports = (;", loads=False),
    "an error on import": Case("throw new Error('mark_import');", loads=False, marks=["mark_import"]),
    "the server's own library": Case(f"require('express'); {SCRIPTS['a.js']}", loads=False),
    "requests": Case(
        FUNCTIONS / "express_mirror.js",
        calls=[
            *REQUESTS,
            Call(method="PATCH"),
            Call("/healthz"),
            post("text/plain", b"\x0b\x02\x80small\x03", Content_Encoding="br"),
            post("application/json", b"{", 400, OWN_TEXT),
            post("text/plain", bytes(2 << 20), 413, OWN_TEXT),
            post("text/plain", b"a", 415, OWN_TEXT, Content_Encoding="other"),
        ],
    ),
    "responses": Case(
        FUNCTIONS / "express_mirror.js",
        calls=[
            *(Call(path) for path in ("/text", "/buffer", "/empty", "/attachment", "/stream", "/log")),
            Call("/text", headers={"If-None-Match": "*"}, status=304),
            Call("/redirect", status=301),
            Call("/error", status=500),
            Call("/nothing", status=500),
        ],
        marks=["mark_error", "mark_stderr", "mark_stdout"],
    ),
    "a callback": Case(
        "module.exports = ({ request }, done) => {\n"
        "  if (request.query.fail) throw new Error('mark_error');\n"
        "  setTimeout(done, 1, 201, { a: 1 }, { 'X-A': 2 }); };",
        calls=[Call(status=201), Call("/?fail=1", status=500)],
        marks=["mark_error"],
    ),
    "a WebSocket": Case(
        "module.exports = (ws, clients) =>\n"
        "  ws.on('message', (data, isBinary) => ws.send(JSON.stringify([data.length, isBinary, clients.size])));",
        calls=[],
        messages=["é", b"\xff", "x" * 70_000],
    ),
}

# Fission gives a program no usable PATH.
MIRROR = 'PATH=/usr/bin:/bin\necho "$REQUEST_METHOD $REQUEST_URI $CONTENT_LENGTH $HTTP_COOKIE"; cksum'

BINARY = {
    "one file": Case("echo one", "ignored"),
    "a file in a folder": Case({"a.sh": "echo a", "lib/b.sh": "echo b"}, "lib/b.sh"),
    "no entry point": Case({"a.sh": "echo a"}, loads=False),
    "a missing file": Case({"a.sh": "echo a"}, "absent", loads=False),
    "requests": Case(MIRROR, calls=[*REQUESTS, Call(method="PATCH")]),
    "a page": Case("echo '<html></html>'"),
    "bytes": Case("printf '\\000\\001'"),
    "logs": Case("echo mark_stderr >&2; echo mark_body", marks=["mark_stderr"]),
    "an error": Case("echo mark_error >&2; exit 3", calls=[Call(status=500, differs=["body"])], marks=["mark_error"]),
}


def go_cases(plugin: Path) -> dict[str, Case]:
    """`plugin` is functions/mirror.go, compiled."""
    return {
        "a folder": Case({"any name": plugin}, "Mirror"),
        **{f"the entry point {name}": Case(plugin, name) for name in ("WithContext", "AsHandler", "AsHandlerFunc")},
        "a missing symbol": Case(plugin, "Absent", loads=False),
        "no plugin": Case("text", "Mirror", loads=False),
        "requests": Case(plugin, "Mirror", calls=[*REQUESTS, Call(method="PATCH")]),
        "logs": Case(plugin, "Log", calls=[Call(status=201)], marks=["mark_log", "mark_stdout"]),
    }
