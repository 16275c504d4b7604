"""A tool that `.mcp.json` switches off is neither offered nor run."""

from handrail.testing import call


async def test_tools_that_the_file_switches_off_are_neither_offered_nor_run(
    scripted_run, stub_server, user_config_home
):
    scripted_run.write_servers(
        user_config_home,
        a=stub_server
        | {"excludeTools": ["wipe", "H*", "typo"], "disabledTools": "sh, mcp__a__die"},
        b=stub_server | {"includeTools": ["echo", "wipe"], "exclude_tools": ["wipe"]},
        c=stub_server | {"includeTools": []},
    )
    results = await scripted_run(
        call("mcp__a__wipe", text="x"), call("mcp__b__wipe"), confirm="never"
    )
    assert set(scripted_run.added_tools) == {
        "mcp__a__echo",
        "mcp__a__give",
        "mcp__a__refuse",
        "mcp__b__echo",
    }
    assert ["there is no tool" in result for result in results] == [True, True]
    assert "names the tool typo, which the MCP server a does not have" in scripted_run.notes
