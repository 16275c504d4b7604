"""Runs nats-servers on loopback with the users in infra/, and connects as each user."""

import re
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from shutil import which

import nats

from handrail._launch.bus_setup import prepare_bus
from handrail._settings import load
from handrail_bus.nats.users import LIMITED, OPERATOR
from handrail_schemas.errors import ServiceUnavailableError
from tests.support import ROOT
from tests.support.bus import connected
from tests.support.cluster import ClusterProcess, wait_until_formed
from tests.support.ports import reserved_port
from tests.support.waiting import eventually

PASSWORDS = {user: f"NATS_PASSWORD_{user.upper()}" for user in (*LIMITED, OPERATOR)}
AUTHORIZATION = ROOT / "infra/nats/authorization.conf"


class NatsServers:
    """One nats-server or a cluster, with the deployment's permissions."""

    def __init__(self, folder, nodes=1, authorization=None):
        self._folder, self._count, self.nodes = folder, nodes, []
        self._authorization = authorization or AUTHORIZATION.read_text()

    async def __aenter__(self):
        async with AsyncExitStack() as self.exits:
            self._ports = [self._port() for _ in range(self._count)]
            routes = [f"127.0.0.1:{self._port()}" for _ in self._ports]
            for n, port in enumerate(self._ports):
                conf = f'server_name: n{n}\nlisten: "127.0.0.1:{port}"\n'
                conf += 'jetstream { store_dir: "." }\n'
                if self._count > 1:
                    peers = [f"nats://{route}" for route in routes]
                    conf += f'cluster {{ name: c, listen: "{routes[n]}", routes: {peers} }}\n'
                await self._start(self._folder / f"n{n}", conf + self._authorization)
            self.exits = self.exits.pop_all()
        return self

    async def __aexit__(self, *_):
        await self.exits.aclose()

    def url(self, user):
        """Return the URL for this user. In a cluster, users are spread over the nodes."""
        port = self._ports[list(PASSWORDS).index(user) % self._count]
        return f"nats://{user}:{user}-password@127.0.0.1:{port}"

    def flags(self, user):
        """Return the settings that make a service connect as this user."""
        return {"nats_url": self.url(user), "nats_replicas": self._count}

    async def prepare(self, *tenants):
        """Prepare the bus for the tenants, as the operator does."""

        async def prepared():
            with suppress(ServiceUnavailableError):  # a cluster has no leader at first
                await prepare_bus(load(tenants=list(tenants), **self.flags(OPERATOR)))
                return True

        await (wait_until_formed(self.nodes, prepared) if self._count > 1 else eventually(prepared))

    async def log(self, user, tenant="default"):
        """Return an event log that is connected as this user."""
        return await self.exits.enter_async_context(connected(self.url(user), tenant, self._count))

    @asynccontextmanager
    async def plain(self, user):
        """Yield a plain nats-py client, and a list of the errors that the server sends it."""
        errors = []

        async def record_error(error):
            errors.append(str(error))

        options = {
            "inbox_prefix": f"_INBOX.{user}",
            "error_cb": record_error,
            "allow_reconnect": False,
        }
        async with await nats.connect(self.url(user), **options) as client:
            yield client, errors

    def violations(self):
        """Return the permission violations that the servers have logged."""
        output = "".join((node.folder / "output").read_text() for node in self.nodes)
        return re.findall(".*Violation.*", output, re.I)

    def _port(self):
        return self.exits.enter_context(reserved_port())

    async def _start(self, folder, conf):
        folder.mkdir(parents=True)
        (folder / "conf").write_text(conf)
        env = {name: f"{user}-password" for user, name in PASSWORDS.items()}
        node = ClusterProcess(folder.name, [which("nats-server"), "-c", "conf"], env, folder)
        node.start()
        self.exits.push_async_callback(node.end)
        self.nodes.append(node)
        await eventually(lambda: node.said("Server is ready"))
        # Two nodes that connect to each other at the same moment can stay half connected.
        await eventually(lambda: len(self.nodes) != 2 or node.said("metadata leader"))
