"""Runs one Python function behind Fission's runtime protocol, as the python-fastapi-env image does."""

from __future__ import annotations

import inspect
import logging
import os
import re
import signal
import sys
from typing import Any

# This folder goes last, so that it hides none of the function's modules.
HERE = os.path.dirname(os.path.realpath(__file__))
sys.path[:] = [*(entry for entry in sys.path if entry != HERE), HERE]

import _tapline_libraries as libraries
from _tapline_errors import describe, failure_text, log_failure
from _tapline_loader import LOAD_PATHS, BadLoadRequest, Handler, load_handler, parse_load_request

libraries.use("fastapi")
libraries.use("uvicorn")

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

BACKLOG = 4096
MAX_HEAD_BYTES = 1 << 20
# The router decides how long a connection lasts, and closing an idle one would race with its next request.
KEEP_ALIVE_SECONDS = 365 * 24 * 60 * 60


class Host:
    """A runtime that is generic until a load succeeds, and then serves only that function."""

    def __init__(self) -> None:
        self._handler: Handler | None = None

    async def answer(self, request: Request) -> Any:
        path = request.scope["path"]
        if request.method == "POST" and path in LOAD_PATHS:
            return self._specialize(path, await request.body())
        if self._handler is not None:
            return await call(self._handler, request)
        if path == "/healthz":
            return PlainTextResponse("")
        return PlainTextResponse("Generic container: no requests supported", 500)

    def _specialize(self, path: str, body: bytes) -> PlainTextResponse:
        if self._handler is not None:
            return PlainTextResponse("Not a generic container", 400)
        try:
            self._handler = load_handler(parse_load_request(path, body))
        except BadLoadRequest as error:
            return PlainTextResponse(str(error), 400)
        except BaseException as error:  # sys.exit() during an import is a failed load too
            return PlainTextResponse(describe(error), 500)
        return PlainTextResponse("")


async def call(handler: Handler, request: Request) -> Any:
    """As in the image, a handler that is not `async` runs on the event loop."""
    try:
        result = handler(request)
        return await result if inspect.isawaitable(result) else result
    except (HTTPException, RequestValidationError):
        raise
    except (Exception, SystemExit) as error:
        log_failure(error)
        return PlainTextResponse(failure_text(error), 500)


def main() -> None:
    level = getattr(logging, os.environ.get("LOG_LEVEL", "INFO"), logging.INFO)
    logging.basicConfig(stream=sys.stdout, level=level, format="%(asctime)s - %(levelname)s - %(message)s")
    host = Host()
    app = FastAPI(openapi_url=None)
    for path in ("/", "/{path_name:path}"):
        route = APIRoute(path, host.answer, response_model=None)
        # A route without methods takes all of them, and a path may contain a line break.
        route.methods = set()
        route.path_regex = re.compile(route.path_regex.pattern, re.DOTALL)
        app.router.routes.append(route)
    # uvicorn calls this once the requests in flight are answered. The function's threads must not hold the worker.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    uvicorn.run(
        app,
        host=os.environ.get("TAPLINE_HOST_ADDRESS") or "127.0.0.1",
        port=int(os.environ.get("PORT", "8888")),
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        h11_max_incomplete_event_size=MAX_HEAD_BYTES,
        log_level="warning",
        # These are what uvicorn chooses in the image, whatever else is installed here.
        loop="asyncio",
        http="h11",
        ws="none",
        # uvicorn would trust the X-Forwarded headers of a router on loopback, but not of one in a cluster.
        proxy_headers=False,
    )


if __name__ == "__main__":
    main()
