"""Finds a function's handler, and explains its failures to its author."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

Handler = Callable[[], Any]

HOST_FOLDER = os.path.dirname(os.path.realpath(__file__))
FOREIGN_FRAMES = (HOST_FOLDER + os.sep, "<frozen importlib", os.path.dirname(importlib.__file__) + os.sep)

# Set by `tapline run`, whose caller is the function's author.
SHOW_ERRORS = bool(os.environ.get("TAPLINE_HOST_SHOW_ERRORS"))

# Anyone may publish a package under a module's name, so only these known packages are suggested for installing.
DISTRIBUTIONS = {
    "bs4": "beautifulsoup4",
    "dateutil": "python-dateutil",
    "flask": "flask",
    "PIL": "pillow",
    "requests": "requests",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


class LoadError(Exception):
    """The entry point names something that the package doesn't have."""


def add_to_path(target: str) -> None:
    """Ranks a package after the standard library, as Fission does, but before whatever else is installed here."""
    if os.path.isdir(target) and target not in sys.path:
        installed = (i for i, entry in enumerate(sys.path) if entry.endswith(("site-packages", "dist-packages")))
        sys.path.insert(next(installed, len(sys.path) - 1), target)
    importlib.invalidate_caches()


def load_handler(target: str, entry_point: str) -> Handler:
    module_name, _, attribute = entry_point.rpartition(".")
    module_name, attribute = module_name or "main", attribute or "main"
    if os.path.isdir(target):
        module = import_from_folder(target, module_name)
    elif os.path.isfile(target):
        loader = importlib.machinery.SourceFileLoader("mod", target)
        module = execute(importlib.util.spec_from_loader(loader.name, loader))
    else:
        raise LoadError(f"{target} does not exist")
    handler: Handler | None = getattr(module, attribute, None)
    if not callable(handler):
        raise LoadError(f"{module.__file__ or module_name} has no function named '{attribute}'")
    return handler


def import_from_folder(folder: str, name: str) -> ModuleType:
    top = name.partition(".")[0]
    spec = importlib.machinery.PathFinder.find_spec(top, [folder])
    # Fission's image lacks some modules of a full installation, so `test.main` must mean the package's test.py.
    if spec is not None and spec.loader is not None and top not in sys.modules:
        execute(spec)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise LoadError(f"the package has no {name.replace('.', '/')}.py") from None
        raise


def execute(spec: importlib.machinery.ModuleSpec | None) -> ModuleType:
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(spec.name, None)
        raise
    return module


def describe(error: BaseException) -> str:
    """The traceback without the host's frames, and what to install if a module is missing."""
    if isinstance(error, LoadError):
        return f"{error}\n"
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(FOREIGN_FRAMES)]
    text = "".join(report.format())
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        text += advice_on_missing(error.name)
    return text


def advice_on_missing(module: str) -> str:
    if module in DISTRIBUTIONS:
        return f"Install it with: pip install {DISTRIBUTIONS[module]}\n"
    return f"Add '{module}' to the function's files, or install the package that provides it, whose name may differ\n"


def log_failure(error: BaseException) -> None:
    sys.stderr.write(describe(error))
