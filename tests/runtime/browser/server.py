"""A web server that runs in the sandbox. It serves the workspace, and misbehaves on request."""

import socket
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Handler(SimpleHTTPRequestHandler):
    extensions_map = {".html": "text/html; charset=utf-8"}  # noqa: RUF012

    def do_GET(self):
        if self.path == "/endless":
            self.send_response(200)
            self.send_header("Content-Disposition", "attachment")
            self.send_header("Content-Type", "application/octet-stream")
            self.end_headers()
            self.wfile.write(bytes(4096))
        if self.path in ("/never", "/endless"):
            Path("asked").touch()
            threading.Event().wait()
        if self.path.endswith("?slowly"):
            time.sleep(0.3)
        super().do_GET()

    def log_message(self, *_):
        pass


socket.getfqdn = str  # Otherwise the server would look up its own host name.
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
Path("port").write_text(f"{server.server_port}\n")
server.serve_forever()
