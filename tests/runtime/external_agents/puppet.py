"""An external agent that runs in a sandbox and does what each line of its prompt says."""

import asyncio
import os
import subprocess

import acp
from acp.schema import (
    AgentMessageChunk,
    PermissionOption,
    ToolCallProgress,
    ToolCallStart,
    ToolCallUpdate,
)

OPTIONS = [
    PermissionOption(option_id=k, name=k, kind=k)
    for k in ("allow_always", "allow_once", "reject_once")
]


class ScriptedExternalAgent:
    def on_connect(self, client):
        self.client, self.calls, self.cancelled = client, 0, asyncio.Event()

    async def initialize(self, **_):
        return acp.InitializeResponse(protocol_version=acp.PROTOCOL_VERSION)

    async def new_session(self, **_):
        return acp.NewSessionResponse(session_id="s")

    async def cancel(self, **_):
        self.cancelled.set()

    async def prompt(self, prompt, **_):
        self.cancelled.clear()
        if "started anew" in prompt[0].text:
            await self.say(f"I was told: {prompt[0].text}")
            return acp.PromptResponse(stop_reason="end_turn")
        for verb, _, rest in (line.partition(" ") for line in prompt[0].text.splitlines()):
            if verb == "die":
                os._exit(1)
            elif verb == "wait":
                open("begun", "w").close()
                await self.cancelled.wait()
            elif verb == "nameless":
                await self.run(rest, asks=True, id="")
            elif verb == "both":
                await asyncio.gather(*(self.run(each, asks=True) for each in rest.split(",")))
            elif verb == "crowd":
                asked = [asyncio.create_task(self.run(each, asks=True)) for each in rest.split(",")]
                await asked[-1]
                open("answered", "w").close()
                await self.cancelled.wait()
            elif verb == "defy":
                await self.run(rest, asks=True, obeys=False)
            elif verb == "begin":
                begun = ToolCallStart(tool_call_id="open", title=rest, kind="execute")
                await self.client.session_update("s", begun)
            elif verb in ("ask", "do"):
                await self.run(rest, asks=verb == "ask")
            else:
                await self.say(rest)
            if self.cancelled.is_set():
                return acp.PromptResponse(stop_reason="cancelled")
        return acp.PromptResponse(stop_reason="end_turn")

    async def say(self, text):
        await self.client.session_update(
            "s", AgentMessageChunk(content={"type": "text", "text": text})
        )

    async def run(self, command, asks, id=None, obeys=True):
        self.calls += 1
        id, given = f"call{self.calls}" if id is None else id, {"command": command}
        await self.client.session_update(
            "s", ToolCallStart(tool_call_id=id, title="Run", kind="execute", raw_input=given)
        )
        if asks:
            answer = await self.client.request_permission(
                "s", ToolCallUpdate(tool_call_id=id), OPTIONS
            )
            if (choice := getattr(answer.outcome, "option_id", "cancelled")) != "allow_once":
                await self.say(f"[{choice}]")
                if obeys:
                    return
        said = subprocess.run(command, shell=True, capture_output=True, text=True).stdout
        await self.client.session_update(
            "s", ToolCallProgress(tool_call_id=id, status="completed", raw_output=said)
        )


asyncio.run(acp.run_agent(ScriptedExternalAgent()))
