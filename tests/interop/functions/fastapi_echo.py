"""See flask_echo.py."""

import hashlib
import os
import time

from fastapi.responses import PlainTextResponse, StreamingResponse


def pieces():
    yield "first\n"
    while not os.path.exists("/userfunc/gate"):
        time.sleep(0.01)
    yield "last\n"


async def main(request):
    if request.url.path == "/stream":
        return StreamingResponse(pieces())
    return PlainTextResponse(f"{request.method} {hashlib.sha256(await request.body()).hexdigest()}")
