"""A Fission runtime with one thread and a listen backlog of five, which answers everything with its process id."""

import os
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer


class Handler(BaseHTTPRequestHandler):
    def serve(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % os.getpid())

    do_GET = do_POST = serve

    def log_request(self, code: object = "-", size: object = "-") -> None:
        """Only errors are worth a line."""


class Server(TCPServer):
    allow_reuse_address = True
    request_queue_size = 5


if __name__ == "__main__":
    Server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
