"""A data folder and an export in format version 1 can still be opened."""

import tarfile

import pytest

from handrail import AsyncArchive, AsyncConversation
from tests.formats import DATA, EXPORT

pytestmark = pytest.mark.e2e


async def check_conversation(id):
    async with AsyncConversation(id=id) as conversation:
        assert (await conversation.summary()).title == "Add to the notes."
        assert [(await conversation.request(step)).matches for step in range(1, 5)] == [True] * 4
        assert (await conversation.diff("step:0")).endswith(" first\n+second\n+third\n")
        async with AsyncConversation(id=await conversation.fork("step:2")) as fork:
            await fork.take_over()
            assert (await fork.act("terminal", command="cat link")).output == "first\nsecond\n"


async def test_an_export_opens():
    async with AsyncArchive() as archive:
        found = await archive.verify(EXPORT)
        assert (found.fault, found.events > 30) == (None, True)
        await check_conversation(await archive.import_(EXPORT))


@pytest.mark.parametrize("with_database", [True, False])
async def test_a_data_folder_opens(home, with_database):
    with tarfile.open(DATA) as data:
        data.extractall(home, filter="data")
    home.chmod(0o700)
    if not with_database:
        (home / "handrail.db").unlink()
    async with AsyncArchive() as archive:
        id = (exported := await archive.verify(EXPORT)).conversation
        assert (await archive.verify(id, keys=exported.keys * with_database)).fault is None
        assert {hit.conversation for hit in (await archive.search("third")).hits} == {id}
        assert (await archive.cost(id)).total.tokens > 0
        await check_conversation(id)
