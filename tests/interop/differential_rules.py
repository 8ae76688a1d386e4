"""What each deliberate difference looks like.

A rule counts only if a row of docs/routing.md names it, in a comment such as `<!-- differential: NAME -->`.
Releases may follow the name, if the difference is not from all of them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from urllib.parse import unquote

from cluster import Json
from differential_wire import Request, Seen
from releases import REPOSITORY

TWO_LENGTHS = "Content-Length: 3\r\nContent-Length: 2"


@dataclass
class Comparison:
    release: str
    request: Request
    # The spec of the only trigger that could match, or nothing.
    trigger: Json
    fission: Seen
    tapline: Seen
    accepted: set[str] = field(default_factory=set)

    def differing(self) -> list[str]:
        names = (self.fission.keys() | self.tapline.keys()) - self.accepted
        return sorted(name for name in names if self.fission.get(name) != self.tapline.get(name))

    def pair(self, name: str) -> tuple[str | None, str | None]:
        return self.fission.get(name), self.tapline.get(name)

    def if_values(self, name: str, fission: str | None, tapline: str | None) -> list[str]:
        """The field, if it has these two values."""
        return [name] if self.pair(name) == (fission, tapline) else []

    def if_statuses(self, fission: str, tapline: str) -> list[str]:
        """Every field, if the statuses are these. Nothing else is expected to be alike then."""
        return self.differing() if self.pair("status") == (fission, tapline) else []

    def accept(self, rule: Rule) -> bool:
        """Whether the rule accounts for any difference that was left."""
        explained = set(rule(self)).intersection(self.differing())
        self.accepted |= explained
        return bool(explained)

    def __str__(self) -> str:
        lines = [
            f"    {name}: {self.fission.get(name)!r:.200} | {self.tapline.get(name)!r:.200}"
            for name in self.differing()
        ]
        return "\n".join([f"{self.request.encode()!r:.400}", "    Fission | Tapline", *lines])


# Gives the names of the fields that may differ.
Rule = Callable[[Comparison], Iterable[str]]
RULES: dict[str, Rule] = {}


def rule(function: Rule) -> Rule:
    RULES[function.__name__] = function
    return function


def listed_rules(release: str) -> dict[str, Rule]:
    page = (REPOSITORY / "docs/routing.md").read_text()
    marks = [mark.split() for mark in re.findall(r"^\|.*<!-- differential: (.*?) -->", page, re.MULTILINE)]
    listed = {name: RULES[name] for name, *releases in marks if release in releases or not releases}
    return {name: listed[name] for name in RULES if name in listed}


# Routes


@rule
def overlapping_triggers(it: Comparison) -> Iterable[str]:
    if it.request.path.startswith("/overlap") and it.fission.get("function") != it.tapline.get("function"):
        yield from it.if_statuses("200", "200")


@rule
def unclean_path(it: Comparison) -> Iterable[str]:
    if re.search(r"//|/\.\.?(/|$)", unquote(it.request.path)) and it.request.path.startswith("/"):
        yield from it.if_statuses(it.fission["status"], "301")


@rule
def host(it: Comparison) -> Iterable[str]:
    sent = it.request.host or ""
    if sent != it.trigger.get("host") == sent.lower().partition(":")[0] and it.tapline["status"] != "404":
        yield from it.if_statuses("404", it.tapline["status"])


@rule
def load_endpoint(it: Comparison) -> Iterable[str]:
    return it.if_statuses("200", "404") if it.request.path.endswith("/specialize") else []


@rule
def method_case(it: Comparison) -> Iterable[str]:
    # The 501 is the function's.
    return it.if_statuses("501", "405") if it.request.method.islower() else []


@rule
def wrong_method_body(it: Comparison) -> Iterable[str]:
    if it.pair("status") == ("405", "405") and it.fission.get("header content-length") == "23":
        yield from ("header content-length", "header content-type")
        yield from it.if_values("body", "405 method not allowed\n", "")


@rule
def route_miss(it: Comparison) -> Iterable[str]:
    return it.if_values("header x-fission-route-miss", "1", None)


@rule
def own_paths_head(it: Comparison) -> Iterable[str]:
    if it.request.method == "HEAD" and it.request.path in ("/router-healthz", "/readyz", "/_version"):
        yield from it.if_statuses("405", "200")


@rule
def own_paths(it: Comparison) -> Iterable[str]:
    if it.request.path == "/readyz":
        yield from it.if_statuses("404", {"PUT": "405", "OPTIONS": "403"}.get(it.request.method, "200"))
    elif it.request.path in ("/", "/router-healthz", "/_version") and it.request.method == "OPTIONS":
        yield from it.if_statuses("405", "403")


@rule
def version(it: Comparison) -> Iterable[str]:
    if it.request.path == "/_version" and '"Version":"tapline-' in it.tapline["body"]:
        yield from ("body", "header content-length")


@rule
def control_character(it: Comparison) -> Iterable[str]:
    if any(name.startswith("function header x-fission-params-") and "%0A" in it.tapline[name] for name in it.tapline):
        yield from it.if_statuses("500", "200")


@rule
def plain_options(it: Comparison) -> Iterable[str]:
    if it.request.method == "OPTIONS" and "corsConfig" in it.trigger and "OPTIONS" not in it.trigger["methods"]:
        # Fission goes on to call the function, which fails if a variable has a control character.
        yield from it.if_statuses("500" if "%0A" in it.request.path else "200", "405")


# Failures


@rule
def head_with_two_lengths(it: Comparison) -> Iterable[str]:
    if it.request.method == "HEAD" and TWO_LENGTHS in unquote(it.request.target):
        yield from it.if_statuses("500", "200")


@rule
def broken_connection(it: Comparison) -> Iterable[str]:
    is_invalid = any(sign in unquote(it.request.target) for sign in ("hang_up", "raw=nonsense", TWO_LENGTHS))
    return it.if_statuses("500", "502") if is_invalid else []


@rule
def function_timeout(it: Comparison) -> Iterable[str]:
    return it.if_statuses("500", "504") if "hold=never" in it.request.target else []


@rule
def failed_load(it: Comparison) -> Iterable[str]:
    if it.request.path == "/broken" and "specialization_failed" in it.tapline["body"]:
        yield from ("body", "header content-length", "header content-type", "header x-fission-component")


@rule
def asynchronous_call(it: Comparison) -> Iterable[str]:
    if it.request.header("x-fission-invoke-mode") == "async":
        yield from it.if_statuses("200", "501")


@rule
def malformed_request(it: Comparison) -> Iterable[str]:
    is_closed = it.pair("header connection") == ("close", "close")
    if is_closed and it.fission["status"] == it.tapline["status"] in ("400", "417", "501"):
        yield from (name for name in it.differing() if not name.startswith("function"))


@rule
def folded_header(it: Comparison) -> Iterable[str]:
    return it.if_statuses("200", "400") if any("\n" in value for _, value in it.request.headers) else []


@rule
def unknown_coding(it: Comparison) -> Iterable[str]:
    return it.if_statuses("501", "400") if it.request.header("transfer-encoding") in ("gzip", "identity") else []


# What the function sees


@rule
def other_upgrade(it: Comparison) -> Iterable[str]:
    if it.if_values("function header upgrade", "h2c", None):
        yield from ("function header upgrade", "function header connection")


@rule
def kept_connections(it: Comparison) -> Iterable[str]:
    return it.if_values("function header connection", "close", None)


@rule
def compression(it: Comparison) -> Iterable[str]:
    if it.request.header("accept-encoding") is None:
        yield from it.if_values("function header accept-encoding", "gzip", None)


@rule
def invented_variable(it: Comparison) -> Iterable[str]:
    return it.if_values("function header x-fission-params-invented", "1", None)


@rule
def expect(it: Comparison) -> Iterable[str]:
    return it.if_values("function header expect", "100-continue", None)


@rule
def request_trailers(it: Comparison) -> Iterable[str]:
    return it.if_values("function trailer", "", "X-Sum: 7\r\n")


@rule
def forwarded(it: Comparison) -> Iterable[str]:
    return it.if_values("function header forwarded", "host=[::1]:80;", 'host="[::1]:80";')


@rule
def absolute_target(it: Comparison) -> Iterable[str]:
    target = it.request.target
    return it.if_values("function header x-fission-full-url", target, target.removeprefix("http://shop.test"))


@rule
def traceparent(it: Comparison) -> Iterable[str]:
    fission, tapline = it.pair("function header traceparent")
    # Both keep the trace's id.
    if fission and tapline and tapline == it.request.header("traceparent") and fission[:35] == tapline[:35]:
        yield "function header traceparent"


@rule
def resource_version(it: Comparison) -> Iterable[str]:
    fission, tapline = it.pair("function header x-fission-function-resourceversion")
    if fission and tapline and int(fission) < int(tapline):
        yield "function header x-fission-function-resourceversion"


@rule
def signature(it: Comparison) -> Iterable[str]:
    for name in ("x-fission-auth-signature", "x-fission-auth-timestamp"):
        yield from it.if_values(f"function header {name}", it.request.header(name), None)


# What the caller sees


@rule
def request_id(it: Comparison) -> Iterable[str]:
    sent = it.request.header("x-fission-request-id")
    expected = sent if sent == "mine" else "<uuid>"
    yield from it.if_values("function header x-fission-request-id", sent, expected)
    yield from it.if_values("header x-fission-request-id", None, expected)


@rule
def own_request_id(it: Comparison) -> Iterable[str]:
    return it.if_values("header x-fission-request-id", "own" if it.release == "v1.22" else "<uuid>\nown", "<uuid>")


@rule
def cors_vary(it: Comparison) -> Iterable[str]:
    if "corsConfig" in it.trigger and it.request.header("access-control-request-method"):
        yield from it.if_values("header vary", it.fission.get("header vary"), "Origin, Access-Control-Request-Method")
    if it.fission.get("header access-control-allow-origin") == "*":
        yield from it.if_values("header vary", None, "Origin")


@rule
def security_headers(it: Comparison) -> Iterable[str]:
    yield from it.if_values("header x-content-type-options", None, "nosniff")
    vary = it.fission.get("header vary")
    yield from it.if_values("header vary", vary, f"{vary}\nOrigin" if vary else "Origin")


@rule
def headers_after_interim(it: Comparison) -> Iterable[str]:
    interim = [name for name in it.fission if name.startswith("interim")]
    if interim or it.fission["status"] == "101" or it.request.target == "*":
        yield from (name for name in interim if name in it.tapline and it.tapline[name].strip("[]") in it.fission[name])
        yield from security_headers(it)
        yield from it.if_values("header x-fission-request-id", None, "<uuid>")


@rule
def two_framings(it: Comparison) -> Iterable[str]:
    if it.request.header("transfer-encoding") and it.request.header("content-length"):
        yield from it.if_values("header connection", None, "close")


@rule
def reason_phrase(it: Comparison) -> Iterable[str]:
    if f"raw=HTTP/1.1 {it.fission['status']} {it.tapline['reason']}\r\n" in unquote(it.request.target):
        yield "reason"


@rule
def guessed_type(it: Comparison) -> Iterable[str]:
    yield from it.if_values("header content-type", "image/bmp", "text/plain; charset=utf-8")
    yield from it.if_values("header content-type", "application/ogg", "application/octet-stream")


@rule
def hop_beside_close(it: Comparison) -> Iterable[str]:
    return it.if_values("header x-hop", "1", None)


@rule
def bodiless_response(it: Comparison) -> Iterable[str]:
    if it.fission["status"] == "101":
        yield from it.if_values("header date", None, "<date>")
    if it.request.method == "HEAD":
        yield from it.if_values("header trailer", "X-A", None)
