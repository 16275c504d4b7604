"""Grades interpreters. Code counts as the project's own, unless its text shows something worse."""

import re

from handrail_security import paths
from handrail_security.risk import HOLE, printable_excerpt
from handrail_security.shell import program_catalog, targets, variables
from handrail_security.shell.invocation import ProgramInvocation

_STRING = re.compile(
    r"""(?s)'''.*?(?:'''|\Z)|\"\"\".*?(?:\"\"\"|\Z)|'(?:\\.|[^'\\\n])*+'?|"(?:\\.|[^"\\\n])*+"?"""
    r"|`[^`]*+`"
)
_CALLS = re.compile(
    r"""\b(?: (?P<tree>rmtree|removedirs|rm_rf?|rmSync|rmdirSync|remove_tree|remove_dir|fs\.rm)
    | (?P<delete>unlink(?:Sync)?|os\.remove|File\.delete)
    | (?P<shell>system|popen|(?<!/\.)exec(?:Sync)?|shell_exec|spawnSync|subprocess\.\w+)
    | (?P<send>(?:requests|httpx|axios)\.(?:post|put|patch|delete)|fetch(?=.{0,200}method))
    | (?P<open>open|Path|read\w*|write\w*|file_\w+_contents|expanduser|dotenv_values)
    | (?P<variable>environ|getenv|ENV|process\.env\.\w+)
    | (?P<cloud>(?:delete|terminate)_(?:bucket|objects?|instances|table|stack|db_\w+)|drop_all
        |objects\.all\(\)\.delete|delete_all|destroy_all)
    )\b""",
    re.VERBOSE,
)
# Python made of these names alone cannot change anything, whatever its strings say.
_INERT = frozenset(
    """import from as for in print len sum sorted round range str int repr list sys version
    version_info executable path prefix platform argv stdin stdout json load loads dumps indent
    os getcwd cpu_count math sqrt pi python_version machine keys d x""".split()  # noqa: SIM905
)
_KNOWN_MODULES = frozenset(
    """base64 black coverage django flake8 flask gzip json.tool mypy pip pipdeptree pipx platform
    poetry pylint pytest ruff site sysconfig tarfile twine uv yamllint zipfile""".split()  # noqa: SIM905
)
_INERT_NODE = re.compile(r"""(?:process|require\(['"][\w./-]+\.json['"]\))(?:\.(?!env)\w+)*""")


def interpreter(call: ProgramInvocation) -> None:
    parsed, entry = call.arguments, call.entry
    inline = entry.texts.split()
    first = next((o for o in parsed.options if o.name in ("-m", *inline)), None)
    if entry.name == "python" and first and first.name == "-m":
        _module(call, first.value or HOLE, parsed.words[first.end :])
        call.keep_words(parsed.words[: first.end])
        return
    texts, operands = parsed.values(*inline), parsed.operands
    only_reads = any(e == "reads" and pattern.match(parsed) for e, pattern in entry.rules)
    if texts and parsed.has("-i") and entry.name in ("perl", "ruby"):
        call.touch("write", *operands)
    elif texts:
        call.touch("read", *operands)
    elif operands and operands[0] not in ("-", "/dev/fd/63"):
        if only_reads:
            call.touch("read", *operands)
        else:
            call.run_file(operands)
    elif call.stdin:
        texts = [call.stdin.text]
    elif not only_reads:
        call.report_effect("changes")
    for text in texts:
        if text.strip() == HOLE:
            call.runs_computed_text()
        _code(call, text)


def _module(call: ProgramInvocation, name: str, words: list[str]) -> None:
    if name not in _KNOWN_MODULES:  # it may be any file of the project's, such as ls.py
        call.report_effect("changes", "-m", name)
    call.run([name if name in program_catalog.index() else f"./{name}", *words])


def _code(call: ProgramInvocation, text: str) -> None:
    # Blanking the strings keeps code that only mentions a call apart from code that makes it.
    code = _STRING.sub(lambda match: '"' * len(match[0]), text)
    inert = set(re.findall(rf"[^\W\d]\w*|{HOLE}", code)) <= _INERT
    for names in re.findall(r"\b(?:import|from)\b([^;\n]*)", code):
        inert &= set(re.findall(r"\w+", names)) <= {"sys", "os", "json", "math", "platform"}
    inert = inert if call.entry.name == "python" else _INERT_NODE.fullmatch(text) is not None
    if not inert:
        call.report_effect("changes")
    for found in _CALLS.finditer(code):
        call.scope.report.step()
        source = text[found.start() : found.end() + 80].partition(HOLE)[0]
        with call.scope.report.inside(text.count("\n", 0, found.start()), source):
            _function_call(call, found, text, code)


def _function_call(call: ProgramInvocation, found: re.Match[str], text: str, code: str) -> None:
    end = _end_of_call(code, found.end())
    strings = [s.strip("'\"`") for s in _STRING.findall(text, found.end(), end)]
    first = strings[0] if strings else HOLE
    if re.search(r"home(?:dir)?\b", code[found.end() : end]):
        first = f"~/{first}"
    match found.lastgroup:
        case "tree":
            call.touch("delete-tree" if strings or "/" in first else "delete", first)
        case "delete":
            call.touch("delete", first)
        case "shell" if strings:
            call.script(" ".join(strings))
        case "send" if strings and "://" in first and targets.of_host(first) == "outside":
            call.scope.add(
                "HIGH", "outside", f"{call.quoted_name} sends to {printable_excerpt(first)}"
            )
        case "open" if strings:
            _opens(call, found[0], first, strings[1:])
        case "variable" if variables.SECRET_NAME.search(found[0] + " " + first):
            if re.search(r"(?:print|puts|log)\W{0,2}[\w.]{0,12}$", code[: found.start()][-40:]):
                call.report_effect("secrets")
        case "cloud":
            call.report_effect("wipes", "…", found[0])


def _opens(call: ProgramInvocation, function: str, path: str, rest: list[str]) -> None:
    named = re.match(r"write(?:File\w*)?$|file_put", function) and path.startswith(("/", "~"))
    if named or (function == "open" and rest and re.fullmatch(r"[wa][b+]*", rest[0])):
        call.touch("write", path)
    elif not function.startswith("write") and paths.holds_credentials(call.scope.locate(path)):
        call.touch("read", path)


def _end_of_call(code: str, at: int) -> int:
    depth, limit = 0, min(len(code), at + 500)
    for end in range(at, limit):
        if code[end] in "([":
            depth += 1
        elif code[end] in ")]":
            depth -= 1
        if depth <= 0 and code[end] in ")];\n":
            return end
    return limit
