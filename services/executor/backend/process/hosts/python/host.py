"""Runs one Python function behind Fission's runtime protocol, as the python-env image does."""

from __future__ import annotations

import logging
import os
import sys
import threading

# This folder goes last, so that `import host` in a function finds the function's own module.
HERE = os.path.dirname(os.path.realpath(__file__))
sys.path[:] = [*(entry for entry in sys.path if entry != HERE), HERE]

import _tapline_libraries as libraries
from _tapline_errors import describe
from _tapline_imports import PreinstalledFinder
from _tapline_loader import LOAD_PATHS, BadLoadRequest, Handler, load_handler, parse_load_request
from _tapline_server import Server
from _tapline_views import Views
from _tapline_wsgi import Body, Environ, StartResponse, plain_text


class Host:
    """A runtime that is generic until a load succeeds, and then serves only that function."""

    def __init__(self) -> None:
        # Made before the port opens, so that a waiting worker has already paid for importing Flask.
        self._views = Views()
        self._handler: Handler | None = None
        self._loading = threading.Lock()

    def __call__(self, environ: Environ, start_response: StartResponse) -> Body:
        path = environ["PATH_INFO"]
        if environ["REQUEST_METHOD"] == "POST" and path in LOAD_PATHS:
            return plain_text(start_response, *self._specialize(environ))
        if self._handler is not None:
            return self._views.serve(self._handler, environ, start_response)
        if path == "/healthz":
            return plain_text(start_response, 200, "")
        return plain_text(start_response, 500, "Generic container: no requests supported")

    def _specialize(self, environ: Environ) -> tuple[int, str]:
        if self._handler is not None or not self._loading.acquire(blocking=False):
            return 400, "Not a generic container"
        try:
            request = parse_load_request(environ["PATH_INFO"], environ["wsgi.input"].read())
            sys.meta_path.append(PreinstalledFinder(request.target))
            # Fission imports during a request, so modules may use `current_app` at their top level.
            with self._views.request_context(environ):
                self._handler = load_handler(request)
        except BadLoadRequest as error:
            return 400, str(error)
        except BaseException as error:  # sys.exit() during an import is a failed load too
            return 500, describe(error)
        finally:
            self._loading.release()
        return 200, ""


def main() -> None:
    logging.getLogger().setLevel(logging.DEBUG)
    address = os.environ.get("TAPLINE_HOST_ADDRESS") or "127.0.0.1"
    port = int(os.environ.get("PORT", "8888"))
    # If gevent could not be installed, Tapline has said so, and only WebSockets are lost.
    if os.environ.get("WSGI_FRAMEWORK") == "GEVENT" and libraries.use_if_present("gevent_ws"):
        import _tapline_gevent

        _tapline_gevent.run(Host(), address, port)
    Server(Host(), address, port).run()


if __name__ == "__main__":
    main()
