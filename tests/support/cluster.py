"""Three nats-servers and two replicas of each service, as real processes on loopback."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from base64 import b64encode
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from handrail._launch.services import SERVICES
from handrail._launch.storage import keys
from handrail._settings import load
from handrail_common.tasks import first_completed
from handrail_schemas.errors import HandrailError
from handrail_schemas.subjects import STREAM
from tests.support import ROOT
from tests.support.bus import connected
from tests.support.ports import reserved_port
from tests.support.processes import kill, processes_under
from tests.support.proxy import TcpProxy
from tests.support.waiting import eventually

FORMING_ATTEMPTS, FORMING_SECONDS = 5, 20
NODE = """
server_name: n{n}
listen: "127.0.0.1:{port}"
jetstream {{ store_dir: "{folder}", sync_interval: always }}
cluster {{ name: chaos, listen: "127.0.0.1:{route}", routes: [{routes}] }}
"""


@dataclass
class ClusterProcess:
    """One process of the cluster: a nats-server or a replica of a service."""

    name: str
    command: list
    env: dict
    folder: object
    links: list = field(default_factory=list)
    process: subprocess.Popen | None = None

    def start(self):
        """Start the process, appending its output to a file in its folder."""
        self.folder.mkdir(exist_ok=True)
        with open(self.folder / "output", "ab") as output:
            self.process = subprocess.Popen(
                self.command,
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    async def end(self, how=signal.SIGKILL):
        """Send the process a signal, and wait until it exits."""
        self.process.send_signal(how)
        await asyncio.to_thread(self.process.wait)

    async def until_ready(self, before=0):
        """Wait until the service has logged "is ready" more than `before` times.

        A service exits if the bus or the database is down when it starts, so it is restarted as
        needed.
        """

        def up():
            if self.process.poll() is not None:
                self.start()
            return self.said("is ready") > before

        await eventually(up)

    def said(self, words):
        """Count how often `words` occurs in the process's output."""
        return (self.folder / "output").read_text().count(words)


async def wait_until_formed(nodes, attempt):
    """Return the result of `attempt` once the nodes have formed a cluster.

    Two nats-server 2.10 nodes that dial each other at the same moment can stay half connected, and
    the order of their dials cannot be controlled from outside. Such a cluster is wiped and
    restarted.
    """
    for _ in range(FORMING_ATTEMPTS):
        # A timeout cancels only once, and nats-py may swallow that cancellation.
        if formed := await first_completed(eventually(attempt), asyncio.sleep(FORMING_SECONDS)):
            return formed
        for node in nodes:
            await node.end()
            shutil.rmtree(node.folder / "jetstream", ignore_errors=True)
        for node in nodes:
            node.start()
    raise AssertionError("the nodes never formed a cluster")


class Cluster:
    """Starts the nodes and the services on entry, and kills them all on exit."""

    def __init__(self, folder, env, runtime="handrail"):
        """`runtime` is the module that the runtimes are started from."""
        self._folder, self._env, self._runtime = folder, env, runtime
        self.nodes, self.services, self.gateways = [], [], []

    async def __aenter__(self):
        async with AsyncExitStack() as self._exits:
            self._exits.callback(lambda: kill(processes_under(self._folder)))
            await self._start_services(await self._start_nodes())
            self._exits = self._exits.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._exits.aclose()

    async def leader(self, stream=STREAM):
        """Wait until the stream has a leader, and return that node."""

        async def elected():
            with suppress(HandrailError):
                async with self.log.connection.jetstream() as jetstream:
                    name = (await jetstream.stream_info(stream)).cluster.leader
                return next((node for node in self.nodes if node.name == name), None)

        return await eventually(elected)

    def _port(self):
        return self._exits.enter_context(reserved_port())

    async def _start_nodes(self):
        ports, routes = [self._port() for _ in "123"], [self._port() for _ in "123"]
        for n, (port, route) in enumerate(zip(ports, routes, strict=True)):
            (folder := self._folder / f"n{n}").mkdir()
            peers = ", ".join(f'"nats://127.0.0.1:{each}"' for each in routes)
            (folder / "conf").write_text(
                NODE.format(n=n, port=port, folder=folder, route=route, routes=peers)
            )
            self.nodes.append(
                ClusterProcess(f"n{n}", ["nats-server", "-c", "conf"], os.environ, folder)
            )
            self.nodes[-1].start()

        async def connect():
            with suppress(HandrailError):
                return await self._exits.enter_async_context(connected(_urls(ports), replicas=3))

        self.log = await wait_until_formed(self.nodes, connect)
        return ports

    async def _start_services(self, ports):
        private = b64encode(keys.verdict_key(load())).decode()
        public = b64encode(keys.verdict_public_key(load())).decode()
        for service in SERVICES:
            for n in (1, 2):
                links = [await self._exits.enter_async_context(TcpProxy(port)) for port in ports]
                folder, port = self._folder / f"{service}{n}", self._port()
                env = os.environ | self._env | {"PYTHONPATH": str(ROOT)}
                env |= {
                    "HANDRAIL_HOME": str(folder),  # so each runtime is a host of its own
                    "HANDRAIL_NATS_URL": _urls(link.port for link in links),
                    "HANDRAIL_NATS_REPLICAS": "3",
                    "HANDRAIL_VERDICT_KEY": private if service == "security" else "",
                    "HANDRAIL_VERDICT_PUBLIC_KEY": public,
                    "HANDRAIL_PORT": str(port),
                }
                module = self._runtime if service == "runtime" else "handrail"
                command = [sys.executable, "-m", module, "serve", service]
                self.services.append(ClusterProcess(folder.name, command, env, folder, links))
                self.services[-1].start()
                if service == "gateway":
                    self.gateways.append(f"http://127.0.0.1:{port}")
        for member in self.services:
            await member.until_ready()


def _urls(ports):
    return ",".join(f"nats://127.0.0.1:{port}" for port in ports)
