"""See flask_mirror.py."""

import datetime
import hashlib

from fastapi import HTTPException
from fastapi.responses import RedirectResponse, StreamingResponse
from pydantic import BaseModel


class Order(BaseModel):
    day: datetime.date


def throw(error):
    raise error


RESPONSES = {
    "/abort": lambda: throw(HTTPException(403, "no", {"X-A": "1"})),
    "/error": lambda: throw(ValueError("mark_error")),
    "/model": lambda: Order(day=datetime.date(2003, 1, 2)),
    "/none": lambda: None,
    "/redirect": lambda: RedirectResponse("/next place"),
    "/stream": lambda: StreamingResponse(iter(["a", "b"])),
    "/text": lambda: "é",
}


async def main(request):
    if request.url.path in RESPONSES:
        return RESPONSES[request.url.path]()
    return {
        "line": [request.method, str(request.url), request.path_params],
        "query": request.query_params.multi_items(),
        "headers": request.headers.items(),
        "cookies": request.cookies,
        "body": hashlib.sha256(await request.body()).hexdigest(),
    }
