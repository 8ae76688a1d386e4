"""Container images, each written as a one-layer `docker save` archive of programs on this machine."""

from __future__ import annotations

import hashlib
import io
import json
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from api import Json
from control_plane import Failure

PAUSE = "localhost/pause:test"
TAPLINE = "localhost/tapline:test"
RUNTIME = "localhost/python-env:test"

PATH = "PATH=/usr/local/bin:/usr/bin"
UNUSED_PYTHON_FOLDERS = re.compile(r"test|idlelib|tkinter|lib2to3|ensurepip|site-packages|config-.*|pip|setuptools")
WHERE_PYTHON_IS = """
import json, os, sys, sysconfig
print(json.dumps([os.path.realpath(sys.executable), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")]))
"""

# Maps paths in an image to files here.
Files = dict[str, Path]


def pause(archive: Path, debian_root: Path) -> None:
    write(archive, PAUSE, {"/sleep": debian_root / "bin/busybox"}, {"Entrypoint": ["/sleep", "inf"]})


def tapline(archive: Path, binary: Path) -> None:
    """As the Dockerfile makes it."""
    files = {"/usr/local/bin/tapline": binary, **libraries([binary])}
    write(archive, TAPLINE, files, {"Entrypoint": ["tapline"], "User": "10001:10001", "Env": [PATH]})


def fissions_runtime(archive: Path, folder: Path) -> None:
    """`folder` has Fission's server.py, and a venv with its requirements."""
    if missing := [name for name in ("server.py", "venv/bin/python3") if not (folder / name).exists()]:
        raise Failure(f"{folder} lacks {' and '.join(missing)}")
    files, executable, site_packages = python(folder / "venv/bin/python3")
    packages = dict(tree(site_packages, "/app/packages"))
    files |= packages | libraries(file for file in packages.values() if file.suffix == ".so")
    files |= {f"/app/{source.name}": source for source in folder.glob("*.py")}
    variables = [PATH, "PYTHONUNBUFFERED=1", "PYTHONPATH=/app/packages"]
    config = {"Entrypoint": ["python3"], "Cmd": ["server.py"], "WorkingDir": "/app", "Env": variables}
    write(archive, RUNTIME, files, config, {"/usr/local/bin/python3": executable})


def built_in_runtime(archive: Path, binary: Path) -> None:
    """Tapline's own Python host, which speaks the same protocol."""
    files, executable, _ = python(Path(sys.executable))
    files |= {"/usr/local/bin/tapline": binary, **libraries([binary])}
    variables = [PATH, "PORT=8888", "TAPLINE_HOST_ADDRESS=0.0.0.0", "USERFUNCVOL=/userfunc"]
    config = {"Entrypoint": ["tapline", "host", "python"], "Env": variables}
    write(archive, RUNTIME, files, config, {"/usr/local/bin/python3": executable})


def python(interpreter: Path) -> tuple[Files, str, Path]:
    """An interpreter's files at the paths that they have here, its own path, and its folder of packages."""
    executable, standard_library, site_packages = json.loads(
        subprocess.check_output([interpreter, "-c", WHERE_PYTHON_IS])
    )
    files = {executable: Path(executable), **dict(tree(Path(standard_library), standard_library))}
    files |= libraries([Path(executable), *Path(standard_library).glob("lib-dynload/*.so")])
    return files, executable, Path(site_packages)


def tree(folder: Path, place: str) -> Iterator[tuple[str, Path]]:
    for entry in sorted(folder.iterdir()):
        if entry.is_file() and ".opt-" not in entry.name:
            yield f"{place}/{entry.name}", entry
        elif entry.is_dir() and not UNUSED_PYTHON_FOLDERS.fullmatch(entry.name):
            yield from tree(entry, f"{place}/{entry.name}")


def libraries(programs: Iterable[Path]) -> Files:
    # ldd fails on a static program, which needs nothing.
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    return {path: Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}


def write(archive: Path, name: str, files: Files, config: Json, links: dict[str, str] | None = None) -> None:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", dereference=True) as layer:
        layer.addfile(entry("tmp", tarfile.DIRTYPE, 0o1777))
        for path, source in files.items():
            layer.add(source, path)
        for path, target in (links or {}).items():
            link = entry(path.lstrip("/"), tarfile.SYMTYPE, 0o777)
            link.linkname = target
            if path != target:
                layer.addfile(link)
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(content.getbuffer()).hexdigest()}"]}
    members = {
        "layer.tar": content.getvalue(),
        "config.json": json.dumps(
            {"architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs}
        ).encode(),
        "manifest.json": json.dumps([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]).encode(),
    }
    with tarfile.open(archive, "w") as image:
        for member, data in members.items():
            header = entry(member, tarfile.REGTYPE, 0o644)
            header.size = len(data)
            image.addfile(header, io.BytesIO(data))


def entry(name: str, kind: bytes, mode: int) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.type = kind
    header.mode = mode
    return header
