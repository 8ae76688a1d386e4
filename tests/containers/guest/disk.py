"""The guest's kernel and disk, made of Debian's packages without root, mounts or a chroot."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from api import Json
from control_plane import Failure, run

from . import images, network

RELEASE = "bookworm"
# This kernel has NVMe and ext4 built in, and so needs no initrd.
PACKAGES = (
    "linux-image-cloud-amd64,containerd,runc,containernetworking-plugins,iptables,conntrack,kmod,iproute2,"
    "busybox-static"
)
SIZE = "8G"

CONTAINERD = f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.PAUSE}"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
"""
BRIDGE: Json = {
    "type": "bridge",
    "bridge": "cni0",
    "isDefaultGateway": True,
    "ipMasq": True,
    "hairpinMode": True,
    "ipam": {"type": "host-local", "subnet": network.PODS},
}
KUBELET: Json = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "cgroupfs",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "runtimeRequestTimeout": "10m",
    "port": network.KUBELET_PORT,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [network.DNS_SERVICE],
    "clusterDomain": network.DOMAIN,
    "resolvConf": "",
}
FILES = {
    "etc/containerd/config.toml": CONTAINERD,
    "etc/cni/net.d/bridge.conflist": json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [BRIDGE]}),
    "etc/kubernetes/kubelet.json": json.dumps(KUBELET),
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/resolv.conf": "nameserver 127.0.0.1\n",
    "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
    "etc/group": "root:x:0:\n",
    "etc/machine-id": "0" * 31 + "1\n",
}


def debian(cache: Path) -> Path:
    """Returns a folder with the packages unpacked. Their install scripts are not run."""
    root = cache / "debian"
    stamp = cache / "debian-packages"
    wanted = f"{RELEASE} {PACKAGES}"
    if stamp.exists() and stamp.read_text() == wanted:
        return root
    download = cache / "download"
    options = ("--download-only", "--arch=amd64", "--variant=minbase", f"--include={PACKAGES}")
    run("debootstrap", *options, RELEASE, download)
    shutil.rmtree(root, ignore_errors=True)
    for package in sorted(download.glob("var/cache/apt/archives/*.deb")):
        run("dpkg-deb", "--extract", package, root)
    for modules in (root / "lib/modules").iterdir():
        run("depmod", "--basedir", root, modules.name)
    for program in ("iptables", "ip6tables"):
        for suffix in ("", "-save", "-restore"):
            (root / "usr/sbin" / (program + suffix)).symlink_to("xtables-nft-multi")
    (root / "var/run").rmdir()
    (root / "var/run").symlink_to("/run")
    shutil.rmtree(download)
    stamp.write_text(wanted)
    return root


def kernel(debian_root: Path) -> Path:
    return next(debian_root.glob("boot/vmlinuz-*"))


def make(disk: Path, debian_root: Path, extra_files: dict[str, Path]) -> None:
    """`extra_files` maps paths in the guest to files here."""
    root = disk.with_name("root")
    run("cp", "--archive", "--link", debian_root, root)
    programs = {f"usr/local/bin/{name}": find_program(name) for name in ("kubelet", "kube-proxy")}

    def fresh(path: str) -> Path:
        # Writing through a hard link would change the cache.
        file = root / path
        file.unlink(missing_ok=True)
        file.parent.mkdir(parents=True, exist_ok=True)
        return file

    for path, text in FILES.items():
        fresh(path).write_text(text)
    for path, source in {"init": Path(__file__).with_name("init"), **programs, **extra_files}.items():
        shutil.copy(source, fresh(path))
    run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", root, disk, SIZE)
    shutil.rmtree(root)


def find_program(name: str) -> Path:
    found = shutil.which(name)
    if not found:
        raise Failure(f"not on PATH: {name}")
    return Path(found)
