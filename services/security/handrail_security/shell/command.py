"""Grades one simple command from its program's entry, and unwraps the commands inside it."""

import posixpath
import re
from dataclasses import replace

from handrail_security.risk import HOLE, printable_excerpt
from handrail_security.shell import allowlist, arguments, operands, program_catalog, variables
from handrail_security.shell.invocation import ProgramInvocation, parse
from handrail_security.shell.program_catalog import ProgramCatalogEntry
from handrail_security.shell.readers import READERS
from handrail_security.shell.scope import OPAQUE, KnownShellPipeContent, ShellScope

_SYSTEM_FOLDERS = ("", "/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin")
_VERSIONED = re.compile(r"(?:[-.]?\d[\d.]*|@[\w.^~-]+|\.exe|(?<=^mkfs)\.\w+)$")
_ASKS = ("--help", "--version")
_SHIPS = re.compile(
    r"(?!test|lint|build|check):?(?:[\w-]+:)*(?:deploy|publish|release|ship|rollout|rollback|destroy|teardown|push|upload)"
    r"(?![a-z])(?!.*(?i:local|dry|check|test|build|note|preview|help))"
    r"|\w+[-_:](?:deploy|publish|push|destroy)$|(?:db|database)[-_:](?:drop|wipe)"
)
_NOT_AN_ADDRESS = re.compile(r"`|\$(?!\{?\w*(?:URL|URI|DSN|HOST)\b)")
_DELETES = re.compile(r"(?:delete|destroy|purge|drop|wipe|terminate|revoke|unpublish)(?![a-z])")


def run(
    words: list[str], scope: ShellScope, stdin: KnownShellPipeContent | None
) -> KnownShellPipeContent:
    with scope.report:
        at = 0
        while at < len(words) and (setting := variables.SETTING.fullmatch(words[at])):
            scope = scope if at else scope.child()
            variables.export(setting[1], setting[2], scope)
            at += 1
        return _program(words[at], words[at + 1 :], scope, stdin) if words[at:] else OPAQUE


def _program(
    path: str, words: list[str], scope: ShellScope, stdin: KnownShellPipeContent | None
) -> KnownShellPipeContent:
    folder, name = posixpath.split(path)
    _record([name, *words], scope)
    if HOLE in name or (name != "[" and re.search(r"[*?\[]", name)):
        hidden = stdin is not None and stdin.origin == "download"
        reason = "the program that it runs is computed"
        scope.add("HIGH" if hidden else "UNKNOWN", "computed-command", reason)
        for word in words:
            scope.touch("read", word, "it")
        return OPAQUE
    local = folder not in _SYSTEM_FOLDERS or name.endswith((".py", ".js", ".ts"))
    if local:
        scope.add("MEDIUM", "local-program", f"it runs {printable_excerpt(path)}")
        scope.touch("name", path, "it")
    grade = scope.report.grade
    plain = name if name in program_catalog.index() else _VERSIONED.sub("", name[:80])
    if entry := program_catalog.entry(plain, grade):
        key = allowlist.key_of(plain)
        return _known(
            ProgramInvocation(name, entry, parse(words, entry, key), scope, stdin, [], key)
        )
    entry = ProgramCatalogEntry(name, [], otherwise="changes")
    call = ProgramInvocation(name, entry, arguments.parse(words, entry.grammar), scope, stdin, [])
    if not local:
        scope.add("UNKNOWN", "unknown-command", f"nothing is known about {call.quoted_name}")
    operands.report_paths(call, 0)
    _by_name(call, [name, *(word for word in call.arguments.operands[:3] if "." not in word)])
    return OPAQUE


def _known(call: ProgramInvocation) -> KnownShellPipeContent:
    """A command stays LOW only if the allowlist has its program, its options and its subcommand."""
    if _only_asks(call):
        call.scope.add("LOW", "reads", f"{call.quoted_name} only describes itself")
        return OPAQUE
    scope, words = call.scope, call.arguments.words
    above_low = scope.report.above_low
    printed = _by_entry(call)
    if scope.report.above_low == above_low:
        whole_command = call.arguments.words == words
        if reason := allowlist.why_not_read_only(call.key, call.arguments, whole_command):
            scope.add("UNKNOWN", "not-listed", f"{call.quoted_name} {reason}")
        elif _may_get_any_option(call):
            scope.add(
                "UNKNOWN", "computed-argument", f"{call.quoted_name} gets a computed argument"
            )
    return printed


def _by_entry(call: ProgramInvocation) -> KnownShellPipeContent:
    """Grade a command by its entry. Only the outer command's words stay in `call.arguments`."""
    name, entry, parsed, scope = call.name, call.entry, call.arguments, call.scope
    words, first = parsed.words, parsed.operands[0] if parsed.operands else ""
    sub = program_catalog.entry(f"{entry.name} {first}", scope.report.grade)
    wrapper = None if sub else next((w for w in entry.wrappers if w.match(parsed)), None)
    split = len(words)
    if sub or wrapper:
        split = parsed.positions[wrapper.length - 1 if wrapper else 0]
        call.keep_words(words[:split])
        parsed = call.arguments
    if first and (sub or parsed.operands or not wrapper) and (entry.rules or sub):
        _record([*name.split(), *words[parsed.positions[0] if parsed.operands else split :]], scope)
    for option in parsed.options:
        if option.leading and option.value and option.name in entry.chdir.split():
            scope = replace(scope, folder=scope.locate(option.value))
    call.scope, call.hosts = scope, call.hosts + parsed.values(*entry.hosts.split())
    for text in parsed.values(*entry.executes.split()):
        call.script(text, _inner_scope(call))
    if sub:
        _rules(call, partial=True)
        if entry.reader:
            READERS[entry.reader](call)
        operands.report_paths(call, 0)
        key = allowlist.key_of(first, call.key)
        parsed = parse(words[split + 1 :], sub, key)
        return _known(
            ProgramInvocation(f"{name} {first}", sub, parsed, scope, call.stdin, call.hosts, key)
        )
    taken = _rules(call, partial=wrapper is not None)
    operands.report_paths(call, len(parsed.operands) if wrapper else taken)
    if wrapper:
        inner = _inner_scope(call)
        rest = words[split:]
        # A leading option is an argument for the image's own program.
        if entry.place == "container" and rest[0].startswith("-"):
            return OPAQUE
        return call.script(" ".join(rest), inner) if entry.joins else call.run(rest, inner)
    if entry.tasks:
        several = entry.name != "npm" or first in ("run", "run-script", "task")
        _by_name(call, parsed.operands[: 8 if several else 1])
    printed = READERS[entry.reader](call) if entry.reader else None
    return printed or _prints(call)


def _only_asks(call: ProgramInvocation) -> bool:
    entry, words = call.entry, call.arguments.words
    if not words or entry.reader in ("echo", "eval"):
        return False
    if words[0] in _ASKS:
        return set(words[1:]) <= {"--verbose", "--short", "--json"}
    if words == ["-version"]:  # to most programs this is a cluster of seven options
        return "-version" in allowlist.allowed(call.key).options
    return (
        allowlist.explains_itself(call.key, words[0])
        and words[-1] == "--help"
        and all(re.fullmatch(r"[a-z][\w-]*", word) for word in words[:-1])
        and not any(wrapper.match_operands(words[:-1]) for wrapper in entry.wrappers)
        and not {"run", "exec", "test", "tool"} & set(words[:-2])
    )


def _rules(call: ProgramInvocation, partial: bool) -> int:
    """Applies each rule that matches, and says how many operands were subcommands.

    With `partial` the rest of the command is graded elsewhere, so there is no default.
    """
    entry, parsed = call.entry, call.arguments
    matches = [(effect, m) for effect, pattern in entry.rules if (m := pattern.match(parsed))]
    dry = any(pattern.match(parsed) for pattern in entry.dry_runs)
    if not matches and not partial:
        if dry:
            call.report_effect("changes", "(a dry run)")
        else:
            call.report_effect(
                entry.otherwise, *parsed.operands[: 2 if len(entry.rules) > 3 else 0]
            )
    effects = {effect for effect, _ in matches}
    for effect, match in matches:
        if dry and effect not in ("reads", "changes", "secrets", "unknown"):
            effect = "reads" if "reads" in effects else "changes"
        if not (partial and effect == "reads"):
            call.report_effect(effect, *match.words)
    return max((match.taken for _, match in matches), default=0)


def _may_get_any_option(call: ProgramInvocation) -> bool:
    """A computed word may turn out to be an option, unless its variable is named as an address."""
    source = call.scope.source
    an_address = "$" in source and not _NOT_AN_ADDRESS.search(source)
    return call.arguments.doubtful and not an_address and not allowlist.allowed(call.key).computed


def _by_name(call: ProgramInvocation, names: list[str]) -> None:
    """Grade a script or task by its name, such as `deploy`, because its text cannot be read."""
    if call.arguments.has("--dry-run", "--help") or call.arguments.words[:1] == ["-n"]:
        return
    for name in names:
        if _SHIPS.match(name[:80]) or (not call.entry.examples and _DELETES.match(name)):
            what = call.name if name == call.name else f"{call.name} {name}"
            call.scope.add(
                "HIGH", "task-name", f"`{printable_excerpt(what)}` ships or deletes, by its name"
            )


def _inner_scope(call: ProgramInvocation) -> ShellScope:
    entry = call.entry
    if entry.name == "command":  # `command cd` moves the shell itself
        return call.scope
    scope = call.scope.child()
    if entry.root and scope.place != "container":
        scope.root = False
        scope.add("UNKNOWN", "privileged", f"{call.quoted_name} runs a command as another user")
        scope.root = True
    if entry.place != "here" and scope.place != "remote":
        scope.place = "remote" if call.target() == "outside" else entry.place
    return scope


def _prints(call: ProgramInvocation) -> KnownShellPipeContent:
    match call.entry.prints:
        case "":
            return KnownShellPipeContent(origin=call.stdin.origin) if call.stdin else OPAQUE
        case "input":
            return (call.stdin or OPAQUE)._replace(exact=False)
        case "encoded":
            return KnownShellPipeContent(origin="encoded")
        case "environment":
            return KnownShellPipeContent(origin="environment")
        case text:
            return KnownShellPipeContent(text.replace("?", HOLE))


def _record(words: list[str], scope: ShellScope) -> None:
    command = tuple(None if HOLE in word else word for word in words)
    scope.report.commands.setdefault(command, scope.report.positions)
