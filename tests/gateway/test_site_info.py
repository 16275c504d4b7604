"""Tests of the routes that describe the deployment and its replicas."""

import aiohttp

from handrail._launch.services import listen
from tests.support.gateway import bearer, request_api
from tests.support.services import run_services
from tests.support.waiting import eventually


async def test_the_cluster_lists_the_replicas_that_are_alive(http, log, monkeypatch):
    monkeypatch.setattr("handrail_bus.worker.load_reports.REPORT_SECONDS", 0.05)
    monkeypatch.setattr("handrail_bus.worker.load_reports.SILENCE_SECONDS", 1)

    async def replicas_are(*wanted):
        replicas = (await request_api(http, "GET", "cluster"))[1]["replicas"]
        return [(each["service"], each["capacity"]) for each in replicas] == list(wanted)

    async with run_services(log, "security", "persister", max_conversations=7):
        await log.connection.publish("handrail_load.default.agent", b"garbage")
        await eventually(lambda: replicas_are(("persister", None), ("security", 7)))
    await eventually(replicas_are)


async def test_the_site_route_lists_profiles_without_their_api_keys(log, monkeypatch):
    profile = '{"quick": {"model": "openai/small", "api_key": "made-up-key"}}'
    monkeypatch.setenv("HANDRAIL_PROFILES", profile)
    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/v1/site"
        async with (
            run_services(log, "gateway", listener=listener, api_key="key"),
            aiohttp.ClientSession(headers=bearer("key")) as http,
        ):
            _, site = await request_api(http, "GET", url)
    assert (site["role"], site["defaults"]["confirm"]) == ("admin", "risky")
    assert [each["name"] for each in site["profiles"]] == ["quick"]
    assert "made-up-key" not in str(site)
