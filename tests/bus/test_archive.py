"""Tests of the archive file format."""

from datetime import UTC, datetime
from io import BytesIO

import pytest

from handrail_bus.admin import backup_file
from handrail_bus.admin.restore import check
from handrail_schemas.errors import Invalid

ABOUT = backup_file.BackupHeader(begun=datetime(2026, 1, 1, tzinfo=UTC), release="1")


def stream(name):
    return backup_file.StreamDescription(config={"name": name}, state={})


def written(*records):
    writer = backup_file.BackupWriter(file := BytesIO())
    for record in records:
        writer.add(record)
    writer.end()
    return file.getvalue()


RECORDS = [ABOUT, stream("HANDRAIL"), b"one", b"two", stream("OBJ_handrail_blobs_a"), b"three"]
WHOLE = written(*RECORDS)


def test_an_archive_round_trips():
    assert list(backup_file.read(BytesIO(WHOLE))) == RECORDS
    assert check(BytesIO(WHOLE)) == ABOUT


def test_truncation_or_a_flipped_bit_is_detected_anywhere():
    for at in range(len(WHOLE)):
        for spoilt in (WHOLE[:at], WHOLE[:at] + bytes([WHOLE[at] ^ 1]) + WHOLE[at + 1 :]):
            with pytest.raises(Invalid):
                check(BytesIO(spoilt))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "not a backup"),
        (b"\x1f\x8b" + bytes(1000), "not a backup"),
        (WHOLE.replace(b"format 1", b"format 2"), "newer release"),
        (WHOLE[:-1], "cut short"),
        (WHOLE + WHOLE, "damaged"),
        (written(ABOUT), "damaged"),
        (written(ABOUT, stream("HANDRAIL")), "damaged"),
        (written(ABOUT, stream("OBJ_handrail_blobs_a"), b"x"), "damaged"),
        (written(*RECORDS, stream("ORDERS"), b"x"), "damaged"),
        (written(*RECORDS, stream("OBJ_handrail_blobs_a"), b"x"), "damaged"),
    ],
    ids=range(10),
)
def test_the_error_says_what_is_wrong(data, words):
    with pytest.raises(Invalid, match=words):
        check(BytesIO(data))
