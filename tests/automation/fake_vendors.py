"""Fake GitHub, Slack and Linear servers on loopback, which enforce the vendors' documented rules.

Each server answers its first write with a rate limit, and drops its response to the first reply
that it accepts. `faults` lists the rules that the client broke.
"""

import hmac
import json
import math
import os
import subprocess
import time
from base64 import b64decode
from contextlib import asynccontextmanager
from uuid import UUID, uuid4

from aiohttp import web

SECRET = "made-up-signing-secret"


def hmac_sha256(data):
    return hmac.new(SECRET.encode(), data, "sha256").hexdigest()


class FakeVendor:
    token = scheme = ""

    def __init__(self):
        self.faults, self.replies = [], []
        self._blocked_until, self._dropped_response = None, False

    @asynccontextmanager
    async def running(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()
        assert self.faults == []

    def require(self, condition, rule):
        if not condition:
            self.faults.append(rule)
            raise web.HTTPBadRequest

    async def _handle(self, request):
        self.require(request.headers.get("Authorization") == self.scheme + self.token, "the token")
        self.require(time.time() >= (self._blocked_until or 0), "it did not wait out the limit")
        body = await request.json() if request.can_read_body else {}
        if request.method != "GET" and self._blocked_until is None:
            self._blocked_until = math.ceil(time.time() + 1.5)
            return self.rate_limit_response(self._blocked_until)
        before, answer = len(self.replies), self.answer(request, body)
        if len(self.replies) > before and not self._dropped_response:
            self._dropped_response = True
            return web.Response(status=502)
        return answer if isinstance(answer, web.Response) else web.json_response(answer)


class FakeGitHub(FakeVendor):
    """A fake GitHub, backed by a real git repository in `folder`."""

    token, scheme = "ghp_made-up-token", "Bearer "

    def __init__(self, folder, clone_url):
        super().__init__()
        self.pulls, self._folder, self._clone_url = [], folder, clone_url

    def delivery(self, text, sender="Ann", number=7, pull=False):
        issue = {"number": number, "title": "It is broken"} | (
            {"pull_request": {"url": "u"}} if pull else {}
        )
        payload = {
            "action": "created",
            "issue": issue,
            "comment": {"id": uuid4().int % 10**9, "body": text},
        }
        payload |= {
            "repository": {"full_name": "team/app", "clone_url": self._clone_url},
            "sender": {"login": sender},
        }
        body = json.dumps(payload).encode()
        named = {"X-GitHub-Event": "issue_comment", "X-GitHub-Delivery": str(uuid4())}
        return body, named | {"X-Hub-Signature-256": f"sha256={hmac_sha256(body)}"}

    def rate_limit_response(self, until):
        headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(until)}
        return web.json_response(
            {"message": "API rate limit exceeded"}, status=403, headers=headers
        )

    def git(self, *arguments, data=None):
        env = os.environ | {"GIT_INDEX_FILE": str(self._folder / "staging")}
        command = ["git", "-c", "user.name=bot", "-c", "user.email=bot@example.com", *arguments]
        done = subprocess.run(command, cwd=self._folder, input=data, env=env, capture_output=True)
        return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else None

    def answer(self, request, body):
        self.require(request.headers.get("User-Agent"), "a User-Agent")
        self.require(request.path.startswith("/repos/team/app"), "the repository")
        match request.method, *request.path.split("/")[4:]:
            case ("GET",):
                return {"default_branch": self.git("symbolic-ref", "--short", "HEAD")}
            case "GET", "git", "ref", *name:
                sha = self.git("rev-parse", "--verify", "/".join(["refs", *name]))
                return {"object": {"sha": sha}} if sha else web.json_response({}, status=404)
            case "GET", "git", "commits", sha:
                return {"tree": {"sha": self.git("rev-parse", sha + "^{tree}")}}
            case "GET", "commits":
                messages = self.git("log", "-z", "--format=%B", request.query["sha"]).split("\0")
                return self._page(request, [{"commit": {"message": each}} for each in messages])
            case "POST", "git", "blobs":
                self.require(body["encoding"] == "base64", "a blob's encoding")
                return {"sha": self._blob(b64decode(body["content"]))}
            case "POST", "git", "trees":
                return {"sha": self._tree(body)}
            case "POST", "git", "commits":
                return {
                    "sha": self.git(
                        "commit-tree", body["tree"], "-p", *body["parents"], "-m", body["message"]
                    )
                }
            case "POST", "git", "refs":
                self.require(
                    self.git("update-ref", body["ref"], body["sha"], "") == "", "a new ref"
                )
                return {}
            case "PATCH", "git", "refs", *name:
                ref = "/".join(["refs", *name])
                self.require(
                    self.git("merge-base", "--is-ancestor", ref, body["sha"]) == "",
                    "a fast-forward",
                )
                return {"said": self.git("update-ref", ref, body["sha"])}
            case "GET", "pulls":
                return [
                    each
                    for each in self.pulls
                    if f"team:{each['head']['ref']}" == request.query["head"]
                ]
            case "GET", "pulls", number:
                return self.pulls[int(number) - 100]
            case "POST", "pulls":
                self.require(body["head"] not in str(self.pulls), "one pull request for a branch")
                self.require(
                    self.git("rev-list", f"{body['base']}..{body['head']}"), "commits between"
                )
                head = {"ref": body["head"], "repo": {"full_name": "team/app"}}
                link = f"https://github.example/team/app/pull/{100 + len(self.pulls)}"
                self.pulls.append(body | {"head": head, "state": "open", "html_url": link})
                return self.pulls[-1]
            case "GET", "issues", number, "comments":
                ours = [{"body": text} for where, text in self.replies if where == number]
                return self._page(request, [{"body": "Me too."}] * 150 + ours)
            case "POST", "issues", number, "comments":
                self.require(len(body["body"]) <= 65_536, "a comment's length")
                self.replies.append((number, body["body"]))
                return {}
        return self.require(False, f"no route {request.method} {request.path}")

    def _blob(self, data):
        return self.git("hash-object", "-w", "--stdin", data=data)

    def _tree(self, body):
        self.git("read-tree", body["base_tree"])
        lines = []
        for entry in body["tree"]:
            self.require(("sha" in entry) != ("content" in entry), "either a sha or content")
            self.require(entry["mode"] in ("100644", "100755", "120000"), "a file's mode")
            sha = self._blob(entry["content"].encode()) if "content" in entry else entry["sha"]
            self.require(
                sha or self.git("ls-files", entry["path"]), "only what is there is deleted"
            )
            lines.append(f"{entry['mode'] if sha else 0} {sha or '0' * 40}\t{entry['path']}\n")
        self.git("update-index", "--index-info", data="".join(lines).encode())
        return self.git("write-tree")

    def _page(self, request, items):
        size, page = (
            min(int(request.query.get("per_page", 30)), 100),
            int(request.query.get("page", 1)),
        )
        more = {"Link": f'<{request.url.update_query(page=page + 1)}>; rel="next"'}
        return web.json_response(
            items[(page - 1) * size : page * size], headers=more if len(items) > page * size else {}
        )


class FakeSlack(FakeVendor):
    token, scheme = "xoxb-made-up-token", "Bearer "

    def delivery(self, text, sender="Ann", age=0, **more):
        event = {
            "type": "app_mention",
            "user": sender,
            "text": text,
            "channel": "C1",
            "thread_ts": "1.000100",
        }
        event |= {"ts": f"{time.time():.6f}"} | more
        return self.signed(
            {"type": "event_callback", "event_id": f"Ev{uuid4().hex}", "event": event}, age
        )

    def signed(self, payload, age=0):
        body, now = json.dumps(payload).encode(), str(int(time.time() - age))
        signature = "v0=" + hmac_sha256(b"v0:" + now.encode() + b":" + body)
        return body, {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": signature}

    def rate_limit_response(self, until):
        headers = {"Retry-After": str(math.ceil(until - time.time()))}
        return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers=headers)

    def answer(self, request, body):
        if request.path == "/chat.postMessage":
            self.require((body["channel"], body["thread_ts"]) == ("C1", "1.000100"), "the thread")
            self.require(body["metadata"].keys() == {"event_type", "event_payload"}, "metadata")
            self.replies.append((body["metadata"], body["text"]))
            return {"ok": True}
        self.require(request.path == "/conversations.replies", "the method")
        shown = request.query.get("include_all_metadata") == "true"
        messages = [{"text": "Me too."}] * 20 + [
            {"metadata": each if shown else {}} for each, _ in self.replies
        ]
        at = int(request.query.get("cursor", 0))
        cursor = {"next_cursor": str(at + 15) if len(messages) > at + 15 else ""}
        return {"ok": True, "messages": messages[at : at + 15], "response_metadata": cursor}


class FakeLinear(FakeVendor):
    token = "lin_api_made-up-token"

    def delivery(self, text, sender="Ann", age=0, id=None):
        data = {
            "id": id or str(uuid4()),
            "body": text,
            "issueId": "the-issue",
            "issue": {"title": "It is broken"},
        }
        payload = {
            "action": "create",
            "type": "Comment",
            "actor": {"id": sender, "type": "user"},
            "data": data,
        }
        body = json.dumps(payload | {"webhookTimestamp": int((time.time() - age) * 1000)}).encode()
        return body, {
            "Linear-Signature": hmac_sha256(body),
            "Linear-Delivery": str(uuid4()),
            "Linear-Event": "Comment",
        }

    def rate_limit_response(self, until):
        errors = [{"message": "Rate limit exceeded", "extensions": {"code": "RATELIMITED"}}]
        headers = {"X-RateLimit-Requests-Reset": str(until * 1000)}
        return web.json_response({"errors": errors}, status=400, headers=headers)

    def answer(self, request, body):
        given = body["variables"]
        if "commentCreate" not in body["query"]:
            return {
                "data": {
                    "comments": {
                        "nodes": [{"id": id} for id, _ in self.replies if id == given["id"]]
                    }
                }
            }
        comment = given["input"]
        self.require(UUID(comment["id"]).version == 4, "an id is a UUID v4")
        self.require(comment["issueId"] == "the-issue", "the issue")
        self.require(comment["id"] not in dict(self.replies), "an id is new")
        self.replies.append((comment["id"], comment["body"]))
        return {"data": {"commentCreate": {"success": True}}}


async def put_vendor_webhook(automation_stack, vendor, source, **more):
    await automation_stack.exits.enter_async_context(vendor.running())
    webhook = {
        "source": source,
        "senders": ["ann"],
        "api_url": vendor.url,
        "filter": "contains(text, 'please')",
    }
    secrets = {"signing_secret": SECRET, "token": vendor.token}
    await automation_stack.put(task="Do this: {{ text }}", webhook=webhook, **secrets, **more)
