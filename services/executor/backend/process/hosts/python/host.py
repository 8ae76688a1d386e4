"""Runs one Python function behind Fission's runtime protocol."""

from __future__ import annotations

import json
import os
import sys
import threading

# This folder goes last, so that `import host` in a function finds the function's own module.
HERE = os.path.dirname(os.path.realpath(__file__))
sys.path[:] = [*(entry for entry in sys.path if entry != HERE), HERE]

from _tapline_loader import add_to_path, describe, load_handler
from _tapline_server import Server
from _tapline_views import Views, best_views
from _tapline_wsgi import Application, Body, Environ, StartResponse, plain_text

LOAD_PATHS = ("/specialize", "/v2/specialize")


class Host:
    """A runtime that is generic until a load succeeds, and then serves only that function."""

    def __init__(self) -> None:
        # Made before the port opens, so that a waiting worker has already paid for importing Flask.
        self._views: Views = best_views()
        self._function: Application | None = None
        self._loading = threading.Lock()

    def __call__(self, environ: Environ, start_response: StartResponse) -> Body:
        path = environ["PATH_INFO"]
        if environ["REQUEST_METHOD"] == "POST" and path in LOAD_PATHS:
            with self._loading:
                return plain_text(start_response, *self._specialize(environ))
        if self._function is not None:
            return self._function(environ, start_response)
        if path == "/healthz":
            return plain_text(start_response, 200, "")
        return plain_text(start_response, 500, "Generic container: no requests supported")

    def _specialize(self, environ: Environ) -> tuple[int, str]:
        if self._function is not None:
            return 400, "Not a generic container"
        try:
            target, entry_point = read_load_request(environ)
        except (ValueError, KeyError, TypeError):
            return 400, "A load request is a JSON object with a filepath"
        try:
            add_to_path(target)
            # The package may bring the Flask that the interpreter lacks.
            self._views = self._views if self._views.uses_flask else best_views()
            with self._views.loading():
                handler = load_handler(target, entry_point)
        except BaseException as error:  # sys.exit() during an import is a failed load too
            return 500, describe(error)
        self._function = self._views.serve(handler)
        return 200, ""


def read_load_request(environ: Environ) -> tuple[str, str]:
    """Returns where the code is, and its entry point."""
    if environ["PATH_INFO"] == "/specialize":
        return os.path.join(os.environ.get("USERFUNCVOL", "/userfunc"), "user"), ""
    request = json.load(environ["wsgi.input"])
    return os.path.abspath(request["filepath"]), str(request.get("functionName") or "")


if __name__ == "__main__":
    Server(Host(), os.environ.get("TAPLINE_HOST_ADDRESS") or "127.0.0.1", int(os.environ.get("PORT", "8888"))).run()
