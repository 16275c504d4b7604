"""The `acp` command, which serves an editor over the Agent Client Protocol."""

from typing import Any, cast

from acp import Agent, run_agent

from handrail._acp.agent import AcpEditorRequestHandler
from handrail._cli.commands.run import cli_backend
from handrail._settings import load


async def acp(**flags: Any) -> int:
    settings = load(**flags)
    async with cli_backend(settings) as backend:
        # The library answers "method not found" for the methods that `AcpEditorRequestHandler`
        # lacks.
        await run_agent(cast(Agent, AcpEditorRequestHandler(settings, backend, flags)))
    return 0
