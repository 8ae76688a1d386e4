"""Talks to the chat function of tests/e2e/websockets.rs through the `websockets` library. Usage: this URL."""

from __future__ import annotations

import random
import sys

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection, connect
from websockets.typing import Subprotocol

WAIT_SECONDS = 30


def closed_with(socket: ClientConnection, message: str) -> tuple[int, str]:
    socket.send(message)
    try:
        raise AssertionError(f"still open: {socket.recv(WAIT_SECONDS)!r}")
    except ConnectionClosed as closed:
        assert closed.rcvd is not None
        return closed.rcvd.code, closed.rcvd.reason


def main(url: str) -> None:
    with connect(url, proxy=None, max_size=None, subprotocols=[Subprotocol("chat")]) as first:
        assert (first.recv(WAIT_SECONDS), first.subprotocol) == ("1 here", "chat")
        messages: list[str | bytes] = ["", "grüße"]
        messages += [random.Random(size).randbytes(size) for size in (125, 126, 65535, 65536, 3 << 20)]
        for message in messages:
            first.send(message)
            assert first.recv(WAIT_SECONDS) == message
        first.send(["in ", "three ", "pieces"])
        assert first.recv(WAIT_SECONDS) == "in three pieces"
        assert first.ping(b"there?").wait(WAIT_SECONDS)

        with connect(url, proxy=None) as second:
            assert second.recv(WAIT_SECONDS) == "2 here"
            second.send("to all")
            assert (first.recv(WAIT_SECONDS), second.recv(WAIT_SECONDS)) == ("to all", "to all")
            assert closed_with(second, "throw") == (1011, "")
        assert closed_with(first, "leave") == (4001, "as asked")

    with connect(url, proxy=None) as last:
        last.recv(WAIT_SECONDS)
        last.close(4002)
        assert last.close_code == 4002


if __name__ == "__main__":
    main(sys.argv[1])
