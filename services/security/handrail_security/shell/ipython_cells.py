"""Analyzes an IPython cell. Its Python is treated like `python -c`, and its commands as shell."""

import re

from handrail_security.risk import printable_excerpt
from handrail_security.shell import limits, variables
from handrail_security.shell.scope import KnownShellPipeContent, ShellScope

_PROMPTS = re.compile(r"(?m)^[ \t]*+(?:>>>|\.\.\.:?|In ?\[\d+\]:)(?: |$)")
_CELL_MAGIC = re.compile(r"(?s)\s*+%%(\w+|!)([^\n]*)\n?(.*)")
# The text is scanned from left to right, so that a quote in a comment or command opens no string.
_PARTS = re.compile(
    r"""(?mx) (?:^|(?<![=!<>])=)[ \t]*+
        (?: !(?!=)!? | %(?P<magic>[A-Za-z_]\w*) ) (?P<line>(?:\\\n|[^\n])*+)
    | (?P<comment>\#[^\n]*+)
    | '{3}(?:\\[\s\S]|(?!'{3})[\s\S])*+(?:'{3})? | "{3}(?:\\[\s\S]|(?!"{3})[\s\S])*+(?:"{3})?
    | '(?:\\[\s\S]|[^'\\\n])*+'? | "(?:\\[\s\S]|[^"\\\n])*+"?
    | (?P<indirect>\b(?:run_line_magic|run_cell_magic|run_cell|getoutput)\b)"""
)
_INSERTED = re.compile(r"(?<![${])\{[A-Za-z_][\w.]*+(?:[\[(][^{}\n]*+)?\}")

_SHELLS = ("!", "sx", "system", "bash", "sh")
_PROGRAMS = """cat cd conda cp env less ls mamba man micromamba mkdir more mv pip pushd pwd rm rmdir
    uv""".split()  # noqa: SIM905
_INTERPRETERS = ("python", "python3", "pypy", "perl", "ruby")
_AROUND_PYTHON = ("time", "timeit", "prun", "capture")
_HARMLESS = """aimport autoreload config hist history load_ext lsmagic matplotlib pdoc pinfo pinfo2
    precision psource reload_ext reset tb who who_ls whos xdel xmode""".split()  # noqa: SIM905


def analyze_cell(text: str, scope: ShellScope) -> None:
    # A cell is never LOW, because an earlier cell may have redefined any name.
    scope.add("MEDIUM", "changes", "it runs Python code")
    try:
        if len(text) > limits.TEXT_CHARS:
            raise limits.ShellAnalysisLimitExceededError("too long")
        _cell(_PROMPTS.sub("", "\n".join(text.splitlines())), scope)
    except limits.ShellAnalysisLimitExceededError as error:
        scope.add("HIGH", "limit", f"it is {error} to be analyzed")


def _cell(text: str, scope: ShellScope) -> None:
    def python_only(part: re.Match[str]) -> str:
        if part["indirect"]:
            scope.add("UNKNOWN", "computed-command", f"`{part[0]}` runs text that is not read")
        elif part["line"] is not None:
            scope.report.step()
            with scope.report.inside(text.count("\n", 0, part.start()), part[0]):
                _line(part["magic"] or "!", part["line"], scope)
        return "" if part["comment"] or part["line"] is not None else part[0]

    with scope.report:
        if magic := _CELL_MAGIC.match(text):
            _cell_magic(magic[1], magic[2], magic[3], scope)
        elif (code := _PARTS.sub(python_only, text)).strip():
            scope.report.command(["python", "-c", code], scope.child(), None)


def _line(magic: str, line: str, scope: ShellScope) -> None:
    if magic in _SHELLS:
        _shell(line, scope.child())
    elif magic in ("env", "set_env") and (setting := re.match(r"\s*(\w+)[ =](.*)", line)):
        variables.export(setting[1], setting[2], scope)
    elif magic in _PROGRAMS:
        _shell(magic + line, scope if magic in ("cd", "pushd") else scope.child())
    elif magic == "run":
        _shell("python" + re.sub(r"^(?: -[int])+", "", line), scope.child())
    elif magic in _AROUND_PYTHON:
        _cell(line, scope)
    elif magic not in _HARMLESS:
        scope.add(
            "UNKNOWN", "unknown-command", f"nothing is known about `%{printable_excerpt(magic)}`"
        )


def _cell_magic(magic: str, line: str, body: str, scope: ShellScope) -> None:
    if magic in _SHELLS:
        for text in (line if magic in ("!", "sx", "system") else "", body):
            scope.report.script(text, scope.child(), None)
    elif magic in (*_INTERPRETERS, "script"):
        _shell(
            line if magic == "script" else magic,
            scope.child(),
            KnownShellPipeContent(body, exact=True),
        )
    elif magic in ("writefile", "file"):
        _shell(f"tee {line}", scope.child(), KnownShellPipeContent(body, exact=True))
    else:
        _line(magic, line, scope)
        _cell(body, scope)


def _shell(line: str, scope: ShellScope, stdin: KnownShellPipeContent | None = None) -> None:
    """Analyze a shell line. IPython substitutes each `{expression}`, so that part is unknown."""
    scope.report.script(_INSERTED.sub("${_}", line), scope, stdin)
