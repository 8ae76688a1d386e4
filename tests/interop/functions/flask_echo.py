"""What every function here does: it answers with the method and the body's SHA-256, or on /stream in two pieces.

The second piece waits until the test makes the file /userfunc/gate. A WebSocket's messages come back in upper case.
"""

import hashlib
import os
import time

from flask import Response, request


def pieces():
    yield "first\n"
    while not os.path.exists("/userfunc/gate"):
        time.sleep(0.01)
    yield "last\n"


def main(socket=None, clients=None):
    if socket:
        while message := socket.receive():
            socket.send(message.upper())
        return None
    if request.path == "/stream":
        return Response(pieces())
    return f"{request.method} {hashlib.sha256(request.get_data()).hexdigest()}"
