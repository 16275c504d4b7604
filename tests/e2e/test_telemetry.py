"""Five processes export to a loopback receiver, which decodes OTLP with the official protobufs."""

import asyncio
import json
import signal
from collections import defaultdict

import aiohttp
from aiohttp import web
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

from tests.support.bus import wait_until_idle
from tests.support.http import server
from tests.support.services import FINISH, STEP_SERVICES, sh

CALLER = "0af7651916cd43dd8448eb211c80319c"


def attributes(carrier):
    return {
        each.key: each.value.string_value or each.value.int_value for each in carrier.attributes
    }


async def test_one_trace_spans_the_services_of_a_step(cli, log, workspace):
    traces, metrics, bodies = defaultdict(list), set(), []

    async def receive(request):
        bodies.append(data := await request.read())
        if request.path == "/v1/traces":
            for source in trace_service_pb2.ExportTraceServiceRequest.FromString(
                data
            ).resource_spans:
                for span in source.scope_spans[0].spans:
                    traces[span.trace_id.hex()].append(
                        (attributes(source.resource)["service.name"], span)
                    )
        else:
            for source in metrics_service_pb2.ExportMetricsServiceRequest.FromString(
                data
            ).resource_metrics:
                metrics.update(
                    metric.name for scope in source.scope_metrics for metric in scope.metrics
                )
        return web.Response()

    cli.script(sh("echo private-output $TOKEN"), FINISH)
    async with server(receive) as url, aiohttp.ClientSession() as http:
        cli.env |= {"HANDRAIL_API_KEY": "key", "HANDRAIL_WORKSPACE_ROOT": str(workspace)}
        cli.env |= {
            "OTEL_EXPORTER_OTLP_ENDPOINT": url.removesuffix("/v1"),
            "HANDRAIL_LOG_PROMPTS": "true",
        }
        services = [
            await asyncio.to_thread(cli.serve, "serve", name, "--port", 0) for name in STEP_SERVICES
        ]
        headers = {"Authorization": "Bearer key", "traceparent": f"00-{CALLER}-b7ad6b7169203331-01"}
        body = {"task": "private-task", "workspace": str(workspace)}
        body |= {"secrets": {"TOKEN": "private-made-up"}, "confirm": "never"}
        async with http.post(
            f"{services[-1].url}/api/v1/conversations", json=body, headers=headers
        ) as answer:
            id = (await answer.json())["id"]
        await wait_until_idle(log, id)
        for service in services:
            service.send_signal(signal.SIGTERM)
        agent_log, *logs = [(await asyncio.to_thread(cli.finish, each)).stderr for each in services]

    assert {service for service, _ in traces[CALLER]} == {
        f"handrail-{name}" for name in STEP_SERVICES
    }
    first = {span.name: attributes(span) for _, span in traces[CALLER]}
    assert first["chat scripted"]["gen_ai.usage.input_tokens"] > 0
    assert first["execute_tool terminal"]["gen_ai.conversation.id"] == id
    [second] = [spans for trace, spans in traces.items() if trace != CALLER]
    assert [link.trace_id.hex() for _, span in second for link in span.links] == [CALLER]
    assert {"handrail.step.duration", "handrail.queue.lag", "gen_ai.client.token.usage"} <= metrics
    assert not any(b"private-" in body for body in bodies)
    assert ("<secret:TOKEN>" in agent_log, "made-up" in str([agent_log, logs])) == (True, False)
    line = json.loads(next(line for line in agent_log.splitlines() if "private-task" in line))
    assert (line["conversation"], line["trace_id"]) == (id, CALLER)


def test_prompts_are_not_logged_unless_asked_for(cli, home):
    cli.script(FINISH)
    cli("run", "private-one"), cli("run", "private-two", HANDRAIL_LOG_PROMPTS="1")
    logged = (home / "handrail.log").read_text()
    assert ("private-one" in logged, "private-two" in logged) == (False, True)


async def test_metrics_can_be_left_out(cli):
    paths = set()

    async def receive(request):
        paths.add(request.path)
        return web.Response()

    cli.script(FINISH)
    async with server(receive) as url:
        cli.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = url.removesuffix("/v1")
        await asyncio.to_thread(cli, "run", "task", OTEL_METRICS_EXPORTER="none")
    assert paths == {"/v1/traces"}
