"""Fission's router and Tapline's executor get the same triggers, and the Ingresses and HTTPRoutes are compared."""

from __future__ import annotations

import copy

import releases
from cluster import Json, until
from suite import InteropTest, for_each_release

EDGE = {"parentRefs": [{"namespace": "edge", "name": "public", "sectionName": "https", "port": 443}, {"name": "near"}]}
GATEWAY = {"provider": "gateway", "gateway": EDGE}
TRIGGERS: dict[str, Json] = {
    "route-prefix": {
        "prefix": "/shop",
        "routeConfig": GATEWAY | {"path": "/shop/public", "hostnames": ["*", "*.a.test"], "annotations": {"a": "1"}},
    },
    "route-default": {"relativeurl": "/hello", "routeConfig": GATEWAY},
    "route-template": {"relativeurl": "/orders/{id}", "routeConfig": GATEWAY | {"path": "/orders"}},
    "route-host": {"prefix": "/site", "host": "b.test", "routeConfig": GATEWAY | {"path": "/site"}},
    "route-overrides": {"prefix": "/new", "createingress": True, "routeConfig": GATEWAY | {"path": "/new"}},
    "ingress-tls": {
        "relativeurl": "/safe",
        "routeConfig": {"provider": "ingress", "hostnames": ["a.test"], "tls": "cert", "annotations": {"a": "1"}},
    },
    "ingress-older-field": {
        "prefix": "/old",
        "ingressconfig": {"host": "c.test", "path": "/old/public"},
        "routeConfig": {"provider": "ingress"},
    },
    "ingress-hosts": {"prefix": "/two", "routeConfig": {"provider": "ingress", "hostnames": ["a.test", "b.test"]}},
    "ingress-template": {"relativeurl": "/users/{id}", "routeConfig": {"provider": "ingress"}},
}
# Each difference is one that docs/migration.md lists, as what Fission has and what Tapline has. Besides these,
# Tapline's HTTPRoutes match the trigger's method.
DIFFERENCES: dict[str, Json] = {
    "route-default": {"path": ("PathPrefix /", "Exact /hello")},
    "route-template": {"path": ("PathPrefix /orders", "RegularExpression ^/orders/[^/]+$")},
    "route-host": {"hosts": ([], ["b.test"])},
    "ingress-tls": {"path": ("ImplementationSpecific /safe", "Exact /safe")},
    "ingress-older-field": {"path": ("ImplementationSpecific /old/public", "Prefix /old/public")},
    "ingress-hosts": {
        "path": ("ImplementationSpecific /two", "Prefix /two"),
        "hosts": (["a.test"], ["a.test", "b.test"]),
    },
    "ingress-template": {"path": ("ImplementationSpecific /users/{id}", "ImplementationSpecific /users/[^/]+$")},
}


def trigger(name: str, spec: Json) -> Json:
    usual = {"relativeurl": "", "methods": ["GET"], "functionref": {"type": "name", "name": "hello"}}
    return {"apiVersion": "fission.io/v1", "kind": "HTTPTrigger", "metadata": {"name": name}, "spec": usual | spec}


def summary(made: Json) -> Json:
    """All of the object but its name and Tapline's own metadata. The parts that may differ have keys of their own."""
    spec = copy.deepcopy(made["spec"])
    found = {"kind": made["kind"], "rest": spec}
    for part in ("labels", "annotations"):
        entries = made["metadata"].get(part, {}).items()
        found[part] = {name: value for name, value in entries if not name.startswith("tapline.io/")}
    if made["kind"] == "HTTPRoute":
        [rule] = spec["rules"]
        [match] = rule["matches"]
        path = "{type} {value}".format(**match.pop("path"))
        service = rule["backendRefs"][0].pop("name")
        found |= {"hosts": spec.pop("hostnames", []), "method": match.pop("method", None)}
    else:
        rules = spec.pop("rules")
        [entry] = rules[0]["http"]["paths"]
        path = "{pathType} {path}".format(**entry)
        service = entry["backend"]["service"].pop("name")
        found |= {"hosts": [rule.get("host") for rule in rules], "backend": entry["backend"]}
    return found | {"path": path, "service": service}


@for_each_release
class RouteConfig(InteropTest):
    release_names = ("main",)

    @classmethod
    def set_up_cluster(cls) -> None:
        definition = releases.folder_in("TAPLINE_TEST_GATEWAY_CRDS") / "gateway.networking.k8s.io_httproutes.yaml"
        cls.cluster.kubectl("create", "--validate=false", "--filename", definition)
        cls.cluster.install_fission({"gatewayAPI": {"enabled": True}})
        cls.cluster.install_tapline({"gatewayAPI": {"enabled": True}, "ingresses": {"enabled": True}})

    def made(self, labels: str, kinds: dict[str, str]) -> dict[str, Json]:
        """Waits until each trigger has one object, of the kind that it should have."""

        def complete() -> dict[str, Json] | None:
            objects = self.cluster.get("ingresses,httproutes", "fission", labels)
            found = {each["metadata"]["labels"]["triggerName"]: summary(each) for each in objects}
            has_kinds = {name: each["kind"] for name, each in found.items()} == kinds
            return found if has_kinds and len(objects) == len(kinds) else None

        return until(f"the objects with {labels}", complete, seconds=30)

    def test_the_objects_differ_only_as_the_manual_says(self) -> None:
        self.cluster.apply(*(trigger(name, spec) for name, spec in TRIGGERS.items()))
        kinds = {name: "HTTPRoute" if name.startswith("route-") else "Ingress" for name in TRIGGERS}
        theirs = self.made("triggerName,!tapline.io/instance", kinds)
        ours = self.made("tapline.io/instance", kinds)
        for name, kind in kinds.items():
            with self.subTest(name):
                pairs = {part: (value, ours[name][part]) for part, value in theirs[name].items()}
                expected = DIFFERENCES.get(name, {}) | {"service": ("router", "tapline-router")}
                if kind == "HTTPRoute":
                    expected["method"] = (None, "GET")
                self.assertEqual({part: pair for part, pair in pairs.items() if pair[0] != pair[1]}, expected)

        self.cluster.apply(
            trigger("route-default", {"relativeurl": "/hello", "routeConfig": {"provider": "ingress"}}),
            trigger("ingress-tls", {"relativeurl": "/safe", "routeConfig": GATEWAY}),
        )
        self.cluster.kubectl("delete", "httptrigger/route-host")
        kinds |= {"route-default": "Ingress", "ingress-tls": "HTTPRoute"}
        del kinds["route-host"]
        self.made("triggerName,!tapline.io/instance", kinds)
        self.made("tapline.io/instance", kinds)
