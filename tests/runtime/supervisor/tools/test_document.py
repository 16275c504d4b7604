"""Tests of how the file editor decodes and encodes text files."""

from hypothesis import assume, given, strategies as st

from handrail_runtime.supervisor.tools.document import TextDocument


@given(st.binary(max_size=60).filter(lambda data: b"\0" not in data and data[:1] < b"\xfe"))
def test_any_bytes_round_trip(data):
    assert TextDocument.decode(data).encode() == data


@given(st.lists(st.sampled_from(["\n", "\r\n"]), min_size=1, max_size=8), st.data())
def test_unchanged_lines_keep_their_endings(endings, data):
    lines = [f"line {n};{ending}" for n, ending in enumerate(endings)]
    first = data.draw(st.integers(0, len(lines) - 1))
    last = data.draw(st.integers(first, len(lines) - 1))
    kept = data.draw(st.sets(st.integers(first, last)))
    old = "".join(f"line {n};\n" for n in range(first, last + 1))
    new = "".join(f"line {n};\n" if n in kept else "new\nnew\n" for n in range(first, last + 1))
    assume(old != new)
    edited, at = TextDocument.decode("".join(lines).encode()).replace(old, new)
    stayed = [line for line in edited.text.splitlines(keepends=True) if line.startswith("line")]
    assert stayed == [line for n, line in enumerate(lines) if n in kept or not first <= n <= last]
    assert at == first + 1
