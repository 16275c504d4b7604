import aiohttp
import pytest

from handrail._launch.services import listen
from tests.support.services import run_services


@pytest.fixture
async def gateway(log):
    """The URL of a running gateway whose operator key is "key"."""
    with listen("127.0.0.1", 0) as listener:
        async with run_services(log, "gateway", listener=listener, api_key="key"):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
async def http(gateway):
    """An HTTP session for the gateway's API, with the operator's key."""
    headers = {"Authorization": "Bearer key"}
    async with aiohttp.ClientSession(f"{gateway}/api/v1/", headers=headers) as session:
        yield session
