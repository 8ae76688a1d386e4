"""A runtime on PORT for what nginx can't do: it reads each upload to its end, and then waits PAUSE seconds."""

import os
import socket
import threading
import time

PAUSE = float(os.environ.get("PAUSE", "0"))


def converse(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    scratch = memoryview(bytearray(1 << 20))
    with connection, connection.makefile("rb") as reader:
        while reader.readline():
            left = 0
            while (line := reader.readline()).strip():
                if line.lower().startswith(b"content-length:"):
                    left = int(line.partition(b":")[2])
            while left and (count := reader.readinto(scratch[:left])):
                left -= count
            time.sleep(PAUSE)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 5\r\n\r\nhello")


listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])), backlog=256)
threading.excepthook = lambda _: None
while True:
    threading.Thread(target=converse, args=(listener.accept()[0],), daemon=True).start()
