"""Runs a cluster with the isolated node, until standard input closes. tests/interop/cluster.py starts it."""

from __future__ import annotations

import argparse
from pathlib import Path

from control_plane import CONTROLLERS, Options
from node.machine import Machine
from serving import Setup, serve

from . import images, network
from .containers import Containers

# Fission's chart has a Job and a volume claim, and its router reads EndpointSlices.
MORE_CONTROLLERS = "endpoint,endpointslice,job,disruption,persistentvolume-binder,pvc-protection,pv-protection"

parser = argparse.ArgumentParser(description=__doc__)
for flag in ("--dir", "--tapline", "--fission", "--environments"):
    parser.add_argument(flag, type=Path, required=True)
arguments = parser.parse_args()


def runtime(machine: Machine) -> Containers:
    return Containers(machine, images.catalog(arguments.tapline, arguments.fission, arguments.environments))


# Its builder manager lacks the rights that OwnerReferencesPermissionEnforcement asks for.
options = Options(controllers=f"{CONTROLLERS},{MORE_CONTROLLERS}", admission_plugins="")
serve(Setup(arguments.dir, None, network.set_up_node(), runtime, options), until_stdin_closes=True)
