"""Drives the running Python's Handrail from outside, through its commands and its gateway."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from handrail import Conversation
from tests.formats import scenarios
from tests.support.waiting import wait_until

HANDRAIL = [sys.executable, "-P", "-m", "handrail"]


class Gateway:
    def __init__(self, url):
        self.url = url

    def send(self, method, path, body=None, headers=None):
        try:
            with urlopen(Request(self.url + path, body, headers or {}, method=method)) as answer:
                return answer.status, answer.read()
        except HTTPError as error:
            return error.code, error.read()

    def try_(self, method, path, **body):
        headers = {
            "Authorization": f"Bearer {scenarios.ADMIN_KEY}",
            "Content-Type": "application/json",
        }
        data = json.dumps(body).encode() if method in ("POST", "PUT") else None
        return self.send(method, f"/api/v1/{path}", data, headers)

    def ask(self, method, path, /, **body):
        status, data = self.try_(method, path, **body)
        assert status < 300, (method, path, status, data)
        return json.loads(data or "null")

    def post(self, id, kind, **payload):
        return self.try_("POST", f"conversations/{id}/events", kind=kind, payload=payload)[0]

    def summary(self, id):
        return self.ask("GET", f"conversations/{id}")

    def events(self, id):
        return self.ask("GET", f"conversations/{id}/events?limit=1000")["events"]

    def wait_for(self, id, status):
        wait_until(lambda: self.summary(id)["status"] == status)

    def run_statuses(self, automation):
        return [run["status"] for run in self.ask("GET", f"automations/{automation}/runs")]

    def deliver(self, path, id):
        headers, body = scenarios.signed_delivery(id, type="ping", number=id)
        status, answer = self.send("POST", path, body, headers)
        assert status == 200, answer

    def open(self, *arguments, **options):
        return Conversation(*arguments, url=self.url, api_key=scenarios.ADMIN_KEY, **options)


@contextmanager
def served(*command):
    with subprocess.Popen([*HANDRAIL, *command, "--port=0"], stdout=subprocess.PIPE) as process:
        try:
            assert b"is ready" in process.stdout.readline()
            yield Gateway(re.search(r"http://\S+", process.stdout.readline().decode())[0])
        finally:
            process.terminate()


def handrail(*arguments):
    done = subprocess.run(
        [*HANDRAIL, *map(str, arguments)], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )
    assert done.returncode == 0, (arguments, done.stdout)
    return done.stdout.decode()
