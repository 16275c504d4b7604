"""Infers from the text of a command which files it writes. This module does no I/O.

No guard depends on the result. An output that is missed only leaves a change unattributed.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

_HEREDOC = re.compile(r"""<<-?\s*['"\\]?(\w+)['"]?([^\n]*)\n.*?(?:^\s*\1$|\Z)""", re.S | re.M)
_OPERATORS = re.compile(r"&>>|&>|>>|>\||>&|<&|&&|\|\||\|&|.", re.S)
_PUNCTUATION = "();<>|&\n"
_REDIRECTIONS = (">", ">>", ">|", "&>", "&>>")
_KEYWORDS = ("do", "then", "else", "{", "!", "time", "nohup", "git")
_OPENERS, _CLOSERS = ("(", "{", "do", "then"), (")", "}", "done", "fi")
_WRITE_ALL_OPERANDS = ("touch", "mkdir", "rmdir", "tee", "chmod", "truncate", "rm", "mv")
_WRITE_LAST_OPERAND = ("cp", "ln")
_WRITE_WHOLE_FOLDERS = ("rm", "mv", "cp")
# "git" is skipped as a keyword, so its subcommands are listed as programs.
_WRITE_NO_OPERAND = frozenset(
    """: [ basename cat cd cmp cut date df diff dirname du echo egrep export false file find grep
    head jq ls md5sum nl od printf ps pwd readlink realpath rg sed seq sha256sum sort stat tail test
    tr tree true type uname uniq wc which whoami
    add blame branch log ls-files remote rev-parse show status""".split()  # noqa: SIM905
)
_WRITING_OPTIONS = {
    "find": ("-exec", "-ok", "-delete", "-fprint", "-fls"),
    "sort": ("-o", "--output"),
    "tree": ("-o",),
}
_HIDES_A_COMMAND = re.compile(r"\$\(|`|(?<!['\"])#")
_EXPANDS = re.compile(r"[$*?\[{~]")
_PYTHON_OUTPUTS = re.compile(
    r"""\bopen\(\s*['"]([^'"\n]+)['"]\s*,\s*(?:mode=)?['"][wax]"""
    r"""|\bPath\(\s*['"]([^'"\n]+)['"]\s*\)\.write_"""
)
_APPENDS = re.compile(r""">>\s*['"]?([^\s;&|()'"]+)""")
_WAITS = re.compile(r"\b(?:sleep|wait|until)\b")


@dataclass(frozen=True)
class WrittenPathForChangeAttribution:
    """A path that a command is seen to write."""

    name: str
    """The path as the command spells it. The shell's working folder is not known."""
    with_contents: bool = False
    """If it is a folder, the command also writes what is in it."""


def shell_outputs(command: str) -> list[WrittenPathForChangeAttribution]:
    return [output for _, outputs in _simple_commands(command) for output in outputs]


def writable_names(command: str) -> frozenset[str] | None:
    """The names of the files and folders that a command of standard tools can write, or write in.

    None if it may write anything, as a script, a formatter or a command with a wildcard may.
    """
    if _HIDES_A_COMMAND.search(_HEREDOC.sub(r"\2\n", command)):
        return None
    names = set()
    for words, outputs in _simple_commands(command):
        if words and not _is_standard_tool(*words):
            return None
        for output in outputs:
            name = posixpath.basename(posixpath.normpath(output.name))
            if name in ("", ".", "..") or _EXPANDS.search(name):
                return None
            names.add(name)
    return frozenset(names)


def python_outputs(code: str) -> list[WrittenPathForChangeAttribution]:
    return [
        WrittenPathForChangeAttribution(opened or written)
        for opened, written in _PYTHON_OUTPUTS.findall(code)
    ]


def background_parts(command: str) -> list[str]:
    """The parts of a command that it leaves running with `&`."""
    parts, part, depth = [], list[str](), 0
    for token in _tokens(command) if "&" in command else ():
        if token == "&":
            parts.append(" ".join(part))
        elif token in _OPENERS:
            depth += 1
        elif token in _CLOSERS:
            depth = max(0, depth - 1)
        if token == "&" or (depth == 0 and token in (";", "\n", "&&", "||")):
            part = []
        else:
            part.append(token)
    return parts


def appended_by(text: str) -> list[str]:
    return _APPENDS.findall(text)


def waits(text: str) -> bool:
    """A command that waits on purpose leaves time for other writers, however soon it ends."""
    return bool(_WAITS.search(text))


def matching(name: str, workspace: str, paths: set[str]) -> str | None:
    """The one changed path that a command may mean by this name. None if there are several."""
    name = posixpath.normpath(name)
    if name.startswith("/"):
        path = posixpath.relpath(name, workspace)
        return path if path in paths else None
    while name.startswith("../"):
        name = name.removeprefix("../")
    found = [path for path in paths if path == name or path.endswith(f"/{name}")]
    return found[0] if len(found) == 1 else None


def _simple_commands(
    command: str,
) -> Iterator[tuple[list[str], list[WrittenPathForChangeAttribution]]]:
    """The words of each program's call, with what it is seen to write."""
    outputs, words = list[WrittenPathForChangeAttribution](), list[str]()
    tokens = iter([*_tokens(command), ";"])
    for token in tokens:
        if token in _REDIRECTIONS:
            outputs.append(WrittenPathForChangeAttribution(next(tokens, "")))
        elif token in ("<", ">&", "<&"):
            next(tokens, "")
        elif not token.strip(_PUNCTUATION):
            yield words, outputs + _operands_written(words)
            outputs, words = [], []
        elif words or token not in _KEYWORDS:
            words.append(token)


def _is_standard_tool(program: str, *arguments: str) -> bool:
    if program in _WRITE_ALL_OPERANDS or program in _WRITE_LAST_OPERAND:
        return not any(word.startswith(("-t", "--target")) for word in arguments)
    writes = any(word.startswith(_WRITING_OPTIONS.get(program, ())) for word in arguments)
    return program in _WRITE_NO_OPERAND and not writes


def _tokens(command: str) -> Iterator[str]:
    lexer = shlex.shlex(_HEREDOC.sub(r"\2\n", command), posix=True, punctuation_chars=_PUNCTUATION)
    lexer.whitespace, lexer.whitespace_split = " \t\r", True
    with suppress(ValueError):  # an unclosed quote
        for token in lexer:
            if token.strip(_PUNCTUATION):
                yield token
            else:
                yield from _OPERATORS.findall(token)


def _operands_written(words: list[str]) -> list[WrittenPathForChangeAttribution]:
    program, *arguments = words or [""]
    operands = [word for word in arguments if not word.startswith("-")]
    in_place = program == "sed" and any(word.startswith(("-i", "--in-place")) for word in arguments)
    if program in _WRITE_LAST_OPERAND:
        operands = operands[-1:]
    elif not (in_place or program in _WRITE_ALL_OPERANDS):
        return []
    return [
        WrittenPathForChangeAttribution(name, program in _WRITE_WHOLE_FOLDERS) for name in operands
    ]
