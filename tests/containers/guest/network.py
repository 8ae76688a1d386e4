"""The guest's addresses, and the cluster's DNS. `init` repeats those that it needs."""

from __future__ import annotations

import os
import signal
import threading
from pathlib import Path

from api import Api, Json, uid
from children import Children

LOOPBACK = "127.0.0.1"
# QEMU passes what the guest sends to this address on to the machine's loopback.
LOOPBACK_FROM_GUEST = "10.0.2.2"
PODS = "10.244.0.0/24"
SERVICES = "10.96.0.0/16"
API_SERVICE = "10.96.0.1"
DNS_SERVICE = "10.96.0.10"
DOMAIN = "cluster.local"
DNS_PORT = 26053
KUBELET_PORT = 26250


class Dns:
    """dnsmasq, with no upstream, behind the DNS Service. It knows the names of headless Services."""

    def __init__(self, folder: Path, children: Children) -> None:
        self._hosts = folder / "hosts"
        self._hosts.touch()
        self._slices: dict[str, Json] = {}
        self._log = folder / "dnsmasq.log"
        command = [
            "dnsmasq",
            # Unlike --keep-in-foreground, this also keeps the user, who can read the hosts file.
            "--no-daemon",
            "--conf-file=/dev/null",
            "--no-resolv",
            "--no-hosts",
            "--bind-interfaces",
            f"--listen-address={LOOPBACK}",
            f"--port={DNS_PORT}",
            f"--local=/{DOMAIN}/",
            f"--addn-hosts={self._hosts}",
        ]
        self._server = children.start(command, self._log, {"PATH": os.environ["PATH"]})

    def serve(self, api: Api) -> None:
        port = {"name": "dns", "protocol": "UDP"}
        service = {"metadata": {"name": "dns"}, "spec": {"clusterIP": DNS_SERVICE, "ports": [port | {"port": 53}]}}
        api.call("POST", "/api/v1/namespaces/kube-system/services", service)
        endpoints = {
            "metadata": {"name": "dns", "labels": {"kubernetes.io/service-name": "dns"}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [LOOPBACK_FROM_GUEST]}],
            "ports": [port | {"port": DNS_PORT}],
        }
        api.call("POST", "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices", endpoints)
        arguments = ("/apis/discovery.k8s.io/v1/endpointslices", self._changed, self._gone)
        threading.Thread(target=api.watch, args=arguments, daemon=True).start()

    def _changed(self, endpoints: Json) -> None:
        if "service.kubernetes.io/headless" in endpoints["metadata"].get("labels", {}):
            self._slices[uid(endpoints)] = endpoints
            self._publish()

    def _gone(self, endpoints: Json) -> None:
        if self._slices.pop(uid(endpoints), None):
            self._publish()

    def _publish(self) -> None:
        lines = []
        for endpoints in self._slices.values():
            meta = endpoints["metadata"]
            name = f"{meta['labels']['kubernetes.io/service-name']}.{meta['namespace']}.svc.{DOMAIN}"
            ready = (each for each in endpoints["endpoints"] or [] if each["conditions"]["ready"])
            lines += [f"{each['addresses'][0]} {name}\n" for each in ready]
        draft = self._hosts.with_suffix(".new")
        draft.write_text("".join(lines))
        draft.replace(self._hosts)
        os.kill(self._server.pid, signal.SIGHUP)
