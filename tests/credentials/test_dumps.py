"""Tests of masking secrets in the output of xxd, od and hexdump, and of unmasking."""

import random
import re
import shutil
import subprocess

import pytest

from handrail_workspace.masking.masker import (
    FileSecretUnmaskError,
    SecretMasker,
    SecretToMask,
    StreamingSecretMasker,
)
from tests.support.credentials import fake_secret, pem

VALUE, OTHER_VALUE = fake_secret("value", 41), fake_secret("next")
MASKER = SecretMasker([("T", VALUE)])
OD = ["", "-c", "-a", "-b", "-x", "-d", "-tu1", "-tx4", "-Ax -tx1z", "-tx1 -c", "-An", "-An -x"]
OTHERS = ["xxd", "xxd -u -g1 -c8", "xxd -e", "xxd -b", "xxd -i", "hexdump", "hexdump -C"]


def dump(command, data):
    """Run a dump command. If the machine lacks xxd or hexdump, produce its format in Python."""
    if shutil.which(command.split()[0]):
        return subprocess.check_output(command.split(), input=data)
    size = {"xxd -u -g1 -c8": 8, "xxd -b": 6, "xxd -i": 12}.get(command, 16)
    lines = []
    for at in range(0, len(data), size):
        row = data[at : at + size]
        text = re.sub(rb"[^ -~]", b".", row).decode()

        def swapped(width, row=row):
            return " ".join(row[n : n + width][::-1].hex() for n in range(0, len(row), width))

        formats = {
            "xxd": f"{at:08x}: {row.hex(' ', -2):39}  {text}",
            "xxd -u -g1 -c8": f"{at:08x}: {row.hex(' ').upper():23}  {text}",
            "xxd -e": f"{at:08x}: {swapped(4):35}  {text}",
            "xxd -b": f"{at:08x}: {' '.join(f'{byte:08b}' for byte in row):53}  {text}",
            "xxd -i": "  " + " ".join(f"0x{byte:02x}," for byte in row),
            "hexdump": f"{at:07x} {swapped(2)}",
            "hexdump -C": f"{at:08x}  {row[:8].hex(' '):23}  {row[8:].hex(' '):23}  |{text}|",
        }
        lines.append(formats[command] + "\n")
    return "".join(lines).encode()


@pytest.mark.parametrize("command", [*(f"od -v {flags}" for flags in OD), *OTHERS])
def test_a_dump_shows_nothing_that_depends_on_the_value(command):
    rng = random.Random(1)
    for before in (0, 5, 15, 30):
        around = b"#" * before + b"%s\n" + b"the rest of the file, which is not masked\n" * 2
        shown = dump(command, around % VALUE.encode()).replace(b"\n", b"\r\n")
        other = dump(command, around % VALUE[::-1].encode()).replace(b"\n", b"\r\n")
        cuts = sorted(rng.sample(range(len(shown)), 40))
        stream = StreamingSecretMasker(MASKER)
        pieces = [shown[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        streamed = b"".join(map(stream.feed, pieces)) + stream.feed(b"", final=True)
        revealing_lines = set(shown.splitlines()) - set(other.splitlines())
        for masked in (MASKER.mask(shown), streamed):
            assert b"<secret:T>" in masked
            left = {line.strip() for line in masked.splitlines()}
            assert left.isdisjoint(line.strip() for line in revealing_lines)
            assert masked.splitlines()[-2:] == shown.splitlines()[-2:]
        assert MASKER.mask(other) == other


def test_a_dump_that_is_cut_short_is_masked():
    first_row = dump("xxd", f"KEY={VALUE}".encode()).splitlines()[0]
    assert MASKER.mask(first_row + b"\n") == b"00000000: <secret:T>\n"


def test_a_mask_is_resolved_only_from_the_original_text():
    body = "\n".join(pem(fake_secret("key", 150)).splitlines()[1:-1])
    found = [SecretToMask("T", value, discovered=True) for value in (VALUE, OTHER_VALUE, body)]
    masker, original = SecretMasker(found), f"#T={OTHER_VALUE}\nT={VALUE}\nK={body}\n\nlast\n"
    shown = masker.text(original)
    assert shown == "#T=<secret:T_2>\nT=<secret:T>\nK=<secret:T_3>\n\n\n\nlast\n"
    assert masker.unmask(shown + "NEW=<secret:X>", original) == original + "NEW=<secret:X>"
    assert masker.unmask("see <secret:T>", "a page on <secret:T>") == "see <secret:T>"
    with pytest.raises(FileSecretUnmaskError, match="no value in this file"):
        masker.unmask("T=<secret:T>", "another file")
    with pytest.raises(FileSecretUnmaskError, match="several different values"):
        masker.unmask("T=<secret:T>", f"{VALUE} {VALUE.encode().hex()}")


def test_the_bytes_of_a_utf_16_file_are_masked_as_python_prints_them():
    value = "made-up-7f3a9c1e5b"
    printed = repr(f"A={value}\n".encode("utf-16-le"))
    assert SecretMasker([("A", value)]).text(printed) == r"b'A\x00=\x00<secret:A>\n\x00'"
