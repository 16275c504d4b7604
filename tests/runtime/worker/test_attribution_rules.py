"""Tests of the pure rules that derive the author of each change from the evidence."""

import pytest

from handrail_runtime.worker.attribution import commands
from handrail_runtime.worker.attribution.evidence import (
    ActionFileAuthorshipEvidence,
    FileAuthorshipEvidence,
    attribute,
    summarize,
)
from handrail_schemas import limits
from handrail_schemas.events.payloads import CheckpointPayload


@pytest.mark.parametrize(
    ("command", "changed", "named"),
    [
        ("pytest tests/a.py >log 2>&1", "tests/a.py log", "log"),
        ("cat a > b; cp c d && sed -i s/x/y/ e | tee f", "a b c d e f", "b d e f"),
        ("sed s/x/y/ a < b", "a b", ""),
        ("cat > a <<'EOF'\nit's > b\nrm c\nEOF\ntouch d", "a b c d", "a d"),
        ("echo 'x > a' \"rm b\"", "a b", ""),
        ("cd src; echo > a; echo > ../b; echo > /w/c; echo > /tmp/d", "src/a b c d", "src/a b c"),
        ("echo > README", "README docs/README", ""),
        ("mkdir -p a/b", "a a/b a/b/mine", "a a/b"),
        ("git mv old new", "old old/x new new/x other", "old old/x new new/x"),
        ("cp a docs", "docs/a docs/mine", ""),
        ("if true; then rm a; fi; echo 'unclosed", "a", "a"),
    ],
)
def test_a_long_command_is_credited_only_with_the_outputs_that_it_names(command, changed, named):
    action = ActionFileAuthorshipEvidence(commands.shell_outputs(command))
    found = attribute(set(changed.split()), FileAuthorshipEvidence("/w", action=action))
    assert found == {p: "action" if p in named.split() else "unknown" for p in changed.split()}


@pytest.mark.parametrize(
    ("command", "written_paths"),
    [
        ("ls -la; git status && grep -rn '#x' . | head -5", ""),
        ("cat mine; find . -name '*.py' 2>/dev/null", ""),
        ("cat > a <<'EOF'\n# `x`\nEOF", "a"),
        ("sed -i.bak s/x/y/ a", "a a.bak"),
        ("cp a docs/", "docs/a"),
        ("mv a docs", "a a.bak docs/a"),
        *(
            (command, "a a.bak docs/a mine")
            for command in (
                "ruff format",
                "ls; ./generate",
                "ls # first\nblack .",
                'echo "$(make)"',
                "find . -delete",
                "rm *",
                "cp /tmp/a .",
                "echo > $name",
                "git stash",
            )
        ),
    ],
)
def test_a_quick_command_of_standard_tools_is_credited_only_with_what_it_can_write(
    command, written_paths
):
    names = commands.writable_names(command)
    action = ActionFileAuthorshipEvidence(
        commands.shell_outputs(command), writable_names=names, alone=True
    )
    found = attribute({"mine", *written_paths.split()}, FileAuthorshipEvidence("/w", action=action))
    assert found == {"mine": "unknown"} | dict.fromkeys(written_paths.split(), "action")


@pytest.mark.parametrize(
    ("command", "appended"),
    [
        ("echo >> a; npm start >> b &", ["b"]),
        ("echo >> a && npm start &", []),
        ("while :; do date >> a; sleep 1; done & echo >> b", ["a"]),
        ("nohup sh -c 'while :; do date >> a; done' >/dev/null 2>&1 &", ["a"]),
        ("echo >> a 2>&1", []),
    ],
)
def test_only_the_part_of_a_command_that_stays_running_is_a_job(command, appended):
    assert commands.appended_by(" ".join(commands.background_parts(command))) == appended


@pytest.mark.parametrize(("jobs_ran", "other"), [(False, "outside"), (True, "unknown")])
def test_the_editor_is_credited_only_with_its_own_path(jobs_ran, other):
    action = ActionFileAuthorshipEvidence(
        [commands.WrittenPathForChangeAttribution("/w/d/a")], writes_only_outputs=True, alone=True
    )
    found = attribute({"d", "d/a", "d/b"}, FileAuthorshipEvidence("/w", jobs_ran, action=action))
    assert found == {"d": "action", "d/a": "action", "d/b": other}


def test_a_change_just_after_a_quick_command_is_not_attributed_to_it():
    during = {"a": 1, "both": 1, "new": 0}
    action = ActionFileAuthorshipEvidence(
        alone=True, during=during, outside_action={"both", "after", "new/late"}
    )
    paths = {"a", "both", "after", "new", "new/x", "new/late"}
    assert attribute(paths, FileAuthorshipEvidence("/w", action=action)) == {
        **dict.fromkeys(["a", "new", "new/x"], "action"),
        **dict.fromkeys(["both", "new/late"], "unknown"),
        "after": "outside",
    }


def test_per_path_authors_that_do_not_fit_in_an_event_become_unknown(monkeypatch):
    monkeypatch.setattr(limits, "ATTRIBUTION_BYTES", 200)
    found = {f"{n}": "action" if n % 3 else "outside" for n in range(90)}
    usual, exceptions = summarize(found)
    event = CheckpointPayload(
        action_id=None, snapshot=None, changed_by=usual, changed_by_path=exceptions
    )
    assert 0 < len(exceptions) < 20
    assert all(event.who_changed(path) in (who, "unknown") for path, who in found.items())


def test_a_checkpoint_from_the_first_release_has_unknown_authors():
    assert CheckpointPayload(action_id=None, snapshot=None).who_changed("a") == "unknown"
