"""The ACP connection to an external agent's process."""

import asyncio
import json
from dataclasses import dataclass, field
from typing import Any, Self, cast

from acp import PROTOCOL_VERSION, Client, RequestError, connect_to_agent, schema as acp
from cachetools import FIFOCache

from handrail_runtime.backends.plan import PROXY_PORT
from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import ToolContext
from handrail_runtime.supervisor.external_agents.calls import Json
from handrail_runtime.supervisor.processes.sandbox_process import SandboxProcess
from handrail_schemas import __version__, limits
from handrail_schemas.config.external_agents import ExternalAgentConfig
from handrail_schemas.errors import one_line
from handrail_schemas.formats.json_values import new_id

OPEN_CALLS = 1000
FAULTS = (RequestError, ConnectionError, ValueError, TimeoutError)
_CANCELLED = acp.RequestPermissionResponse(outcome=acp.DeniedOutcome(outcome="cancelled"))


@dataclass
class PendingAcpAgentPermissionRequest:
    """A permission request that the external agent is waiting to have answered."""

    call: Json
    answer: asyncio.Future[bool]
    id: str = field(default_factory=new_id)
    """The id on the log. The agent's own id may be empty, be used twice, or hold a secret."""


class _AcpPipes:
    """Carries ACP messages as JSON lines over a sandbox process's stdin and stdout."""

    def __init__(self, process: SandboxProcess) -> None:
        self._process = process

    async def send(self, message: Json) -> None:
        await self._process.send(json.dumps(message).encode() + b"\n")

    async def receive(self) -> Json | None:
        while line := await self._process.stdout.readline():
            if line.lstrip().startswith(b"{"):  # some agents print a greeting
                return cast(Json, json.loads(line))
        return None

    async def close(self) -> None:
        await self._process.close()


class AcpAgentConnection:
    """An ACP client that collects an agent's text, calls and requests for the executor."""

    def __init__(self, process: SandboxProcess) -> None:
        self.news = asyncio.Event()
        self.text = ""
        self.calls = FIFOCache[str, Json](OPEN_CALLS)
        self.requests: list[PendingAcpAgentPermissionRequest] = []
        self.turn: asyncio.Task[acp.PromptResponse] | None = None
        self._process = process
        # The agent is not offered ACP's file or terminal methods. It uses the sandbox directly.
        self._agent = connect_to_agent(cast(Client, self), _AcpPipes(process))
        self._session = self.name = ""

    @classmethod
    async def start(cls, context: ToolContext, agent: ExternalAgentConfig) -> Self:
        def filled(text: str) -> str:
            return text.replace("{model_url}", f"http://127.0.0.1:{PROXY_PORT}")

        env = {name: filled(value) for name, value in agent.env.items()}
        self = cls(await SandboxProcess.start(context, list(map(filled, agent.command)), env))
        try:
            async with asyncio.timeout(limits.GUEST_START_SECONDS):
                client_info = acp.Implementation(name="handrail", version=__version__)
                hello = await self._agent.initialize(PROTOCOL_VERSION, client_info=client_info)
                made = await self._agent.new_session(cwd=context.plan.workspace, mcp_servers=[])
        except BaseException as error:
            await self.close()
            if isinstance(error, FAULTS):
                raise ToolExecutionError(f"It did not start: {self.explain(error)}") from None
            raise
        info, self._session = hello.agent_info, made.session_id
        self.name = one_line(f"{info.name} {info.version}", 100) if info else agent.command[0]
        return self

    def prompt(self, text: str) -> None:
        block = acp.TextContentBlock(type="text", text=text)
        self.turn = asyncio.create_task(self._agent.prompt(self._session, [block]))
        self.turn.add_done_callback(lambda _: self.news.set())

    async def cancel(self, seconds: float) -> bool:
        """Cancel the open turn, if there is one. Returns False if the turn does not end."""
        turn, self.turn = self.turn, None
        if turn and not turn.done():
            await self._agent.cancel(self._session)
            while self.requests:
                self.requests.pop().answer.cancel()
            await asyncio.wait([turn], timeout=seconds)
        return not turn or (turn.done() and not isinstance(turn.exception(), ConnectionError))

    async def close(self) -> None:
        await self._agent.close()

    def explain(self, error: BaseException) -> str:
        message = bytes(self._process.stderr[-300:]).decode(errors="replace").strip()
        if isinstance(error, RequestError):
            message = f"{error} {error.data or ''}"
        return one_line(message or str(error) or "it gave no answer", 500)

    async def session_update(self, update: Any, **_: Any) -> None:
        fields = update.model_dump(mode="json", by_alias=True, exclude_none=True)
        if fields["sessionUpdate"] == "agent_message_chunk" and len(self.text) < limits.TASK_CHARS:
            self.text += fields["content"].get("text", "")
        elif "toolCallId" in fields:
            self._note(fields)
        self.news.set()

    async def request_permission(
        self, tool_call: acp.ToolCallUpdate, options: list[acp.PermissionOption], **_: Any
    ) -> acp.RequestPermissionResponse:
        """Wait for the decision. It is given for one call only, so the agent keeps asking."""
        call = self._note(tool_call.model_dump(mode="json", by_alias=True, exclude_none=True))
        call["asked"] = True
        if len(self.requests) >= limits.GUEST_REQUESTS:
            return _CANCELLED
        self.requests.append(
            request := PendingAcpAgentPermissionRequest(dict(call), asyncio.Future())
        )
        self.news.set()
        await asyncio.wait([request.answer])
        if not request.answer.cancelled():
            wanted = "allow_once" if request.answer.result() else "reject_once"
            for option in options:
                if option.kind == wanted:
                    chosen = acp.AllowedOutcome(outcome="selected", option_id=option.option_id)
                    return acp.RequestPermissionResponse(outcome=chosen)
        return _CANCELLED

    def _note(self, fields: Json) -> Json:
        call = self.calls.setdefault(fields["toolCallId"], {})
        call |= fields
        return call
