"""Tests of loading project instructions, skills and agent types."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, strategies as st

from handrail_runtime.project_config import InstructionFileReader, built_in, load_project_config
from handrail_runtime.project_config.syntax.front_matter import ConfigFileError, read_page
from handrail_schemas import limits
from handrail_schemas.policy.patterns import covers
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.masking.masker import SecretMasker
from tests.support.bus import wait_until_idle
from tests.support.folders import write
from tests.support.services import FINISH, run_services, scripted_conversation, sh, tool_results

SKILL = ".agents/skills/tidy/SKILL.md"
TIDY = """---
name: tidy
description: Use when: imports are messy, café #12
triggers:
  - on
  - 3.10
paths: **/*.py
---
Sort them.
"""


def page(head, body="Text."):
    return f"---\n{head}\n---\n{body}\n"


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def by_name(items):
    return {item.name: item for item in items}


@pytest.fixture
def user_config_home(tmp_path):
    (tmp_path / "own").mkdir()
    return tmp_path / "own"


@pytest.fixture
def read(workspace, user_config_home):
    def read(files=(), denied=(), secrets=()):
        write(workspace, dict(files))
        screen = CheckpointPathFilter(tuple(denied), str(workspace), SecretMasker(secrets))
        return load_project_config(
            InstructionFileReader(workspace, workspace / ".data", screen),
            user_config_home,
            screen.masker,
        )

    return read


@pytest.fixture
def run(log, workspace):
    async def run(*commands, **flags):
        script = [*map(sh, commands), FINISH]
        async with (
            run_services(log, **flags),
            scripted_conversation(log, workspace, script, confirm="never", guidance=True) as (
                id,
                model,
            ),
        ):
            state = await wait_until_idle(log, id)
        assert state.failure is None
        return state.guidance, tool_results(model)

    return run


def test_an_empty_workspace_has_the_built_in_types(read):
    found = read()
    assert (found.guides, found.warnings, found.agents) == ([], [], built_in())
    kinds = {each.name: (each.read_only, each.tools is None) for each in found.agents}
    assert kinds == {"general": (False, True), "explore": (True, False), "review": (True, False)}


def test_the_built_in_types_load_no_yaml_parser():
    code = "import sys, handrail_runtime.project_config as g; g.built_in()"
    code += "; print('yaml' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_each_known_instruction_file_is_always_included(read):
    names = ["Agents.MD", "claude.md", "GEMINI.md", ".claude/CLAUDE.md", ".cursorrules"]
    found = read({name: f"---\nRule of {name}\n" for name in names})
    told = [(each.source, each.text, each.always) for each in found.guides]
    assert told == [(name, f"---\nRule of {name}", True) for name in names]


@pytest.mark.parametrize(
    "duplicate", ["Rule.\r\n\r\n", "@AGENTS.md\n", "@./AGENTS.md", "AGENTS.md", None]
)
def test_duplicate_instructions_are_included_once(read, workspace, duplicate):
    for folder, rule in (("", "Rule."), ("lib/", "Other.")):
        write(workspace, {f"{folder}AGENTS.md": rule})
        if duplicate:
            write(workspace, {f"{folder}CLAUDE.md": duplicate.replace("Rule.", rule)})
        else:
            link(workspace / f"{folder}CLAUDE.md", "AGENTS.md")
    found = read({"a/AGENTS.md": "Rule.", "z/AGENTS.md": "Other."})
    told = [(each.source, each.paths) for each in found.guides]
    assert told == [("AGENTS.md", []), ("lib/AGENTS.md", ["lib/**", "z/**"])]
    assert found.warnings == []


@pytest.mark.parametrize("folder", ["lib", "app/[id]", "~old", "a b/*"])
def test_nested_instructions_apply_only_to_their_folder(read, folder):
    skipped = {f"{name}/x/AGENTS.md": name for name in ("node_modules", ".git", "go/vendor")}
    (guide,) = read({f"{folder}/agents.md": "Rule."} | skipped).guides
    paths = [f"{folder}/x/y.py", f"other/{folder}/y.py", "app/i/y.py", "a b/c/y.py", "y.py"]
    assert [covers(*guide.paths, f"/w/{path}", "/w") for path in paths] == [True] + [False] * 4
    assert (guide.always, guide.listed) == (False, False)


@pytest.mark.parametrize("limit", ["GUIDE_SEARCH_PATHS", "GUIDE_SEARCH_SECONDS"])
def test_the_search_for_instruction_files_is_limited(read, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 0)
    found = read({"AGENTS.md": "Top.", "a/AGENTS.md": "Below."})
    assert [each.text for each in found.guides] == ["Top."]
    assert "too large to search" in found.warnings[0]


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        (".agents/skills/a/SKILL.md", page("description: d"), ("a", False, True)),
        (".Claude/Skills/group/a/skill.MD", "# Title\nText.", ("a", False, True)),
        (".claude/skills/a/SKILL.md", page("disable-model-invocation: Yes"), ("a", False, False)),
        (".openhands/skills/a.md", "Text.", ("a", True, False)),
        (".openhands/skills/a.md", page("name: b\ntriggers: []"), ("b", True, False)),
        (".openhands/skills/a.md", page("description: d"), ("a", False, True)),
        (".openhands/skills/a.md", page("paths: src"), ("a", False, False)),
        (".openhands/microagents/k/a.md", page("triggers: x"), ("a", False, False)),
        (".openhands/microagents/repo.md", page("description: d"), ("repo", True, False)),
    ],
)
def test_a_skills_location_and_front_matter_decide_when_it_is_loaded(read, path, text, expected):
    found = read({path: text, ".agents/skills/README.md": "About.", ".agents/skills/._a.md": "\0"})
    assert [(each.name, each.always, each.listed) for each in found.guides] == [expected]
    assert (found.guides[0].source, found.warnings) == (path, [])


SKILL_VARIANTS = {
    "bom and crlf": TIDY.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": TIDY.encode("utf-16"),
    "cp1252": TIDY.encode("cp1252"),
    "blank lines first": "\n \n" + TIDY,
    "spaces at the ends": TIDY.replace("\n", "  \n"),
    "tabs": TIDY.replace("  - ", "\t-\t").replace("name: ", "name:\t"),
    "letter case": TIDY.replace("triggers", "Triggers").replace("paths", "PATHS"),
    "no space": TIDY.replace("paths: ", "paths:").replace("- on", "-on"),
    "flush list": TIDY.replace("  - ", "- "),
    "commas": TIDY.replace("\n  - on\n  - 3.10", " on, 3.10"),
    "quoted commas": TIDY.replace("\n  - on\n  - 3.10", ' "on, 3.10"'),
    "brackets": TIDY.replace("\n  - on\n  - 3.10", " [on,\n '3.10',\n] # two"),
    "bare pattern in a list": TIDY.replace(" **/*.py", "\n  - **/*.py  # all"),
    "bare pattern in brackets": TIDY.replace("**/*.py", "[**/*.py]"),
    "backslashes": TIDY.replace("**/*.py", "**\\*.py"),
    "quotes": TIDY.replace("Use", '"Use').replace("é #12", '\\u00e9 #12" # why'),
    "folded": TIDY.replace("Use when:", ">-\n  Use when:\n "),
    "wrapped": TIDY.replace("messy,", "messy,\n  "),
    "comments": TIDY.replace("name: tidy", "# a\nname: tidy # b").replace("  - on", "# c\n  - on"),
    "others' fields": TIDY.replace("name:", "argument-hint: [a] [b]\nmetadata:\n  name: x\nname:"),
    "indented": "".join(f"  {row}\n" for row in TIDY.splitlines()),
}


@pytest.mark.parametrize("variant", SKILL_VARIANTS)
def test_a_skill_reads_the_same_however_it_is_typed(read, variant):
    found = read(
        {SKILL: SKILL_VARIANTS[variant], ".agents/skills/tidy/references/more.md": "Bundled."}
    )
    (guide,) = found.guides
    assert (guide.name, guide.text) == ("tidy", "Sort them.")
    assert [each.partition(":")[0] for each in found.warnings] == (
        [f"{SKILL}, line 3"] if variant == "cp1252" else []
    )
    assert guide.description == "Use when: imports are messy, café #12"
    assert (guide.triggers, guide.paths) == (["on", "3.10"], ["**/*.py"])


def test_skill_path_patterns_use_the_policy_syntax(read):
    found = read({SKILL: page("paths: *.{ts,tsx}, /db/, !x")})
    paths = ["a/b.ts", "b.tsx", "db/x", "a/db/x", "x"]
    hit = [p for p in paths if any(covers(each, f"/w/{p}", "/w") for each in found.guides[0].paths)]
    assert hit == paths[:3]
    assert found.warnings == [f"{SKILL}, line 2: !x is passed over, as a pattern cannot exclude."]


BROKEN = [
    ("\n---\nname: a\nText.", ", line 2: not loaded: the front matter is not closed"),
    (page("name: a\ntriggers: [a, b"), ", line 3: not loaded: the list of triggers is not closed"),
    (page('description: "open'), ", line 2: not loaded: description cannot be read"),
    (page("name: a\nstray words"), ", line 3: not loaded: write `name: value`"),
    (page("name: a\nName: b"), ", line 3: not loaded: name is given twice"),
    (page("a: &a [x, x]\ntriggers: *a"), ", line 3: not loaded: triggers has a YAML anchor"),
    (page("triggers:\n  words: a"), ", line 2: not loaded: triggers must be a list"),
    (page("disable_model_invocation: maybe"), ", line 2: not loaded: disable-model-invocation"),
    (page("paths: " + "{a,b}" * 30), ", line 2: not loaded: The pattern has too many"),
    (page("name: " + "n" * 201), ", line 2: not loaded: name is over 200"),
    (page("name: good"), ", line 2: not loaded: .agents/skills/a.md has the name good too"),
    ("", ": not loaded: it is empty"),
    (b"PK\3\4\0\0", ": not loaded: it is not text"),
    ("x" * (limits.GUIDE_BYTES + 1), ": not loaded: it is over 128 KiB"),
]


@pytest.mark.parametrize(("text", "cause"), BROKEN, ids=[cause for _, cause in BROKEN])
def test_a_broken_file_is_reported_and_the_others_still_load(read, text, cause):
    found = read({SKILL: text, ".agents/skills/a.md": page("name: good")})
    assert [each.name for each in found.guides] == ["good"]
    assert [each[: len(SKILL + cause)] for each in found.warnings] == [SKILL + cause]


def test_a_misspelt_field_is_pointed_out(read):
    (warning,) = read({SKILL: page("trigger: a")}).warnings
    assert warning == f"{SKILL}, line 2: trigger is passed over. Write triggers."


PIECES = [*"\n\t \"'[]{}|>#&*!-,:\\\x85\x07é", "\na:", "\n  ", "\\U99999999", "\\ud800", "x"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_value_is_read_as_text_or_gives_a_clear_error(value):
    with suppress(ConfigFileError):
        found = read_page(page(f"a: {value}"))
        assert all(isinstance(each, str) for each in [found.text("a"), *(found.items("a") or [])])


@pytest.mark.parametrize(
    ("head", "tools", "read_only", "warned"),
    [
        ("tools:", None, False, ""),
        ("tools: '*'", None, False, ""),
        ("tools: []", [], False, ""),
        ("tools: Read, Grep, Glob", ["file_editor", "grep", "glob"], True, ""),
        ("tools: Read Edit Write", ["file_editor"], False, ""),
        ("tools: [Read, Bash]", ["file_editor", "terminal"], False, ""),
        ("tools:\n- FileEditorTool\n- execute_bash", ["file_editor", "terminal"], False, ""),
        ("tools: Task, TodoWrite", ["delegate", "task_tracker", "take_changes"], False, ""),
        ("tools: grep, WebFetch", ["grep"], False, "line 2: there is no tool WebFetch"),
        ("tools: Read, Bash(git diff:*)", ["file_editor"], True, "Bash(git diff:*) is left out"),
        ("tools: Read Write Bash\ndisallowedTools: Write", ["file_editor", "terminal"], True, ""),
        ("tools: grep python Bash\ndisallowedTools: Bash", ["grep"], False, ""),
        ("tools: Read, python", ["file_editor", "python"], False, ""),
        ("permissionMode: plan", None, True, ""),
    ],
)
def test_an_agent_types_tool_names_are_mapped_to_handrails_tools(
    read, head, tools, read_only, warned
):
    found = read({".claude/agents/mine.md": page(head)})
    mine = by_name(found.agents)["mine"]
    assert (mine.tools, mine.read_only, mine.prompt) == (tools, read_only, "Text.")
    assert [warned in each for each in found.warnings] == [True] * bool(warned)


def test_the_project_overrides_home_and_both_override_the_built_in_types(read, user_config_home):
    review = ".openhands/agents/review.md"
    write(
        user_config_home,
        {SKILL: "Home.", ".claude/skills/b.md": "Home too.", review: page("model: x")},
    )
    write(
        user_config_home,
        {".agents/agents/explore.md": page("model: fast"), "AGENTS.md": "Not read."},
    )
    found = read({SKILL: "Project.", review: page("model: Inherit")})
    sources = [SKILL, str(user_config_home / ".claude/skills/b.md")]
    assert ([each.source for each in found.guides], found.warnings) == (sources, [])
    assert {each.name: (each.source, each.model) for each in found.agents} == {
        "explore": (str(user_config_home / ".agents/agents/explore.md"), "fast"),
        "general": ("", None),
        "review": (review, None),
    }


def test_a_skills_folder_that_is_linked_twice_or_to_itself_loads_once(read, workspace):
    link(workspace / ".claude/skills", "../.agents/skills")
    link(workspace / ".agents/skills/again", ".")
    found = read({SKILL: TIDY})
    assert ([each.source for each in found.guides], found.warnings) == ([SKILL], [])


@pytest.mark.parametrize(
    ("path", "target", "cause"),
    [
        ("AGENTS.md", "../outside/SKILL.md", "leads out of the workspace"),
        ("a/AGENTS.md", "../../outside/SKILL.md", "leads out of the workspace"),
        (".agents/skills/a", "../../../outside", "leads out of the workspace"),
        (".claude", "../outside", "leads out of the workspace"),
        ("AGENTS.md", "vault/key", "may not read"),
        ("AGENTS.md", "settings/real", "may not read"),
        ("AGENTS.md", ".data/key", "may not read"),
        (".agents/skills/a", "../../vault", "may not read"),
        ("AGENTS.md", "pipe", "not a regular file"),
        ("AGENTS.md", "AGENTS.md", "too many levels"),
        (".agents/skills/a", "gone", "link to nothing"),
    ],
)
def test_a_workspaces_link_leads_only_to_what_the_agent_may_read(
    read, workspace, path, target, cause
):
    write(workspace.parent, {"outside/SKILL.md": "private", "outside/skills/a.md": "private"})
    private = ["vault/key", "vault/SKILL.md", "vault/AGENTS.md", "settings/real", ".data/key"]
    os.mkfifo(workspace / "pipe")
    link(workspace / ".env", "settings/real")
    link(workspace / path, target)
    found = read(dict.fromkeys([*private, "GEMINI.md"], "private"), ["vault", ".env", "GEMINI.md"])
    (warning,) = found.warnings
    assert (found.guides, warning.startswith(path), cause in warning) == ([], True, True)


def test_a_link_reached_from_home_leads_only_to_what_the_agent_may_read(
    read, workspace, user_config_home, tmp_path
):
    write(tmp_path, {"key": "private", "own/.claude/skills/denied/SKILL.md": "private"})
    link(user_config_home / ".agents/skills/a", workspace / "a")
    link(workspace / "a/SKILL.md", tmp_path / "key")
    found = read(denied=[f"{user_config_home}/.claude"])
    assert (found.guides, ["leads out" in each for each in found.warnings]) == ([], [True])


def test_secrets_and_ill_formed_names_do_not_reach_the_event(read):
    value = "made-up-value"
    files = {"AGENTS.md": f"Use {value}.", f"{value}/AGENTS.md": "A.", "caf\udce9/AGENTS.md": "B."}
    files[SKILL] = page('description: "\\x6dade-up-value \\ud800"')
    files[f".agents/agents/{value}.md"] = "---"
    found = read(files, secrets=[("TOKEN", value)])
    assert (len(found.guides), len(found.warnings)) == (4, 1)
    assert "made-up" not in found.model_dump_json()
    assert found.guides[0].text == "Use <secret:TOKEN>."


@pytest.mark.parametrize(
    ("count", "description", "body"),
    [(1100, "d", "b"), (40, "d", "b" * 120_000), (250, "語" * 990, "語" * 990)],
    ids=["many", "long", "too long inline"],
)
async def test_the_guidance_event_can_be_stored_however_large_the_files_are(
    run, workspace, count, description, body
):
    text = page(f"description: {description}", body)
    write(workspace, {f".agents/skills/{n:04}.md": text for n in range(count)} | {"AGENTS.md": "A"})
    found, _ = await run()
    kept = len(found.guides) - 1
    assert (found.guides[0].text, found.guides[-1].text, 30 < kept < count) == ("A", body, True)
    assert found.warnings[0].startswith(f".agents/skills/{kept:04}.md: not loaded, nor ")


async def test_the_sandbox_has_a_home_skills_files_and_nothing_else_from_home(
    run, user_config_home, home
):
    names = ["own/.claude/skills/plain", "own/dots/whole", "own/dots/each"]
    for name in names:
        write(
            user_config_home.parent / name,
            {"SKILL.md": "Text.", "scripts/go": name, "keys/k": "private"},
        )
    write(user_config_home, {".claude/token": "private", "dots/other": "private"})
    denied = f"['{user_config_home}/dots/*/keys', '{user_config_home}/.*/*/*/keys']"
    write(home, {"policy.toml": f"[[deny]]\npath = {denied}"})
    skills = user_config_home / ".claude/skills"
    link(skills / "whole", "../../dots/whole")
    link(skills / "each/SKILL.md", "../../../dots/each/SKILL.md")
    link(skills / "each/scripts/go", user_config_home / "dots/each/scripts/go")
    link(skills / "each/stray", user_config_home / "dots/other")
    link(skills / "plain/stray", user_config_home / ".claude/token")
    folders = [skills / "each", skills / "plain", user_config_home / "dots/whole"]
    places = " ".join(map(str, folders))
    found, (shown, searched) = await run(
        f"for at in {places}; do cat $at/SKILL.md $at/scripts/go; touch $at/new; done",
        f"grep -Rs private {user_config_home}; echo searched",
        guidance_home=user_config_home,
    )
    assert [each.source for each in found.guides] == [f"{each}/SKILL.md" for each in folders]
    assert [f"Text.{name}" in shown for name in names] == [True] * 3
    assert shown.count("Read-only file system") == 3
    assert ("searched" in searched, "private" in searched) == (True, False)


@pytest.mark.parametrize(
    ("together", "home_is_set", "expected"), [(True, False, 1), (False, False, 0), (False, True, 1)]
)
async def test_the_home_folder_is_read_only_when_embedded_or_configured(
    run, user_config_home, monkeypatch, together, home_is_set, expected
):
    write(user_config_home, {SKILL: TIDY})
    monkeypatch.setenv("HOME", str(user_config_home))
    monkeypatch.setenv("HANDRAIL_GUIDANCE_HOME", str(user_config_home) * home_is_set)
    found, _ = await run(together=together, sandbox_idle_seconds=1)
    assert len(found.guides) == expected
