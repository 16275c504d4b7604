"""Tests of masking secret values in output."""

import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given, strategies as st

from handrail_workspace.masking.masker import SecretMasker, StreamingSecretMasker

VALUE = 'made-up/Token+0123456789"abcdefghijklmnopqrstuvwxyz'
RAW = VALUE.encode()
MASKER = SecretMasker([("T", VALUE)])


@pytest.mark.parametrize(
    "shown",
    [
        RAW,
        RAW[:25] + b"...",
        VALUE.encode("utf-16"),
        RAW.hex(" ").encode(),
        quote(VALUE, safe="").encode(),
        json.dumps(VALUE).encode(),
        base64.b32encode(RAW),
        *(base64.encodebytes(b"user:"[:n] * 7 + RAW + b"\n") for n in range(4)),
    ],
)
def test_common_encodings_of_a_value_are_masked(shown):
    masked = MASKER.mask(b"before " + shown + b" after")
    inner = masked.removeprefix(b"before ").removesuffix(b" after")
    assert b"<secret:T>" in inner
    assert shown[len(shown) // 2 :][:12] not in inner
    assert masked.count(b"\n") == shown.count(b"\n")


@given(st.lists(st.sampled_from([RAW, b"made", b"m", b" ", b"\n", b"z", b"x"])), st.data())
def test_however_output_is_split_it_is_masked_the_same(parts, data):
    whole, stream = b"".join(parts) + b".", StreamingSecretMasker(MASKER)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)))))
    pieces = [whole[a:b] for a, b in zip([0, *cuts], [*cuts, len(whole)], strict=True)]
    out = b"".join(map(stream.feed, pieces)) + stream.feed(b"", final=True)
    assert out == whole.replace(RAW, b"<secret:T>")


@pytest.mark.parametrize("cut", range(1, len(RAW)))
def test_a_value_split_between_two_results_leaks_fewer_than_eight_characters(cut):
    stream = StreamingSecretMasker(MASKER)
    out = stream.feed(RAW[:cut], final=True) + stream.feed(RAW[cut:], final=True)
    assert out.replace(b"<secret:T>", b"") == (RAW[:cut] if cut < 8 else b"")


def test_one_line_of_a_multiline_secret_is_masked_but_does_not_exclude_a_file():
    lines = ["-----BEGIN MADE UP PRIVATE KEY-----", "A" * 20 + "B" * 20, "C" * 20 + "D" * 20]
    masker = SecretMasker([("K", "\n".join(lines))])
    assert masker.text(f"7:{lines[2]}\n") == "7:<secret:K>\n"
    assert masker.secret_name_in([lines[0].encode()]) is None
    assert masker.secret_name_in(f"{line}\r\n".encode() for line in lines) == "K"


def test_shell_escaped_values_are_masked_but_a_url_with_the_same_prefix_is_not():
    masker = SecretMasker(
        [("T", 'made$up "pass&word'), ("DB", "postgresql://postgres:made-up@db/x")]
    )
    assert (
        masker.text(r'T="made\$up \"pass&word" made\$up\ \"pass\&word')
        == 'T="<secret:T>" <secret:T>'
    )
    assert masker.text(other := "postgresql://postgres@localhost/dev") == other
