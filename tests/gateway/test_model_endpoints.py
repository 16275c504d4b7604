"""Only the operator and admins choose where the agent service sends its requests."""

from handrail.testing import ScriptedModel
from tests.support.bus import wait_until_idle
from tests.support.gateway import request_api, run_gateway
from tests.support.services import FINISH, WORKERS


async def test_an_operate_key_can_use_only_endpoints_that_the_operator_configured(monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "made-up")
    with ScriptedModel([FINISH]) as ours, ScriptedModel([FINISH]) as internal:
        async with run_gateway(*WORKERS, model=ours.name, base_url=ours.url) as served:
            operate = served.client((await served.key(role="operate")).key)
            _, made = await request_api(operate, "POST", "conversations", json={"task": "Go."})
            assert (await wait_until_idle(served.logs["default"], made["id"])).status == "finished"
            path = f"conversations/{made['id']}"
            chat = {"model": "handrail", "messages": [{"role": "user", "content": "Go."}]}
            for asked in (
                {"base_url": internal.url},
                {"base_url": f"{ours.url}/../admin"},
                {"model": "ollama/x"},
                {"model": "ollama/x", "base_url": ours.url},
                {"fallbacks": ["lm_studio/x"]},
            ):
                for route, body in (
                    ("conversations", asked),
                    (f"{path}/events", {"kind": "settings", "payload": asked}),
                    (f"{path}/forks", {"settings": asked}),
                    (f"{served.url}/v1/chat/completions", chat | {"handrail": asked}),
                ):
                    status, answer = await request_api(operate, "POST", route, json=body)
                    assert (status, "HANDRAIL_MODEL_ENDPOINTS" in str(answer)) == (403, True)
            for asked in ({"base_url": ours.url + "/"}, {"model": "openai/y"}, {"model": "groq/x"}):
                assert (await request_api(operate, "POST", "conversations", json=asked))[0] == 201
            assert internal.requests == []

            body = {"task": "Go.", "base_url": internal.url}
            _, made = await request_api(served.client("key"), "POST", "conversations", json=body)
            await wait_until_idle(served.logs["default"], made["id"])
            assert len(internal.requests) == 1


async def test_the_operator_can_list_an_endpoint():
    listed = "http://listed.test/v1"
    async with run_gateway(model_endpoints=listed) as served:
        operate = served.client((await served.key(role="operate")).key)
        body = {"model": "openai/x", "base_url": listed}
        assert (await request_api(operate, "POST", "conversations", json=body))[0] == 201
