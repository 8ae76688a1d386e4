"""The functions, triggers and requests that both routers are given. All that is random comes from one seed."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from random import Random
from urllib.parse import quote

from cluster import Json
from differential_wire import Headers, Request

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE")
FUNCTIONS = ("one", "two", "three")
SEEDED_TRIGGERS = 60
REQUESTS_PER_TRIGGER = 25

# Pieces of templates, each with texts that do and do not match it. NAME becomes the variable's name.
SEGMENTS = {
    "a": ("a", "a", "%61", "A"),
    "b.c": ("b.c", "b.c", "b%2Ec", "bxc"),
    "{NAME}": ("x", "7", "x%20y", "%C3%A9", "\xc3\xa9", "x%2Fy", "x%2541", "a+b;c=d", '"<x>"', "[x]", "x%0Ay", "x%3F"),
    "{NAME:[0-9]+}": ("7", "123", "%37", "7x"),
    "{NAME:[a-z]{2}}": ("ab", "cd", "abc"),
    "{NAME:(?:on|off)}": ("on", "off", "onoff"),
    "{NAME}.{NAMEExt}": ("x.json", "x.tar.gz", "x"),
    "v{NAME}": ("v1", "v1.2", "v"),
    "{NAME:.*}": ("", "x", "x/y/", "x%2Fy"),
}
SUFFIXES = ("/", "x", "/x", "/x/y/", "/x%2Fy", "/%41%20%ff", "/{x}|^", "/x!*'()", "/x#y", "//x", "/./x", "/x/../y")
QUERIES = ("?", "?a=1&a=2", "?a=%20+%2F", "?a=1;b=2", '?q={"a":1}', "?<b>", "?%zz", "?a=\xc3\xa9", "?a#b", "?a?b//../")
HOSTS = ("shop.test", "shop.test", "shop.test:8080", "SHOP.test", "other.test", "[::1]:80", "")
ORIGINS = ("https://app.test", "https://app.test", "https://APP.test", "https://other.test", "null")
POLICIES: tuple[Json, ...] = (
    {"allowOrigins": ["*"]},
    {"allowOrigins": ["https://app.test"], "allowCredentials": True, "exposeHeaders": ["X-A", "X-B"]},
    {"allowOrigins": ["https://app.test"], "allowMethods": ["GET", "PUT"], "allowHeaders": ["X-C"], "maxAge": "10m"},
)
HEADERS: tuple[Headers, ...] = (
    (("X-Twice", "1"), ("x-twice", "2")),
    (("X-Empty", ""), ("X_Under", "\xc3\xa9")),
    (("Cookie", "a=1"), ("Cookie", "b=2")),
    (("Authorization", "Bearer x"), ("User-Agent", "test")),
    (("Accept-Encoding", "br"),),
    (("Range", "bytes=0-"),),
    (("Connection", "close"),),
    (("Connection", "X-Hop, keep-alive"), ("X-Hop", "1"), ("Keep-Alive", "timeout=5")),
    (("Proxy-Authorization", "x"), ("Proxy-Connection", "close")),
    (("TE", "gzip, trailers"),),
    (("X-Forwarded-For", "192.0.2.1"), ("X-Forwarded-For", "192.0.2.2"), ("X-Forwarded-Proto", "https")),
    (("X-Forwarded-Host", "front.test"),),
    (("Forwarded", "for=192.0.2.1"),),
    (("X-Fission-Function-Name", "forged"), ("X-Fission-Full-Url", "/forged"), ("X-Fission-Other", "kept")),
    (("X-Fission-Params-Invented", "1"),),
    (("X-Fission-Request-Id", "mine"),),
    (("X-Fission-Request-Id", "not usable"),),
    (("Traceparent", f"00-{'1' * 32}-{'2' * 16}-01"), ("Tracestate", "a=b"), ("Baggage", "c=d")),
    (("Traceparent", "nonsense"),),
)
CHUNKED = ("Transfer-Encoding", "chunked")
BODIES: tuple[tuple[Headers, str], ...] = (
    ((), ""),
    ((("Content-Length", "0"),), ""),
    ((("Content-Length", "7"), ("Content-Type", "application/json")), '{"a":1}'),
    ((("Content-Length", "20000"),), "\x00\xff" * 10_000),
    ((CHUNKED,), "2\r\nab\r\n1;x=y\r\nc\r\n0\r\n\r\n"),
)


@dataclass
class Cases:
    objects: list[Json] = field(default_factory=list)
    public: list[Request] = field(default_factory=list)
    # For /fission-function/, wherever the release serves that.
    internal: list[Request] = field(default_factory=list)

    def trigger_of(self, request: Request) -> Json:
        """The spec of the trigger that is named as the path begins, if there is one."""
        name = request.path.removeprefix("/").partition("/")[0]
        triggers = (each for each in self.objects if each["kind"] == "HTTPTrigger")
        return next((each["spec"] for each in triggers if each["metadata"]["name"] == name), {})


def cases(seed: int, release: str) -> Cases:
    random = Random(seed)
    made = Cases(objects=list(functions()))
    for number in range(SEEDED_TRIGGERS):
        add_seeded_trigger(made, random, f"t{number}", has_cors=release != "v1.22")
    add_overlapping_triggers(made, random)
    made.objects += [
        trigger("all", "one", prefix="/all", methods=METHODS),
        trigger("slow", "slow", relativeurl="/slow", methods=METHODS),
        trigger("broken", "broken", relativeurl="/broken", methods=METHODS),
        trigger("orphan", "missing", relativeurl="/orphan", methods=METHODS),
        trigger("old-field", "one", relativeurl="/old-field", method="PUT"),
    ]
    made.public += [*own_paths(), *unusual_requests(), *unusual_responses(), *failures()]
    for name in ("one", "two", "default/one", "missing", "one/x%2Fy", "one/x/", "onex"):
        for query in ("", *random.sample(QUERIES, 2)):
            made.internal.append(Request(f"/fission-function/{name}{query}", random.choice(METHODS)))
    return made


def resource(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def functions() -> Iterator[Json]:
    environment = {"namespace": "default", "name": "probe"}
    yield resource("Environment", "probe", {"version": 3, "poolsize": 2, "runtime": {"image": "probe"}})
    for name in (*FUNCTIONS, "slow", "broken"):
        code = {"function": name, "version": 1, "reports_in_header": True}
        literal = json.dumps(code | {"load_error": "no"} if name == "broken" else code)
        deployment = {"type": "literal", "literal": base64.b64encode(literal.encode()).decode()}
        package = resource("Package", name, {"environment": environment, "deployment": deployment})
        yield package | {"status": {"buildstatus": "succeeded"}}
        spec = {
            "environment": environment,
            "package": {"packageref": {"namespace": "default", "name": name}},
            "InvokeStrategy": {"StrategyType": "execution", "ExecutionStrategy": {"ExecutorType": "poolmgr"}},
            "functionTimeout": 5 if name == "slow" else 60,
            "idletimeout": 3600,
            "requestsPerPod": 100,
        }
        yield resource("Function", name, spec)


def trigger(name: str, function: str, **spec: object) -> Json:
    """As the CLI writes it, with both kinds of path."""
    reference = {"type": "name", "name": function}
    return resource("HTTPTrigger", name, {"functionref": reference, "relativeurl": "", "prefix": "", **spec})


def add_seeded_trigger(made: Cases, random: Random, name: str, has_cors: bool) -> None:
    """Its path begins with its name, so that no other trigger matches its requests."""
    is_prefix = random.random() < 0.5
    # Most prefixes have no variable.
    choices = list(SEGMENTS)[:2] if is_prefix and random.random() < 0.7 else list(SEGMENTS)
    segments = random.choices(choices, k=random.randint(0, 2))
    end = random.choice(("", "", "/"))
    template = "".join(f"/{each}".replace("NAME", f"myVar{at}") for at, each in enumerate(segments))
    methods = random.sample(METHODS, random.randint(1, 4))
    spec: Json = {"prefix" if is_prefix else "relativeurl": f"/{name}{template}{end}", "methods": methods}
    if is_prefix:
        spec["keepPrefix"] = random.random() < 0.4
    if random.random() < 0.2:
        spec["host"] = "shop.test"
    policy = random.choice((*POLICIES, None, None, None))
    if policy and has_cors:
        spec["corsConfig"] = policy
    made.objects.append(trigger(name, random.choice(FUNCTIONS), **spec))

    def sometimes(chance: float, options: tuple[str, ...], otherwise: str = "") -> str:
        return random.choice(options) if random.random() < chance else otherwise

    for _ in range(REQUESTS_PER_TRIGGER):
        path = f"/{name}" + "".join(f"/{random.choice(SEGMENTS[each])}" for each in segments)
        path += sometimes(0.9, (end,)) + sometimes(0.6 if is_prefix else 0.15, SUFFIXES)
        method = sometimes(0.15, METHODS, random.choice(methods))
        headers = random.choice(HEADERS) if random.random() < 0.6 else ()
        framing, body = random.choice(BODIES) if random.random() < 0.4 else BODIES[0]
        if random.random() < 0.4:
            headers += (("Origin", random.choice(ORIGINS)),)
            if random.random() < 0.4:
                headers += (("Access-Control-Request-Method", method), ("Access-Control-Request-Headers", "x-c"))
                method = "OPTIONS"
        host = sometimes(0.9 if "host" in spec else 0.2, HOSTS, "any.test")
        made.public.append(Request(path + sometimes(0.4, QUERIES), method, host, headers + framing, body))


def add_overlapping_triggers(made: Cases, random: Random) -> None:
    shapes = [("prefix", ""), ("prefix", "/a"), ("prefix", "/a/"), ("prefix", "/a/b")]
    shapes += [("relativeurl", "/a/b"), ("relativeurl", "/a/{x}"), ("relativeurl", "/{x}/b")]
    for group in range(10):
        for function, (kind, path) in zip(FUNCTIONS, random.sample(shapes, len(FUNCTIONS))):
            spec = {kind: f"/overlap{group}{path}", "host": random.choice(("", "", "shop.test")), "methods": ["GET"]}
            made.objects.append(trigger(f"overlap{group}-{function}", function, **spec))
        for path in ("", "/a", "/a/", "/a/b", "/a/c", "/c/b", "/a/b/c"):
            made.public += [Request(f"/overlap{group}{path}", host=host) for host in ("shop.test", "any.test")]


def own_paths() -> Iterator[Request]:
    preflight = (("Origin", "https://app.test"), ("Access-Control-Request-Method", "GET"))
    for path in ("/", "/router-healthz", "/readyz", "/_version", "/auth/login", "/none", "/orphan", "/old-field"):
        yield from (Request(path, method) for method in ("GET", "HEAD", "PUT"))
        yield Request(path, "OPTIONS", headers=preflight)
    yield Request("/fission-function/one")
    yield Request("*", "OPTIONS")


def unusual_requests() -> Iterator[Request]:
    get = Request("/all")
    post = Request("/all", "POST")
    empty_body = "0\r\n\r\n"
    yield from (replace(get, host=host) for host in (None, "a b", "a/b"))
    yield from (replace(get, version="HTTP/1.0", host=host) for host in (None, "any.test"))
    yield replace(get, version="HTTP/1.0", headers=(("Connection", "keep-alive"),))
    yield replace(get, headers=(("Host", "again.test"),))
    yield from (Request(target) for target in ("/all/%zz", "/all/100%", "http://shop.test/all/x?y", "/all/specialize"))
    yield from (replace(get, method=method) for method in ("PURGE", "get"))
    yield replace(get, headers=(("X-Folded", "a\r\n b"),))
    yield replace(get, headers=(("X-Spaced ", "a"),))
    yield replace(get, headers=(("X-Large", "a" * 20_000),))
    yield replace(get, headers=(("X-Fission-Invoke-Mode", "async"),))
    yield replace(get, headers=(("Connection", "Upgrade"), ("Upgrade", "h2c")))
    yield Request("/all?tunnel", headers=(("Connection", "Upgrade"), ("Upgrade", "websocket")))
    yield replace(post, headers=(("Expect", "100-continue"), ("Content-Length", "1")), body="a")
    yield replace(post, headers=(("Expect", "more"),))
    yield replace(post, headers=(("Content-Length", "1"), ("Content-Length", "1")), body="a")
    yield replace(post, headers=(("Content-Length", "1"), ("Content-Length", "2")), body="ab")
    yield replace(post, headers=(("Content-Length", "x"),))
    yield replace(post, headers=(CHUNKED, ("Content-Length", "5")), body=empty_body)
    yield replace(post, headers=(CHUNKED, ("Trailer", "X-Sum")), body="1\r\na\r\n0\r\nX-Sum: 7\r\n\r\n")
    for coding in ("gzip, chunked", "gzip", "identity"):
        yield replace(post, headers=(("Transfer-Encoding", coding),), body=empty_body)


def unusual_responses() -> Iterator[Request]:
    def sized(headers: str = "", body: str = "ok", status: str = "200 OK") -> str:
        return f"HTTP/1.1 {status}\r\n{headers}Content-Length: {len(body.encode())}\r\n\r\n{body}"

    def chunked(headers: str, end: str) -> str:
        return f"HTTP/1.1 200 OK\r\n{headers}Content-Type: a/b\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n{end}"

    replies = [sized(status=status) for status in ("201 Created", "404 Not Found", "500 Oops", "599 Odd")]
    replies += [
        sized(body=body) for body in ("", "<html>", "<?xml ", "{}", "%PDF-", "\x00", "GIF89a", "BMx", "OggS\x00")
    ]
    replies += [
        "HTTP/1.1 204 No Content\r\n\r\n",
        'HTTP/1.1 304 Not Modified\r\nEtag: "a"\r\nContent-Type: a/b\r\nContent-Length: 2\r\n\r\n',
        "HTTP/1.0 200 OK\r\nContent-Type: a/b\r\n\r\nok",
        "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + sized(),
        sized("Location: /x\r\n", status="302 Found"),
        sized("Set-Cookie: a=1\r\nSet-Cookie: b=2\r\n"),
        sized("Vary: Accept\r\nX-Content-Type-Options: own\r\nX-Fission-Request-Id: own\r\n"),
        sized("Connection: X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nProxy-Authenticate: x\r\n"),
        sized("X-Spaced : a\r\nX-Folded: b\r\n c\r\n"),
        sized("Content-Encoding: br\r\n"),
        sized() + "more",
        chunked("", "0\r\n\r\n"),
        chunked("Trailer: X-A\r\n", "0\r\nX-A: 1\r\nX-B: 2\r\n\r\n"),
        chunked("", "0\r\nX-B: 2\r\n\r\n"),
        "nonsense\r\n\r\n",
        sized("Content-Length: 3\r\n"),
    ]
    for reply in replies:
        # The probe then closes, so the reply must say so.
        reply = reply if "1.0" in reply else "\r\nConnection: close\r\n\r\n".join(split_last_head(reply))
        yield from (Request(f"/all?close&raw={quote(reply)}", method) for method in ("GET", "HEAD"))


def split_last_head(reply: str) -> tuple[str, str]:
    end = reply.index("\r\n\r\n", max(reply.rfind("HTTP/1.1"), 0))
    return reply[:end], reply[end + 4 :]


def failures() -> Iterator[Request]:
    yield Request("/all?hang_up", "POST")
    yield Request("/slow?hold=never")
    yield Request("/broken")
