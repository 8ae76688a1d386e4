"""A pod's volumes, each as a folder. They are filled once, when the pod starts."""

from __future__ import annotations

from pathlib import Path

from api import Api, Json, Refused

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
                (root / name).write_bytes(content)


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
    entries = read_data(api, pod, PLURALS[kind], details)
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
