"""A cluster of three nats-servers without any Handrail service."""

from tests.support.cluster import Cluster


class NatsCluster(Cluster):
    """Starts only the nats-servers. `env` holds the settings that connect to them."""

    def __init__(self, folder):
        folder.mkdir()
        super().__init__(folder, {})

    async def _start_services(self, ports):
        self.urls = [f"nats://127.0.0.1:{port}" for port in ports]
        self.env = {"HANDRAIL_NATS_URL": ",".join(self.urls), "HANDRAIL_NATS_REPLICAS": "3"}
