"""The pod network: a namespace for each pod, joined by a veth pair to the node's, which has no way out."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from addresses import Addresses

# From the range that is reserved for tests of networks.
NODE, PODS, SERVICES = "198.18.0.1", "198.18.64.0/18", "198.19.0.0/20"


def run(*command: str, given: str = "") -> str:
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True).stdout


def set_up_node() -> Addresses:
    """The process must have new network and mount namespaces: everything here changes only those."""
    if run("ip", "-oneline", "address"):
        sys.exit("this network namespace is in use: the cluster needs a new one")
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    # A Service's address needs a route before its destination can be rewritten.
    commands = f"""link set lo up
        link add node up type bridge
        address add {NODE}/32 dev node
        route add {SERVICES} dev node src {NODE}"""
    run("ip", "-batch", "-", given=commands)
    return Addresses(NODE, SERVICES, PODS)


def namespace_of(address: str) -> str:
    """Also the name of the node's end of the veth pair."""
    return "pod-" + "-".join(address.split(".")[2:])


def add_pod(address: str) -> None:
    name = namespace_of(address)
    outside = f"""netns add {name}
        link add {name} up type veth peer name eth0 netns {name}
        route add {address}/32 dev {name} src {NODE}"""
    inside = f"""link set lo up
        link set eth0 up
        address add {address}/32 dev eth0
        route add default via {NODE} dev eth0 onlink"""
    run("ip", "-batch", "-", given=outside)
    run("ip", "-netns", name, "-batch", "-", given=inside)


def remove_pod(address: str) -> None:
    name = namespace_of(address)
    run("ip", "-batch", "-", given=f"link delete {name}\nnetns delete {name}")
