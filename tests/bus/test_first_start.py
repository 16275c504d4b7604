"""Tests of the first start on an empty cluster."""

import asyncio

import pytest

from tests.support.bus import connected
from tests.support.nats_cluster import NatsCluster


@pytest.mark.e2e
async def test_several_processes_can_create_a_clusters_streams_concurrently(tmp_path):
    async def start(url, tenant, delay):
        # The delays spread the requests over all stages of stream creation.
        await asyncio.sleep(delay)
        async with connected(url, tenant, replicas=3) as log:
            return await log.last_seq()

    async with NatsCluster(tmp_path / "cluster") as nodes:
        starts = [start(nodes.urls[n % 3], t, n / 500) for t in "abc" for n in range(30)]
        assert await asyncio.gather(*starts) == [0] * 90
