"""Logs on which the fold of release 0.1.0 raised can now be opened and continued.

The cause was a takeover and a release during a check or a Stop hook.
"""

import asyncio

import pytest

from handrail import AsyncArchive
from tests.formats.pins import assert_holds, pinned
from tests.formats.stored_release import (
    SOURCES,
    get,
    handrail,
    install,
    open_conversation,
    run_workers_for,
)
from tests.support.gateway import request_api, run_gateway

pytestmark = pytest.mark.e2e

RELEASE = pinned("wedged.json")
WEDGED, SOUND = list(RELEASE["wedged"].values()), RELEASE["sound"]["summary"]


@pytest.mark.parametrize("source", SOURCES)
async def test_wedged_conversations_are_listed_verified_replayed_and_exported(
    source, home, tmp_path
):
    await install("wedged", source, home)
    async with (
        run_gateway("persister") as gateway,
        AsyncArchive(url=gateway.url, api_key="key") as archive,
    ):
        http = gateway.client("key")
        listed = (await get(http, "conversations"))["conversations"]
        assert {each["id"] for each in listed} == {*WEDGED, SOUND["id"]}
        assert_holds(await get(http, f"conversations/{SOUND['id']}"), SOUND)
        for id in WEDGED:
            async with open_conversation(gateway, id) as conversation:
                summary = await conversation.summary()
                assert (summary.title, summary.holder, summary.error) == (
                    "Just finish.",
                    None,
                    None,
                )
                assert (await conversation.request(1)).matches
            assert (await archive.verify(id)).fault is None
            await archive.export(id, tmp_path / f"{id}.zip")
            assert (await archive.verify(tmp_path / f"{id}.zip")).fault is None


async def test_wedged_conversations_run_to_their_end_and_can_be_deleted(home):
    async def run(id):
        async with open_conversation(gateway, id) as conversation:
            summary = await conversation.run()
        assert (summary.status, summary.result) == ("finished", "Done.")
        assert (await request_api(gateway.client("key"), "DELETE", f"conversations/{id}"))[0] == 200

    await install("wedged", "data folder", home)
    await handrail("rebuild")
    async with run_gateway() as gateway, run_workers_for(gateway.logs["default"], WEDGED):
        await asyncio.gather(*map(run, WEDGED))
