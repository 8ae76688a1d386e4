"""Answers with what Flask shows it of the request. A few paths try other kinds of response."""

import datetime
import decimal
import hashlib
import io

import flask
from flask import request


def redirect():
    response = flask.redirect("/next place")
    response.set_cookie("a", "1")
    response.set_cookie("b", "c d", httponly=True)
    return response


def libraries():
    import requests

    return [requests.__version__.partition(".")[0], requests.Request("GET", "http://a/é").prepare().url]


RESPONSES = {
    "/abort": lambda: flask.abort(403),
    "/dates": lambda: [datetime.date(2003, 1, 2), decimal.Decimal("1.10")],
    "/file": lambda: flask.send_file(io.BytesIO(b"a,b"), as_attachment=True, download_name="é€.csv"),
    "/json": lambda: request.json,
    "/libraries": libraries,
    "/logger": lambda: flask.current_app.logger.debug("mark_logger") or "",
    "/none": lambda: None,
    "/redirect": redirect,
    "/stream": lambda: flask.Response(flask.stream_with_context(request.path for _ in range(2))),
}


def main():
    if request.path in RESPONSES:
        return RESPONSES[request.path]()
    return {
        "line": [request.method, request.path, request.url, request.remote_addr],
        "query": request.args.to_dict(flat=False),
        "headers": sorted(request.headers),
        "cookies": request.cookies,
        "body": hashlib.sha256(request.get_data()).hexdigest(),
        "form": request.form.to_dict(flat=False),
        "json": request.get_json(silent=True),
    }
