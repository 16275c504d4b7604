"""Grades setting a variable. Some variables choose a program to run, or change how one behaves."""

import re

from handrail_security.risk import HOLE, printable_excerpt
from handrail_security.shell import syntax
from handrail_security.shell.scope import ShellScope

SETTING = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
SECRET_NAME = re.compile(
    r"SECRET|TOKEN(?!IZ|S\b)|PASSW(?:OR)?D|(?:^|_)PASS\b|CREDENTIAL|(?:API|ACCESS|PRIVATE)_?KEY",
    re.IGNORECASE,
)
_HARMLESS = re.compile(
    r"""LC_\w+ | LANG(?:UAGE)? | TZ | TERM | COLUMNS | LINES | IFS | CI
    | (?:NO|FORCE|GREP|CARGO_TERM)_COLOR | (?:LS|GREP|PY|GCC)_COLORS | CLICOLOR(?:_FORCE)?
    | AWS_(?:PROFILE|(?:DEFAULT_)?REGION) | PG(?:HOST|PORT|USER|DATABASE|PASSWORD|SSLMODE)
    | MYSQL_PWD | GH_(?:REPO|HOST) | GIT_(?:OPTIONAL_LOCKS|TERMINAL_PROMPT) | GO(?:OS|ARCH)
    | (?:NODE|RAILS|MIX|APP)_ENV | TF_WORKSPACE | CLOUDSDK_CORE_PROJECT | DOCKER_(?:HOST|CONTEXT)
    | PYTHON(?:UNBUFFERED|DONTWRITEBYTECODE)""",
    re.VERBOSE,
)
_RUNS_A_COMMAND = re.compile(
    r"""\w*(?:PAGER|EDITOR|ASKPASS) | VISUAL | BROWSER | PROMPT_COMMAND | LESS(?:OPEN|CLOSE)
    | GIT_(?:SSH|SSH_COMMAND|EXTERNAL_DIFF|PROXY_COMMAND) | RSYNC_RSH | KUBECTL_EXTERNAL_DIFF""",
    re.VERBOSE,
)
_LOADS_CODE = re.compile(r"(?:LD|DYLD)_(?!LIBRARY_PATH)\w+|BASH_ENV|PS[0-4]|GIT_CONFIG\w*")
# These are exported or read by the shell already, so a plain assignment is enough.
_ALREADY_IN_USE = re.compile(r"\w*PATH|HOME|SHELL|ENV|(?:BASH|GIT|XDG)_\w+|\w+_(?i:proxy)|\w+OPTS")
# Any other name may be exported already, or mean something to the shell.
_OF_THE_SCRIPT = re.compile(
    r"""(?!npm_config)[a-z_][a-z\d_]*|[A-Z]\d?|FILES?|DIR|ROOT|SRC|OUT|LOG|NAME|PATTERN|QUERY|LINE
    | COUNT|TOTAL|START|END|URL|BASE|BRANCH|COMMIT|SHA|TAG|VERSION|REPO|PID|ID|POD|NS|RESULT""",
    re.VERBOSE,
)
_SUBSCRIPT = re.compile(r"\w\[[^\]\s]{0,40}(?:\$\(|`)")


def assign(name: str, values: tuple[str, ...], scope: ShellScope) -> None:
    scope.variables[name] = values
    for value in values:
        subscripts(value, scope)
        if any(each.fullmatch(name) for each in (_ALREADY_IN_USE, _RUNS_A_COMMAND, _LOADS_CODE)):
            export(name, value, scope)
        elif not (_OF_THE_SCRIPT.fullmatch(name) or _HARMLESS.fullmatch(name)):
            scope.add(
                "MEDIUM", "environment", f"{printable_excerpt(name)} may change what a program does"
            )


def export(name: str, value: str, scope: ShellScope) -> None:
    scope.environment[name] = value
    if _RUNS_A_COMMAND.fullmatch(name):
        if value not in ("", "cat", "true", ":"):
            scope.add("MEDIUM", "environment", f"{printable_excerpt(name)} names a program to run")
            scope.report.script(value.lstrip("|"), scope.child(), None)
    elif _LOADS_CODE.fullmatch(name):
        scope.add(
            "UNKNOWN",
            "environment",
            f"{printable_excerpt(name)} can make any program run other code",
        )
        _run_substitutions(value, scope)
    elif not _HARMLESS.fullmatch(name):
        scope.add(
            "MEDIUM", "environment", f"{printable_excerpt(name)} may change what a program does"
        )


def set_arguments(words: list[str], scope: ShellScope) -> None:
    for name in [name for name in scope.variables if name.isdigit() or name in "@*"]:
        del scope.variables[name]
    scope.variables |= {str(at): (word,) for at, word in enumerate(words[:9], 1)}
    if words:
        scope.variables["@"] = scope.variables["*"] = tuple(words)


def subscripts(value: str, scope: ShellScope) -> None:
    """Bash runs the substitution in `a[$(…)]` when it evaluates that, even if it was quoted."""
    if _SUBSCRIPT.search(value):
        _run_substitutions(value, scope)


def _run_substitutions(value: str, scope: ShellScope) -> None:
    for _, _, script in syntax.substitutions(value):
        scope.report.script(script.replace(HOLE, "$_"), scope.child(), None)
