"""The Flask application that calls a function. Importing this module needs Flask."""

from __future__ import annotations

import logging
import sys
from typing import Any

import flask
from _tapline_errors import SHOW_ERRORS, describe, log_failure
from werkzeug.exceptions import HTTPException, InternalServerError
from werkzeug.routing import BaseConverter


class AnyPath(BaseConverter):
    regex = "(?s:.*)"
    part_isolating = False


class FunctionApp(flask.Flask):
    """Answers every method and path with the result of `environ["tapline.call"]()`."""

    def __init__(self) -> None:
        super().__init__("function", static_folder=None, root_path=".")
        printer = logging.StreamHandler(sys.stdout)
        printer.setFormatter(logging.Formatter("%(asctime)s - %(levelname)s - %(message)s"))
        self.logger.handlers = [printer]
        self.url_map.converters["anything"] = AnyPath
        self.url_map.merge_slashes = False
        # A rule made by hand has no list of methods, and so takes all of them.
        self.url_map.add(self.url_rule_class("/<anything:path>", endpoint="function"))
        self.view_functions["function"] = self._view

    def request_context(self, environ: Any) -> Any:
        """A handler that imported Flask while it ran already has a context, which the response must share."""
        return environ.pop("tapline.context", None) or super().request_context(environ)

    def _view(self, path: str) -> Any:
        try:
            return self.make_response(flask.request.environ["tapline.call"]())
        except HTTPException:
            raise
        except BaseException as error:  # sys.exit() in a handler ends its request, not the worker
            by_status = self.error_handler_spec.get(None, {})
            by_class = by_status.get(None, {})
            if any(isinstance(error, kind) for kind in by_class):
                raise  # the function registered an error handler for it
            log_failure(error)
            has_own_page = by_status.get(500) or any(issubclass(InternalServerError, kind) for kind in by_class)
            if SHOW_ERRORS and not has_own_page:
                return describe(error), 500, {"Content-Type": "text/plain; charset=utf-8"}
            raise InternalServerError(original_exception=error) from error
