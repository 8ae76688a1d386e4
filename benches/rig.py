"""Starts proxies on core 1, and functions and load on core 0."""

import base64
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

BINARY = Path(os.environ.get("TAPLINE", "target/release/tapline")).resolve()
SLOW_FUNCTION = f"exec {sys.executable} -B {Path(__file__).resolve().with_name('slow_function.py')}"
SECONDS = 1
SOURCE = "main = lambda: 'hello'"
# What Tapline adds to each request and response, so that the peers move about as many bytes.
TO_FUNCTION = {
    **{f"X-Fission-Function-{name}": "0" * 12 for name in ("Uid", "Name", "Namespace", "Resourceversion")},
    **dict.fromkeys(("X-Fission-Full-Url", "Forwarded", "X-Forwarded-Host", "X-Forwarded-For"), "0" * 20),
    "X-Fission-Request-Id": "0" * 36,
    "Traceparent": "0" * 55,
}
TO_CALLER = {"X-Fission-Request-Id": "0" * 36, "X-Content-Type-Options": "nosniff", "Vary": "Origin"}

Json = dict[str, Any]


@dataclass
class Service:
    pid: int
    port: int

    def memory(self, field: str = "VmRSS") -> int:
        """In KiB."""
        return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def status(port: int, path: str, body: Optional[str] = None, host: str = "127.0.0.1") -> int:
    connection = http.client.HTTPConnection(host, port, timeout=60)
    try:
        connection.request("GET" if body is None else "POST", path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        response.read()
        return response.status
    except OSError:
        return 0
    finally:
        connection.close()


def until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.002)


def start_wrk(port: int, path: str, connections: int, *flags: str) -> "subprocess.Popen[str]":
    load = ["wrk", "-t1", f"-c{connections}", f"-d{SECONDS}s", *flags, f"http://127.0.0.1:{port}{path}"]
    return subprocess.Popen(["taskset", "-c", "0", *load], stdout=subprocess.PIPE, text=True)


def rate_of(wrk: "subprocess.Popen[str]") -> float:
    report = wrk.communicate()[0]
    if wrk.returncode or "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"requests failed:\n{report}")
    return float(re.findall(r"Requests/sec:\s+(\S+)", report)[0])


def pods_of(executor: Service) -> list[int]:
    """The ports of the function `f`. A pod that is still starting has none."""
    report = subprocess.check_output([BINARY, "status", "f", "--json", f"--executor=127.0.0.1:{executor.port}"])
    addresses = (pod["address"] for pod in json.loads(report)["functions"][0]["pods"])
    return [int(address.rpartition(":")[2]) for address in addresses if address]


def resource(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def environment_and_package() -> tuple[Json, Json]:
    code = {"type": "literal", "literal": base64.b64encode(SOURCE.encode()).decode()}
    environment = resource("Environment", "bench", {"version": 3, "poolsize": 1, "runtime": {"image": "python"}})
    return environment, resource("Package", "bench", {"environment": {"name": "bench"}, "deployment": code})


def function(name: str, **limits: object) -> Json:
    names = {"environment": {"name": "bench"}, "package": {"packageref": {"name": "bench"}}}
    return resource("Function", name, {**names, **limits})


def trigger(name: str, **path: str) -> Json:
    return resource("HTTPTrigger", name, {"functionref": {"type": "name", "name": name}, "methods": ["GET"], **path})


class Rig:
    """A folder, and processes that end with it."""

    def __init__(self) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="tapline-bench-"))
        self.processes: list[subprocess.Popen[bytes]] = []
        (self.root / "large").write_bytes(bytes(1 << 20))
        routes = f'location / {{ return 200 "hello"; }} location = /large {{ sendfile on; root {self.root}; }}'
        config = self.file(self.nginx_config("PORT_HERE", routes))
        own = f"{self.root}/$PORT.conf"
        self.quick_function = f'sed "s/PORT_HERE/$PORT/g" {config} >{own} && exec nginx -e stderr -c {own}'

    def close(self) -> None:
        for process in reversed(self.processes):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        shutil.rmtree(self.root, ignore_errors=True)

    def file(self, text: str) -> Path:
        with tempfile.NamedTemporaryFile("w", dir=self.root, delete=False) as file:
            file.write(text)
        return Path(file.name)

    def spawn(self, cores: str, port: int, command: Sequence[object], **variables: str) -> Service:
        environment = {**os.environ, "PORT": str(port), "TMPDIR": str(self.root), "TAPLINE_LOG": "error", **variables}
        words = ["taskset", "-c", cores, *map(str, command)]
        # A group and not a session, since Linux shares a core out by session first.
        self.processes.append(subprocess.Popen(words, env=environment, preexec_fn=os.setpgrp))

        def listens() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        until(f"{command[0]} to listen", listens)
        return Service(self.processes[-1].pid, port)

    def bare_function(self, command: str) -> int:
        return self.spawn("0", free_port(), ["sh", "-c", command]).port

    def nginx_config(self, port: object, server: str, upstream: str = "") -> str:
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = "".join(f"{kind}_temp_path {self.root}/{kind};" for kind in kinds)
        return f"""daemon off; master_process off; pid {self.root}/{port}.pid; error_log stderr; events {{}}
            http {{ access_log off; keepalive_requests 100000000; client_max_body_size 0; {folders} {upstream}
            server {{ listen 127.0.0.1:{port}; {server} }} }}"""

    def nginx(self, pod: int) -> int:
        port = free_port()
        headers = "".join(f"proxy_set_header {name} {value};" for name, value in TO_FUNCTION.items())
        headers += "".join(f"add_header {name} {value};" for name, value in TO_CALLER.items())
        streaming = "proxy_request_buffering off; proxy_max_temp_file_size 0; client_body_buffer_size 128k;"
        buffers = "proxy_buffer_size 64k; proxy_buffers 8 64k;"
        passing = 'proxy_pass http://pod; proxy_http_version 1.1; proxy_set_header Connection "";'
        upstream = f"upstream pod {{ server 127.0.0.1:{pod}; keepalive 64; keepalive_requests 100000000; }}"
        config = self.nginx_config(port, f"location / {{ {passing} {headers} {streaming} {buffers} }}", upstream)
        return self.spawn("1", port, ["nginx", "-e", "stderr", "-c", self.file(config)]).port

    def haproxy(self, pods: Sequence[int], requests_per_pod: int = 64) -> int:
        port = free_port()
        lines = ["global", "nbthread 1", "maxconn 400", "listen pods", "mode http", f"bind 127.0.0.1:{port}"]
        lines += ["http-reuse always", *(f"timeout {what} 30s" for what in ("connect", "client", "server"))]
        lines += [f"http-request set-header {name} {value}" for name, value in TO_FUNCTION.items()]
        lines += [f"http-response set-header {name} {value}" for name, value in TO_CALLER.items()]
        lines += [f"server pod-{pod} 127.0.0.1:{pod} maxconn {requests_per_pod}" for pod in pods]
        return self.spawn("1", port, ["haproxy", "-f", self.file("\n".join([*lines, ""]))]).port

    def specs(self, *objects: Json) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.root)) / "specs"
        folder.mkdir()
        self.save(folder / "base.yaml", *environment_and_package(), *objects)
        return folder

    def save(self, file: Path, *objects: Json) -> None:
        self.file("\n---\n".join(map(json.dumps, objects))).rename(file)

    def executor(self, specs: Path, runtime: Optional[str]) -> Service:
        port, flags = free_port(), [f"--runtime=bench={runtime}"] if runtime else []
        return self.spawn("0", port, [BINARY, "executor", "--specs", specs, "--grpc", port, "--metrics", 0, *flags])

    def router(self, executor: Service, *flags: str, cores: str = "1", **variables: str) -> Service:
        port = free_port()
        addresses = [f"--executor=127.0.0.1:{executor.port}", f"--listen={port}", "--metrics=0"]
        router = self.spawn(cores, port, [BINARY, "router", *addresses, *flags], **variables)
        until("the router's routes", lambda: status(port, "/readyz") == 200)
        return router
