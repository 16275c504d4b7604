"""Tests of exporting, verifying and importing conversations."""

import gzip
import io
import json
import random
import zipfile
from pathlib import Path

import pytest

from handrail import Agent, AsyncArchive, AsyncConversation, HandrailError
from handrail.testing import ScriptedModel
from handrail_core.attestation import HashChainSigner
from handrail_core.exports import zip_format
from handrail_schemas.events import hash_chain
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.hash_chain import SignedHashChainHead
from handrail_schemas.formats.json_values import digest
from tests.formats import EXPORT
from tests.support.bus import append_event, append_raw
from tests.support.images import PNG
from tests.support.services import FINISH, sh, tool_results

SECRET = "made-up-secret-value"


def unzip(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zip_parts(parts, how=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", how) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return file.getvalue()


async def test_a_conversation_moves_to_another_installation(
    start_conversation, workspace, tmp_path, monkeypatch
):
    (workspace / "private").write_bytes(random.Random(1).randbytes(300_000))
    await (await start_conversation([sh("true"), FINISH])).run()
    (workspace / "private").unlink()
    script = [sh("echo 1 > a; chmod +x a; ln -s a b"), sh("echo 2 >> a"), FINISH]
    ours = await start_conversation(
        script, secrets={"TOKEN": SECRET}, network="on", confirm="never"
    )
    await ours.run()
    await ours.take_over()
    await ours.send_message("Look.", images=[PNG])
    before = await ours.replay(), await ours.diff(), await ours.request(2)
    async with AsyncArchive() as archive:
        await archive.export(ours.id, file := tmp_path / "it.zip")
        assert (await archive.verify(file)).keys == (await archive.verify(ours.id)).keys
    parts = unzip(file)
    [sealed] = [e.payload["sealed"] for e in before[0] if e.kind == "secret"]
    assert f"blobs/{sealed[7:]}" not in parts
    assert sum(map(len, parts.values())) < 200_000, "an earlier conversation's file came along"

    monkeypatch.setenv("HANDRAIL_HOME", str(tmp_path / "elsewhere"))
    async with AsyncArchive() as archive:
        await archive.export(await archive.import_(file), again := tmp_path / "again.zip")
    monkeypatch.setenv("HANDRAIL_HOME", str(tmp_path / "third"))
    async with AsyncArchive() as archive:
        id = await archive.import_(again)
    with ScriptedModel([None, sh("./a 2>/dev/null; echo $?; cat b"), FINISH]) as model:
        theirs = await start_conversation(id=id)
        events = await theirs.replay()
        assert [e.event_id for e in events[: len(before[0])]] == [e.event_id for e in before[0]]
        assert (await theirs.diff("step:0"), await theirs.request(2)) == before[1:]
        fork = await theirs.fork("step:1", model=model.name, base_url=model.url)
        async with AsyncConversation(Agent(), id=fork) as forked:
            await forked.run()
            settings = (await forked.events())[0].payload
    assert tool_results(model)[-1].startswith("127\n1\n")
    assert (settings["network"], settings["confirm"], settings["pool"]) == (
        "off",
        "risky",
        "default",
    )


def edit_events(parts, change, resign=False):
    id = json.loads(parts["export.json"])["conversations"][0]
    events = [json.loads(line) for line in parts[f"{id}/events.jsonl"].splitlines()]
    change(events)
    parts[f"{id}/events.jsonl"] = "".join(json.dumps(event) + "\n" for event in events)
    if resign:
        entries = [hash_chain.entry(Event(**event)) for event in events]
        parts[f"{id}/heads.jsonl"] = (
            HashChainSigner(bytes(32)).head("t", id, None, entries).model_dump_json()
        )


def edit_export_json(parts, **fields):
    parts["export.json"] = json.dumps(json.loads(parts["export.json"]) | fields)


def edit_last_checkpoint(parts, change):
    """Change the last checkpoint's manifest, and store it under its new digest."""
    snapshots = json.loads(parts["export.json"])["snapshots"]
    old, new = list(snapshots.items())[-1]
    data = json.dumps(change(json.loads(parts[f"blobs/{new[7:]}"]))).encode()
    parts[f"blobs/{digest(data)[7:]}"] = data
    edit_export_json(parts, snapshots=snapshots | {old: digest(data)})


def pack_name(parts):
    return next(name for name, data in parts.items() if data.startswith(b"PACK"))


def add_heritage(parts, own_id=False, **fields):
    id = json.loads(parts["export.json"])["conversations"][0]
    created = json.loads(parts[f"{id}/events.jsonl"].splitlines()[0])
    piece = gzip.compress(json.dumps(created | {"conversation_id": id if own_id else "c"}).encode())
    parts[f"blobs/{digest(piece)[7:]}"] = piece
    past = {"conversation": "c", "event_id": "e", "history": [digest(piece)]} | fields
    edit_events(parts, lambda e: e[0]["payload"].update(heritage=past), resign=True)


def remove_checkpoints(parts):
    edit_export_json(
        parts, missing=list(json.loads(parts["export.json"])["snapshots"]), snapshots={}
    )


TAMPERINGS = {
    "timezone": lambda p: edit_events(p, lambda e: e[6].update(timestamp="2020-01-01T00:00:00")),
    "event_id": lambda p: edit_events(p, lambda e: e[-1].update(event_id="a b")),
    "export was changed": lambda p: edit_events(p, lambda e: e[3].update(void="duplicate")),
    "no conversation can go on": lambda p: add_heritage(p, steps=10**15),
    "inherits from itself": lambda p: add_heritage(p, own_id=True),
    "its last checkpoint": remove_checkpoints,
    "format": lambda p: edit_export_json(p, format=0),
    "was changed": lambda p: edit_events(p, lambda e: e[1]["payload"].update(text="Other.")),
    "was dropped": lambda p: edit_events(p, lambda e: e.pop()),
    "was added": lambda p: edit_events(p, lambda e: e.append(e[-1] | {"seq": 9999})),
    "export was added": lambda p: edit_events(p, lambda e: e.insert(3, e[2])),
    "not the log of that": lambda p: edit_events(p, lambda e: e.pop(0), resign=True),
    "line 2 of": lambda p: edit_events(p, lambda e: e[1].pop("kind")),
    "Upgrade Handrail": lambda p: edit_export_json(p, format=2, conversations=None),
    "newer release": lambda p: edit_events(p, lambda e: e[0]["payload"].update(rules=99), True),
    "inherited history": lambda p: edit_events(
        p,
        lambda e: e[0]["payload"].update(
            heritage={
                "conversation": "c",
                "event_id": "e",
                "history": ["sha256:" + pack_name(p)[6:]],
            }
        ),
        resign=True,
    ),
    "should match pattern": lambda p: edit_export_json(p, conversations=["../../etc"]),
    "lacks export.json": lambda p: p.pop("export.json"),
    "export.json cannot be read": lambda p: p.update({"export.json": "[" * 100_000}),
    "lacks blobs/": lambda p: p.pop(pack_name(p)),
    "the blob sha256": lambda p: p.update({pack_name(p): b"PACK"}),
    "is over 32 MiB": lambda p: p.update({pack_name(p): bytes(40 << 20)}),
    "not those that its events name": lambda p: edit_export_json(p, snapshots={}),
    "were changed": lambda p: edit_last_checkpoint(p, lambda m: {"format": 1}),
    "the checkpoint .* cannot be read": lambda p: edit_last_checkpoint(
        p, lambda m: m | {"pack": []}
    ),
}


@pytest.fixture
async def assert_import_refused(log, tmp_path):
    async with AsyncArchive() as archive:

        async def attempt(data, cause):
            (file := tmp_path / "bad.zip").write_bytes(data)
            with pytest.raises(HandrailError, match=cause):
                await archive.import_(file)
            assert (await log.last_seq(), await log.blobs.labels()) == (0, {})

        yield attempt


async def test_a_tampered_export_is_refused_and_nothing_is_imported(
    assert_import_refused, monkeypatch
):
    for cause, change in TAMPERINGS.items():
        change(parts := unzip(EXPORT))
        await assert_import_refused(zip_parts(parts), cause)
    await assert_import_refused(zip_parts(unzip(EXPORT), zipfile.ZIP_BZIP2), "other than deflate")
    await assert_import_refused(b"", "not an export")
    await assert_import_refused(Path(__file__).read_bytes(), "not an export")
    monkeypatch.setattr(zip_format, "EXPORT_BYTES", 1 << 20)
    await assert_import_refused(
        zip_parts(unzip(EXPORT) | {"bomb": bytes(2 << 20)}), "over the limit"
    )
    monkeypatch.setattr(zip_format, "EXPORT_INDEX_BYTES", 0)
    await assert_import_refused(zip_parts({f"{n:999}": b"" for n in range(1100)}), "too many parts")


async def test_a_truncated_or_damaged_export_is_refused_and_nothing_is_imported(
    assert_import_refused,
):
    whole, rng = EXPORT.read_bytes(), random.Random(7)
    for size in [*rng.sample(range(2, len(whole)), 20), len(whole) - 1]:
        await assert_import_refused(whole[:size], "cut short")
    with zipfile.ZipFile(EXPORT) as archive:
        for part in archive.infolist():
            at = part.header_offset + 30 + len(part.filename) + part.compress_size // 2
            await assert_import_refused(
                whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :], "damaged"
            )


async def test_an_export_re_signed_with_another_key_fails_verification(tmp_path):
    edit_events(parts := unzip(EXPORT), lambda e: e[1]["payload"].update(text="Other."), True)
    (file := tmp_path / "forged.zip").write_bytes(zip_parts(parts))
    async with AsyncArchive() as archive:
        genuine = await archive.verify(EXPORT)
        assert (await archive.verify(file)).keys != genuine.keys
        assert (await archive.verify(file, keys=genuine.keys)).fault.what == "unsigned"


@pytest.fixture
async def fault_in(tmp_path):
    async with AsyncArchive() as archive:

        async def verify(parts, heads=()):
            (file := tmp_path / "other.zip").write_bytes(zip_parts(parts))
            fault = (await archive.verify(file, heads)).fault
            return fault and fault.what

        yield verify


async def test_an_export_with_a_part_removed_fails_verification(fault_in):
    remove_checkpoints(parts := unzip(EXPORT))
    assert await fault_in(parts) == "incomplete"
    parent, _ = json.loads((parts := unzip(EXPORT))["export.json"])["conversations"]
    edit_export_json(parts, conversations=[parent])
    assert await fault_in(parts) == "incomplete"


async def test_stored_heads_do_not_cover_events_that_a_third_party_appended(fault_in):
    id = json.loads((parts := unzip(EXPORT))["export.json"])["conversations"][0]
    kept = [
        SignedHashChainHead.model_validate_json(line)
        for line in parts[f"{id}/heads.jsonl"].splitlines()
    ]
    assert await fault_in(parts, kept) is None
    message = json.loads(parts[f"{id}/events.jsonl"].splitlines()[1])
    forged = message | {"seq": 9999, "event_id": "new", "idempotency_key": "new"}
    head = HashChainSigner(bytes(32)).head(
        "default", id, kept[-1], [hash_chain.entry(Event(**forged))]
    )
    assert await fault_in(parts, [*kept, head]) == "later"
    edit_events(parts, lambda events: events.append(forged))
    parts[f"{id}/heads.jsonl"] += head.model_dump_json().encode()
    assert await fault_in(parts, kept) == "unsigned"


async def test_an_export_too_large_to_import_is_not_written(log, tmp_path, monkeypatch):
    await append_event(log, "c", "user.created", workspace="/w")
    monkeypatch.setattr(zip_format, "HISTORY_BYTES", 100)
    async with AsyncArchive() as archive:
        with pytest.raises(HandrailError, match="logs are over"):
            await archive.export("c", tmp_path / "c.zip")
    assert not list(tmp_path.glob("*.zip"))


async def test_an_import_can_be_rerun_but_not_rewound_into_its_imported_history(start_conversation):
    async with AsyncArchive() as archive:
        run = await start_conversation(id=await archive.import_(EXPORT))
    found = await run.rerun()
    assert (found.matched, found.difference) == (3, None)
    with pytest.raises(HandrailError, match="Fork there instead"):
        await run.rewind("step:1")


async def test_void_and_spilled_events_are_exported_correctly(log, tmp_path):
    await append_event(log, "c", "user.created", workspace="/w")
    for _ in "12":
        await append_event(log, "c", "user.message", key="k", text="é" * 600_000)
    await append_raw(log, "handrail.default.c.user.pause", b"\xff")
    await append_event(log, "c", "user.nonesuch")
    async with AsyncArchive() as archive:
        await archive.export("c", file := tmp_path / "c.zip")
        found = await archive.verify(file)
        assert (found.fault, found.events) == (None, 5)
        async with AsyncConversation(id=await archive.import_(file)) as copy:
            assert [len(e.payload.get("text", "")) for e in await copy.replay()] == [0, 600_000, 0]
