"""Tests of parsing hooks.json."""

import json

import pytest
from hypothesis import given, strategies as st

from handrail_runtime.project_config import InstructionFileReader
from handrail_runtime.project_config.hooks.discovery import InvalidHooksError, find_hooks
from handrail_runtime.project_config.hooks.parser import read_hooks
from handrail_runtime.project_config.syntax.front_matter import ConfigFileError
from handrail_schemas import limits
from handrail_schemas.events.payloads import ConversationCreatedPayload
from handrail_schemas.fold.hooks import READS, WRITES, matches
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from tests.support.folders import write
from tests.support.projects import HOOKS, hook, hooks

CLEAN = json.dumps(
    json.loads(hooks(PreToolUse=hook("echo café", "Bash|Edit", timeout=5))),
    indent=2,
    ensure_ascii=False,
)
ENTRY = '{"matcher": "Bash|Edit", "command": "echo café", "timeout": 5}'
FILE_VARIANTS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "comments": f'// Ours\n{CLEAN[:-1]}, /* and */ "description": "Guards",}}',
    "snake case": CLEAN.replace("PreToolUse", "pre_tool_use"),
    "letter case": CLEAN.replace("matcher", "Matcher").replace('"command"', '"COMMAND"'),
    "text for a number": CLEAN.replace("5", '" 5 "'),
    "spaced names": CLEAN.replace("Bash|Edit", " Bash, Edit "),
    "bare": f'{{"PreToolUse": {ENTRY}}}',
}


@pytest.fixture
def read(workspace, home):
    def read(text, name=HOOKS, denied=()):
        write(workspace, {name: text} if text else {})
        reader = InstructionFileReader(
            workspace, home, CheckpointPathFilter(denied, str(workspace))
        )
        return find_hooks(reader, [], ConversationCreatedPayload(workspace=str(workspace)))

    return read


@pytest.mark.parametrize("text", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_the_file_is_parsed_the_same_however_it_is_saved(read, text):
    [found], warnings = read(CLEAN)
    assert (found.command, found.seconds, warnings) == ("echo café", 5, [])
    assert read(text) == ([found], [])


def test_the_file_name_is_case_insensitive(read):
    assert read(CLEAN, ".OpenHands/Hooks.JSON")[0][0].command == "echo café"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN[:40], "line 4: this is not JSON"),
        ("\n", "it is empty"),
        ("[]", "write it as"),
        ('{"hook": {"Stop": []}}', "write it as"),
        ('{"Stop": [], "stop": ["true"]}', "stop is given twice"),
        (hooks(PreToolCall="true"), "Write PreToolUse"),
        (hooks(PreToolUse={"matcher": "Bash", "hoks": []}), "has no command"),
        (hooks(Stop=hook("true", type="prompt")), "only commands can be run"),
        (hooks(Stop=hook("true", timeout="soon")), "the timeout soon must be in seconds"),
        (hooks(PreToolUse=hook("true", "Bash(")), "no regular expression"),
        (hooks(PreToolUse=hook("true", "^(?!Read)")), "looks ahead"),
        (hooks(PreToolUse=hook("true", "Bash(git push:*)")), "must name a tool"),
        (hooks(Stop=["true"] * (limits.HOOKS + 1)), "over 100 hooks"),
        ("[" * 100_000, "nested"),
        (" " * (limits.GUIDE_BYTES + 1), "over 128 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_hook_that_could_be_a_guard_is_never_skipped(read, text, cause):
    with pytest.raises(InvalidHooksError, match=cause):
        read(text)


def test_an_unreadable_hooks_file_is_never_skipped(read, workspace, tmp_path):
    with pytest.raises(InvalidHooksError, match="may not read"):
        read(CLEAN, denied=(".openhands",))
    (workspace / HOOKS).rename(tmp_path / "away")
    (workspace / HOOKS).symlink_to(tmp_path / "away")
    with pytest.raises(InvalidHooksError, match="leads out of the workspace"):
        read(None)


def test_an_invalid_hook_that_is_not_a_guard_is_skipped_with_a_warning(read):
    after = [hook("a", type="prompt"), hook("b", "WebFetch"), hook("c", once=True)]
    found, warnings = read(hooks(Notification="a", PostToolUseFailure="a", PostToolUse=after))
    assert ([each.command for each in found], len(warnings)) == (["b", "c"], 5)


EDITS = dict.fromkeys(("str_replace", "insert", "undo_edit"), "Edit")


@pytest.mark.parametrize(
    ("matcher", "names"),
    [
        ("terminal", {"terminal": "terminal", "python": "terminal"}),
        ("execute_bash", {"terminal": "execute_bash", "python": "execute_bash"}),
        ("BASH", {"terminal": "Bash", "python": "Bash"}),
        ("/^(Grep|Task)$/", {"grep": "Grep", "delegate": "Task"}),
        ("Read", {"view": "Read", READS: "Read"}),
        ("Edit|Write", EDITS | {"create": "Write", WRITES: "Write"}),
    ],
)
def test_a_hook_sees_tools_under_the_names_in_its_matcher(read, matcher, names):
    [found], _ = read(hooks(PreToolUse=hook("true", matcher)))
    assert {kind.rpartition(".")[2]: name for kind, name in found.names.items()} == names


def test_any_matcher_is_evaluated_quickly(read):
    [found], _ = read(hooks(PreToolUse=hook("true", "mcp__(a*)*b")))
    assert [matches(found.matcher, "mcp__" + "a" * 59 + end) for end in "bc"] == [True, False]


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ('"$CLAUDE_PROJECT_DIR"/.claude/hooks/a.sh >>log.txt', [".claude/hooks/a.sh"]),
        ("cat notes.md | A=b python3 -u ${OPENHANDS_PROJECT_DIR}/a.py x.txt", ["a.py"]),
        ("bash -c './a && uv run tools/b.py'", ["a", "tools/b.py"]),
        (".venv/bin/python guard.py; node_modules/.bin/lint; /bin/true", ["guard.py"]),
        ("sh guard; ruff check src/a.py", ["guard"]),
    ],
)
def test_a_guards_scripts_are_pinned_but_its_data_files_are_not(read, workspace, command, files):
    write(workspace, {"guard": ""})
    assert list(read(hooks(Stop=command))[0][0].files) == files


WORDS = st.sampled_from(["hooks", "PreToolUse", "Stop", "matcher", "command", "args", "timeout"])
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
)


@given(st.dictionaries(WORDS, JSON))
def test_any_json_gives_hooks_or_an_error_message(top):
    try:
        assert all(each.command for each in read_hooks(top, "file")[0])
    except ConfigFileError as fault:
        assert str(fault)  # noqa: PT017
