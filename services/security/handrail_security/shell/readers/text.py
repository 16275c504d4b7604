"""Text tools whose scripts can write files or run commands."""

import re

from handrail_security.risk import HOLE
from handrail_security.shell import variables
from handrail_security.shell.invocation import ProgramInvocation
from handrail_security.shell.scope import OPAQUE, KnownShellPipeContent

_ADDRESS = r"(?:[\d$+~\0]++|/(?:\\.|\[[^\]\n]{{1,80}}\]|[^/\\\n])*+/[IM]*|\\(\W)(?:(?!\{0}).)*+.)"
_SED_START = re.compile(
    rf"[\s;{{}}]*+(?:{_ADDRESS.format(1)})?(?:\s*,\s*{_ADDRESS.format(2)})?[\s!]*+(.?)", re.DOTALL
)
_SED_PAIR = re.compile(
    r"(.)(?:\\.|\[[^\]\n]{1,80}\]|(?!\1).)*+\1(?:\\.|(?!\1).)*+\1([gpiImMe\d]*)(w?)", re.DOTALL
)
_SED_LINE = re.compile(r"(?:\\.|[^\n])*+", re.DOTALL)
_SED_WORD = re.compile(r"[^;\n]*+")
_AWK_LITERAL = re.compile(r'"(?:\\.|[^"\\\n])*+"?|(?<=[~(,!{;&|\n])\s?/(?:\\.|[^/\\\n])++/')
_AWK_CALL = re.compile(r"(?<!\w)([A-Za-z_]\w*+)\(")
_AWK_HARMLESS = frozenset(
    """if for while in return print printf exit length substr index split sub gsub gensub match
    sprintf tolower toupper int sqrt exp log sin cos atan2 rand srand strftime systime mktime
    asort asorti strtonum patsplit and or xor close fflush""".split()  # noqa: SIM905
)
_AWK_OUTPUT = re.compile(r"\bprintf?\b[^;{}\n]*+")


def cat(call: ProgramInvocation) -> KnownShellPipeContent | None:
    if call.arguments.operands in ([], ["-"]) and call.stdin:
        return call.stdin
    return None


def grep(call: ProgramInvocation) -> KnownShellPipeContent | None:
    parsed, stdin = call.arguments, call.stdin
    patterns = parsed.values("-e", "--regexp") or parsed.operands[:1]
    shows = not parsed.has("-v", "-c", "-q")
    if stdin and stdin.origin == "environment" and shows:
        for pattern in patterns:
            if variables.SECRET_NAME.search(pattern) or re.search(r"(?i)key|pass|aws", pattern):
                call.report_effect("secrets", pattern)
    if parsed.has("-l", "-L", "--files-with-matches", "--files"):
        roots = parsed.operands[0 if parsed.has("--files", "-e") else 1 :] or ["."]
        return KnownShellPipeContent("\n".join(f"{root}/{HOLE}" for root in roots))
    return None


def jq(call: ProgramInvocation) -> None:
    operands = call.arguments.operands
    operands = operands[1:] if operands[:1] in (["e"], ["eval"], ["ea"]) else operands
    in_place = call.name != "jq" and call.arguments.has("-i", "--inplace", "--in-place")
    call.touch("write" if in_place else "read", *operands[0 if call.arguments.has("-f") else 1 :])
    if operands and re.search(r"\$ENV|(?<![.\w])env\b", script := operands[0]):
        call.report_effect("secrets" if variables.SECRET_NAME.search(script) else "unknown")


def sed(call: ProgramInvocation) -> KnownShellPipeContent:
    parsed = call.arguments
    scripts, files = parsed.values("-e", "--expression"), parsed.operands
    in_place = parsed.has("-i", "-I", "--in-place")
    if in_place and files[:1] == [""]:  # the suffix that BSD's sed wants
        files = files[1:]
    if not scripts and not parsed.has("-f", "--file"):
        scripts, files = files[:1], files[1:]
    call.touch("write" if in_place else "read", *files)
    if not _sed_script(call, "\n".join(scripts)) and not in_place:
        call.report_effect("unknown")
    return KnownShellPipeContent(origin=call.stdin.origin) if call.stdin else OPAQUE


def _sed_script(call: ProgramInvocation, script: str) -> bool:
    """Analyze a sed script, and return whether all of it could be read."""
    at = 0
    while (start := _SED_START.match(script, at)) and (letter := start[3]):
        call.scope.report.step()
        at = start.end()
        if letter in "sy":
            if not (pair := _SED_PAIR.match(script, at)):
                return False
            if "e" in pair[2]:
                call.runs_computed_text()
            at, letter = pair.end(), pair[3] or "p"
        if letter in "aic#rRwWe" and (line := _SED_LINE.match(script, at)):
            end = line.end() if letter in "aic" else (script + "\n").index("\n", at)
            text, at = script[at:end].strip(), end
            if letter == "e":
                call.script(f"{text} {HOLE}")
            elif letter in "rRwW":
                call.touch("read" if letter in "rR" else "write", text)
        elif letter in ":btTqQl" and (word := _SED_WORD.match(script, at)):
            at = min(word.end(), at + len(re.split(r"(?<=\S)\s", word[0])[0]))
        elif letter not in "{}=dDgGhHnNpPxzF;":
            return False
    return True


def awk(call: ProgramInvocation) -> KnownShellPipeContent:
    parsed = call.arguments
    programs, files = parsed.values("-e", "--source"), parsed.operands
    if not programs and not parsed.has("-f", "--file"):
        programs, files = files[:1], files[1:]
    in_place = "inplace" in parsed.values("-i", "--include")
    call.touch("write" if in_place else "read", *(file for file in files if "=" not in file))
    for program in programs:
        _awk_program(call, "\n" + program.replace("\\\n", ""))
    return KnownShellPipeContent(origin=call.stdin.origin) if call.stdin else OPAQUE


def _awk_may_hide_an_effect(program: str, code: str) -> bool:
    """`code` is the program with its strings and regular expressions blanked."""
    defined = re.findall(r"\bfunc(?:tion)? +(\w+)", code)
    if not set(_AWK_CALL.findall(code)) <= _AWK_HARMLESS.union(defined) or "/inet" in program:
        return True
    # A slash that is left may open a regular expression, in which a quote opens no string.
    slash = code.find("/")
    rest = program[slash + 1 :] if slash >= 0 else ""
    return '"' in rest and "/" in rest and re.search(r"system|[|>@]", rest) is not None


def _awk_program(call: ProgramInvocation, program: str) -> None:
    code = _AWK_LITERAL.sub(lambda match: '"' * len(match[0]), program)
    if HOLE in code or re.search(r"\bsystem\b|(?<!\|)\|(?!\|)|@", code):
        call.runs_computed_text()
        for command in re.findall(r'(?:system *\(|\|) *"([^"]*)"( *[$\w])?', program):
            call.script(command[0] + (HOLE if command[1] else ""))
    elif _awk_may_hide_an_effect(program, code):
        call.report_effect("unknown")
    if "ENVIRON" in code and variables.SECRET_NAME.search(program):
        call.report_effect("secrets")
    call.touch("read", *re.findall(r'getline[^<;]{0,40}< *"([^"]*)"', program))
    for output in _AWK_OUTPUT.finditer(re.sub(r",\s*\n", lambda m: " " * len(m[0]), code)):
        call.scope.report.step()
        depth = 0
        for at, character in enumerate(output[0], output.start()):
            if character == "(":
                depth += 1
            elif character == ")":
                depth -= 1
            elif character == ">" and depth <= 0:
                path = re.match(r'>>? *\(?"([^"]*)"( *[$\w])?', program[at : at + 500])
                call.touch("write", path[1] + (HOLE if path[2] else "") if path else HOLE)
                break
