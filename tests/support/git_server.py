"""Git's own HTTP back end on loopback, behind a login."""

import os
import subprocess
import threading
from base64 import b64decode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "tok-5f1c9a7e2b"


class Handler(BaseHTTPRequestHandler):
    """Checks the login, and passes the request to `git http-backend`."""

    def do_GET(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        login = b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        server.logins.append(login)
        if server.moved_to:
            return self.answer(302, {"Location": server.moved_to + self.path})
        if server.token and login.partition(":")[2] != server.token:
            return self.answer(401, {"WWW-Authenticate": 'Basic realm="git"'})
        if self.command == "POST":
            server.on_fetch()
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return self.answer(int(headers.pop("Status", "200")[:3]), headers, body)

    do_POST = do_GET

    def answer(self, status, headers, body=b""):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def git_server(root, token=TOKEN):
    """Serves the repositories under `root`. `on_fetch` is called in the middle of each clone."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.token, server.logins = root, token, []
        server.on_fetch, server.moved_to = lambda: None, None
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
