"""Hooks into the function's imports, so that a library is installed and set up only if the function uses it."""

from __future__ import annotations

import builtins
import functools
import importlib
import importlib.machinery
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import _tapline_libraries as libraries
from _tapline_errors import FOREIGN_FRAMES

LIBRARY_BY_MODULE = {
    module: name for name, library in libraries.PREINSTALLED.items() for module in (name, *library.also_provides)
}


class PreinstalledFinder:
    """The last finder on `sys.meta_path`. It supplies a module that only the image would have had."""

    def __init__(self, target: str) -> None:
        self._target = os.path.realpath(target)

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if name not in LIBRARY_BY_MODULE or not self._is_imported_by_function():
            return None
        folder = libraries.install(LIBRARY_BY_MODULE[name], sys.stdout)
        libraries.add_to_path(folder)
        return importlib.machinery.PathFinder.find_spec(name, [folder])

    def _is_imported_by_function(self) -> bool:
        """Libraries try to import many optional modules, which are no reason to go to the network."""
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_filename.startswith(FOREIGN_FRAMES):
            frame = frame.f_back
        file = os.path.realpath(frame.f_code.co_filename) if frame else ""
        is_in_package = f"{file}/".startswith(f"{self._target}/")
        return is_in_package and "/site-packages/" not in file.removeprefix(self._target)


def after_each_import(callback: Callable[[], None]) -> None:
    """Unlike a finder, this also sees the import of a module that another thread has already loaded."""

    def wrap(original: Callable[..., Any]) -> Any:
        @functools.wraps(original)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            module = original(*arguments, **keywords)
            callback()
            return module

        return wrapper

    builtins.__import__ = wrap(builtins.__import__)
    importlib.import_module = wrap(importlib.import_module)


def is_fully_imported(name: str) -> bool:
    module = sys.modules.get(name)
    return module is not None and not getattr(module.__spec__, "_initializing", False)
