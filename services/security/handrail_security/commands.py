"""Grades one simple command, from the knowledge in commands.toml."""

import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import takewhile

from handrail_security import paths
from handrail_security.risk import Finding

Word = str | None
"""A word of a command, or None if only the running shell can know it."""

SHELLS = ("bash", "dash", "sh", "zsh")
_GIT_OPTIONS_WITH_VALUES = ("-C", "-c", "--git-dir", "--work-tree")


@dataclass(frozen=True)
class _Knowledge:
    commands: dict[str, Finding]
    raises: list[tuple[list[str], list[str], Finding]]
    wrappers: dict[str, list[str]]
    writes_all: list[str]
    writes_last: list[str]


@cache
def _knowledge() -> _Knowledge:
    data = tomllib.loads((files("handrail_security") / "commands.toml").read_text("utf-8"))

    def names(text: str) -> list[str]:
        return [name.strip() for name in text.split(",")]

    commands = {n: Finding("LOW", "reads", "it changes nothing") for n in names(data["LOW"])}
    commands |= {
        n: Finding("MEDIUM", "ordinary", "it is ordinary work") for n in names(data["MEDIUM"])
    }
    for reason, listed in data["HIGH"].items():
        commands |= {name: Finding("HIGH", "dangerous-command", reason) for name in names(listed)}
    return _Knowledge(
        commands=commands,
        raises=[
            (
                names(r["commands"]),
                r["arguments"].split(),
                Finding(r["risk"], "argument", r["reason"]),
            )
            for r in data["raises"]
        ],
        wrappers={name: options.split() for name, options in data["wrappers"].items()},
        writes_all=names(data["writes_all"]),
        writes_last=names(data["writes_last"]),
    )


def grade(
    words: list[Word], workspace: str, script: Callable[[str], Iterator[Finding]]
) -> Iterator[Finding]:
    """`script` grades shell text that this command would run in turn."""
    known = _knowledge()
    while words and words[0] and posixpath.basename(words[0]) in known.wrappers:
        words = _unwrap(words, known.wrappers[posixpath.basename(words[0])])
    if not words or not words[0]:
        yield Finding("UNKNOWN", "computed-command", "what it runs cannot be read from its text")
        return
    program, arguments = posixpath.basename(words[0]), words[1:]
    program = re.sub(r"^(python3|mkfs)\..*", r"\1", program)
    if posixpath.dirname(words[0]) not in ("", "/bin", "/usr/bin"):
        yield Finding("MEDIUM", "local-program", f"it runs {words[0][:100]}")
    if program not in ("echo", "printf"):
        for path in filter(None, arguments):
            yield from paths.reading(path)

    if inner := _script_argument(program, arguments):
        yield from script(inner)
        return
    if program == "find":
        for at, argument in enumerate(arguments):
            if argument in ("-exec", "-execdir", "-ok", "-okdir"):
                rest = takewhile(lambda word: word not in (";", "+"), arguments[at + 1 :])
                yield from grade([None if w == "{}" else w for w in rest], workspace, script)
    if program == "git" and "-c" in arguments[:1]:
        yield Finding("UNKNOWN", "git-config", "git -c can make git run any program")

    operands = _operands(arguments, _GIT_OPTIONS_WITH_VALUES if program == "git" else ())
    candidates = (" ".join([program, *map(str, operands[:length])]) for length in (2, 1, 0))
    name = next((each for each in candidates if each in known.commands), None)
    if name is None:
        yield Finding("UNKNOWN", "unknown-command", f"nothing is known about `{program[:50]}`")
        return
    findings = [known.commands[name]]
    for commands, flags, finding in known.raises:
        if name in commands and any(_has(arguments, flag) for flag in flags):
            findings.append(finding)
        elif name in commands and None in arguments and findings[0].risk == "LOW":
            findings.append(Finding("UNKNOWN", "computed-argument", "an argument is computed"))
    yield from (Finding(f.risk, f.rule, f"`{name}`: {f.reason}") for f in findings)
    yield from _effects(program, arguments, operands, workspace)


def _effects(
    program: str, arguments: list[Word], operands: list[Word], workspace: str
) -> Iterator[Finding]:
    known = _knowledge()
    targets = operands if program in known.writes_all else []
    targets = operands[-1:] if program in known.writes_last else targets
    if program == "sed" and (_has(arguments, "-i") or _has(arguments, "--in-place")):
        targets = operands[-1:]
    recursive = program == "rm" and any(_has(arguments, f) for f in ("-r", "-R", "--recursive"))
    for target in targets:
        if recursive and not (target and paths.is_scratch(target, workspace)):
            what = target[:100] if target else "a computed path"
            yield Finding("HIGH", "recursive-delete", f"it deletes {what} and all that is in it")
        elif target is None:
            yield Finding("UNKNOWN", "computed-path", f"`{program}` changes a computed path")
        else:
            yield from paths.writing(target, workspace)


def _unwrap(words: list[Word], with_values: list[str]) -> list[Word]:
    wrapper, at = posixpath.basename(words[0] or ""), 1
    if wrapper == "command" and words[1:2] in (["-v"], ["-V"]):
        return ["which", *words[2:]]
    while at < len(words) and (word := words[at]) and re.match(r"-|\w+=", word):
        at += 2 if word in with_values else 1
    inner = words[at + 1 :] if wrapper == "timeout" else words[at:]
    return [*inner, None] if wrapper == "xargs" else inner


def _script_argument(program: str, arguments: list[Word]) -> Word:
    if program in ("eval", "trap") and None not in arguments:
        return " ".join(map(str, arguments if program == "eval" else arguments[:1])).lstrip("-")
    if program in SHELLS and _has(arguments, "-c"):
        return next(iter(_operands(arguments, ("-o",))), None)
    return None


def _operands(arguments: list[Word], with_values: tuple[str, ...]) -> list[Word]:
    return [
        word
        for before, word in zip([None, *arguments], arguments, strict=False)
        if before not in with_values and not (word and word.startswith("-"))
    ]


def _has(arguments: list[Word], flag: str) -> bool:
    """Also finds `-f` in `-rf`, and `--out` in `--out=x`."""
    short = re.fullmatch(r"-\w", flag)
    return any(
        word.partition("=")[0] == flag or (short and re.match(rf"-[A-Za-z]*{flag[1]}", word))
        for word in arguments
        if word
    )
