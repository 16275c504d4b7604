"""Parses bash in bounded time, and repairs the places where the grammar and bash disagree.

The grammar can swallow a newline (after a pipeline of three stages, or before a backslash), so
that two commands look like one. It splits a word at a continued line, and sees a comment after an
escaped space. Each would hide a command, so the text is changed to an equivalent that the grammar
reads correctly, and parsed again.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from handrail_security.shell import limits
from handrail_security.shell.scope import ShellRiskFindingCollector

_BASH = Language(tree_sitter_bash.language())
_CHUNK = 256
_REPAIRS = 8
_BARS = 1000
_ONE_LINE = (
    *("command", "declaration_command", "unset_command", "variable_assignments"),
    *("redirected_statement", "file_redirect", "herestring_redirect"),
)
_TEXT = ("heredoc_body", "raw_string")
_UNESCAPED_NEWLINE = re.compile(rb"(?<!\\)\n")
_OPENING = re.compile(r"\\.|`|\$\(", re.DOTALL)
_BACKQUOTED = re.compile(r"(?:[^`\\]|\\.)*+", re.DOTALL)
_BRACKET = re.compile(r"""\\.|'[^']*+'?|"(?:[^"\\]|\\.)*+"?|[()]""", re.DOTALL)

Edit = tuple[int, int, bytes]


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def parse(text: str, report: ShellRiskFindingCollector) -> Node:
    if len(text) > limits.TEXT_CHARS:
        raise limits.ShellAnalysisLimitExceededError("too long")
    source = text.encode(errors="replace")
    # A pipeline that ends in a mistake takes quadratic time, in a step that cannot be stopped. With
    # `&` for `|` the parse is cheap, and shows whether the bars are code or a here-document's text.
    if source.count(b"|") > _BARS:
        trial = _parse(source.replace(b"|", b"&"), report)
        if trial.descendant_count > 4 * _BARS:
            raise limits.ShellAnalysisLimitExceededError("too complex")
    for _ in range(_REPAIRS):
        root = _parse(source, report)
        edits = sorted(set(_repairs(root, source, report))) if re.search(r"[\n#]", text) else []
        if not edits:
            return root
        pieces, at = [], 0
        for start, end, new in edits:
            pieces += [source[at:start], new]
            at = end
        source = b"".join([*pieces, source[at:]])
    raise limits.ShellAnalysisLimitExceededError("too complex")


def _parse(source: bytes, report: ShellRiskFindingCollector) -> Node:
    if len(source) <= _CHUNK:
        return Parser(_BASH).parse(source).root_node
    # Some text takes the parser minutes. It is stopped by ending its input early, because its
    # progress callback crashes the process in tree-sitter before 0.27.
    reading = True

    def read(at: int, _: object) -> bytes:
        if not reading:  # a node fetches its text through the same callback
            return source[at : at + 16 * _CHUNK]
        return b"" if report.past_deadline() else source[at : at + _CHUNK]

    tree = Parser(_BASH).parse(read)
    reading = False
    report.step()
    return tree.root_node


def _repairs(root: Node, source: bytes, report: ShellRiskFindingCollector) -> Iterator[Edit]:
    todo = [root]
    while todo:
        node = todo.pop()
        start = node.start_byte
        if node.type == "comment":
            before = source[max(0, start - 3) : start]
            if re.search(rb"(?:\\[ \t]|\S\\\n|[\r\f\v])\Z", before):
                yield start, start, b"\\"
        elif node.type == "word" and source[start : start + 1] == b"\n":
            at = source.index(b"\\", start) if b"\\" in (node.text or b"") else None
            if at is not None:
                yield at, at, b"''"
        elif node.type not in _TEXT and (children := node.children):
            report.step()
            todo += children
            if node.type in _ONE_LINE:
                yield from _gaps(children, source)


def _gaps(children: list[Node], source: bytes) -> Iterator[Edit]:
    parts = [child for child in children if child.type != "comment"]
    for left, right in pairwise(parts):
        gap = source[left.end_byte : right.start_byte]
        if gap and not gap.replace(b"\\\n", b""):
            yield left.end_byte, right.start_byte, b""
        elif left.type != "heredoc_redirect" and (_UNESCAPED_NEWLINE.search(gap) or b"#" in gap):
            yield left.end_byte, left.end_byte, b";"


def substitutions(text: str) -> Iterator[tuple[int, int, str]]:
    """Where commands are substituted into plain text, and the commands.

    The grammar misses some in here-documents and in the patterns of `${…}`.
    """
    at = 0
    while opening := _OPENING.search(text, at):
        at = opening.end()
        if opening[0] == "`" and (quoted := _BACKQUOTED.match(text, at)):
            at = quoted.end() + 1
            yield opening.start(), at, unescape_backquoted(quoted[0])
        elif opening[0] == "$(":
            end = _closing(text, at)
            yield opening.start(), end + 1, text[at:end]
            at = end + 1


def unescape_backquoted(text: str) -> str:
    return re.sub(r"\\([`$\\])", r"\1", text)


def _closing(text: str, at: int) -> int:
    depth = 1
    for token in _BRACKET.finditer(text, at):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if not depth:
            return token.start()
    return len(text)
