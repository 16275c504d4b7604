"""Tests that send generated requests to a real gateway.

The services answer queries, but no worker runs a conversation, and the runtime may use no folder. A
host or a folder that a conversation names is therefore only stored.
"""

import asyncio
import json
import os
import sys
from contextlib import nullcontext
from urllib.parse import quote

import pytest
from yarl import URL

from handrail_bus.worker.worker import Worker
from handrail_core.files import file_upload
from handrail_gateway.routes import history
from tests.support.gateway import request_api, run_gateway

CONFIG = """
[parameters]
"path.id" = "{id}"
"path.digest" = "{digest}"
"path.key_id" = "{key_id}"

[[operations]]  # it cannot make a ZIP file. The tests of exports bring bad ones.
include-path = "/api/v1/imports"
enabled = false

[[operations]]  # the other operations need the first conversation to stay
include-name = "DELETE /api/v1/conversations/{{id}}"
parameters = {{ "path.id" = "{spare}" }}
"""
ODD_TEXTS = [
    "\0",
    "a\0b",
    "\ud800",
    "9" * 30,
    "9" * 5000,
    "-1",
    "1e999",
    "%",
    "*",
    ">",
    "a b",
    "\r\n",
]


@pytest.fixture
async def running_gateway(monkeypatch):
    monkeypatch.setattr(Worker, "running", lambda _: nullcontext())
    monkeypatch.setattr(file_upload, "UPLOAD_SECONDS", 0)
    for limit in ("REWIND_SECONDS", "RERUN_SECONDS"):
        monkeypatch.setattr(history, limit, 0.1)
    async with run_gateway(
        "persister", "runtime", "agent", "automation", requests_per_minute=10**6
    ) as running_gateway:
        yield running_gateway


@pytest.fixture
async def path_values(running_gateway):
    http = running_gateway.client("key")
    return {
        "id": (await request_api(http, "POST", "conversations", json={"task": "Wait."}))[1]["id"],
        "digest": (await request_api(http, "POST", "blobs", data=b"blob"))[1]["digest"],
        "key_id": (await running_gateway.key()).id,
        "name": "TOKEN",
        "step": "1",
    }


@pytest.mark.e2e
@pytest.mark.slow
async def test_schemathesis_finds_no_server_error(running_gateway, path_values, tmp_path):
    _, spare = await request_api(
        running_gateway.client("key"), "POST", "conversations", json={"task": "Wait."}
    )
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(**path_values, spare=spare["id"]))
    process = await asyncio.create_subprocess_exec(
        os.path.join(os.path.dirname(sys.executable), "schemathesis"),
        *("run", f"{running_gateway.url}/openapi.json", "--seed=1", "--max-examples=25"),
        *("--phases=coverage,fuzzing", "--checks=not_a_server_error,response_schema_conformance"),
        *("--generation-database=none", "--no-color", "--max-redirects=0"),
        f"--header=Authorization: Bearer {(await running_gateway.key()).key}",
        cwd=tmp_path,
        env={},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    try:
        output = (await process.communicate())[0].decode()
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, output
    _, page = await request_api(
        running_gateway.client("key"), "GET", f"conversations/{path_values['id']}/events"
    )
    # Some of the requests were accepted.
    assert {"pause", "upload"} <= {each["kind"] for each in page["events"]}


async def test_odd_text_in_any_parameter_or_field_causes_no_server_error(
    running_gateway, path_values
):
    http = running_gateway.client("key")
    _, spec = await request_api(http, "GET", "/openapi.json")
    valid_bodies = {
        "NewConversation": {},
        "NewEvent": {"kind": "message", "payload": {"text": "a"}},
        "NewFork": {},
        "NewRewind": {"at": "step:0"},
        "NewRerun": {},
        "NewAutomation": {"task": "a", "schedule": {"cron": "0 9 1 1 *"}},
        "NewSubscription": {"url": "https://a.invalid"},
        "Trigger": {},
        "NewVerification": {},
        "NewPortal": {"to": "editor"},
        "SecretValue": {"value": "made-up-value"},
        "NewKey": {"name": "a", "role": "observe"},
    }

    def requests(path, operation):
        parameters = operation.get("parameters", [])
        query = {each["name"]: "a" for each in parameters if each["required"]}
        body = operation.get("requestBody", {}).get("content", {}).get("application/json")
        model = body and body["schema"]["$ref"].rpartition("/")[2]
        for name in (each["name"] for each in parameters):
            for odd in ODD_TEXTS:
                odd = {name: quote(odd, safe="", errors="surrogatepass")}
                pairs = [f"{k}={v}" for k, v in (query | odd).items() if k not in path_values]
                yield (
                    f"{path.format(**path_values | odd)}?{'&'.join(pairs)}",
                    json.dumps(valid_bodies.get(model)),
                )
        for name in spec["components"]["schemas"][model]["properties"] if model else ():
            values = [
                *ODD_TEXTS,
                10**30,
                *([odd] for odd in ODD_TEXTS[:3]),
                *({o: o} for o in ODD_TEXTS[:3]),
            ]
            values += ["/\0", "9999-12-31T23:59:59-23:59", "0001-01-01T00:00:00+23:59"]
            for value in values:
                yield path.format(**path_values), json.dumps(valid_bodies[model] | {name: value})

    headers, failures = {"Content-Type": "application/json"}, []
    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            for target, data in requests(path, operation):
                url = URL(running_gateway.url + target, encoded=True)
                status, answer = await request_api(http, method, url, data=data, headers=headers)
                if status >= 500:
                    failures.append((method, target[:100], data[:100], answer))
    assert failures == []
    for path in ("conversations", "keys"):
        assert (await request_api(http, "GET", path))[0] == 200
