"""Tests of the archive file format."""

from datetime import UTC, datetime
from io import BytesIO

import pytest

from handrail_bus.admin import backup_file
from handrail_bus.admin.restore import check
from handrail_schemas.errors import InvalidInputError

HEADER = backup_file.BackupHeader(begun=datetime(2026, 1, 1, tzinfo=UTC), release="1")


def stream(name):
    return backup_file.JetStreamStreamInfo(config={"name": name}, state={})


def archive_of(*records):
    writer = backup_file.BackupWriter(file := BytesIO())
    for record in records:
        writer.add(record)
    writer.end()
    return file.getvalue()


RECORDS = [HEADER, stream("HANDRAIL"), b"one", b"two", stream("OBJ_handrail_blobs_a"), b"three"]
ARCHIVE = archive_of(*RECORDS)


def test_an_archive_round_trips():
    assert list(backup_file.read(BytesIO(ARCHIVE))) == RECORDS
    assert check(BytesIO(ARCHIVE)) == HEADER


def test_truncation_or_a_flipped_bit_is_detected_anywhere():
    for at in range(len(ARCHIVE)):
        for damaged in (ARCHIVE[:at], ARCHIVE[:at] + bytes([ARCHIVE[at] ^ 1]) + ARCHIVE[at + 1 :]):
            with pytest.raises(InvalidInputError):
                check(BytesIO(damaged))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a backup"),
        (b"\x1f\x8b" + bytes(1000), "not a backup"),
        (ARCHIVE.replace(b"format 1", b"format 2"), "newer release"),
        (ARCHIVE[:-1], "cut short"),
        (ARCHIVE + ARCHIVE, "damaged"),
        (archive_of(HEADER), "damaged"),
        (archive_of(HEADER, stream("HANDRAIL")), "damaged"),
        (archive_of(HEADER, stream("OBJ_handrail_blobs_a"), b"x"), "damaged"),
        (archive_of(*RECORDS, stream("ORDERS"), b"x"), "damaged"),
        (archive_of(*RECORDS, stream("OBJ_handrail_blobs_a"), b"x"), "damaged"),
    ],
    ids=range(10),
)
def test_an_invalid_archive_is_refused_with_the_reason(data, cause):
    with pytest.raises(InvalidInputError, match=cause):
        check(BytesIO(data))
