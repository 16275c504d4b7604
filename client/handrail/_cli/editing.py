"""The `acp` command, which serves an editor over the Agent Client Protocol."""

from typing import Any, cast

from acp import Agent, run_agent

from handrail._acp.agent import Handrail
from handrail._cli.running import at_station
from handrail._settings import load


async def acp(**flags: Any) -> int:
    settings = load(**flags)
    async with at_station(settings) as station:
        # The library answers "method not found" for the methods that `AcpAgent` lacks.
        await run_agent(cast(Agent, Handrail(settings, station, flags)))
    return 0
