"""Tests of images in tool results, from the sandbox to the object store."""

import os
import struct
from base64 import b64decode

import pytest

from handrail.testing import call
from handrail_runtime.protocol import LINE_BYTES, RunActionRequest, SandboxResourceLimits
from handrail_runtime.shared import images
from handrail_runtime.worker.supervisor_client import HostSandboxSupervisorClient
from handrail_schemas import limits
from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from handrail_schemas.formats.json_values import digest
from handrail_workspace.masking.masker import SecretMasker
from tests.support.bus import read_events, wait_until_idle
from tests.support.images import png
from tests.support.services import FINISH, run_services, scripted_conversation


def gif(width, height):
    return b"GIF89a" + struct.pack("<HH3x", width, height) + b";"


def jpeg(width, height):
    return b"\xff\xd8\xff\xc0" + struct.pack(">HBHHB3x", 11, 8, height, width, 1) + b"\xff\xd9"


def webp(width, height):
    sides = b"".join((side - 1).to_bytes(3, "little") for side in (width, height))
    return b"RIFF\x16\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0" + sides


async def test_each_format_is_detected_by_its_bytes_and_measured(open_sandbox, workspace):
    sandbox = await open_sandbox()
    for make in (png, gif, jpeg, webp):
        (workspace / "a.txt").write_bytes(make(8000, 2))
        seen = await sandbox.edit("view", "a.txt")
        assert seen.output.endswith(f"is an image (image/{make.__name__}, 8,000 by 2 pixels).")
        assert [image.blob for image in seen.images] == [digest(make(8000, 2))]

        (workspace / "a.txt").write_bytes(make(2, 8001))
        seen = await sandbox.edit("view", "a.txt")
        assert (seen.outcome, seen.images) == ("failed", [])
        assert "is 2 by 8,001 pixels, and a model takes at most 8,000 a side" in seen.output


async def test_an_image_that_is_too_large_is_an_error(sandbox, workspace):
    (workspace / "a.png").write_bytes(png().ljust(limits.IMAGE_BYTES + 1))
    seen = await sandbox.edit("view", "a.png")
    assert (seen.outcome, seen.images, "over 3,840 KiB" in seen.output) == ("failed", [], True)


@pytest.mark.parametrize(
    ("pictures", "count", "note"),
    [
        ([b"<svg/>", png()], 1, "Image 1 is not a PNG"),
        ([png(), png() + b"made-up-value"], 1, "Image 2 holds the secret TOKEN"),
        ([png()] * 21, 20, "From image 21 on"),
        ([png().ljust(limits.IMAGE_BYTES)] * 5, 4, "From image 5 on"),
    ],
)
def test_images_from_any_tool_are_subject_to_the_limits(pictures, count, note):
    kept, notes = images.showable_images(pictures, SecretMasker([("TOKEN", "made-up-value")]))
    assert (len(kept), [each[: len(note)] for each in notes]) == (count, [note])
    assert sum(len(data) for _, data in kept) * 4 / 3 < LINE_BYTES


async def test_the_journal_keeps_an_image_after_its_supervisor_ends(
    home, make_launch_plan, workspace
):
    (workspace / "a.png").write_bytes(png())
    view = ModelReplyToolCallRecord(
        action_id="a", tool="file_editor", arguments={"command": "view", "path": "a.png"}
    )
    async with HostSandboxSupervisorClient(home, SandboxResourceLimits(keep=False)) as first:
        run = RunActionRequest(
            name="test", sandbox_id=await first.open("test", make_launch_plan()), claim=1, call=view
        )
        await first.run(run)
    (workspace / "a.png").unlink()
    async with HostSandboxSupervisorClient(home, SandboxResourceLimits(keep=False)) as second:
        assert list(map(b64decode, (await second.run(run)).pictures)) == [png()]


async def test_the_observation_references_the_stored_image(log, workspace):
    (workspace / "a.png").write_bytes(data := png() + os.urandom(limits.IMAGE_BYTES - len(png())))
    script = [call("file_editor", command="view", path="a.png"), FINISH]
    async with run_services(log), scripted_conversation(log, workspace, script) as (id, _):
        await wait_until_idle(log, id)
    event = next(each for each in await read_events(log, id) if each.kind == "observation")
    assert event.payload["images"] == [{"blob": digest(data), "media_type": "image/png"}]
    assert (event.artifact_refs, "pictures" in event.payload) == ([digest(data)], False)
    assert await log.blobs.get(digest(data)) == data
