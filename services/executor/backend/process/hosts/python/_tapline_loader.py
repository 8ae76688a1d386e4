"""Reads Fission's load request, and finds the handler that it names."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from _tapline_errors import LoadError

Handler = Callable[..., Any]

LOAD_PATHS = ("/specialize", "/v2/specialize")


class BadLoadRequest(Exception):
    pass


class LoadRequest(NamedTuple):
    target: str
    entry_point: str


def parse_load_request(path: str, body: bytes) -> LoadRequest:
    if path == "/specialize":
        return LoadRequest(os.path.join(os.environ.get("USERFUNCVOL", "/userfunc"), "user"), "")
    try:
        fields = json.loads(body)
        return LoadRequest(os.path.abspath(fields["filepath"]), str(fields.get("functionName") or ""))
    except (ValueError, KeyError, TypeError):
        raise BadLoadRequest("A load request is a JSON object with a filepath") from None


def add_to_path(target: str) -> None:
    """Ranks a package after the standard library, as Fission does, but before whatever else is installed here."""
    if os.path.isdir(target) and target not in sys.path:
        installed = (i for i, entry in enumerate(sys.path) if entry.endswith(("site-packages", "dist-packages")))
        sys.path.insert(next(installed, len(sys.path) - 1), target)
    importlib.invalidate_caches()


def load_handler(request: LoadRequest) -> Handler:
    target = request.target
    add_to_path(target)
    module_name, _, attribute = request.entry_point.rpartition(".")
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
