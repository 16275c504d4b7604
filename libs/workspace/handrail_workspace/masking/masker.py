"""Finds secrets in bytes, in their usual encodings, and replaces them with their names.

White space, NUL and backslashes are skipped on both sides. So a value is also found when it is
wrapped, spaced out, escaped by a shell, or in UTF-16. One that is cut short is found by its start.
This stops accidents. It cannot stop a program that sets out to disguise a value.
"""

import base64
import html
import json
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, count, product
from os.path import commonprefix
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from ahocorasick_rs import BytesAhoCorasick

from handrail_schemas.formats.json_values import canonical, digest
from handrail_schemas.limits import SHORTEST_SECRET
from handrail_workspace.masking import dumps

SKIPPED = b" \t\r\n\0\\"
START_BYTES = 20
LINE_BYTES = 24  # A line this long of a multi-line value is also masked on its own.
TOKEN_BYTES = 256  # a value up to this long is also masked when its start is missing
HELD_BYTES = 1 << 18

MARK = re.compile(r"<secret:(\w+)>")
_NAME_BEFORE = re.compile(r"([\w.-]+)\W+")
_SEPARATORS = [
    *("", "|", "│", ">"),  # columns, tables and XML
    *(sign + quote for sign in ("=", ":", "=>") for quote in ("", "'", '"')),
    *(quote + sign + quote for sign in ("=", ":", "=>", ",", "]=", "]=>") for quote in "'\""),
    *('":', "':", "]=>"),  # numbers, and PHP
]
_RUNS = re.compile(b"[^%s]+" % re.escape(SKIPPED))

Span = tuple[int, int, str]


class SecretToMask(NamedTuple):
    """A secret value to be masked, with the name that its mask shows."""

    name: str
    value: str
    before: str = ""
    """If given, the value is masked only after this text, because it could be an ordinary word."""
    discovered: bool = False
    """The value was found in a workspace's files. Nobody gave it as a secret."""


class FileSecretUnmaskError(ValueError):
    """A text has a `<secret:NAME>` mark, and the value that belongs there cannot be determined."""


class _EncodedFormOfSecret(NamedTuple):
    """One encoding of a value, without the bytes that are skipped."""

    data: bytes
    name: str
    enough: int
    """A match of this many bytes is masked."""
    enough_at_the_end: int
    """A match of this many bytes is masked if the data ends with it."""
    context: int = 0
    """This many bytes at the start are not part of the value, and stay visible."""
    whole: bool = True
    """False for a part of a value."""


@dataclass
class SecretMatches:
    """The places in some data at which secrets were found, or may be starting."""

    spans: list[Span] = field(default_factory=list)
    cut_short: list[Span] = field(default_factory=list)
    """Values that are to be masked if the data ends here."""
    undecided: int | None = None
    """From this position on, the data that follows may still complete a value."""

    def wait_from(self, position: int) -> None:
        self.undecided = position if self.undecided is None else min(position, self.undecided)


class SecretMasker:
    """Finds a set of secrets in text or bytes, and replaces each with `<secret:NAME>`."""

    def __init__(self, secrets: Iterable[tuple[str, str] | SecretToMask] = ()) -> None:
        """Takes names and values. A name may have had several. A value keeps its first name."""
        self._load(secrets)

    def _load(self, secrets: Iterable[tuple[str, str] | SecretToMask]) -> None:
        self.secrets = tuple(_named_apart(SecretToMask(*each) for each in secrets))
        forms = (form for secret in self.secrets for form in _forms(secret))
        distinct: dict[bytes, _EncodedFormOfSecret] = {}
        for form in sorted(forms, key=lambda form: not form.whole):
            distinct.setdefault(form.data, form)
        self._sorted = sorted(distinct.values())
        self._longest = max(map(len, distinct), default=1)
        by_start = defaultdict(list)
        for form in self._sorted:
            by_start[form.data[:START_BYTES]].append(form)
        self._by_start = list(by_start.values())
        self._starts = BytesAhoCorasick(by_start)

    def refresh(self) -> None:
        """Runs before each use, so that a subclass can learn of new values in time."""

    def __bool__(self) -> bool:
        self.refresh()
        return bool(self.secrets)

    @property
    def search_items(self) -> Sequence[object]:
        """One item for each value that is searched for."""
        return self.secrets

    def filtered(self, keep: Callable[[object], bool]) -> "SecretMasker":
        """A masker for only those items of `search_items` that `keep` accepts."""
        return SecretMasker(filter(keep, self.secrets))

    @property
    def fingerprint(self) -> str:
        """A digest of the values. A weak value can be guessed from it, so keep it on the host."""
        return digest(canonical([list(secret) for secret in self.secrets]))

    def secret_name_in(self, pieces: Iterable[bytes]) -> str | None:
        """Returns the name of a secret that appears complete in the data, if there is one."""
        if not self:
            return None
        tail = b""
        for piece in pieces:
            tail = tail[-self._longest :] + piece.translate(None, SKIPPED)
            for at, form in self._candidates(tail):
                if form.whole and tail.startswith(form.data, at):
                    return form.name
        return None

    def mask(self, data: bytes) -> bytes:
        return StreamingSecretMasker(self).feed(data, final=True)

    def text(self, text: str) -> str:
        return self.mask(text.encode(errors="replace")).decode(errors="replace") if self else text

    def whole_text(self, text: str) -> str:
        """Masks a text that was not truncated, so an end that resembles a secret's start stays."""
        return self.text(f"{text}\x03").removesuffix("\x03")

    def unmask(self, text: str, original: str) -> str:
        """Puts back into `text` what its marks stand for in `original`, which was shown masked.

        Only what `original` holds is put back, so this cannot move a value to another file.
        """
        if not (MARK.search(text) and self):
            return text
        data, hidden = original.encode(errors="replace"), defaultdict(set)
        matches = self.find(data)
        for start, stop, name in _merged(matches.spans + matches.cut_short):
            hidden[name].add(data[start:stop].decode(errors="replace"))
        names = {secret.name for secret in self.secrets}

        def restored(mark: re.Match[str]) -> str:
            name, line_breaks = mark[1], mark[2]
            if name not in names or (name not in hidden and f"<secret:{name}>" in original):
                return mark[0]
            if len(hidden[name]) != 1:
                how_many = "several different values" if hidden[name] else "no value"
                raise FileSecretUnmaskError(
                    f"<secret:{name}> is a mask, and stands for {how_many} in this file. "
                    "Edit around it, or move the value with a command such as cp or sed."
                )
            (value,) = hidden[name]
            # The mask of a value of several lines is followed by that value's line breaks.
            return value + line_breaks[value.count("\n") :]

        return re.sub(MARK.pattern + r"(\n*)", restored, text)

    def find(self, data: bytes) -> SecretMatches:
        matches = self._find_in_text(data)
        for dump in dumps.dumps_in(data):
            for decoded in dump.decodings():
                inner = self._find_in_text(decoded.data)
                for start, stop, name in inner.spans + inner.cut_short:
                    matches.spans.append((*decoded.rows_of(start, stop), name))
                if dump.unfinished:
                    settled = self._find_in_text(decoded.without_last_row()).undecided
                    matches.wait_from(decoded.line_of(settled))
        if (row := dumps.unfinished_row(data)) is not None:
            matches.wait_from(row)
        return matches

    def _find_in_text(self, data: bytes) -> SecretMatches:
        compacted = data.translate(None, SKIPPED)
        size, matches = len(compacted), SecretMatches()
        next_start: dict[_EncodedFormOfSecret, int] = {}

        def note_begun(at: int, form: _EncodedFormOfSecret) -> None:
            matches.wait_from(at)
            if size - at >= form.enough_at_the_end:
                matches.cut_short.append((at + form.context, size, form.name))

        for at, form in self._candidates(compacted):
            if at < next_start.get(form, 0):
                continue
            length = len(form.data)
            if not compacted.startswith(form.data, at):
                length = len(commonprefix([form.data, compacted[at : at + length]]))  # noqa: RUF071
                if at + length == size:
                    note_begun(at, form)
            if length >= form.enough:
                matches.spans.append((at + form.context, at + length, form.name))
                next_start[form] = at + length - form.enough + 1
        for at in range(max(0, size - START_BYTES + 1), size):
            if form_begun := self._starting_with(compacted[at:]):
                note_begun(at, form_begun)
        return _with_real_positions(matches, data)

    def _candidates(self, compacted: bytes) -> Iterator[tuple[int, _EncodedFormOfSecret]]:
        """Each position at which the first bytes of a form stand, with that form."""
        for index, at, _ in self._starts.find_matches_as_indexes(compacted, overlapping=True):
            for form in self._by_start[index]:
                yield at, form

    def _starting_with(self, start: bytes) -> _EncodedFormOfSecret | None:
        """Of the forms that begin with `start` and are longer, returns the one masked soonest."""
        first = bisect_right(self._sorted, start, key=lambda form: form.data)
        last = bisect_left(self._sorted, start + b"\xff", first, key=lambda form: form.data)
        return min(self._sorted[first:last], key=lambda form: form.enough_at_the_end, default=None)


class StreamingSecretMasker:
    """Masks output that comes in pieces, by holding back whatever may be the start of a secret."""

    def __init__(self, masker: SecretMasker) -> None:
        self.masker = masker
        self._held = b""
        self._given = 0
        """How much of what is held has been given out already, masked or not."""

    def feed(self, data: bytes, final: bool = False) -> bytes:
        """With `final` nothing is held back. Should more come, it is still masked."""
        if not self.masker:
            return data
        data, at = self._held + data, self._given
        matches = self.masker.find(data)
        keep = matches.undecided
        if keep is None or len(data) - keep >= HELD_BYTES:
            keep = len(data)
        end = len(data) if final else keep
        spans = matches.spans + matches.cut_short if end == len(data) else matches.spans
        out = []
        for start, stop, name in _merged(span for span in spans if span[0] < end and span[1] > at):
            # The lines keep their numbers.
            line_breaks = b"\n" * data.count(b"\n", max(at, start), stop)
            out += [data[at:start], f"<secret:{name}>".encode(), line_breaks]
            at = stop
        out.append(data[at:end])
        self._held, self._given = data[keep:], max(at, end) - keep
        return b"".join(out)


def _named_apart(secrets: Iterable[SecretToMask]) -> Iterator[SecretToMask]:
    """Drops duplicates, and gives each discovered value a unique name, so it can be unmasked."""
    seen: set[tuple[str, str]] = set()
    values: dict[str, str] = {}
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
    for secret in secrets:
        if not seen.isdisjoint([(secret.value, ""), (secret.value, secret.before)]):
            continue
        seen.add((secret.value, secret.before))
        name = secret.name
        while values.setdefault(name, secret.value) != secret.value and secret.discovered:
            name = f"{secret.name}_{next(numbers[secret.name])}"
        yield secret._replace(name=name)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, stop, name in sorted(spans, key=lambda span: (span[0], -span[1])):
        if merged and start < merged[-1][1]:
            first, last, name = merged.pop()
            start, stop = first, max(stop, last)
        merged.append((start, stop, name))
    return merged


def _with_real_positions(matches: SecretMatches, data: bytes) -> SecretMatches:
    """Turns positions in the data without its skipped bytes into positions in the data."""
    if matches.undecided is None and not matches.spans:
        return matches
    offset = 0
    if matches.undecided is not None and not matches.spans:  # usually only the end matters
        wanted, window = len(data.translate(None, SKIPPED)) - matches.undecided, START_BYTES
        while len(data[-window:].translate(None, SKIPPED)) < wanted:
            window *= 4
        offset = max(0, len(data) - window)
    runs = [run.span() for run in _RUNS.finditer(data, offset)]
    passed = len(data[:offset].translate(None, SKIPPED))
    starts = list(accumulate((end - start for start, end in runs), initial=passed))

    def real(at: int) -> int:
        run = bisect_right(starts, at) - 1
        return runs[run][0] + at - starts[run]

    def moved(spans: list[Span]) -> list[Span]:
        return [(real(start), real(stop - 1) + 1, name) for start, stop, name in spans]

    undecided = None if matches.undecided is None else real(matches.undecided)
    return SecretMatches(moved(matches.spans), moved(matches.cut_short), undecided)


def _forms(secret: SecretToMask) -> Iterator[_EncodedFormOfSecret]:
    name, context = secret.name, secret.before.encode().translate(None, SKIPPED)
    for data in _encodings(secret.before + secret.value):
        if context:
            visible = len(context) if data.startswith(context) else 0
            yield _EncodedFormOfSecret(data, name, len(data), len(data), visible)
        else:
            yield _EncodedFormOfSecret(
                data, name, _telling_length(data), _telling_end(data, secret)
            )
    for label in _labels(secret.before):
        data = label + secret.value.encode().translate(None, SKIPPED)
        yield _EncodedFormOfSecret(data, name, len(data), len(data), len(label))
    for data in () if context else _parts(secret.value.encode()):
        yield _EncodedFormOfSecret(
            data, name, _telling_length(data), _telling_end(data, secret), whole=False
        )


def _labels(before: str) -> Iterator[bytes]:
    """The other ways in which programs print the name that stands before a value in its file."""
    if name := _NAME_BEFORE.fullmatch(before):
        for spelling, separator in product({name[1], name[1].lower()}, _SEPARATORS):
            yield (spelling + separator).encode()


def _parts(value: bytes) -> Iterator[bytes]:
    """Yields the parts that are masked even on their own: a line, or the rest of a token."""
    for line in (lines := value.splitlines()):
        if len(data := line.translate(None, SKIPPED)) >= LINE_BYTES:
            yield data
    if len(lines) == 1 and len(token := value.translate(None, SKIPPED)) <= TOKEN_BYTES:
        for run in re.finditer(rb"[A-Za-z0-9]{%d,}" % START_BYTES, token):
            yield from (token[at:] for at in range(run.start(), run.end() - START_BYTES + 1, 4))


def _telling_length(data: bytes) -> int:
    """Returns how many bytes identify a value. For a URL, they reach into its password or path."""
    common = re.match(rb"[\w+]+://[^:/]*[:/]", data)
    return min(len(data), max(START_BYTES, common.end() + 4 if common else 0))


def _telling_end(data: bytes, secret: SecretToMask) -> int:
    """Returns how many bytes identify a value at the end of the data.

    For example, output that ends in `development` has not shown the value `development-4f9a`.
    """
    words = re.match(rb"[a-z_.-]+", data) if secret.discovered else None
    return max(SHORTEST_SECRET, words.end() + 1 if words else 0)


def _encodings(value: str) -> Iterator[bytes]:
    raw = value.encode()
    texts = [value, raw.hex(), raw.hex().upper(), html.escape(value), repr(value)[1:-1]]
    texts += [quote(value), quote(value, safe=""), quote_plus(value), value.replace("'", "'\\''")]
    texts += [json.dumps(value)[1:-1], repr(value.encode("utf-16-le"))[2:-1]]
    forms = [text.encode() for text in texts] + [base64.b32encode(raw)[: len(raw) * 8 // 5]]
    for before in range(3):  # base64 depends on where in the data the value starts
        inner = slice(-(-4 * before // 3), 4 * (before + len(raw)) // 3)
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            forms.append(encode(bytes(before) + raw)[inner])
    compacted = (form.translate(None, SKIPPED) for form in forms)
    return (form for form in compacted if len(form) >= SHORTEST_SECRET // 2)
