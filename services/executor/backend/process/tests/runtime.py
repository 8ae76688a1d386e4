"""A runtime for the back end's tests. It leaves a note named by its pid in the folder NOTES, and loads Python."""

import json
import os
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer

scope = {"os": os, "Path": Path}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            exec(Path(request["filepath"]).read_text(), scope)
            self.answer(200, "")
        except Exception as error:
            self.answer(500, repr(error))

    def do_GET(self):
        self.answer(200, str(scope["main"]()))

    def answer(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


server = TCPServer(("127.0.0.1", int(os.environ["PORT"])), Handler)
Path(os.environ["NOTES"], str(os.getpid())).touch()
server.serve_forever()
