"""A text file that can be edited without changing any byte that was not asked for. It does no I/O.

The model reads and writes "\\n". The file keeps its encoding, its byte order mark, any bytes that
are not valid in it, and the line ending of every line that stays.

The encoding is never guessed. It is the one that a byte order mark, the caller or a declaration in
the file states, or else UTF-8. If the bytes contradict that, only ASCII can be added.
"""

import codecs
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import islice
from typing import Self

from handrail_runtime.shared.errors import ToolExecutionError

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# This matches a comment, an XML prolog or a meta tag, but not `open(path, encoding=...)`.
_DECLARATION = re.compile(
    rb"""(?mi)^\s*(?:#|//|/\*|--|;|%|<\?xml|<meta).*?(?:coding[:=]|charset=)\s*["']?([-\w.]{1,30})"""
)
_WEB_DECLARATION = re.compile(
    rb"""(?i)(?:\A@charset\s*|\A\s*<.*?<meta\s[^>]*?charset=)["']?([-\w.]{1,30})""", re.S
)
_DECLARATION_BYTES = 1024
_CHARACTERS_PER_INVALID_BYTE = 10
_ALIGNED_LINES = 2000  # aligning is quadratic at worst
_LISTED_MATCHES = 10
ENCODING_ADVICE = "Give its encoding as the argument encoding, such as utf-8, cp1252 or gbk"


@dataclass(frozen=True)
class TextDocument:
    """A file's text, with the encoding and byte order mark needed to write it back exactly."""

    text: str
    encoding: str
    mark: bytes = b""
    encoding_doubt: str = ""
    """Why the encoding is not known, as a phrase whose subject is the file. Empty if it is."""

    @classmethod
    def decode(cls, data: bytes, encoding: str | None = None) -> Self:
        mark, marked = next(((m, e) for m, e in _MARKS if data.startswith(m)), (b"", None))
        if stated := marked or encoding:
            document = cls._read(data, stated, mark, _errors(stated))
            if document and (marked or not _is_misread(document.text)):
                return document
            raise ToolExecutionError(
                f"The file cannot be read as {stated[:40]}. {ENCODING_ADVICE}."
            )
        if b"\0" in data[:8192]:
            raise ToolExecutionError("This is a binary file. Use the terminal to inspect it.")
        declared, as_utf_8 = cls._read_as_declared(data), cls._read(data, "utf-8")
        if declared and as_utf_8 and _is_likelier(as_utf_8.text, declared.text, len(data)):
            return replace(
                as_utf_8, encoding_doubt=f"declares {declared.encoding}, but looks like UTF-8"
            )
        return (
            declared
            or as_utf_8
            or cls(
                data.decode(errors="surrogateescape"), "utf-8", encoding_doubt="is not valid UTF-8"
            )
        )

    @classmethod
    def _read_as_declared(cls, data: bytes) -> Self | None:
        head = data[:_DECLARATION_BYTES]
        first_lines = b"\n".join(head.split(b"\n")[:2])
        if not (found := _DECLARATION.search(first_lines) or _WEB_DECLARATION.search(head)):
            return None
        document = cls._read(data, name := found[1].decode())
        # A declaration that was read as ASCII cannot be true if it names UTF-16 or EBCDIC.
        return document if document and name in document.text else None

    @classmethod
    def _read(
        cls, data: bytes, encoding: str, mark: bytes = b"", errors: str = "strict"
    ) -> Self | None:
        """Decode the data. Returns None unless encoding the text again gives the same bytes."""
        try:
            document = cls(data[len(mark) :].decode(encoding, errors), encoding, mark)
            return document if document.encode() == data else None
        except (ValueError, LookupError, ToolExecutionError):
            return None

    def encode(self) -> bytes:
        try:
            return self.mark + self.text.encode(self.encoding, _errors(self.encoding))
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise ToolExecutionError(
                f"Nothing was changed: the file is in {self.encoding}, which has no {character!r}. "
                "Use an escape, or convert the file first."
            ) from None

    def lines(self) -> list[str]:
        """Return the lines for display, without endings and with invalid bytes as U+FFFD."""
        shown = re.sub("[\ud800-\udfff]", "\ufffd", self._with_newlines(self.text))
        return shown.removesuffix("\n").split("\n") if shown else []

    def replace(self, old: str, new: str) -> tuple[Self, int]:
        """Replace the one occurrence of `old`. Returns the new document and the line's number."""
        if not old:
            raise ToolExecutionError("old_str is empty. To add text, use insert or create.")
        # A caller that spells out carriage returns means every byte as it is written.
        literal = "\r" in old and old in self.text
        if literal:
            text = self.text
        else:
            text, old = self._with_newlines(self.text), old.replace("\r\n", "\n")
        at = _only_occurrence(text, old)
        start, end = at, at + len(old)
        self._check_new_text(new)
        # In GBK, Big5 and Shift-JIS, the second byte of a character may look like ASCII.
        if self.encoding_doubt and not text[max(0, at - 1) : at].isascii() and old >= "0":
            raise self._unknown_encoding("old_str may begin in the middle of a character")
        if not literal:
            start, end = self._real_offset(text, start), self._real_offset(text, end)
            new = self._with_endings(new, self.text[start:end], self._ending_near(start))
        edited = replace(self, text=self.text[:start] + new + self.text[end:])
        return edited, text.count("\n", 0, at) + 1

    def rewrite(self, new: str) -> Self:
        """Replace the whole text, keeping the document's line endings."""
        self._check_new_text(new)
        if "\r" not in new:
            new = self._with_endings(new, self.text, self._ending_near(0))
        return replace(self, text=new.removeprefix("\ufeff") if self.mark else new)

    def insert(self, after: int, new: str) -> Self:
        self._check_new_text(new)
        lines = self._split(self.text)
        if not 0 <= after <= len(lines):
            raise ToolExecutionError(
                f"insert_line must be from 0 to {len(lines)}, the file's last line."
            )
        before, rest = "".join(lines[:after]), "".join(lines[after:])
        ending = self._ending_near(len(before) - len(lines[after - 1]) if after else 0)
        body = new.replace("\r\n", "\n").removesuffix("\n").replace("\n", ending)
        if before and not before.endswith(self._break):  # the file has no final newline
            return replace(self, text=before + ending + body + ("" if body else ending))
        return replace(self, text=before + body + ending + rest)

    def _check_new_text(self, new: str) -> None:
        if self.encoding_doubt and not new.isascii():
            raise self._unknown_encoding("text outside ASCII cannot be added")

    def _unknown_encoding(self, consequence: str) -> ToolExecutionError:
        return ToolExecutionError(
            f"Nothing was changed: the file {self.encoding_doubt}, so {consequence}. "
            f"{ENCODING_ADVICE}."
        )

    @property
    def _break(self) -> str:
        return "\r" if "\n" not in self.text and "\r" in self.text else "\n"

    def _with_newlines(self, text: str) -> str:
        return text.replace("\r" if self._break == "\r" else "\r\n", "\n")

    def _split(self, text: str) -> list[str]:
        end = self._break
        *lines, last = text.split(end)
        return [line + end for line in lines] + ([last] if last else [])

    def _real_offset(self, normalized: str, offset: int) -> int:
        """Where an offset into the text with plain newlines falls in the real text."""
        if len(normalized) == len(self.text):
            return offset
        line_start = len(self.text) - len(
            self.text.split("\n", normalized.count("\n", 0, offset))[-1]
        )
        return line_start + offset - (normalized.rfind("\n", 0, offset) + 1)

    def _ending_near(self, offset: int) -> str:
        at = self.text.find("\n", offset)
        at = at if at >= 0 else self.text.rfind("\n")
        return "\r\n" if at > 0 and self.text[at - 1] == "\r" else self._break

    def _with_endings(self, new: str, old: str, ending: str) -> str:
        """Give each line of `new` the ending of the line of `old` that it keeps or replaces."""
        *new_lines, last = new.replace("\r\n", "\n").split("\n")
        old_lines = old.split("\n")[:-1]
        endings = ["\r\n" if line.endswith("\r") else "\n" for line in old_lines]
        if len(set(endings)) < 2:
            return ending.join([*new_lines, last])
        bare = [line.removesuffix("\r") for line in old_lines]
        matcher = SequenceMatcher(None, bare, new_lines, autojunk=len(bare) > _ALIGNED_LINES)
        result = []
        for _, old_from, old_to, new_from, new_to in matcher.get_opcodes():
            for step, line in enumerate(new_lines[new_from:new_to]):
                result.append(line + endings[max(0, min(old_from + step, old_to - 1))])
        return "".join(result) + last


def _errors(encoding: str) -> str:
    return "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"


def _is_likelier(as_utf_8: str, as_declared: str, size: int) -> bool:
    """Only double-byte text is valid UTF-8 by chance, and then as two-byte characters."""
    one_byte_each = len(as_declared) == size
    return as_utf_8 != as_declared and (one_byte_each or max(as_utf_8) >= "\u0800")


def _is_misread(text: str) -> bool:
    """An invalid byte here and there is damage. More show that the encoding is another one."""
    invalid = len(re.findall("[\udc80-\udcff]", text))
    valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
    return invalid > math.ceil(valid / _CHARACTERS_PER_INVALID_BYTE)


def _only_occurrence(text: str, old: str) -> int:
    def occurrences() -> Iterator[int]:
        at = -1
        while (at := text.find(old, at + 1)) >= 0:
            yield at

    found = list(islice(occurrences(), _LISTED_MATCHES + 1))
    if len(found) == 1:
        return found[0]
    if not found:
        matches_loosely = " ".join(old.split()) in " ".join(text.split())
        hint = "It is there with other spacing" if matches_loosely else "It must match exactly"
        raise ToolExecutionError(
            f"Nothing was changed: old_str is not in the file. {hint}; view the file."
        )
    *lines, last = (str(text.count("\n", 0, at) + 1) for at in found)
    last = "more" if len(found) > _LISTED_MATCHES else last
    others = [line for line in dict.fromkeys(lines) if line != last]
    where = f"lines {', '.join(others)} and {last}" if others else f"line {last}"
    raise ToolExecutionError(
        f"Nothing was changed: old_str occurs more than once, at {where}. "
        "Include more of the text around it."
    )
