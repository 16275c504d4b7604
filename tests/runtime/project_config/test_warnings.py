"""Anything in a user's file that is misread or dropped gives a warning."""

import json

import pytest

from handrail_runtime.project_config import InstructionFileReader, load_project_config
from handrail_runtime.project_config.plugins import UnpackedPlugin
from handrail_schemas import limits
from handrail_schemas.events.payloads import ConversationCreatedPayload
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.masking.masker import SecretMasker
from tests.support.folders import write


@pytest.fixture
def read(workspace, home, tmp_path):
    def read(files, plugin=None):
        write(workspace, files)
        plugins = {}
        if plugin:
            write(tmp_path / "kit", plugin)
            plugins["kit"] = UnpackedPlugin(tmp_path / "kit", "/kit", "kit")
        settings = ConversationCreatedPayload(workspace=str(workspace), guidance=True, hooks=True)
        reader = InstructionFileReader(workspace, home, CheckpointPathFilter((), str(workspace)))
        return load_project_config(reader, None, SecretMasker(), settings, plugins)

    return read


@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize(
    "name", ["AGENTS.md", "web/CLAUDE.md", ".claude/skills/a/SKILL.md", ".claude/agents/a.md"]
)
def test_an_invalid_byte_is_reported_by_line_and_garbles_nothing_else(read, name, bom):
    found = read({name: bom + "Déjà vu 日本語\r\n".encode() + b"bad \xff byte\n" + "Zoë".encode()})
    (text,) = [g.text for g in found.guides] + [a.prompt for a in found.agents if a.source]
    assert text == "Déjà vu 日本語\nbad ÿ byte\nZoë"
    (warning,) = found.warnings
    assert warning.startswith(f"{name}, line 2: a byte here is not valid")


def test_a_file_in_another_encoding_gives_a_warning(read):
    found = read({"AGENTS.md": "# Rules\n使用中文".encode("gbk")}, {"commands/a.md": b"\xff!"})
    assert [each.partition(":")[0] for each in found.warnings] == [
        "AGENTS.md, line 2",
        "/kit/commands/a.md, line 1",
    ]


def mcp(top=None, **entry):
    return json.dumps({"mcpServers": {"s": {"command": "x"} | entry}} | (top or {}))


STOP = {"hooks": {"SubagentStop": [{"matcher": "review", "hooks": [{"command": "true"}]}]}}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (".mcp.json", mcp(autoApprove=["a"], envFile=".env"), "ignored: autoApprove, envFile"),
        (".mcp.json", mcp(headers={"A": "b"}), "ignored: headers"),
        (".mcp.json", mcp({"servers": {"t": {"command": "y"}}}), "ignored: servers"),
        (".mcp.json", mcp(excludeTools={"a": True}), "not loaded: excludetools must be a list"),
        (".mcp.json", mcp(excludeTools=["a"], exclude_tools=["b"]), "is given twice"),
        (".claude/skills/a/SKILL.md", "---\nallowed-tools: Read\n---\nA", "ignored: allowed-tools"),
        (".claude/agents/a.md", "---\nmaxTurns: 3\nhooks: x\n---\nA", "ignored: maxTurns, hooks"),
        (".claude/agents/a.md", "---\npermissionMode: dontAsk\n---\nA", "mode dontask"),
        (".claude/agents/a.md", "---\ntools: Read\nallowed-tools: Grep\n---\nA", "allowed-tools"),
        (".openhands/hooks.json", json.dumps(STOP), "matcher of a SubagentStop hook is ignored"),
    ],
    ids=range(10),
)
def test_a_key_that_has_no_effect_gives_a_warning(read, name, text, cause):
    (warning,) = read({name: text}).warnings
    assert warning.startswith(name)
    assert cause in warning


def test_plugin_keys_that_have_no_effect_give_warnings(read):
    manifest = json.dumps({"name": "kit", "author": "a", "lspServers": "./lsp.json"})
    found = read({}, {"plugin.json": manifest, "commands/a.md": "---\nmodel: x\n---\nA"})
    assert found.warnings == [
        "/kit/plugin.json: not supported, and ignored: lspServers.",
        "/kit/commands/a.md, line 2: not supported, and ignored: model.",
    ]


@pytest.mark.parametrize("name", ["AGENTS.md", ".mcp.json", ".claude/agents/a.md"])
def test_a_huge_file_is_not_read(read, workspace, name):
    write(workspace, {name: "x"})
    with (workspace / name).open("wb") as file:
        file.truncate(3000 * limits.MIB)
    assert read({}).warnings == [f"{name}: not loaded: it is over 128 KiB."]


MADE_UP = "Zk3q9XvB7mT2pL8wR4nY6cJ1"


@pytest.mark.parametrize(
    "entry",
    [
        {"args": ["--api-key", MADE_UP]},
        {"args": [f"--token={MADE_UP}"]},
        {"args": [f"postgres://app:{MADE_UP}@db.test/app"]},
        {"env": {"PAY_KEY": MADE_UP}},
        {"command": "", "url": f"https://mcp.test/?api_key={MADE_UP}"},
    ],
    ids=range(5),
)
def test_a_credential_in_a_servers_entry_stays_off_the_log(read, entry):
    found = read({}, {".mcp.json": mcp(**entry)})
    assert (found.servers, MADE_UP in found.model_dump_json()) == ([], False)
    assert "--secret NAME" in found.warnings[0]
