"""A text file that can be edited without changing any byte that was not asked for. Pure.

The model reads and writes "\\n". The file keeps its encoding, its byte order mark, any bytes that
are not valid in it, and the line ending of every line that stays.

The encoding is never guessed. It is the one that a byte order mark, the caller or a declaration in
the file states, or else UTF-8. If the bytes are not valid in that, only ASCII can be added.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import islice
from typing import Self

from handrail_runtime.tools.context import ToolError

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# In a comment, an XML prolog or a meta tag; not `open(path, encoding=...)`.
_DECLARATION = re.compile(
    rb"""(?mi)^\s*(?:#|//|/\*|--|;|%|<\?xml|<meta).*?(?:coding[:=]|charset=)\s*["']?([-\w.]{1,30})"""
)
_ALIGNED_LINES = 2000  # aligning is quadratic at worst
_LISTED_MATCHES = 10
ENCODING_ADVICE = "Give its encoding as the argument encoding, such as cp1252, gbk or shift_jis"


@dataclass(frozen=True)
class Document:
    text: str
    encoding: str
    mark: bytes = b""
    encoding_known: bool = True
    """False if nothing states the encoding and the bytes are not valid UTF-8."""

    @classmethod
    def decode(cls, data: bytes, encoding: str | None = None) -> Self:
        mark, marked = next(((m, e) for m, e in _MARKS if data.startswith(m)), (b"", None))
        if stated := marked or encoding:
            if document := cls._read(data, stated, mark, _errors(stated)):
                return document
            raise ToolError(f"The file cannot be read as {stated[:40]}.")
        if b"\0" in data[:8192]:
            raise ToolError("This is a binary file. Use the terminal to inspect it.")
        declaration = _DECLARATION.search(b"\n".join(data[:1000].split(b"\n")[:2]))
        declared = cls._read(data, declaration[1].decode()) if declaration else None
        return (
            declared
            or cls._read(data, "utf-8")
            or cls(data.decode(errors="surrogateescape"), "utf-8", encoding_known=False)
        )

    @classmethod
    def _read(
        cls, data: bytes, encoding: str, mark: bytes = b"", errors: str = "strict"
    ) -> Self | None:
        """None unless writing the text back in that encoding gives the same bytes."""
        try:
            document = cls(data[len(mark) :].decode(encoding, errors), encoding, mark)
            return document if document.encode() == data else None
        except (ValueError, LookupError, ToolError):
            return None

    def encode(self) -> bytes:
        try:
            return self.mark + self.text.encode(self.encoding, _errors(self.encoding))
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise ToolError(
                f"Nothing was changed: the file is in {self.encoding}, which has no {character!r}. "
                "Use an escape, or convert the file first."
            ) from None

    def lines(self) -> list[str]:
        """For showing: without endings, and with invalid bytes as U+FFFD."""
        shown = re.sub("[\ud800-\udfff]", "\ufffd", self._with_newlines(self.text))
        return shown.removesuffix("\n").split("\n") if shown else []

    def replace(self, old: str, new: str) -> tuple[Self, int]:
        """The document with the one occurrence of `old` replaced, and the line where it was."""
        if not old:
            raise ToolError("old_str is empty. To add text, use insert or create.")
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
        if not self.encoding_known and not text[max(0, at - 1) : at].isascii() and old >= "0":
            raise _unknown_encoding("old_str may begin in the middle of a character")
        if not literal:
            start, end = self._real_offset(text, start), self._real_offset(text, end)
            new = self._with_endings(new, self.text[start:end], self._ending_near(start))
        edited = replace(self, text=self.text[:start] + new + self.text[end:])
        return edited, text.count("\n", 0, at) + 1

    def rewrite(self, new: str) -> Self:
        """The document with a whole new text, which gets the line endings that it had."""
        self._check_new_text(new)
        if "\r" not in new:
            new = self._with_endings(new, self.text, self._ending_near(0))
        return replace(self, text=new.removeprefix("\ufeff") if self.mark else new)

    def insert(self, after: int, new: str) -> Self:
        self._check_new_text(new)
        lines = self._split(self.text)
        if not 0 <= after <= len(lines):
            raise ToolError(f"insert_line must be from 0 to {len(lines)}, the file's last line.")
        before, rest = "".join(lines[:after]), "".join(lines[after:])
        ending = self._ending_near(len(before) - len(lines[after - 1]) if after else 0)
        body = new.replace("\r\n", "\n").removesuffix("\n").replace("\n", ending)
        if before and not before.endswith(self._break):  # the file has no final newline
            return replace(self, text=before + ending + body + ("" if body else ending))
        return replace(self, text=before + body + ending + rest)

    def _check_new_text(self, new: str) -> None:
        if not (self.encoding_known or new.isascii()):
            raise _unknown_encoding("text outside ASCII cannot be added")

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
        """`new`, with each line ending as does the line of `old` that it keeps or replaces."""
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


def _unknown_encoding(consequence: str) -> ToolError:
    return ToolError(
        "Nothing was changed: the file is not valid UTF-8 and does not state its encoding, so "
        f"{consequence}. {ENCODING_ADVICE}."
    )


def _only_occurrence(text: str, old: str) -> int:
    def occurrences() -> Iterator[int]:
        at = -1
        while (at := text.find(old, at + 1)) >= 0:
            yield at

    found = list(islice(occurrences(), _LISTED_MATCHES + 1))
    if len(found) == 1:
        return found[0]
    if not found:
        near = " ".join(old.split()) in " ".join(text.split())
        hint = "It is there with other spacing" if near else "It must match exactly"
        raise ToolError(f"Nothing was changed: old_str is not in the file. {hint}; view the file.")
    *lines, last = (str(text.count("\n", 0, at) + 1) for at in found)
    last = "more" if len(found) > _LISTED_MATCHES else last
    others = [line for line in dict.fromkeys(lines) if line != last]
    where = f"lines {', '.join(others)} and {last}" if others else f"line {last}"
    raise ToolError(
        f"Nothing was changed: old_str occurs more than once, at {where}. "
        "Include more of the text around it."
    )
