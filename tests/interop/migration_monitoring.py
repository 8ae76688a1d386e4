"""A real Prometheus for Fission's canary controller. It scrapes what Fission's ServiceMonitor of routers selects."""

from __future__ import annotations

import json
import subprocess
from contextlib import ExitStack

from cluster import Cluster, Json
from migration_watch import Watch, repeat
from policies import NODE, labels_of, selects

ADDRESS = f"{NODE}:9090"
GROUP = "monitoring.coreos.com"
DEFINITION: Json = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"servicemonitors.{GROUP}"},
    "spec": {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


def start_prometheus(undo: ExitStack, cluster: Cluster) -> None:
    cluster.apply(DEFINITION)
    cluster.wait_for_definitions()
    monitors = Watch(undo, cluster, f"/apis/{GROUP}/v1/servicemonitors")
    # A slice has the labels of its Service.
    slices = Watch(undo, cluster, "/apis/discovery.k8s.io/v1/namespaces/fission/endpointslices")
    folder = cluster.folder / "prometheus"
    folder.mkdir()

    def write_targets() -> None:
        groups = [
            {
                "labels": {"service": labels_of(each)["kubernetes.io/service-name"]},
                "targets": [f"{end['addresses'][0]}:{port['targetPort']}" for end in each.get("endpoints") or []],
            }
            for monitor in monitors.objects()
            if monitor["metadata"]["name"] == "router-monitor"
            for port in monitor["spec"]["endpoints"]
            for each in slices.objects()
            if selects(monitor["spec"]["selector"], labels_of(each))
        ]
        (folder / "next").write_text(json.dumps(groups))
        (folder / "next").rename(folder / "targets.json")

    repeat(undo, 1, write_targets)
    job = {"job_name": "routers", "scrape_interval": "1s", "file_sd_configs": [{"files": ["targets.json"]}]}
    (folder / "config.yml").write_text(json.dumps({"scrape_configs": [job]}))
    command = ["prometheus", "--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address={ADDRESS}"]
    log = undo.enter_context((folder / "log").open("w"))
    undo.callback(undo.enter_context(subprocess.Popen(command, cwd=folder, stderr=log)).kill)
