"""A registry of one image, on the loopback of a private engine's own network."""

import gzip
import hashlib
import json
import platform
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from tests.support.waiting import WAIT_SECONDS

TYPES = "application/vnd.docker."
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _described(kind, data):
    return {"mediaType": TYPES + kind, "size": len(data), "digest": _digest(data)}


@contextmanager
def registry(engine, archive):
    """Serve one image. The layer's download stalls halfway until the `go` event is set."""
    layer = gzip.compress(archive, 1)
    root = {"type": "layers", "diff_ids": [_digest(archive)]}
    config = json.dumps({"os": "linux", "architecture": ARCHITECTURE, "rootfs": root}).encode()
    manifest = {
        "schemaVersion": 2,
        "mediaType": TYPES + "distribution.manifest.v2+json",
        "config": _described("container.image.v1+json", config),
        "layers": [_described("image.rootfs.diff.tar.gzip", layer)],
    }
    listing = json.dumps(manifest).encode()
    paths = {f"/v2/tools/blobs/{_digest(blob)}": blob for blob in (config, layer)}
    paths |= {f"/v2/tools/manifests/{name}": listing for name in ("1", _digest(listing))}
    paths["/v2/"] = b"{}"
    missing = json.dumps({"errors": [{"code": "MANIFEST_UNKNOWN", "message": "no such tag here"}]})
    served = SimpleNamespace(go=threading.Event(), digest=_digest(listing))

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = paths.get(self.path, missing.encode())
            self.send_response(200 if self.path in paths else 404)
            kind = manifest["mediaType"] if body is listing else "application/json"
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", len(body))
            self.send_header("Docker-Content-Digest", _digest(body))
            self.end_headers()
            return body

        def do_GET(self):
            body = self.do_HEAD()
            with suppress(ConnectionError):
                self.wfile.write(body[: len(body) // 2])
                if body is layer:
                    served.go.wait(2 * WAIT_SECONDS)
                self.wfile.write(body[len(body) // 2 :])

        def log_message(self, *_):
            pass

    with engine.network():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    served.name = f"127.0.0.1:{server.server_port}/tools"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield served
    finally:
        served.go.set()
        server.shutdown()
        server.server_close()
