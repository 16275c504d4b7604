"""Shells, and the commands that change or show a shell's own state."""

import re

from handrail_security.risk import HOLE, printable_excerpt
from handrail_security.shell import limits, variables
from handrail_security.shell.invocation import ProgramInvocation
from handrail_security.shell.scope import KnownShellPipeContent
from handrail_security.shell.word_expansion import unescape

_STDIN = ("-", "/dev/stdin", "/dev/fd/63")


def shell(call: ProgramInvocation) -> KnownShellPipeContent | None:
    parsed, stdin = call.arguments, call.stdin
    operands = parsed.operands
    sourced = call.entry.name == "source"
    if parsed.has("-n") and not parsed.has("-i") and not any(w[:1] == "+" for w in operands):
        return None
    scope = call.scope if sourced else call.scope.child()
    if not sourced:
        scope.variables = {name: (value,) for name, value in scope.environment.items()}
    if parsed.has("-c") and operands:
        variables.set_arguments(operands[2:], scope)
        return call.script(operands[0], scope)
    if operands and operands[0] not in _STDIN and not parsed.has("-s"):
        # Sourcing a .env file shows it to nobody, and is how a project is usually started.
        call.touch("name" if sourced and ".env" in operands[0] else "read", operands[0])
        call.run_file(operands)
    elif stdin is None:
        call.report_effect("unknown")
    else:
        if not stdin.exact:
            call.runs_computed_text()
        call.script(stdin.text, scope)
    return None


def evaluate(call: ProgramInvocation) -> None:
    words = [word for word in call.arguments.words if word != "--"]
    if call.name == "trap":
        call.script(words[0] if words and not words[0].startswith("-") else "")
    else:
        call.script(" ".join(words), call.scope)


def scripts(call: ProgramInvocation) -> None:
    for text in call.arguments.operands:
        call.script(text)


def alias(call: ProgramInvocation) -> None:
    for word in call.arguments.operands:
        if "=" in word:
            call.report_effect("changes")
            call.script(word.partition("=")[2])


def cd(call: ProgramInvocation) -> KnownShellPipeContent:
    scope, operands = call.scope, call.arguments.operands
    here = scope.folder
    if call.name == "popd" or operands == ["-"]:
        scope.folder = scope.folders[-1] if scope.folders else HOLE
        scope.folders = scope.folders[:-1] if call.name == "popd" else (*scope.folders[:-1], here)
    else:
        call.touch("name", *operands[:1])
        scope.folder = scope.locate(operands[0] if operands else "~")
        scope.folders = (*scope.folders[-8:], here)
    return KnownShellPipeContent("", True)


def pwd(call: ProgramInvocation) -> KnownShellPipeContent:
    return KnownShellPipeContent(call.scope.folder + "\n", True)


def echo(call: ProgramInvocation) -> KnownShellPipeContent:
    words = call.arguments.words
    for name in re.findall(r"\$\{?([A-Z]\w*+)(?!:?\+)", call.scope.source):
        if variables.SECRET_NAME.search(name) and HOLE in "".join(words):
            call.scope.add(
                "HIGH", "credentials", f"{call.quoted_name} shows ${printable_excerpt(name)}"
            )
    if call.name == "echo":
        flags = words[0] if words and re.fullmatch(r"-[neE]+", words[0]) else ""
        text = " ".join(words[1:] if flags else words) + ("" if "n" in flags else "\n")
        return KnownShellPipeContent(unescape(text) if "e" in flags else text, True)
    if words and words[0].startswith("-v") and words[0] != "-v":
        words = ["-v", words[0][2:]]
    if words[:1] == ["-v"]:
        variables.subscripts("".join(words[1:2]), call.scope)
        variables.assign("".join(words[1:2]), (HOLE,), call.scope)
        return KnownShellPipeContent("", True)
    return _printf(words[1:] if words[:1] == ["--"] else words)


def _printf(words: list[str]) -> KnownShellPipeContent:
    form, values, text = unescape("".join(words[:1])), words[:0:-1], ""

    def fill(match: re.Match[str]) -> str:
        value = "%" if match[0] == "%%" else values.pop() if values else ""
        return value if match[0] in ("%%", "%s", "%d") else unescape(value) + HOLE

    for _ in range(limits.ALTERNATIVES):
        left = len(values)
        text += re.sub(r"%[-\d.]{0,9}[a-z%]", fill, form)
        if len(values) in (0, left) or len(text) > limits.TEXT_CHARS:
            break
    return KnownShellPipeContent(text + HOLE if values else text, True)


def declare(call: ProgramInvocation) -> KnownShellPipeContent | None:
    scope, parsed = call.scope, call.arguments
    if call.name in ("declare", "typeset") and parsed.has("-f", "-F") and not parsed.has("-x"):
        return None
    if not parsed.operands or (parsed.has("-p") and "=" not in "".join(parsed.operands)):
        return environment(call)
    call.report_effect("changes")
    for word in parsed.operands:
        variables.subscripts(word, scope)
        if setting := variables.SETTING.fullmatch(word):
            variables.assign(setting[1], (HOLE if parsed.has("-n") else setting[2],), scope)
            if call.name == "export" or parsed.has("-x"):
                variables.export(setting[1], setting[2], scope)
        elif call.name == "export":
            variables.export(word, scope.variables.get(word, (HOLE,))[-1], scope)
        else:
            scope.variables.pop(word, None)
    return None


def read(call: ProgramInvocation) -> None:
    stdin, names = call.stdin, call.arguments.operands + call.arguments.values("-a")
    listing = stdin and not stdin.exact and HOLE in stdin.text and len(names) == 1
    for name in names:
        variables.subscripts(name, call.scope)
        values = tuple(stdin.text.split()) if stdin and listing else (HOLE,)
        variables.assign(name, values, call.scope)


def environment(call: ProgramInvocation) -> KnownShellPipeContent | None:
    parsed, scope = call.arguments, call.scope
    if call.name == "set" and parsed.words:
        if parsed.operands:
            variables.set_arguments([], scope)
        return None
    if parsed.has("-S", "--split-string"):
        return None
    for name in parsed.operands:
        if variables.SECRET_NAME.search(name):
            call.report_effect("secrets", name)
    if not parsed.operands and not scope.piped:
        scope.add(
            "UNKNOWN", "environment", f"{call.quoted_name} shows every variable, secret or not"
        )
    return KnownShellPipeContent(origin="environment")
