"""A pod's volumes, each as a folder. They are filled once, when the pod starts."""

from __future__ import annotations

from pathlib import Path

from api import Api, Json, Refused

from .machine import CannotStart
from .sources import entry, read_data, read_field, unusable

PLURALS = {"secret": "secrets", "configMap": "configmaps"}


def fill(api: Api, pod: Json, folder: Path, claims: Path) -> None:
    """A claim's folder is in `claims`, and outlasts the pod."""
    for volume in pod["spec"].get("volumes", []):
        root = folder / volume["name"]
        if "persistentVolumeClaim" in volume and not root.exists():
            claim = claims / pod["metadata"]["namespace"] / volume["persistentVolumeClaim"]["claimName"]
            claim.mkdir(parents=True, exist_ok=True)
            folder.mkdir(parents=True, exist_ok=True)
            root.symlink_to(claim)
        root.mkdir(parents=True, exist_ok=True)
        for source in volume["projected"]["sources"] if "projected" in volume else [volume]:
            for name, content in files(api, pod, source).items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).unlink(missing_ok=True)
                (root / name).write_bytes(content)
                (root / name).chmod(default_mode(volume))


def default_mode(volume: Json) -> int:
    [details] = (details for kind, details in volume.items() if kind != "name")
    return int(details.get("defaultMode", 0o644))


def link_below(parent: str, mounts: dict[str, Path], folder: Path) -> None:
    """Makes `folder` stand for `parent`, which is no volume itself, with a link to each volume mounted below it."""
    for path, volume in sorted(mounts.items()):
        if path.startswith(f"{parent}/"):
            link = folder / path.removeprefix(f"{parent}/")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(volume)


def files(api: Api, pod: Json, source: Json) -> dict[str, bytes]:
    [(kind, details)] = ((kind, details) for kind, details in source.items() if kind != "name")
    if kind in ("emptyDir", "persistentVolumeClaim"):
        return {}
    if kind == "downwardAPI":
        return {item["path"]: read_field(pod, item).encode() for item in details.get("items", [])}
    if kind == "serviceAccountToken":
        return {details["path"]: request_token(api, pod, details).encode()}
    if kind not in PLURALS:
        raise unusable(f"the test node has no {kind} volumes")
    try:
        entries = read_data(api, pod, PLURALS[kind], details)
    except CannotStart as missing:
        # A kubelet keeps trying to mount the volume, and gives the cause only in an Event.
        raise CannotStart("ContainerCreating", "") from missing
    if "items" not in details:
        return entries
    chosen = {item["path"]: entry(entries, item["key"], details) for item in details["items"]}
    return {name: content for name, content in chosen.items() if content is not None}


def request_token(api: Api, pod: Json, details: Json) -> str:
    meta, account = pod["metadata"], pod["spec"]["serviceAccountName"]
    spec = {
        "audiences": [details["audience"]] if "audience" in details else [],
        "expirationSeconds": details["expirationSeconds"],
        "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"]},
    }
    path = f"/api/v1/namespaces/{meta['namespace']}/serviceaccounts/{account}/token"
    try:
        return str(api.call("POST", path, {"spec": spec})["status"]["token"])
    except Refused as refusal:
        raise unusable(f"no token for {account}: {refusal}") from refusal
