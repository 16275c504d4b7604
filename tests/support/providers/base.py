"""The base of the fake providers, which plays the script, records requests and serves HTTP."""

import base64
import hashlib
import json
import re
import secrets
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from handrail.testing import Fault
from handrail.testing._script import as_reply

IMAGE_TOKENS = 800
LEAST_CACHED = 1024
MAGIC = {"png": b"\x89PNG", "jpeg": b"\xff\xd8\xff", "gif": b"GIF8", "webp": b"RIFF"}


class Refusal(Exception):
    def __init__(self, message, code=None, status=400):
        self.message, self.code, self.status = message, code, status


def require(condition, message, code=None):
    if not condition:
        raise Refusal(message, code)


@dataclass
class Turn:
    """An earlier model reply, as it appears in a request."""

    text: str = ""
    ids: list = field(default_factory=list)
    reasoning: list = field(default_factory=list)


class FakeProvider:
    """Plays a script of `handrail.testing` steps.

    A request gets the step after the latest of this server's replies in it, and one more for each
    later reply that the server does not know. So the script goes on after a summary.

    `thinking` makes every reply reason. `window` is in tokens of four bytes. Without `tools` or
    `images`, a request that has them is refused. `summary` and `title` are steps, for requests
    with that purpose.

    `requests` has the body of each request for a step, refused or not, and `asides` those of the
    others. `refusals` has the message of each 400. `usages` has the input and cached tokens of
    each step answered. `lost` has each step that came back without the reasoning it was given.
    """

    model = base = route = ""

    def __init__(
        self, script, *, window=None, thinking=False, tools=True, images=True,
        summary="ok", title="ok",
    ):  # fmt: skip
        self.script, self.window, self.thinking = script, window, thinking
        self.tools, self.images = tools, images
        self.requests, self.asides, self.refusals, self.usages = [], [], [], []
        self.lost = set()
        self._asides = {"summary": summary, "title": title}
        self._mine = secrets.token_hex(3)
        self._said = {}  # the text of a reply without calls -> its steps
        self._reasoned = {}  # step -> reasoning
        self._cache = set()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.wire = self
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def url(self):
        return f"http://127.0.0.1:{self._server.server_port}{self.base}"

    def texts(self, request):
        """Return all text of a request in order, except tools. Pass its number or its body."""
        body = self.requests[request] if isinstance(request, int) else request
        return "\n".join(piece for piece in self.pieces(body) if isinstance(piece, str))

    def tokens(self, body):
        return sum(map(weight, [json.dumps(body.get("tools") or []), *self.pieces(body)]))

    # Each format has these.

    def check(self, body):
        """Raise Refusal for what the provider would refuse."""
        raise NotImplementedError

    def pieces(self, body):
        """Return each text of the prompt, and None for each image."""
        raise NotImplementedError

    def turns(self, body):
        raise NotImplementedError

    def reasoning(self, body, step):
        """Return the reasoning for this reply, in the form in which `turns` finds it."""
        raise NotImplementedError

    def cached(self, body):
        """Return the numbers of tokens read from the cache and written to it."""
        raise NotImplementedError

    def events(self, body, reply, step, reasoning, usage):
        raise NotImplementedError

    def error(self, status, message, code):
        kinds = {401: "authentication_error", 429: "rate_limit_error"}
        kind = kinds.get(status, "server_error" if status >= 500 else "invalid_request_error")
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    # And these are for them to use.

    def new_id(self, prefix, step, number=0):
        return f"{prefix}_{self._mine}s{step}n{number}"

    def step_of(self, identifier):
        found = re.search(rf"_{self._mine}s(\d+)n", identifier or "")
        return int(found[1]) if found else None

    def seal(self, *values):
        return base64.b64encode(digest([self._mine, *values])).decode()

    def shared_prefix(self, parts):
        """Simulate OpenAI's prefix cache, which starts at 1,024 tokens and grows by 128."""
        key, total, hit = b"", 0, 0
        for part, tokens in parts:
            key, total = digest([key.hex(), part]), total + tokens
            hit = total if key in self._cache else hit
            self._cache.add(key)
        return (hit // 128 * 128 if hit >= LEAST_CACHED else 0), 0

    def answer(self, path, headers, body):
        """Return the response's status, headers and body chunks."""
        wait = None
        try:
            if path != self.base + self.route:
                raise Refusal(f"Invalid URL (POST {path})", status=404)
            purpose = headers.get("X-Handrail-Purpose")
            (self.asides if purpose in self._asides else self.requests).append(body)
            require(body.get("stream"), "This server only streams.")
            self.check(body)
            reply, step = self._choose(body, purpose)
            if not isinstance(reply, Fault):
                return 200, {"Content-Type": "text/event-stream"}, self._stream(body, reply, step)
            refusal, wait = Refusal(reply.message, status=reply.status), reply.retry_after
        except Refusal as raised:
            refusal = raised
        except Exception as error:  # a request of the wrong shape, or an assertion in a step
            refusal = Refusal(f"The request or the script failed: {error!r}")
        if refusal.status == 400:
            self.refusals.append(refusal.message)
        sent = {"Content-Type": "application/json"}
        sent |= {} if wait is None else {"Retry-After": f"{wait:g}"}
        text = json.dumps(self.error(refusal.status, refusal.message, refusal.code))
        return refusal.status, sent, [text]

    def _choose(self, body, purpose):
        if purpose in self._asides:
            chosen, step = self._asides[purpose], None
        else:
            step = self._next_step(body)
            require(step < len(self.script), f"The script has only {len(self.script)} steps.")
            chosen = self.script[step]
        return as_reply(chosen(body) if callable(chosen) else chosen), step

    def _next_step(self, body):
        last = -1
        for turn in self.turns(body):
            steps = {self.step_of(each) for each in turn.ids} - {None}
            if not turn.ids:
                steps = {step for step in self._said.get(turn.text.strip(), ()) if step > last}
            last = min(steps, default=last + 1)
            if steps and self._reasoned.get(last) and turn.reasoning != self._reasoned[last]:
                self.lost.add(last)
        return last + 1

    def _stream(self, body, reply, step):
        reasoning = self.reasoning(body, step)
        read, written = self.cached(body)
        output = weight(reply.text + "".join(c.tool + arguments(c) for c in reply.calls)) + 1
        usage = {"input": self.tokens(body), "read": read, "written": written, "output": output}
        if step is not None:
            self.usages.append(usage)
            self._reasoned[step] = reasoning
            if not reply.calls:
                known = self._said.get(reply.text.strip(), frozenset())
                self._said[reply.text.strip()] = known | {step}
        events = list(self.events(body, reply, step, reasoning, usage))
        return [_frame(event) for event in (events[: len(events) // 2] if reply.cut else events)]


def _frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def weight(piece):
    return IMAGE_TOKENS if piece is None else -(-len(piece.encode(errors="replace")) // 4)


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()


def arguments(call):
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


def split(text):
    size = max(16, len(text) // 8)
    return [text[at : at + size] for at in range(0, len(text), size)]


def is_name(name, longest=64):
    return isinstance(name, str) and re.fullmatch(rf"[a-zA-Z0-9_-]{{1,{longest}}}", name)


def is_image(media_type, data):
    with suppress(ValueError, KeyError):
        magic = MAGIC[media_type.removeprefix("image/")]
        return base64.b64decode(data, validate=True).startswith(magic)
    return False


def is_image_url(url):
    found = re.fullmatch(r"data:([\w/]+);base64,(.*)", url)
    return bool(found) and is_image(*found.groups())


def unknown(item, known):
    """Return the first field that is not among the words of `known`."""
    return next((name for name in item if name not in known.split()), None)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, headers, pieces = self.server.wire.answer(self.path, self.headers, body)
        self.send_response(status)
        for name, value in (headers | {"Transfer-Encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write("".join(f"{len(each):x}\r\n{each}\r\n" for each in [*pieces, ""]).encode())
