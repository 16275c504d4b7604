"""Tests of a stdio MCP server in a Docker sandbox."""

from tests.mcp.test_stdio import ECHOED, stub_call
from tests.support.sandboxes import on_sandboxes


@on_sandboxes("docker:python")
async def test_a_server_runs_in_the_container_and_is_started_again(
    scripted_run, stub_server, kind, use_sandbox
):
    scripted_run.write_servers(
        odd=stub_server | {"command": "python3"}, asleep={"command": "sleep 600"}
    )
    where, died, echoed = await scripted_run(
        stub_call("sh", "ls /.dockerenv"), stub_call("die"), stub_call("echo")
    )
    assert where == "/.dockerenv"
    assert "ended before it answered" in died
    assert echoed.startswith(ECHOED)
    assert "asleep does nothing" in scripted_run.notes
