"""Services, as nftables rules made from EndpointSlices. The rules also note each connection that a pod opens."""

from __future__ import annotations

import threading

from api import Api, Json, uid
from node.machine import in_background

from .network import SERVICES, run

TABLE = f"""table ip cluster {{
    set connections {{ type ipv4_addr . ipv4_addr . inet_service; flags dynamic; }}
    chain services {{}}
    chain arriving {{ type nat hook prerouting priority -100; jump services; }}
    chain leaving {{ type nat hook output priority -100; jump services; }}
    chain note {{
        ip daddr {SERVICES} meta l4proto tcp reject with tcp reset
        tcp flags & (syn | ack) == syn add @connections {{ ip saddr . ip daddr . tcp dport }}
    }}
    chain between_pods {{ type filter hook forward priority 0; jump note; }}
    chain to_node {{ type filter hook input priority 0; iifname "pod-*" jump note; }}
    chain from_node {{ type filter hook output priority 0; oifname != "lo" jump note; }}
}}"""


class Services:
    def __init__(self, api: Api) -> None:
        self._services: dict[str, Json] = {}
        self._slices: dict[str, Json] = {}
        self._changed = threading.Event()
        run("nft", "-f", "-", given=TABLE)
        self._follow(api, "/api/v1/services", self._services)
        self._follow(api, "/apis/discovery.k8s.io/v1/endpointslices", self._slices)
        in_background(self._keep_rules)

    def addresses(self, name: str, namespace: str) -> list[str]:
        """What the Service's name resolves to."""
        for service in list(self._services.values()):
            if (service["metadata"]["name"], service["metadata"]["namespace"]) == (name, namespace):
                if (address := service["spec"].get("clusterIP", "None")) != "None":
                    return [address]
                return [address for each in self._slices_of(service) for address in ready(each)]
        return []

    def _follow(self, api: Api, path: str, known: dict[str, Json]) -> None:
        def changed(item: Json) -> None:
            known[uid(item)] = item
            self._changed.set()

        def gone(item: Json) -> None:
            known.pop(uid(item), None)
            self._changed.set()

        in_background(api.watch, path, changed, gone)

    def _slices_of(self, service: Json) -> list[Json]:
        meta = service["metadata"]
        return [
            each
            for each in list(self._slices.values())
            if each["metadata"]["namespace"] == meta["namespace"]
            and each["metadata"].get("labels", {}).get("kubernetes.io/service-name") == meta["name"]
        ]

    def _keep_rules(self) -> None:
        applied: list[str] = []
        while self._changed.wait():
            self._changed.clear()
            rules = [rule for service in list(self._services.values()) for rule in self._rules(service)]
            if rules != applied:
                commands = ["flush chain ip cluster services", *(f"add rule ip cluster services {r}" for r in rules)]
                run("nft", "-f", "-", given="\n".join(commands))
                applied = rules

    def _rules(self, service: Json) -> list[str]:
        """New connections go to the endpoints in turn."""
        own_address = service["spec"].get("clusterIP", "None")
        rules = []
        for port in service["spec"].get("ports", []) if own_address != "None" else []:
            targets = [
                f"{address}:{target['port']}"
                for each in self._slices_of(service)
                for target in each.get("ports") or []
                if target.get("name", "") == port.get("name", "")
                for address in ready(each)
            ]
            for place, target in enumerate(targets):
                turn = f"numgen inc mod {len(targets) - place} == 0"
                rules.append(f"ip daddr {own_address} tcp dport {port['port']} {turn} dnat to {target}")
        return rules


def ready(endpoint_slice: Json) -> list[str]:
    return [each["addresses"][0] for each in endpoint_slice.get("endpoints") or [] if each["conditions"].get("ready")]
