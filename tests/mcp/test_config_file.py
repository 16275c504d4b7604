"""Tests of parsing `.mcp.json`."""

import json

import pytest

from handrail_runtime.project_config import InstructionFileReader, load_project_config
from handrail_runtime.project_config.mcp_servers import read_servers
from handrail_schemas import limits
from handrail_schemas.events.payloads import McpServerDefinition
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.masking.masker import SecretMasker
from tests.support.docs import examples

GIT = {
    "command": "git-server",
    "args": ["--in", "café folder"],
    "env": {"PORT": "80"},
    "timeout": 30,
}
WEB = {"url": "https://example.com/mcp", "headers": {"Authorization": "Bearer ${TOKEN}"}}
PLAIN = json.dumps({"mcpServers": {"git": GIT, "web": WEB}}, indent=2, ensure_ascii=False)
FILE_VARIANTS = {
    "crlf": PLAIN.replace("\n", "\r\n").encode(),
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "windows-1252": PLAIN.encode("cp1252"),
    "no wrapper": json.dumps({"$schema": "x", "git": GIT, "web": WEB}).encode(),
    "an editor's": PLAIN.replace('"mcpServers"', '"inputs": [], "servers"')
    .replace("${TOKEN}", "${env:TOKEN}")
    .replace('"url"', '"type": "streamable-http", "url"')
    .encode(),
    "comments and commas": PLAIN.replace("30", "30, // half a minute\n /* } */").encode(),
    "letter case": PLAIN.replace("mcpS", "MCP_s").replace("command", "Command").encode(),
    "numbers": PLAIN.replace('"80"', "80").replace("30", '"30000"').encode(),
    "one line": json.dumps(
        {"git": {"command": "git-server --in 'café folder'", "env": {"PORT": 80}, "timeout": 30}}
        | {"web": WEB, "off": GIT | {"disabled": True}}
    ).encode(),
    "pasted": PLAIN.replace("Bearer ", "Bearer\xa0").encode(),
}


@pytest.fixture
def read(workspace, home, user_config_home):
    def read(secrets=(), folder=user_config_home):
        screen = CheckpointPathFilter((), str(workspace), masker := SecretMasker(secrets))
        return load_project_config(InstructionFileReader(workspace, home, screen), folder, masker)

    return read


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_the_file_is_parsed_the_same_however_it_is_saved(read, workspace, variant):
    (workspace / ".mcp.json").write_bytes(FILE_VARIANTS[variant])
    servers = [
        McpServerDefinition(name=n, source=".mcp.json", **e)
        for n, e in (("git", GIT), ("web", WEB))
    ]
    assert (found := read()).servers == servers
    assert ["not valid" in each for each in found.warnings] == (
        [True] if variant == "windows-1252" else []
    )


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("text", "must be an object"),
        ({}, "either a command or a url"),
        (GIT | WEB, "either a command or a url"),
        (WEB | {"type": "sse"}, "its type is sse"),
        ({"url": "file:///etc/passwd"}, "must start with http"),
        ({"url": "https://me:password@example.com"}, "holds a password"),
        (WEB | {"headers": {"Authorization": "Bearer made-up-token"}}, "would be on the log"),
        (GIT | {"env": {"A; B": "1"}}, "cannot be a name"),
        (GIT | {"args": [["nested"]]}, "not text"),
        (GIT | {"args": ["x" * 9000]}, "over 8,000 characters"),
        (GIT | {"timeout": float("nan")}, "number of seconds"),
        ({"command": "a 'b"}, "not closed"),
    ],
)
def test_an_unusable_server_is_reported_and_the_others_still_load(entry, cause):
    servers, [warning] = read_servers(json.dumps({"bad": entry, "git": GIT}), "file")
    assert [server.name for server in servers] == ["git"]
    assert warning.startswith("file: the server bad is not loaded")
    assert cause in warning
    assert "made-up" not in warning


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"a": {\n"command" "x"}}', "line 3"),
        ('{"a": {"command": "x"}, "a": {"command": "y"}}', "a is given twice"),
        ("[]", "write it as"),
        ("[" * 100_000, "nested"),
    ],
    ids=range(4),
)
def test_a_broken_file_gives_a_warning(text, cause):
    servers, [warning] = read_servers(text, "file")
    assert (servers, cause in warning) == ([], True)


def test_the_users_servers_come_first_and_the_number_of_servers_is_limited(
    read, workspace, user_config_home
):
    (user_config_home / ".MCP.json").write_text(json.dumps({"git": GIT, "web": WEB}))
    many = {f"s{n}": GIT for n in range(limits.MCP_SERVERS - 1)}
    (workspace / ".mcp.json").write_text(json.dumps({"Git": WEB, "web": WEB} | many))
    found = read()
    assert [server.own for server in found.servers] == [True] * 2 + [False] * (len(many) - 1)
    assert ["name too" in found.warnings[0], "too many" in found.warnings[1]] == [True, True]


def test_a_file_that_the_agent_can_write_is_never_trusted_as_the_users_config(
    read, workspace, user_config_home
):
    (workspace / ".mcp.json").write_text(PLAIN)
    (user_config_home / ".mcp.json").symlink_to(workspace / ".mcp.json")
    for found in (read(), read(folder=workspace)):
        assert ([server.own for server in found.servers], found.warnings) == ([False] * 2, [])


def test_a_literal_secret_is_replaced_by_its_name(read, workspace):
    (workspace / ".mcp.json").write_text(PLAIN.replace("${TOKEN}", "made-up-token"))
    assert read([("TOKEN", "made-up-token")]).servers[1].headers == WEB["headers"]


def test_the_example_file_in_the_docs_loads():
    [(_, text)] = examples("text mcp")
    servers, warnings = read_servers(text, "file")
    assert ([server.name for server in servers], warnings) == (["git", "tracker"], [])
