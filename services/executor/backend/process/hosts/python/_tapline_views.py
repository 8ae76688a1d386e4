"""Calls a handler: through Flask once that is imported, and directly until then."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from typing import Any, cast

import _tapline_libraries as libraries
import _tapline_plain as plain
from _tapline_errors import failure_text, log_failure
from _tapline_imports import after_each_import, is_fully_imported
from _tapline_loader import Handler
from _tapline_wsgi import Application, Body, Environ, StartResponse, plain_text

NO_WEBSOCKETS = "WebSockets need gevent, and WSGI_FRAMEWORK=GEVENT in the env of the Environment's runtime container"

# Gives the running request its Flask context. It is set while that request has none.
enter_flask: contextvars.ContextVar[Callable[[], None] | None] = contextvars.ContextVar("enter_flask", default=None)


class Views:
    def __init__(self) -> None:
        self._flask: Any = None
        self._making_flask = threading.Lock()
        self._sockets: list[Any] = []
        if libraries.use_if_present("flask"):
            # A broken installation should fail only the functions that import it.
            with contextlib.suppress(ImportError):
                self._flask_app()
        if self._flask is None:
            after_each_import(notice_flask)

    def _flask_app(self) -> Any:
        if self._flask is None:
            from _tapline_flask import FunctionApp

            with self._making_flask:
                self._flask = self._flask or FunctionApp()
        return self._flask

    @contextlib.contextmanager
    def request_context(self, environ: Environ) -> Iterator[None]:
        """Provides `flask.request` and `flask.current_app`, from the moment that Flask is imported."""
        with contextlib.ExitStack() as stack:

            def enter() -> None:
                context = environ["tapline.context"] = self._flask_app().request_context(environ)
                stack.enter_context(context)

            stack.callback(enter_flask.reset, enter_flask.set(enter))
            notice_flask()
            yield

    def serve(self, handler: Handler, environ: Environ, start_response: StartResponse) -> Body:
        if "wsgi.websocket" in environ:
            self._serve_websocket(handler, environ)
            return []
        if environ.get("HTTP_UPGRADE", "").lower() == "websocket":
            return plain_text(start_response, 400, NO_WEBSOCKETS)
        if is_fully_imported("flask"):
            return self._through_flask(lambda: checked(handler()), environ, start_response)
        try:
            return self._serve_directly(handler, environ, start_response)
        except BaseException as error:  # sys.exit() in a handler ends its request, not the worker
            log_failure(error)
            return plain_text(start_response, 500, failure_text(error))

    def _through_flask(self, call: Callable[[], Any], environ: Environ, start_response: StartResponse) -> Body:
        environ["tapline.call"] = call
        return cast(Application, self._flask_app())(environ, start_response)

    def _serve_directly(self, handler: Handler, environ: Environ, start_response: StartResponse) -> Body:
        """If the handler turns out to need Flask, then Flask gets its outcome. It is never called twice."""
        with self.request_context(environ):
            outcome = call_now(lambda: checked(handler()))
            if "tapline.context" not in environ:
                result = outcome()
                if callable(result):
                    return cast(Application, result)(environ, start_response)
                with contextlib.suppress(plain.NeedsFlask):
                    return plain.respond(result, start_response)
                libraries.use("flask")
                import flask  # noqa: F401 (importing it enters the request's context)
            return self._through_flask(outcome, environ, start_response)

    def _serve_websocket(self, handler: Handler, environ: Environ) -> None:
        socket = environ["wsgi.websocket"]
        close_code = 1000
        self._sockets.append(socket)
        try:
            with self.request_context(environ):
                handler(socket, self._sockets)
        except BaseException as error:
            log_failure(error)
            close_code = 1011
        self._sockets.remove(socket)
        if not socket.closed:
            socket.close(close_code)


def notice_flask() -> None:
    enter = enter_flask.get()
    if enter is not None and is_fully_imported("flask"):
        enter_flask.set(None)
        enter()


def call_now(call: Callable[[], Any]) -> Callable[[], Any]:
    """Returns a function that returns or raises what `call` did."""
    try:
        result = call()
    except Exception as error:
        failure = error

        def raise_again() -> None:
            raise failure

        return raise_again
    return lambda: result


def checked(result: Any) -> Any:
    if result is None:
        raise TypeError("the function returned None instead of a response")
    return result
