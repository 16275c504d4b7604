"""Programs that find, delete and pack files, or run a command on each."""

import posixpath
import re

from handrail_security.risk import HOLE
from handrail_security.shell import limits
from handrail_security.shell.invocation import ProgramInvocation
from handrail_security.shell.scope import OPAQUE, KnownShellPipeContent

_EXECUTES = ("-exec", "-execdir", "-ok", "-okdir")
_WRITES = ("-fprint", "-fprint0", "-fprintf", "-fls")
_NAMES = ("-name", "-iname", "-path", "-ipath", "-wholename")
_TAKES_A_VALUE = re.compile(r"-(?:i?name|i?path|i?regex|newer\w*|[acm](?:time|min)|size|printf)")
_FD_EXECUTES = ("-x", "-X", "--exec", "--exec-batch")


def rm(call: ProgramInvocation) -> None:
    parsed = call.arguments
    recursive = parsed.has("-r", "-R", "--recursive") or call.name in ("rimraf", "del-cli")
    for path in parsed.operands:
        # `-rf` is often typed out of habit, so a name that ends like a source file is one file.
        one_file = re.search(r"\w\.(?:py|[jt]sx?|txt|md|json|csv|sh|html|zip|t?gz|png)$", path)
        call.touch("delete-tree" if recursive and not one_file else "delete", path)


def ls(call: ProgramInvocation) -> KnownShellPipeContent:
    # For a folder, `ls` prints bare names. For a glob, it prints the paths that match.
    names = [path if "*" in path else HOLE for path in call.arguments.operands] or [HOLE]
    folders_and_leaves = (posixpath.split(name) for name in names)
    return KnownShellPipeContent(
        "\n".join(f"{folder or '.'}/{HOLE}/{leaf}" for folder, leaf in folders_and_leaves)
    )


def dd(call: ProgramInvocation) -> None:
    for word in call.arguments.operands:
        key, _, path = word.partition("=")
        if key in ("if", "of"):
            call.touch("read" if key == "if" else "empty", path)


def tar(call: ProgramInvocation) -> None:
    words = call.arguments.words
    if words and not words[0].startswith("-"):  # the old style: `tar czf x`
        letters, rest, words = words[0][:20], words[1:], []
        for letter in letters:
            takes = 1 if f"-{letter}" in call.entry.grammar.values else 0
            words += [f"-{letter}", *rest[:takes]]
            rest = rest[takes:]
        words += rest
        call.run([call.name, *words])
        return
    parsed = call.arguments
    archives, folders = parsed.values("-f", "--file"), parsed.values("-C", "--directory")
    if any(":" in archive for archive in archives):
        call.report_effect("unknown")
    if parsed.has("-x", "--extract", "--get"):
        call.touch("read", *archives)
        if not parsed.has("-O", "--to-stdout"):
            call.touch("write", *(folders or ["."]))
    elif parsed.has("-t", "--list", "-d", "--diff"):
        call.touch("read", *archives)
    else:
        call.report_effect("changes")
        call.touch("write", *archives)
        members = [f"{folders[-1]}/{m}" if folders else m for m in parsed.operands]
        call.touch("delete-tree" if parsed.has("--remove-files") else "read", *members)


def find(call: ProgramInvocation) -> KnownShellPipeContent:
    words = call.arguments.words
    while words and re.fullmatch(r"-[HLP]|-O\d", words[0]):
        words = words[1:]
    at = next((i for i, word in enumerate(words) if word.startswith(("-", "(", "!"))), len(words))
    roots, names = words[:at] or ["."], list[str]()
    call.touch("name", *roots)
    # Each alternative of `-o` needs a name of its own, or it may match anything.
    named, unbounded, empty = False, False, "-empty" in words and "-o" not in words

    def found() -> list[str]:
        leaves = names if named and not unbounded else [HOLE]
        if len(roots) * len(leaves) > 4 * limits.ALTERNATIVES:
            raise limits.ShellAnalysisLimitExceededError("too complex")
        return [f"{root}/**/{leaf}" for root in roots for leaf in leaves]

    own = words[:]
    while at < len(words):
        call.scope.report.step()
        word, value = words[at], "".join(words[at + 1 : at + 2])
        if word in _NAMES and words[at - 1] not in ("!", "-not"):
            if words[at + 2 : at + 4] == ["-prune", "-o"]:
                at += 2
            else:
                names.append(value.removeprefix("./").removeprefix("*/"))
                named = True
        elif word in ("-o", "-or", ","):
            named, unbounded = False, unbounded or not named
        elif word in ("!", "-not") and value == "(":
            unbounded |= not named
        elif word == "-delete":
            call.touch("write" if empty else "delete", *found())
        elif word in _WRITES:
            call.touch("write", value)
        elif word in _EXECUTES:
            end = _end_of_command(words, at)
            _for_each(call, words[at + 1 : end], "{}", found())
            own[at:end] = ["-true"] * (end - at)
            at = end
        at += 2 if _TAKES_A_VALUE.fullmatch(word) else 1
    call.keep_words(own)
    if call.arguments.doubtful:
        call.report_effect("unknown")
    return OPAQUE if "-printf" in words else KnownShellPipeContent("\n".join(_listed(found())))


def _end_of_command(words: list[str], start: int) -> int:
    for at in range(start + 1, len(words)):
        if words[at] == ";" or words[at - 1 : at + 1] == ["{}", "+"]:
            return at
    return len(words)


def _listed(paths: list[str]) -> list[str]:
    return [path.replace("/**/", f"/**/{HOLE}/", 1) for path in paths]


def fd(call: ProgramInvocation) -> KnownShellPipeContent:
    words = call.arguments.words
    at = next((o.end for o in call.arguments.options if o.name in _FD_EXECUTES), None)
    call.keep_words(words[:at])
    parsed = call.arguments
    names = [f"*.{each}" for each in parsed.values("-e", "--extension")]
    if not names:
        pattern = parsed.operands[0] if parsed.operands else "."
        names = [HOLE if pattern == "." else pattern.strip("^$")]
    found = [f"{root}/**/{name}" for root in parsed.operands[1:9] or ["."] for name in names[:9]]
    if at is not None:
        if ";" in words[at:]:  # fd's own options go on after it
            call.report_effect("unknown")
        inner = [re.sub(r"\{[/.]*\}", "{}", word) for word in words[at:]]
        _for_each(call, inner if "{}" in "".join(inner) else [*inner, "{}"], "{}", found)
    elif call.arguments.doubtful or any(word.startswith("--exec") for word in words):
        call.report_effect("unknown")
    return KnownShellPipeContent("\n".join(_listed(found)))


def xargs(call: ProgramInvocation) -> KnownShellPipeContent:
    parsed, stdin = call.arguments, call.stdin or OPAQUE
    words, items = parsed.operands or ["echo"], re.sub(r"""['"\\]""", "", stdin.text).split()
    call.touch("read", *parsed.values("-a", "--arg-file"))
    if parsed.has("-a", "--arg-file", "-d") or not (stdin.exact or HOLE in stdin.text):
        items.append(HOLE)
    if call.name == "parallel":
        at = words.index(":::") if ":::" in words else len(words)
        text = re.sub(r"\{[\d/.]*\}", "{}", " ".join(words[:at]))
        for item in _few([word for word in words[at:] if word != ":::"] or items):
            call.script(text.replace("{}", item) if "{}" in text else f"{text} {item}")
        return OPAQUE
    marks = parsed.values("-I", "-J", "--replace")
    if not marks and parsed.has("-i", "--replace"):
        marks = ["{}"]
    call.stdin = None
    if words[0] == "rm":  # however the list is made, it is many files
        items = [f"./{HOLE}" if item == HOLE else item for item in items]
    if marks and marks[0]:
        _for_each(call, words, marks[0], stdin.text.splitlines() if stdin.exact else items)
        return OPAQUE
    return call.run([*words, *_few(items)])._replace(exact=False)


def _for_each(call: ProgramInvocation, words: list[str], mark: str, items: list[str]) -> None:
    for item in _few(items):
        if sum(word.count(mark) for word in words) * len(item) > limits.TEXT_CHARS:
            raise limits.ShellAnalysisLimitExceededError("too long")
        call.run([word.replace(mark, item) for word in words])


def _few(items: list[str]) -> list[str]:
    limit = limits.ALTERNATIVES
    return [*items[:limit], HOLE] if len(items) > limit else items or [HOLE]
