"""Works out which of a command's words are paths, and what the command does to them."""

import posixpath

from handrail_security.paths import Use
from handrail_security.shell.invocation import ProgramInvocation

# A program uses the files that these options name without showing them, or only matches names.
_NOT_SHOWN = (
    *("--env-file", "--kubeconfig", "--key", "--cert", "--cacert", "--private-key", "--keyfile"),
    *("--ssl-keyfile", "--exclude", "--exclude-dir", "--ignore", "--netrc-file"),
)
_EVERY: dict[str, Use] = {"read": "read", "name": "name", "write": "write", "empty": "empty"}


def report_paths(call: ProgramInvocation, taken: int) -> None:
    """Report the paths that a command touches. The first `taken` operands are subcommands."""
    entry, parsed = call.entry, call.arguments
    call.touch("write", *parsed.values(*entry.outputs.split()))
    if entry.operands == "text":
        return
    skipped = {*f"{entry.outputs} {entry.texts} {entry.executes}".split(), *_NOT_SHOWN}
    for option in parsed.options:
        value = (option.value or "").rpartition("=")[2].lstrip("@")
        if option.name not in skipped and _looks_like_a_path(value):
            call.touch("name" if entry.operands == "name" else "read", value)
    hidden = {o.end for o in parsed.options if o.name in _NOT_SHOWN and o.value is None}
    words = [
        word
        for word, position in list(zip(parsed.operands, parsed.positions, strict=True))[taken:]
        if position not in hidden and "://" not in word and "\n" not in word
    ]
    match entry.operands:
        case "pattern":
            call.touch("read", *words[0 if parsed.has("-e", "-f", "--regexp", "--file") else 1 :])
        case "mode":
            call.touch("write", *words[0 if len(words) == 1 or parsed.has("--reference") else 1 :])
        case "second":
            call.touch("read", *words[:1])
            call.touch("write", *words[1:])
        case "archive":
            call.touch("write", *words[:1])
            call.touch("read", *words[1:])
        case "copy" | "move":
            _copy(call, words)
        case role:
            call.touch(_EVERY[role], *words)


def _copy(call: ProgramInvocation, words: list[str]) -> None:
    folders = call.arguments.values("-t", "--target-directory")
    sources, targets = (words, folders) if folders or len(words) < 2 else (words[:-1], words[-1:])
    call.touch("read", *sources)
    if call.entry.operands == "move":
        call.touch("delete-tree" if targets == ["/dev/null"] else "write", *sources)
    call.touch("empty" if sources == ["/dev/null"] else "write", *targets)
    for target in targets:
        if target.endswith("/") or folders:
            names = (posixpath.basename(source) for source in sources)
            call.touch("write", *(posixpath.join(target, name) for name in names))


def _looks_like_a_path(value: str) -> bool:
    return ("/" in value or "." in value) and "://" not in value and " " not in value
