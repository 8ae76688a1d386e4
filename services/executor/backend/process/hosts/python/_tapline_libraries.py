"""Finds the libraries that Fission's images have, and installs missing ones into Tapline's cache.

As a program, it does that for the libraries that its arguments name. It reports progress on stderr, and prints each
library's folder or, with the exit status 1, what to install by hand.
"""

# Modules that only an installation needs are imported late, so that a worker starts quickly.

from __future__ import annotations

import fcntl
import importlib.machinery
import os
import sys
import zlib
from typing import NamedTuple, TextIO

CACHE = os.environ.get("TAPLINE_HOST_LIBRARIES")

# A library's own dependencies must win over other versions of them that happen to be installed.
AFTER_STANDARD_LIBRARY = next(
    (index for index, entry in enumerate(sys.path) if entry.endswith(("site-packages", "dist-packages"))), len(sys.path)
)


class Library(NamedTuple):
    # The upper bounds are the images' major versions. Without a lower bound, an old interpreter gets an older release.
    requirements: tuple[str, ...]
    also_provides: tuple[str, ...] = ()


# What the python-env image has, by the name of each library's main module.
PREINSTALLED = {
    "chardet": Library(("chardet<8",)),
    "dateutil": Library(("python-dateutil<3",), ("six",)),
    "flask": Library(("flask>=3,<4",), ("blinker", "click", "itsdangerous", "jinja2", "markupsafe", "werkzeug")),
    "gevent_ws": Library(("gevent<27", "gevent-ws<3"), ("gevent", "greenlet", "zope")),
    "hiredis": Library(("hiredis<4",)),
    "httplib2": Library(("httplib2<0.32",), ("pyparsing",)),
    "importlib_metadata": Library(("importlib-metadata<10",), ("zipp",)),
    "redis": Library(("redis<9",)),
    "requests": Library(("requests<3",), ("certifi", "charset_normalizer", "idna", "urllib3")),
    "sentry_sdk": Library(("sentry-sdk<3",)),
}
LIBRARIES = {
    **PREINSTALLED,
    "debugpy": Library(("debugpy<2",)),
    "fastapi": Library(("fastapi<0.137",)),
    "uvicorn": Library(("uvicorn<0.50",)),
}


class NotInstalled(ModuleNotFoundError):
    """A library is missing and cannot be installed. The message is one line that says what to do."""

    def __init__(self, name: str, reason: str) -> None:
        self.problem = f"{name} is missing and cannot be fetched ({reason})"
        super().__init__(f"{self.problem}; {advice_on_installing([name])}", name=name)


def advice_on_installing(names: list[str]) -> str:
    import shlex

    command = install_command() or [sys.executable, "-m", "pip", "install"]
    requirements = [requirement for name in names for requirement in LIBRARIES[name].requirements]
    return f"install it with: {shlex.join([*command, *requirements])}"


def install_command() -> list[str] | None:
    """The command that installs packages for this interpreter. A virtual environment that uv made has no pip."""
    import shutil

    if installed_folder("pip"):
        return [sys.executable, "-m", "pip", "install"]
    if uv := shutil.which("uv"):
        return [uv, "pip", "install", "--compile-bytecode", "--python", sys.executable]
    if pip := shutil.which("pip3"):
        return [pip, "--python", sys.executable, "install"]
    return None


def use_if_present(name: str) -> bool:
    """Makes a library importable if the interpreter or the cache has it."""
    if installed_folder(name):
        return True
    if CACHE and os.path.isdir(cache_folder(name)):
        add_to_path(cache_folder(name))
        return True
    return False


def use(name: str) -> None:
    """Makes a library importable, installing it if need be."""
    if not installed_folder(name):
        add_to_path(install(name, sys.stdout))


def add_to_path(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(AFTER_STANDARD_LIBRARY, folder)


def installed_folder(name: str) -> str | None:
    spec = importlib.machinery.PathFinder.find_spec(name)
    # A spec without an origin is only a folder of that name.
    return os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else None


def cache_folder(name: str) -> str:
    """Differs between interpreters that cannot share compiled modules, and changes with the requirements."""
    interpreter = importlib.machinery.EXTENSION_SUFFIXES[0].split(".")[1]
    digest = zlib.crc32(repr((LIBRARIES[name].requirements, os.uname().machine)).encode())
    return f"{CACHE}/{interpreter}/{name}-{digest:08x}"


def install(name: str, progress: TextIO) -> str:
    """Returns the library's folder in the cache. That folder is either complete or absent."""
    if not CACHE:
        raise NotInstalled(name, "there is no cache folder")
    folder = cache_folder(name)
    if os.path.isdir(folder):
        return folder
    try:
        os.makedirs(os.path.dirname(folder), exist_ok=True)
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not os.path.isdir(folder):
                print(f"Installing {name} into {folder}", file=progress, flush=True)
                run_pip(name, f"{folder}.partial", lock.fileno(), progress)
                os.rename(f"{folder}.partial", folder)
                print(f"Installed {name}", file=progress, flush=True)
    except OSError as error:
        raise NotInstalled(name, str(error)) from None
    return folder


def run_pip(name: str, target: str, lock: int, progress: TextIO) -> None:
    import shutil
    import subprocess

    shutil.rmtree(target, ignore_errors=True)
    if not (command := install_command()):
        raise NotInstalled(name, "pip is not installed")
    settings = {"PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    with subprocess.Popen(
        [*command, "--target", target, *LIBRARIES[name].requirements],
        env={"PIP_RETRIES": "1", **os.environ, **settings},
        cwd=os.path.dirname(target),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        # pip holds the lock too, in case it outlives this process.
        pass_fds=[lock],
    ) as process:
        last_line = "the installer failed"
        for line in process.stdout or ():
            last_line = line.strip() or last_line
            if line.startswith("Collecting "):
                print(last_line.partition(" (from ")[0], file=progress, flush=True)
    if process.returncode != 0:
        raise NotInstalled(name, last_line.removeprefix("ERROR: "))


if __name__ == "__main__":
    try:
        print("\n".join(installed_folder(name) or install(name, sys.stderr) for name in sys.argv[1:]))
    except NotInstalled as failure:
        print(f"{failure.problem}; {advice_on_installing(sys.argv[1:])}")
        sys.exit(1)
