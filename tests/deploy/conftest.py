import pytest

from tests.deploy.users import Servers


@pytest.fixture(params=[1, pytest.param(3, marks=pytest.mark.slow)], ids=["one node", "cluster"])
def nodes(request):
    return request.param


@pytest.fixture
async def servers(tmp_path, nodes):
    async with Servers(tmp_path / "bus", nodes) as servers:
        await servers.prepare("default", "other")
        yield servers
