"""Runs docker-compose.yml through testcontainers, on a private Docker engine."""

import asyncio
import json
import subprocess
from pathlib import Path

from testcontainers.compose import DockerCompose

from handrail._launch.services import SERVICES
from tests.support import ROOT
from tests.support.waiting import eventually

FILES = [str(ROOT / "docker-compose.yml"), str(Path(__file__).with_name("ledger.yml"))]


class ComposeStack:
    """The Compose deployment."""

    def __init__(self, engine):
        self.engine = engine
        # The developer's own .env is not read, because it may hold a real model's key.
        self.compose = DockerCompose(ROOT, FILES, build=True, env_file="/dev/null")

    async def run(self, *arguments, **options):
        """Run a `docker compose` command that must succeed, and return its stdout."""
        command = [*self.compose.docker_compose_command(), *arguments]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, **options)
        assert done.returncode == 0, done.stderr.decode()[-4000:]
        return done.stdout

    async def docker(self, *arguments):
        return await asyncio.to_thread(self.engine.docker, *arguments)

    async def scale(self, replicas):
        scales = [f"--scale={name}={replicas}" for name in SERVICES]
        await self.run("up", "--detach", "--wait", *scales)

    def containers(self, service=None):
        """Return the names of the running containers."""
        running = self.compose.get_containers()
        return sorted(each.Name for each in running if service in (None, each.Service))

    async def inspect(self, container):
        return json.loads(await self.docker("inspect", container))[0]

    async def wait_until_healthy(self, container):
        """Wait until the container is running and healthy."""

        async def is_healthy():
            state = (await self.inspect(container))["State"]
            await asyncio.sleep(0.5)  # Each poll starts a docker process.
            # The pruner has no port for a health check.
            passes_check = "pruner" in container or state["Health"]["Status"] == "healthy"
            return state["Status"] == "running" and passes_check

        await eventually(is_healthy)

    async def url_and_key(self):
        """Return the gateways' URL and API key, found as the manual describes."""
        host, port = self.compose.get_service_host_and_port("proxy", 8400)
        key, _, _ = self.compose.exec_in_container(
            ["cat", "/run/secrets/HANDRAIL_API_KEY"], "gateway"
        )
        return f"http://{host}:{port}", key.strip()
