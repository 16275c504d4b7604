"""The `grep` and `glob` tools, and listing a folder."""

import posixpath
import re

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.shared.file_patterns import SKIPPED, alternatives
from handrail_runtime.supervisor.context import ExecutorResult, ToolContext
from handrail_runtime.supervisor.tools.registry import executes
from handrail_schemas import tools
from handrail_schemas.errors import one_line
from handrail_schemas.limits import OUTPUT_CHARS, SEARCH_RESULTS
from handrail_schemas.policy.patterns import matches

MATCH_CHARS = 300
_IN_A_SET = {r"\d": "0-9", r"\w": "[:alnum:]_", r"\s": "[:space:]", r"\t": "\t"}

_PRUNE = "-mindepth 1 \\( " + " -o ".join(f"-name {name}" for name in SKIPPED) + " \\) -prune -o"
_NOT_GNU = 90
_FIRST_ROWS = f"cut -c 1-{4 * MATCH_CHARS + 4096} | head -n {SEARCH_RESULTS + 1}"
_GREP = f"""
    export LC_ALL="$1"; path=$2 pattern=$3 syntax=-E; shift 3
    [ -e "$path" ] || {{ echo "$path does not exist"; exit 2; }}
    echo | grep -q -D skip --include=x '' 2>/dev/null || exit {_NOT_GNU}
    echo | grep -qP '' 2>/dev/null && syntax=-P
    grep -q $syntax -e "$pattern" /dev/null; [ $? = 2 ] && exit 2
    grep -rnIHs -D skip $syntax "$@" -e "$pattern" -- "$path" | {_FIRST_ROWS}
"""
_HAS_FIND = 'command -v find >/dev/null || { echo "find is not installed"; exit 2; }'
# BusyBox's grep cannot choose files, nor tell which are binary.
_PLAIN_GREP = f"""
    {_HAS_FIND}
    path=$1 syntax=$2 pattern=$3; shift 3
    echo | grep -q $syntax -e "$pattern"; [ $? = 2 ] && exit 2
    set -- -type f "$@" -exec grep -ls $syntax -e "$pattern" {{}} +
    [ ! -d "$path" ] || set -- {_PRUNE} "$@"
    find -H "$path" "$@" 2>/dev/null |
        while IFS= read -r file; do
            [ "$(head -c 32768 "$file" | tr -dc '\\0' | wc -c)" = 0 ] &&
                grep -nHs $syntax -e "$pattern" "$file"
        done 2>/dev/null | {_FIRST_ROWS}
"""
_ENTER = f"""{_HAS_FIND}
    cd "$1" 2>/dev/null || {{ echo "$1 is not a folder that can be read"; exit 2; }}"""
_FIND = f"{_ENTER}; find . {_PRUNE} ! -type d -print0 2>/dev/null; true"
_LIST = f"""{_ENTER}
    find . -maxdepth 2 {_PRUNE} -type d -exec printf '%s/\\0' {{}} + -o -print0 2>/dev/null; true
"""


@executes(tools.GrepTool)
class GrepExecutor:
    """Searches files' contents with the sandbox's `grep`, whether GNU's or BusyBox's."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context

    async def __call__(self, call: tools.GrepTool) -> ExecutorResult:
        path = self._context.absolute(call.path)
        # grep would also skip the folder that it was asked for, if that has one of these names.
        asked = posixpath.basename(posixpath.normpath(path))
        options = [f"--exclude-dir={name}" for name in SKIPPED if name != asked]
        names = alternatives(call.include.removeprefix("**/")) if call.include else []
        if any("/" in name for name in names):
            raise ToolExecutionError("include matches file names only. Give the folder as path.")
        options += [f"--include={name}" for name in names]
        pattern = re.sub(r"(?<!\\)\$$", "\r?$", call.pattern)  # a line may end in CRLF
        found = await self._context.run(_GREP, "C.UTF-8", path, pattern, *options)
        if plain := found.status == _NOT_GNU:
            tests = [word for name in names or ["*"] for word in ("-o", "-name", name)][1:]
            found = await self._context.run(
                _PLAIN_GREP, path, *_extended(pattern), "(", *tests, ")"
            )
        if found.status == 2:
            raise ToolExecutionError(one_line(found.text))
        rows = re.split("\r?\n", found.text)
        if not plain:  # GNU grep skipped lines that are not UTF-8, so search for those as bytes
            older = await self._context.run(_GREP, "C", path, pattern, *options)
            rows += [row for row in re.split("\r?\n", older.text) if "\ufffd" in row]
        rows = [_relative(self._context, row) for row in dict.fromkeys(rows) if row]
        rows = [row if len(row) <= MATCH_CHARS else row[:MATCH_CHARS] + " [...]" for row in rows]
        return _listing(rows, "No line matches.", "Narrow the pattern, path or include.")


@executes(tools.GlobTool)
class GlobExecutor:
    """Lists files with the sandbox's `find`, and matches their paths against a pattern."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context

    async def __call__(self, call: tools.GlobTool) -> ExecutorResult:
        # Start from the pattern's own folder, if it names one.
        fixed = re.match(r"(?:[^*?\[{/]*/)*", call.pattern)
        assert fixed
        folder = posixpath.join(self._context.absolute(call.path), fixed[0])
        rest = call.pattern[fixed.end() :] if "/" in call.pattern else f"**/{call.pattern}"
        patterns = [each.split("/") for each in alternatives(rest or "*")]
        paths, notes = await _find(self._context, _FIND, folder)
        rows = [
            _relative(self._context, posixpath.join(folder, path))
            for path in paths
            if any(matches(pattern, path.split("/")) for pattern in patterns)
        ]
        result = _listing(rows, "No file matches.", "Narrow the pattern or path.")
        result.notes += notes
        return result


async def list_folder(context: ToolContext, folder: str) -> ExecutorResult:
    paths, notes = await _find(context, _LIST, folder)
    if len(paths) > SEARCH_RESULTS:
        paths = [path for path in paths if "/" not in path.rstrip("/")]
        notes.append("Only the top level is shown.")
    result = _listing(paths, "The folder is empty.", "Use glob to find what you need.")
    result.notes += notes
    return result


async def _find(context: ToolContext, script: str, folder: str) -> tuple[list[str], list[str]]:
    found = await context.run(script, folder)
    if found.status == 2:
        raise ToolExecutionError(one_line(found.text))
    paths = sorted(path.removeprefix("./") for path in found.text.split("\0")[:-1])
    partial = f"Only the first {len(paths):,} files were looked at. Give a narrower path."
    return paths, [partial] if found.overflowed else []


def _extended(pattern: str) -> tuple[str, str]:
    """Translate the commonest Perl syntax for a grep that lacks it. Returns options and pattern."""

    def translated(part: re.Match[str]) -> str:
        if part[0].startswith("["):
            return re.sub(r"\\.", lambda each: _IN_A_SET.get(each[0], each[0]), part[0])
        return {r"\d": "[0-9]", r"\D": "[^0-9]", r"\t": "\t", "(?:": "("}.get(part[0], part[0])

    rest = re.sub(r"\\.|\(\?:|\[(?:\\.|[^]\\])+\]", translated, pattern.removeprefix("(?i)"))
    return "-Ei" if pattern.startswith("(?i)") else "-E", rest


def _relative(context: ToolContext, row: str) -> str:
    return re.sub(rf"^{re.escape(context.plan.workspace)}/(\./)*", "", row)


def _listing(rows: list[str], none: str, narrower: str) -> ExecutorResult:
    text = "\n".join(rows[:SEARCH_RESULTS])
    if len(text) > OUTPUT_CHARS:
        text = text[:OUTPUT_CHARS].rpartition("\n")[0]
    elif len(rows) <= SEARCH_RESULTS:
        return ExecutorResult("done", text, notes=[] if rows else [none])
    return ExecutorResult("done", text, notes=[f"There are more than these. {narrower}"])
