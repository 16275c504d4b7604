import pytest

from tests.deploy.nats_servers import NatsServers


@pytest.fixture(params=[1, pytest.param(3, marks=pytest.mark.slow)], ids=["one node", "cluster"])
def nodes(request):
    """The number of nats-servers: one, and in the slow tier also three."""
    return request.param


@pytest.fixture
async def servers(tmp_path, nodes):
    """Running nats-servers with the deployment's users, prepared for two tenants."""
    async with NatsServers(tmp_path / "bus", nodes) as servers:
        await servers.prepare("default", "other")
        yield servers
