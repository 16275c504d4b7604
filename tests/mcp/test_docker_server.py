"""Tests of a stdio MCP server in a Docker sandbox."""

from tests.mcp.test_stdio import ECHOED, odd_call
from tests.support.sandboxes import on_sandboxes


@on_sandboxes("docker:python")
async def test_a_server_runs_in_the_container_and_is_started_again(talk, odd, kind, use_sandbox):
    talk.servers(odd=odd | {"command": "python3"}, asleep={"command": "sleep 600"})
    where, died, echoed = await talk(
        odd_call("sh", "ls /.dockerenv"), odd_call("die"), odd_call("echo")
    )
    assert where == "/.dockerenv"
    assert "ended before it answered" in died
    assert echoed.startswith(ECHOED)
    assert "asleep does nothing" in talk.notes
