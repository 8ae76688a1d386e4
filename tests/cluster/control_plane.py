"""etcd, the API server and the controller manager, as ordinary processes on a loopback address."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from addresses import Addresses
from api import UNREACHABLE, Api, Refused, has_condition
from children import Child, Children

TOOLS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "openssl")
API_PORT, ETCD_PORT, ETCD_PEER_PORT = 26443, 26379, 26380
CONTROLLERS = "deployment,replicaset,garbagecollector,namespace,serviceaccount,resourcequota,root-ca-cert-publisher"
START_SECONDS = 180
# A control plane that lives for minutes can trade memory for processor time.
GO_VARIABLES = {"GOGC": "300", "GOMAXPROCS": "2"}
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


@dataclass(frozen=True)
class Options:
    """What a cluster with more than the test node needs."""

    controllers: str = CONTROLLERS
    # Off in most clusters, and on in OpenShift.
    admission_plugins: str = "OwnerReferencesPermissionEnforcement"
    scheduler: bool = False
    # These come last, and so override the usual flags. Paths are relative to the control plane's folder.
    api_server_flags: Sequence[str] = ()
    controller_flags: Sequence[str] = ()
    # Further names for the API server's certificate, such as "IP:10.0.2.2".
    server_names: Sequence[str] = ()


class Failure(Exception):
    pass


def run(*command: str | Path, folder: Path | None = None) -> None:
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Failure(f"{command[0]} failed: {done.stderr}")


class ControlPlane:
    def __init__(self, folder: Path, addresses: Addresses, children: Children, options: Options | None = None) -> None:
        self._options = options or Options()
        if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
            raise Failure(f"not on PATH: {', '.join(missing)}")
        self.kubeconfig = folder / "kubeconfig"
        self._folder = folder / "control-plane"
        self._addresses = addresses
        self._children = children
        self._running: dict[str, Child] = {}
        self._folder.mkdir(mode=0o700)
        self._make_keys()
        self.api = Api(addresses.control_plane, API_PORT, self._folder / "ca.crt", secrets.token_hex())
        (self._folder / "tokens.csv").write_text(f"{self.api.token},admin,admin,system:masters\n")
        (self._folder / "audit-policy.json").write_text(json.dumps(AUDIT_POLICY))
        self.api.write_kubeconfig(self.kubeconfig, self.api.token)

    def start(self, crds: Path | None) -> None:
        self._start_etcd()
        self.start_api_server()
        if crds:
            kubectl = ("kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self._folder / 'cache'}")
            run(*kubectl, "create", "--validate=false", "--filename", crds)
            self._wait(self._are_definitions_established)
        self._start_controllers()
        if self._options.scheduler:
            self._start("kube-scheduler", f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        self._wait(lambda: self._answers("/api/v1/namespaces/default/serviceaccounts/default"))

    def check(self) -> None:
        for program, child in self._running.items():
            if child.ended.is_set():
                last_lines = (self._folder / f"{program}.log").read_text(errors="replace").splitlines()[-10:]
                raise Failure("\n".join([f"{program} ended with {child.exit_code}:", *last_lines]))

    def start_api_server(self) -> None:
        if "kube-apiserver" in self._running:
            return
        host = self._addresses.control_plane
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://{host}:{ETCD_PORT}",
            f"--bind-address={host}",
            f"--advertise-address={host}",
            f"--secure-port={API_PORT}",
            f"--service-cluster-ip-range={self._addresses.services}",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            f"--enable-admission-plugins={self._options.admission_plugins}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            "--enable-priority-and-fairness=false",
            "--profiling=false",
            *self._options.api_server_flags,
        )
        self._wait(lambda: self._answers("/readyz"))

    def stop_api_server(self) -> None:
        if server := self._running.pop("kube-apiserver", None):
            server.kill()

    def _start_etcd(self) -> None:
        clients, peers = (f"http://{self._addresses.control_plane}:{port}" for port in (ETCD_PORT, ETCD_PEER_PORT))
        self._start(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        )

    def _start_controllers(self) -> None:
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={self._options.controllers}",
            "--root-ca-file=ca.crt",
            "--leader-elect=false",
            "--secure-port=0",
            *self._options.controller_flags,
        )

    def _start(self, program: str, *flags: str) -> None:
        variables = {"PATH": os.environ["PATH"], **GO_VARIABLES}
        log = self._folder / f"{program}.log"
        self._running[program] = self._children.start([program, *flags], log, variables, self._folder)

    def _make_keys(self) -> None:
        def openssl(arguments: str) -> None:
            run("openssl", *arguments.split(), folder=self._folder)

        for name in ("ca", "server", "accounts"):
            openssl(f"ecparam -name prime256v1 -genkey -noout -out {name}.key")
        openssl("req -x509 -days 365 -subj /CN=test-cluster -key ca.key -out ca.crt -addext keyUsage=keyCertSign")
        openssl("req -new -subj /CN=kube-apiserver -key server.key -out server.csr")
        names = ",".join([f"IP:{self._addresses.control_plane}", *self._options.server_names])
        extensions = f"subjectAltName={names}\nauthorityKeyIdentifier=keyid\n"
        (self._folder / "server.ext").write_text(extensions)
        openssl(
            "x509 -req -days 365 -in server.csr -CA ca.crt -CAkey ca.key -set_serial 1"
            " -extfile server.ext -out server.crt"
        )

    def _answers(self, path: str) -> bool:
        try:
            self.api.open("GET", path).close()
        except (Refused, *UNREACHABLE):
            return False
        return True

    def _are_definitions_established(self) -> bool:
        """`kubectl wait` would fail on a new definition, whose conditions are still null."""
        # `Api.call` would wait for ever for an API server that has died.
        try:
            with self.api.open("GET", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions") as response:
                return all(has_condition(each, "Established") for each in json.load(response)["items"])
        except (Refused, *UNREACHABLE):
            return False

    def _wait(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise Failure(f"the control plane is not ready after {START_SECONDS} s: see {self._folder}")
            time.sleep(0.2)
