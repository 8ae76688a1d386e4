"""Turns what a handler returns into a response: through Flask if it is installed, by Flask's rules if not."""

from __future__ import annotations

import contextlib
import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, cast

from _tapline_loader import SHOW_ERRORS, Handler, describe, log_failure
from _tapline_wsgi import Application, Body, Environ, StartResponse, status_line


class Views(Protocol):
    uses_flask: bool

    def loading(self) -> contextlib.AbstractContextManager[object]:
        """The context in which the function's module is imported."""

    def serve(self, handler: Handler) -> Application:
        """The application that calls the handler for every method and path."""


def best_views() -> Views:
    try:
        return FlaskViews()
    except ImportError:
        return PlainViews()


class FlaskViews:
    uses_flask = True

    def __init__(self) -> None:
        import flask

        self._app = flask.Flask("function", static_folder=None, root_path=".")
        self._app.logger.setLevel(logging.DEBUG)

    def loading(self) -> contextlib.AbstractContextManager[object]:
        # Fission imports during a request, so modules may use `current_app` at their top level.
        return self._app.app_context()

    def serve(self, handler: Handler) -> Application:
        from werkzeug.exceptions import HTTPException, InternalServerError
        from werkzeug.routing import BaseConverter

        app = self._app

        def view(path: str = "") -> Any:
            try:
                return checked(handler())
            except HTTPException:
                raise
            except Exception as error:
                if any(isinstance(error, kind) for kind in app.error_handler_spec[None][None]):
                    raise  # the function registered an error handler for it
                log_failure(error)
                raise InternalServerError(original_exception=error) from error

        def show_traceback(error: InternalServerError) -> Any:
            if error.original_exception is None:
                return error
            return describe(error.original_exception), 500, {"Content-Type": "text/plain; charset=utf-8"}

        handlers = app.error_handler_spec[None]
        has_own_page = handlers[500] or any(issubclass(InternalServerError, kind) for kind in handlers[None])
        if SHOW_ERRORS and not has_own_page:
            app.register_error_handler(500, show_traceback)

        class AnyPath(BaseConverter):
            regex = "(?s:.*)"
            part_isolating = False

        app.url_map.converters["anything"] = AnyPath
        app.url_map.merge_slashes = False
        # A rule made by hand has no list of methods, and so takes all of them.
        app.url_map.add(app.url_rule_class("/<anything:path>", endpoint="function"))
        app.view_functions["function"] = view
        return cast(Application, app)


class PlainViews:
    uses_flask = False

    def loading(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def serve(self, handler: Handler) -> Application:
        def application(environ: Environ, start_response: StartResponse) -> Body:
            result = checked(handler())
            if callable(result):
                return cast(Application, result)(environ, start_response)
            content, status, headers = unpack(result)
            body, content_type = encode(content)
            if not any(name.lower() == "content-type" for name, _ in headers):
                headers.append(("Content-Type", content_type))
            if isinstance(body, list):
                headers.append(("Content-Length", str(len(body[0]))))
            start_response(status_line(int(status)) if str(status).isdigit() else status, headers)
            return body

        return application


def checked(result: Any) -> Any:
    if result is None:
        raise TypeError("the function returned None instead of a response")
    return result


def unpack(result: Any) -> tuple[Any, Any, list[tuple[str, str]]]:
    """Fills in `body`, `(body, status)` and `(body, headers)` to `(body, status, headers)`."""
    if not isinstance(result, tuple):
        return result, 200, []
    if len(result) == 2:
        result = (result[0], 200, result[1]) if isinstance(result[1], (Mapping, list, tuple)) else (*result, None)
    content, status, given = result
    pairs = given.items() if isinstance(given, Mapping) else given or ()
    headers = [(name, str(one)) for name, value in pairs for one in (value if isinstance(value, list) else [value])]
    return content, status or 200, headers


def encode(content: Any) -> tuple[Body, str]:
    html = "text/html; charset=utf-8"
    if isinstance(content, (dict, list)):
        return [json.dumps(content, separators=(",", ":"), sort_keys=True).encode() + b"\n"], "application/json"
    if isinstance(content, (str, bytes, bytearray)):
        return [to_bytes(content)], html
    if isinstance(content, Iterator):
        return (to_bytes(piece) for piece in content), html
    raise TypeError(f"the function returned {type(content).__name__}, not a string, bytes, dict, list or generator")


def to_bytes(piece: str | bytes | bytearray) -> bytes:
    return piece.encode() if isinstance(piece, str) else bytes(piece)
