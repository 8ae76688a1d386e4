"""Explains a function's failures to its author."""

from __future__ import annotations

import importlib
import json
import os
import re
import sys
import traceback

from _tapline_libraries import NotInstalled

HOST_FOLDER = os.path.dirname(os.path.realpath(__file__))
FOREIGN_FRAMES = (HOST_FOLDER + os.sep, "<frozen importlib", os.path.dirname(importlib.__file__) + os.sep)

# Set by `tapline run`, whose caller is the function's author.
SHOW_ERRORS = bool(os.environ.get("TAPLINE_HOST_SHOW_ERRORS"))
ORIGINALS_FILE = os.environ.get("TAPLINE_HOST_ORIGINALS", "")

# Anyone may publish a package under a module's name, so only these known packages are suggested for installing.
DISTRIBUTIONS = {"bs4": "beautifulsoup4", "PIL": "pillow", "sklearn": "scikit-learn", "yaml": "pyyaml"}

# The folders of a pod, and the variables that say where they are locally.
POD_FOLDERS = {"/userfunc": "USERFUNCVOL", "/secrets": "FISSION_SECRETS_DIR", "/configs": "FISSION_CONFIGS_DIR"}


class LoadError(Exception):
    """The entry point names something that the package doesn't have."""


def describe(error: BaseException) -> str:
    """The traceback with the author's paths and without the host's frames, and advice if there is any."""
    text = f"{error}\n" if isinstance(error, (LoadError, NotInstalled)) else own_traceback(error) + advice_on(error)
    for copy, original in originals():
        text = text.replace(copy, original)
    return text


def originals() -> list[list[str]]:
    """The paths in the worker's copy of the package, each with the author's path that it was copied from."""
    try:
        with open(ORIGINALS_FILE, "rb") as file:
            return list(json.load(file))
    except OSError:
        return []


def own_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = report
    while part is not None:
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(FOREIGN_FRAMES)]
        part = part.__cause__ or part.__context__
    return "".join(report.format())


def advice_on(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        if error.name in DISTRIBUTIONS:
            return f"Install it with: pip install {DISTRIBUTIONS[error.name]}\n"
        return (
            f"Add '{error.name}' to the function's files, or its package (whose name may differ) to requirements.txt\n"
        )
    for folder, variable in POD_FOLDERS.items():
        local = os.environ.get(variable, folder)
        if local != folder and isinstance(error, OSError) and re.search(rf"""(^|[ '"]){folder}\b""", str(error)):
            portable = f'os.environ.get("{variable}", "{folder}")'
            return f"{folder} exists only in a pod, and is {local} here. This names it in both places: {portable}\n"
    return ""


def failure_text(error: BaseException) -> str:
    """What the caller is told."""
    return describe(error) if SHOW_ERRORS else "Internal Server Error"


def log_failure(error: BaseException) -> None:
    sys.stderr.write(describe(error))
