"""A runtime that loads nothing and answers every request with 200, so that a benchmark measures only Tapline."""

import os
import socket
import threading


def serve(connection: socket.socket) -> None:
    with connection, connection.makefile("rb") as requests:
        length = 0
        for line in requests:
            name, _, value = line.partition(b":")
            if name.lower() == b"content-length":
                length = int(value)
            elif line == b"\r\n":
                requests.read(length)
                length = 0
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


def main() -> None:
    listener = socket.create_server((os.environ["TAPLINE_HOST_ADDRESS"], int(os.environ["PORT"])))
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()


if __name__ == "__main__":
    main()
