"""The faults that a chaos run injects.

Each fault lasts a while and is then repaired, as an orchestrator would repair it. No conversation
is resumed by hand. Every connection to the bus passes through this event loop, so a fault that
blocks the loop cuts them all.
"""

import asyncio
import shutil
import signal
from functools import partial

from handrail._launch.services import SERVICES
from handrail_bus.nats.streams import blob_bucket
from handrail_schemas.subjects import STREAM
from tests.support.processes import kill, named, processes_under


async def restart(replica):
    """Start an ended service again, and wait until it is ready."""
    await replica.until_ready(replica.said("is ready"))


async def kill_service(cluster, random, service, signal_number=signal.SIGKILL):
    """Kill a random replica of the service, and restart it."""
    replica = _replica(cluster, random, service)
    await replica.end(signal_number)
    await asyncio.sleep(random.uniform(0, 2))
    await restart(replica)


async def freeze_service(cluster, random, service):
    """Suspend a random replica of the service for a few seconds."""
    replica = _replica(cluster, random, service)
    replica.process.send_signal(signal.SIGSTOP)
    # Some pauses are shorter than a lease, and one is longer.
    await asyncio.sleep(random.choice([1, 4, 9]))
    replica.process.send_signal(signal.SIGCONT)


async def kill_host(cluster, random, disk=False):
    """Kill the busier runtime with its supervisor and sandboxes. With `disk`, delete its files."""
    hosts = [each for each in cluster.services if each.name.startswith("runtime")]
    replica = max(hosts, key=lambda host: len(processes_under(host.folder)))
    kill(named(replica.folder, "supervisor.server"))
    await replica.end()
    if disk:
        kill(processes_under(replica.folder))
        await asyncio.to_thread(shutil.rmtree, replica.folder / "runtime")
        await asyncio.to_thread(shutil.rmtree, replica.folder / "checkpoints", ignore_errors=True)
    await restart(replica)


async def kill_leader(cluster, random, stream=STREAM):
    """Kill the node that leads the stream, and restart it."""
    node = await cluster.leader(stream)
    await node.end()
    await asyncio.sleep(random.uniform(1, 8))
    node.start()
    await cluster.leader()


async def cut_link(cluster, random):
    """Cut a random replica off from the bus for a while."""
    links = random.choice(cluster.services).links
    for link in links:
        link.refusing = True
        link.cut()
    await asyncio.sleep(random.choice([0, 2, 7]))
    for link in links:
        link.refusing = False


async def stop_database(cluster, random):
    """Crash PostgreSQL, and restart it."""
    await asyncio.to_thread(cluster.postgres.stop)
    await asyncio.sleep(random.uniform(1, 3))
    await asyncio.to_thread(cluster.postgres.start)


def _replica(cluster, random, service):
    return random.choice([each for each in cluster.services if each.name.startswith(service)])


FAULTS = {
    **{f"kill {name}": partial(kill_service, service=name) for name in SERVICES},
    **{f"freeze {name}": partial(freeze_service, service=name) for name in SERVICES},
    "drain agent": partial(kill_service, service="agent", signal_number=signal.SIGTERM),
    "drain runtime": partial(kill_service, service="runtime", signal_number=signal.SIGTERM),
    "kill host": kill_host,
    "lose disk": partial(kill_host, disk=True),
    "kill leader": kill_leader,
    "kill blob leader": partial(kill_leader, stream=f"OBJ_{blob_bucket('default')}"),
    "cut link": cut_link,
    "stop database": stop_database,
}
