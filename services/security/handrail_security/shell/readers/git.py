"""Grades the git commands that patterns alone cannot tell apart."""

import re

from handrail_security.risk import HOLE, printable_excerpt
from handrail_security.shell.invocation import ProgramInvocation

_HARMLESS = re.compile(
    r"(?:color|advice|user|log|status|init|i18n|column|pull|push|merge|rebase|commit|tag)\.\w+$"
    r"|color\.|core\.(?:quotepath|abbrev|autocrlf|eol|filemode)$|safe\.directory|diff\.renames"
)
_RUNS = re.compile(r"alias\.|.*(?:pager|editor|command|cmd|helper|fsmonitor|external|program)")
_A_FILE = re.compile(
    rf"^\.|/$|[*{HOLE}]$|^:|\.(?!x$)[A-Za-z]\w{{0,5}}$|^(?:src|lib|app|tests?|docs)$"
)


def config(call: ProgramInvocation) -> None:
    """Grades `-c name=value` before a subcommand, and what `git config` would store."""
    parsed = call.arguments
    settings = [o.value.partition("=")[::2] for o in parsed.options if o.name == "-c" and o.value]
    operands = [word for word in parsed.operands if word != "set"]
    if call.entry.name == "git config" and len(operands) == 2 and operands[0] != "get":
        settings = [(operands[0], operands[1])]
    for name, value in settings:
        if _HARMLESS.match(name.lower()) or (_RUNS.match(name.lower()) and value in ("cat", "")):
            continue
        call.scope.add(
            "UNKNOWN", "git-config", f"git's {printable_excerpt(name)} may make it run a program"
        )
        if name.startswith("alias.") and not value.startswith("!"):
            call.script(f"git {value}")
        elif _RUNS.match(name.lower()):
            call.script(value.lstrip("!"))


def show(call: ProgramInvocation) -> None:
    brief = call.name.endswith("log") or call.arguments.has("--stat", "--name-only", "--quiet")
    contents = not brief or call.arguments.has("-p", "--patch")
    for word in call.arguments.operands:
        if "/" in word or "." in word:
            call.touch("read" if contents else "name", word.rpartition(":")[2])


def restore(call: ProgramInvocation) -> None:
    """`checkout` and `restore` throw away the changes to the paths that they are given."""
    parsed = call.arguments
    words, paths = parsed.words, parsed.operands
    if call.name.endswith("restore"):
        if parsed.has("-S", "--staged") and not parsed.has("-W", "--worktree"):
            return
    elif "--" in words:
        paths = words[words.index("--") + 1 :]
    elif parsed.has("-b", "-B", "--orphan", "-t", "--track"):
        return
    elif len(paths) > 1 and not _A_FILE.search(paths[0].replace(HOLE, "x")):
        paths = paths[1:]
    elif len(paths) == 1 and (HOLE in paths[0] or not _A_FILE.search(paths[0])):
        return
    resolves = parsed.has("--ours", "--theirs")
    for path in paths:
        call.touch("write", path)
        if not resolves and not call.scope.is_scratch(path):
            call.scope.add(
                "HIGH",
                "destroys",
                f"{call.quoted_name} discards the changes to {printable_excerpt(path)}",
            )
