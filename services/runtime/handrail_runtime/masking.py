"""Finds secrets in bytes, in their usual encodings, and puts their names in their place. Pure.

White space, NUL and backslashes are skipped on both sides. So a value is also found when it is
wrapped, spaced out, escaped by a shell, or in UTF-16. One that is cut short is found by its start.
This stops accidents. It cannot stop a program that sets out to disguise a value.
"""

import base64
import html
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from os.path import commonprefix
from urllib.parse import quote, quote_plus

from handrail_schemas.limits import SHORTEST_SECRET

SKIPPED = b" \t\r\n\0\\"
START_BYTES = 20
LINE_BYTES = 24  # of a value of several lines, a line this long is masked when it stands alone
HELD_BYTES = 1 << 18

Span = tuple[int, int, str]
_RUNS = re.compile(b"[^%s]+" % re.escape(SKIPPED))


class Masker:
    def __init__(self, secrets: Iterable[tuple[str, str]] = ()) -> None:
        """Takes names and values. A name may have had several."""
        self.secrets = tuple(secrets)
        self._whole = {form: name for name, value in self.secrets for form in _forms(value)}
        self._forms = {
            squeezed: name
            for name, value in self.secrets
            for line in value.encode().splitlines()
            if len(squeezed := line.translate(None, SKIPPED)) >= LINE_BYTES
        } | self._whole

    def __bool__(self) -> bool:
        return bool(self.secrets)

    def held_in(self, pieces: Iterable[bytes]) -> str | None:
        """The name of a secret that the data holds whole."""
        overlap, tail = max(map(len, self._whole), default=0), b""
        for piece in pieces if self else ():
            data = tail + piece.translate(None, SKIPPED)
            if name := next((name for form, name in self._whole.items() if form in data), None):
                return name
            tail = data[-overlap:]
        return None

    def mask(self, data: bytes) -> bytes:
        return Stream(self).feed(data, final=True) if self else data

    def text(self, text: str) -> str:
        return self.mask(text.encode(errors="replace")).decode(errors="replace") if self else text

    def find(self, data: bytes) -> tuple[list[Span], Span | None]:
        """Where secrets are, and where one may be starting as the data ends."""
        squeezed, spans, begun = data.translate(None, SKIPPED), [], []
        for form, name in self._forms.items():
            at = squeezed.find(start := _start_of(form))
            while at >= 0:
                end = at + len(commonprefix([form, squeezed[at : at + len(form)]]))  # noqa: RUF071
                spans.append((at, end, name))
                at = squeezed.find(start, max(at + 1, end - len(start) + 1))
            at = squeezed.find(form[:1], max(0, len(squeezed) - len(form) + 1))
            while at >= 0 and not form.startswith(squeezed[at:]):
                at = squeezed.find(form[:1], at + 1)
            begun += [(at, len(squeezed), name)] * (at >= 0)
        if not spans:  # the usual case, in which only the end of the data matters
            return [], _from_the_end(data, *min(begun)) if begun else None
        runs = [run.span() for run in _RUNS.finditer(data)]
        starts = [0, *accumulate(end - start for start, end in runs)]

        def real(at: int) -> int:
            run = bisect_right(starts, at) - 1
            return runs[run][0] + at - starts[run]

        found = [(real(start), real(end - 1) + 1, name) for start, end, name in spans]
        return found, _from_the_end(data, *min(begun)) if begun else None


class Stream:
    """Masks output that comes in pieces, by holding back whatever may be the start of a secret."""

    def __init__(self, masker: Masker) -> None:
        self.masker = masker
        self._held = b""
        self._given = 0
        """How much of what is held has been given out already, masked or not."""

    def feed(self, data: bytes, final: bool = False) -> bytes:
        """With `final` nothing is held back. Should more come, it is still masked."""
        if not self.masker:
            return data
        data, at = self._held + data, self._given
        spans, begun = self.masker.find(data)
        keep = begun[0] if begun and len(data) - begun[0] < HELD_BYTES else len(data)
        end = len(data) if final else keep
        if (
            begun
            and begun[0] < end
            and len(data[begun[0] :].translate(None, SKIPPED)) >= SHORTEST_SECRET
        ):
            spans.append(begun)
        out, masked_to = [], -1
        for start, stop, name in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start < end and stop > at:
                mark = b"" if start < masked_to else f"<secret:{name}>".encode()
                # The lines keep their numbers.
                out += [data[at:start], mark, b"\n" * data.count(b"\n", max(at, start), stop)]
                at = masked_to = stop
        out.append(data[at:end])
        self._held, self._given = data[keep:], max(at, end) - keep
        return b"".join(out)


def _start_of(form: bytes) -> bytes:
    """Enough to tell it by. That of a URL reaches into its password or its path."""
    common = re.match(rb"[\w+]+://[^:/]*[:/]", form)
    return form[: max(START_BYTES, common.end() + 4 if common else 0)]


def _from_the_end(data: bytes, start: int, end: int, name: str) -> Span:
    stop = at = len(data.rstrip(SKIPPED))
    for _ in range(end - start):
        at -= 1
        while data[at] in SKIPPED:
            at -= 1
    return at, stop, name


def _forms(value: str) -> Iterator[bytes]:
    raw = value.encode()
    texts = [value, raw.hex(), raw.hex().upper(), html.escape(value), repr(value)[1:-1]]
    texts += [quote(value), quote(value, safe=""), quote_plus(value), value.replace("'", "'\\''")]
    texts += [json.dumps(value)[1:-1]]
    forms = [text.encode() for text in texts] + [base64.b32encode(raw)[: len(raw) * 8 // 5]]
    for before in range(3):  # base64 depends on where in the data the value starts
        inner = slice(-(-4 * before // 3), 4 * (before + len(raw)) // 3)
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            forms.append(encode(bytes(before) + raw)[inner])
    squeezed = (form.translate(None, SKIPPED) for form in forms)
    return (form for form in squeezed if len(form) >= SHORTEST_SECRET // 2)
