"""An import includes the logs of the export's sub-agents."""

from handrail import AsyncArchive
from handrail._backends.backend import open_backend
from handrail._settings import load
from handrail_core.history import inherited_history
from handrail_schemas.fold.summary import summarize
from handrail_schemas.rpc.queries import ConversationListQuery
from tests.support.services import FINISH, delegate, sh


def step(request):
    match request["messages"][-1]["content"]:
        case "task":
            return delegate("left", "right")
        case "left":
            return delegate("leaf")
        case task:
            return sh(f"echo work of {task}")


async def tree(source, id):
    """Return the conversation's task, its command outputs, and the same for its sub-agents."""
    summary = summarize(await source.load(id))
    events = [
        event
        for each in await inherited_history.inherited_and_own_logs(source, id)
        for event in each
    ]
    task = next(event.payload["text"] for event in events if event.kind == "message")
    outputs = [e.payload["output"].strip() for e in events if e.kind == "observation"]
    listed = (await source.list(ConversationListQuery(parent=id))).conversations
    reported = {e.payload["conversation"] for e in events if e.kind == "child"}
    assert {each.id for each in listed} == {child.id for child in summary.children} == reported
    below = sorted([await tree(source, child.id) for child in summary.children])
    return task, [each for each in outputs if each.startswith("work of")], below


async def test_sub_agent_logs_are_imported_and_deleted_with_their_parent(
    start_conversation, tmp_path, monkeypatch
):
    wanted = (
        "task",
        [],
        [("left", [], [("leaf", ["work of leaf"], [])]), ("right", ["work of right"], [])],
    )
    original = await start_conversation([step, FINISH])
    await original.run()
    async with AsyncArchive() as archive:
        await archive.export(original.id, file := tmp_path / "it.zip")

    monkeypatch.setenv("HANDRAIL_HOME", str(tmp_path / "elsewhere"))
    async with AsyncArchive() as archive, open_backend(load()) as backend:
        source = backend.conversations
        first = await archive.import_(file)
        assert await tree(source, first) == wanted
        await archive.export(first, again := tmp_path / "again.zip")
        assert (await archive.verify(again)).fault is None
        second = await archive.import_(again)
        assert [each.id for each in (await source.list(ConversationListQuery())).conversations] == [
            second,
            first,
        ]
        assert len(await archive.delete(first)) == 4
        assert await tree(source, second) == wanted
