"""Watches a run of `handrail up` from outside, and lists the names that it puts on the wire.

The names are observed rather than imported, so a rename in the code cannot change one unnoticed.

    RELEASE/.venv/bin/python -m tests.formats.wire tests/formats/N/wire.json
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from unittest.mock import patch

import aiohttp
import nats
from aiohttp import web
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from handrail.testing import Fault, ScriptedModel
from handrail_common import programs
from tests.formats import scenarios
from tests.formats.driver import served
from tests.support import CACHE
from tests.support.http import server
from tests.support.waiting import eventually, wait_until

SCRIPTS = scenarios.SCRIPTS | {"Fail.": [Fault(400)]}


def without_ids(name):
    return re.sub(r"(?<![^.])[0-9a-f]{12,}(?![^.])", "ID", name)


def use_everything(gateway, folder):
    """Trigger each kind of request and work once. Return the services that reported in."""
    settings = {"secrets": {"OWN": scenarios.OWN_SECRET}, "check": "true", "confirm": "never"}
    id = gateway.ask("POST", "conversations", task="Add a line.", **settings)["id"]
    gateway.wait_for(id, "finished")
    gateway.wait_for(gateway.ask("POST", "conversations", task="Fail.")["id"], "error")
    at = f"conversations/{id}"
    gateway.ask("PUT", f"{at}/file?path=uploaded")
    gateway.ask("POST", f"{at}/portals", to="port", port=8000)
    gateway.ask("POST", f"{at}/rewinds", at="step:0")
    wait_until(lambda: "rewound" in [event["kind"] for event in gateway.events(id)])
    gateway.ask("POST", f"{at}/verifications")
    for path in (f"{at}/files", f"{at}/requests/1", "conversations", "cost", "search?words=a"):
        gateway.ask("GET", path)
    gateway.ask("GET", f"folder?path={folder}&folder_id=none")
    gateway.ask("PUT", "secrets/SAVED", value=scenarios.SAVED_SECRET)
    gateway.ask("POST", "keys", name="reader", role="observe")
    webhook = {"webhook": {"source": "standard"}, "signing_secret": scenarios.SIGNING_SECRET}
    gateway.deliver(gateway.ask("PUT", "automations/a", task="Fail.", **webhook)["path"], "1")
    wait_until(lambda: gateway.run_statuses("a") == ["failed"])

    def reported():
        return {each["service"] for each in gateway.ask("GET", "cluster")["replicas"]}

    # A service's first report may precede the gateway's subscription, so the next is awaited.
    wait_until(lambda: len(reported()) >= 5)
    return reported()


@asynccontextmanager
async def nats_server(folder):
    """Run a nats-server, and yield its client and monitoring URLs."""
    flags = ["-a", "127.0.0.1", "-p", "-1", "-m", "-1", "-js", "-sd", folder]
    command = [programs.find("nats-server", CACHE), *flags, "--ports_file_dir", folder]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            ports = json.loads(
                await eventually(lambda: "".join(f.read_text() for f in folder.glob("*.ports")))
            )
            yield ports["nats"][0], ports["monitoring"][0]
        finally:
            process.terminate()


def handrail_scopes(scopes):
    """Keep only Handrail's scopes, as libraries may rename their own spans and metrics."""
    return [each for each in scopes if each.scope.name == "handrail"]


def telemetry_receiver(names):
    async def receive(request):
        data = await request.read()
        if request.path == "/v1/traces":
            for source in ExportTraceServiceRequest.FromString(data).resource_spans:
                for span in (
                    span for scope in handrail_scopes(source.scope_spans) for span in scope.spans
                ):
                    names["spans"].add(span.name)
                    names["span attributes"].update(each.key for each in span.attributes)
        else:
            for source in ExportMetricsServiceRequest.FromString(data).resource_metrics:
                for scope in handrail_scopes(source.scope_metrics):
                    names["metrics"].update(metric.name for metric in scope.metrics)
        return web.Response()

    return server(receive)


async def add_names_from_the_server(names, monitor):
    async with aiohttp.ClientSession(monitor) as http:
        subscriptions = await (await http.get("/subsz?subs=true&limit=10000")).json()
        jetstream = await (await http.get("/jsz?consumers=true&config=true")).json()
    for each in subscriptions["subscriptions_list"]:
        if each["subject"].startswith("handrail_"):
            group = f" in the group {each['qgroup']}" if each.get("qgroup") else ""
            names["subscriptions"].add(without_ids(each["subject"]) + group)
    for stream in jetstream["account_details"][0]["stream_detail"]:
        subjects = stream["config"]["subjects"]
        names["streams"].update(f"{stream['name']} holds {subject}" for subject in subjects)
        for consumer in stream.get("consumer_detail", []):
            if consumer["config"].get("durable_name"):
                names["durable consumers"].add(f"{stream['name']} has {consumer['name']}")


async def observe(folder):
    names = defaultdict(set)

    async def record_subject(message):
        if message.subject.startswith("handrail"):
            names["published subjects"].add(without_ids(message.subject))
        elif re.match(r"\$KV\.handrail_(automations|recent|keys)\.", message.subject):
            names["record keys"].add(without_ids(message.subject))

    (folder / "nats").mkdir()
    async with nats_server(folder / "nats") as (url, monitor), telemetry_receiver(names) as otlp:
        listener = await nats.connect(url)
        await listener.subscribe(">", cb=record_subject)
        with ScriptedModel(SCRIPTS) as model:
            settings = {
                "HANDRAIL_HOME": str(folder / "data"),
                "HANDRAIL_GUIDANCE_HOME": str(folder / "none"),
                "HANDRAIL_NATS_URL": url,
                "HANDRAIL_API_KEY": scenarios.ADMIN_KEY,
                "HANDRAIL_MODEL": model.name,
                "HANDRAIL_BASE_URL": model.url,
                "HANDRAIL_WORKSPACE_ROOT": str(folder / "projects"),
                "OTEL_EXPORTER_OTLP_ENDPOINT": otlp.removesuffix("/v1"),
                "OTEL_EXPORTER_OTLP_TIMEOUT": "60",
            }
            (folder / "projects").mkdir()
            with patch.dict(os.environ, settings), ExitStack() as exits:
                gateway = await asyncio.to_thread(exits.enter_context, served("up"))
                names["services"] = await asyncio.to_thread(use_everything, gateway, folder)
                await add_names_from_the_server(names, monitor)
                # The process sends its last spans as it stops.
                await asyncio.to_thread(exits.close)
        await listener.drain()
    return {section: sorted(names[section]) for section in sorted(names)}


def main(target):
    os.environ["PATH"] += os.pathsep + str(Path(programs.find("bwrap", CACHE)).parent)
    with tempfile.TemporaryDirectory(prefix="handrail-") as folder:
        target.write_text(json.dumps(asyncio.run(observe(Path(folder))), indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
