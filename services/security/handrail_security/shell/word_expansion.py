"""Expands a word as bash would, with `HOLE` for each part that the text does not determine."""

import re
from collections.abc import Callable
from itertools import islice, product

from tree_sitter import Node

from handrail_security.risk import HOLE
from handrail_security.shell import limits, syntax
from handrail_security.shell.scope import KnownShellPipeContent, ShellScope
from handrail_security.shell.syntax import text_of

_SPLIT = "\ud800"  # where an unquoted expansion splits; no decoded text holds a surrogate
_BRACE = {"{": "\ud801", ",": "\ud802", "}": "\ud803"}
_MARK_BRACES = str.maketrans(_BRACE)
_UNMARK_BRACES = str.maketrans({mark: plain for plain, mark in _BRACE.items()})
_ALTERNATIVES = re.compile("\ud801([^\ud801-\ud803]*+\ud802[^\ud801\ud803]*+)\ud803")
_VARIABLE = re.compile(r"\$(?:(\w+|[@*])|\{(\w+)(\[[@*]\])?(?:(:?[-?]|%%?)([^{}$`'\"]*))?\})")
_ESCAPE = re.compile(r"\\(x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4}|U[\da-fA-F]{1,8}|0?[0-7]{1,3}|.)", re.S)
_LETTERS = dict(zip("abefnrtv\\'\"", "\a\b\x1b\f\n\r\t\v\\'\"", strict=True))
_PRESET = {"HOME": "~", "TMPDIR": "/tmp", "IFS": " ", "RANDOM": "0" + HOLE}
_NUMBERS = ("$$", "$!", "$?", "$#")


def unescape(text: str) -> str:
    """Expand the escapes of `$'…'`, `printf` and `echo -e`."""

    def one(match: re.Match[str]) -> str:
        code = match[1]
        if code[0] in "xuU" and code[1:]:
            number = int(code[1:], 16)
        elif code[0] in "01234567":
            number = int(code, 8)
        else:
            return _LETTERS.get(code, match[0])
        return "\n" if not number else chr(number) if number < 0xD800 else HOLE

    return _ESCAPE.sub(one, text)


class ShellWordExpander:
    """Expands words in a scope. `walk` analyzes a word's statements, and returns their output."""

    def __init__(
        self,
        scope: ShellScope,
        walk: Callable[[Node, ShellScope, KnownShellPipeContent | None], KnownShellPipeContent],
    ) -> None:
        self._scope = scope
        self._walk = walk
        self.downloaded = False

    def words(self, nodes: list[Node]) -> list[str]:
        words: list[str] = []
        for node in nodes:
            for value in self._values(node, quoted=False):
                for word in _braces(value):
                    words += filter(None, word.split(_SPLIT)) if _SPLIT in word else [word]
        return words

    def whole(self, node: Node) -> tuple[str, ...]:
        """The values that a word may have where bash does not split it."""
        if node.type == "array":
            return tuple(self.words(node.named_children)) or ("",)
        return tuple(value.translate(_UNMARK_BRACES) for value in self._values(node, quoted=True))

    def text(self, text: str) -> str:
        """Expand the body of a here-document whose delimiter is not quoted."""
        pieces, at = [], 0
        for start, end, script in syntax.substitutions(text):
            if not script.startswith("(") or "$(" in script or "`" in script:
                self._note(self._scope.report.script(script, self._scope.child(), None))
            pieces += [text[at:start], HOLE]
            at = end
        pattern = rf"\\([$`\\\n])|{_VARIABLE.pattern}"
        return re.sub(pattern, self._in_text, "".join([*pieces, text[at:]]))

    def _in_text(self, match: re.Match[str]) -> str:
        self._scope.report.step()
        if match[1]:
            return match[1].strip("\n")
        values = self._variable(match[0])
        return values[0] if values and len(values) == 1 and len(values[0]) < 1000 else HOLE

    def _values(self, node: Node, quoted: bool) -> list[str]:
        with self._scope.report:
            match node.type:
                case "word" | "number" if not node.child_count:
                    return [self._bare(text_of(node))]
                case "raw_string":
                    return [text_of(node)[1:-1]]
                case "ansi_c_string":
                    return [unescape(text_of(node)[2:-1])]
                case "string":
                    return _joined(self._string(node))
                case "concatenation" | "command_name" | "translated_string":
                    parts = node.children
                    return _joined(
                        [
                            self._values(part, quoted)
                            for part, after in zip(parts, [*parts[1:], node], strict=True)
                            if part.type != "$" or after.type != "string"
                        ]
                    )
                case "simple_expansion" | "expansion" | "command_substitution":
                    values = self._expansion(node)
                    return values if quoted else [re.sub(r"\s+", _SPLIT, v) for v in values]
                case "process_substitution":
                    self._note(self._walk(node, self._scope.child(), None))
                    return ["/dev/fd/63"]
                case "brace_expression" | "arithmetic_expansion":
                    self._inside(node)
                    return ["0" + HOLE]
                case _ if not node.is_named or node.type == "variable_name":
                    return [text_of(node)]
            self._inside(node)
            return [HOLE]

    def _bare(self, text: str) -> str:
        if "`" in text or "$(" in text:
            self.text(text)
        if re.fullmatch(r"[^\\{},]*", text):
            return text
        pieces = re.split(r"\\(.)", text.replace("\\\n", ""))
        return "".join(p if i % 2 else p.translate(_MARK_BRACES) for i, p in enumerate(pieces))

    def _string(self, node: Node) -> list[list[str]]:
        source, base, at = node.text or b"", node.start_byte, 1
        parts = []
        for child in node.named_children:
            if child.type != "string_content":
                # The grammar counts the blanks before an expansion as part of it.
                start = child.end_byte - len((child.text or b"").lstrip())
                parts += [[_in_quotes(source[at : start - base])], self._values(child, True)]
                at = child.end_byte - base
        return [*parts, [_in_quotes(source[at:-1])]]

    def _expansion(self, node: Node) -> list[str]:
        text, scope = text_of(node).strip(), self._scope
        if node.type == "command_substitution":
            if text.startswith("`"):
                inner = syntax.unescape_backquoted(text[1:-1])
                printed = scope.report.script(inner, scope.child(), None)
            else:
                printed = self._walk(node, scope.child(), None)
            self._note(printed)
            return [printed.text.rstrip("\n") if printed.exact or HOLE in printed.text else HOLE]
        if values := self._variable(text):
            return values
        if text.endswith("@P}"):
            scope.add("UNKNOWN", "computed-command", "it expands a variable as a prompt")
        self._inside(node)
        return ["0" + HOLE if text in _NUMBERS else HOLE]

    def _variable(self, text: str) -> list[str] | None:
        if not (match := _VARIABLE.fullmatch(text)):
            return None
        name = match[1] or match[2]
        preset = self._scope.folder if name == "PWD" else _PRESET.get(name)
        values = list(self._scope.variables.get(name) or ([preset] if preset else []))
        if match[4] and match[4].startswith("%"):
            plain = not re.search(r"[*?\[]", match[5])
            return [value.removesuffix(match[5]) for value in values] if plain else None
        return values

    def _inside(self, node: Node) -> None:
        """Analyze what a construct runs, when its value is not needed."""
        if not node.child_count:
            self.text(text_of(node))
        for child in node.named_children:
            self._values(child, quoted=True)

    def _note(self, printed: KnownShellPipeContent) -> None:
        self.downloaded |= printed.origin in ("download", "encoded")


def _in_quotes(source: bytes) -> str:
    return re.sub(r'\\(?:([$`"\\])|\n)', lambda m: m[1] or "", source.decode(errors="replace"))


def _joined(parts: list[list[str]]) -> list[str]:
    if sum(max(map(len, part)) for part in parts) > limits.TEXT_CHARS:
        raise limits.ShellAnalysisLimitExceededError("too long")
    values = ["".join(each) for each in islice(product(*parts), limits.ALTERNATIVES + 1)]
    return values if len(values) <= limits.ALTERNATIVES else [*values[:-1], HOLE]


def _braces(word: str) -> list[str]:
    if word.isascii():
        return [word]
    todo, done = [word], list[str]()
    while todo:
        if len(todo) + len(done) > limits.ALTERNATIVES:
            raise limits.ShellAnalysisLimitExceededError("too complex")
        word = todo.pop()
        if match := _ALTERNATIVES.search(word):
            head, tail = word[: match.start()], word[match.end() :]
            todo += [head + each + tail for each in reversed(match[1].split(_BRACE[","]))]
        else:
            done.append(re.sub("\ud801\\w\\.\\.\\w\ud803", HOLE, word).translate(_UNMARK_BRACES))
    return done
