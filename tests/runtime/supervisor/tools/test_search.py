"""Tests of the grep and glob tools."""

import asyncio

import pytest

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_schemas import limits
from tests.support.processes import running
from tests.support.sandboxes import ALL_SANDBOXES, case, sandbox_kind_fixture
from tests.support.waiting import eventually

kind = sandbox_kind_fixture(*ALL_SANDBOXES)

BEYOND_ASCII = ["(?i)GRÜN", "^gr.n", r"\x{2014}"]
FILES = {
    "src/a.py": "def one():\n    return 1\n",
    "src/deep/b.ts": "const one = 11\n",
    "top.py": "-x $(touch marker)\n",
    "node_modules/x/a.py": "one\n",
    ".github/ci.yml": "one\n",
    "image.bin": "one\0",
}


@pytest.fixture(autouse=True)
def _files(workspace):
    for path, text in FILES.items():
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / path).write_text(text)


@pytest.mark.parametrize(
    ("arguments", "locations"),
    [
        ({"pattern": "one"}, [".github/ci.yml:1", "src/a.py:1", "src/deep/b.ts:1"]),
        ({"pattern": r"(?i)RETURN \d"}, ["src/a.py:2"]),
        ({"pattern": "one", "include": "*.{ts,yml}"}, [".github/ci.yml:1", "src/deep/b.ts:1"]),
        ({"pattern": "one", "path": "src/a.py"}, ["src/a.py:1"]),
        ({"pattern": "one", "path": "node_modules"}, ["node_modules/x/a.py:1"]),
        ({"pattern": r"-x \$\(touch marker\)"}, ["top.py:1"]),
        ({"pattern": r"(?:return|=) [\d.]{2}"}, ["src/deep/b.ts:1"]),
        ({"pattern": "absent"}, []),
    ],
)
async def test_grep_finds_the_matching_lines(sandbox, arguments, locations):
    result = await sandbox("grep", **arguments)
    assert result.outcome == "done"
    assert sorted(":".join(row.split(":")[:2]) for row in result.output.splitlines()) == locations


@pytest.mark.parametrize(
    ("arguments", "paths"),
    [
        ({"pattern": "*.py"}, ["src/a.py", "top.py"]),
        ({"pattern": "./*.py"}, ["top.py"]),
        ({"pattern": "src/*"}, ["src/a.py"]),
        ({"pattern": "src/**/*.{py,ts}"}, ["src/a.py", "src/deep/b.ts"]),
        ({"pattern": "**/deep/**"}, ["src/deep/b.ts"]),
        ({"pattern": "?.ts", "path": "src"}, ["src/deep/b.ts"]),
        ({"pattern": "*a" * 30 + "b"}, []),
    ],
)
async def test_glob_finds_the_matching_paths(sandbox, arguments, paths):
    assert (await sandbox("glob", **arguments)).output.splitlines() == paths


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        case("grep", {"pattern": "("}, "parenthes", needs="gnu"),
        ("grep", {"pattern": "["}, "grep: "),
        ("grep", {"pattern": "a", "path": "missing"}, "does not exist"),
        ("grep", {"pattern": "a", "include": "src/*.py"}, "file names only"),
        ("glob", {"pattern": "*", "path": "top.py"}, "not a folder"),
        ("glob", {"pattern": "{a,b}" * 30}, "too many alternatives"),
    ],
)
async def test_errors_name_the_cause(sandbox, tool, arguments, cause):
    result = await sandbox(tool, **arguments)
    assert result.outcome == "failed"
    assert cause in result.output


async def test_results_are_bounded(sandbox, workspace):
    (workspace / "many").write_text(("hit" + "x" * 100_000 + "\n") + "hit\n" * 1000)
    result = await sandbox("grep", pattern="hit")
    assert len(result.output.splitlines()) == limits.SEARCH_RESULTS
    assert len(result.output) < limits.OUTPUT_CHARS
    assert "more than these" in result.notes[0]


async def test_searching_works_while_the_shell_is_busy(sandbox):
    await sandbox.sh("read line; echo got $line")
    assert (await sandbox("glob", pattern="top.py")).output == "top.py"
    assert (await sandbox.sh("x", is_input=True)).output == "got x\n"


@pytest.mark.needs("setsid")
async def test_a_script_that_hangs_can_be_interrupted(sandbox, tmp_path):
    script = asyncio.create_task(sandbox.instance._context.run("echo partial; sleep 778"))
    await eventually(lambda: running(tmp_path, "sleep", "778"))
    sandbox.interrupt()
    with pytest.raises(ToolExecutionError, match="Interrupted"):
        await script
    assert (await sandbox("glob", pattern="top.py")).output == "top.py"
    await eventually(lambda: not running(tmp_path, "sleep", "778"))


@pytest.mark.parametrize(
    "pattern", ["caf", "crlf$", *(case(each, needs="gnu") for each in BEYOND_ASCII)]
)
async def test_grep_finds_lines_in_other_encodings_and_line_endings(sandbox, workspace, pattern):
    (workspace / "old").write_bytes(b"caf\xe9\r\ncrlf\r\n")
    (workspace / "new").write_text("grün — ja\n")
    assert len((await sandbox("grep", pattern=pattern)).output.splitlines()) == 1
