"""Prints the memory of `tapline run` each minute, while traffic, errors, log lines and changes fill its records."""

import base64
import itertools
import os
import subprocess
import sys
import time
from contextlib import closing

from rig import BINARY, Json, Rig, environment_and_package, free_port, function, resource, status, until

MINUTES = int(os.environ.get("TAPLINE_BENCH_MINUTES", "12"))
FUNCTIONS = 20
MAX_GROWTH = 1.1
NOISY = "def main():\n    print('x' * 200)\n    raise ValueError('no')\n"
PATHS = f"""
request = function()
  local number = math.random(0, {FUNCTIONS})
  return wrk.format("GET", "/fission-function/" .. (number == 0 and "noisy" or "f" .. number))
end
"""


def noisy_function(edit: int) -> Json:
    """Each edit replaces its pod, and names a field that the history has not seen."""
    edited = function("noisy", concurrency=1, idletimeout=1000 + edit)
    edited["metadata"]["annotations"] = {f"edit-{edit}": ""}
    return edited


def soak(rig: Rig) -> list[float]:
    environment, package = environment_and_package()
    package["spec"]["deployment"]["literal"] = base64.b64encode(NOISY.encode()).decode()
    limits = {"environment": {"name": "quick"}, "concurrency": 1, "requestsPerPod": 64}
    quick = [function(f"f{number + 1}", **limits) for number in range(FUNCTIONS)]
    specs = rig.specs()
    rig.save(specs / "base.yaml", environment, package, resource("Environment", "quick", environment["spec"]), *quick)
    rig.save(specs / "noisy.yaml", noisy_function(0))
    port, grpc, page = free_port(), free_port(), free_port()
    flags = [f"--listen={port}", f"--grpc={grpc}", f"--ui={page}", "--metrics=0", "--log=off", "--log-format=json"]
    flags += [f"--runtime=quick={rig.quick_function}", f"--state-dir={rig.root}/state"]
    traces = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{rig.bare_function(rig.quick_function)}",
        "OTEL_TRACES_SAMPLER": "traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "0.1",
    }
    service = rig.spawn("0,1", port, [BINARY, "run", specs, *flags], **traces)
    until("the router's routes", lambda: status(port, "/readyz") == 200)
    load = ["wrk", "-t1", "-c32", f"-d{MINUTES + 1}m", "-s", str(rig.file(PATHS)), f"http://127.0.0.1:{port}"]
    follow = ["--follow", f"--executor=127.0.0.1:{grpc}"]
    for command in (load, [str(BINARY), "logs", "noisy", *follow], [str(BINARY), "events", *follow]):
        rig.processes.append(subprocess.Popen(command, stdout=subprocess.DEVNULL, preexec_fn=os.setpgrp))

    memory = []
    edits = itertools.count(1)
    for minute in range(1, MINUTES + 1):
        end = time.monotonic() + 60
        while time.monotonic() < end:
            rig.save(specs / "noisy.yaml", noisy_function(next(edits)))
            for path in ("/api/overview", "/api/function?namespace=default&name=noisy"):
                if status(page, path) != 200:
                    raise RuntimeError(f"the page did not answer {path}")
            time.sleep(0.1)
        memory.append(service.memory() / 1024)
        print(f"after {minute} min: {memory[-1]:.1f} MiB", flush=True)
    subprocess.run([BINARY, "status", f"--executor=127.0.0.1:{grpc}"], check=True)
    return memory


def main() -> None:
    with closing(Rig()) as rig:
        memory = soak(rig)
    if memory[-1] > MAX_GROWTH * memory[len(memory) // 2 - 1]:
        sys.exit("memory grew by over a tenth in the second half")


if __name__ == "__main__":
    main()
