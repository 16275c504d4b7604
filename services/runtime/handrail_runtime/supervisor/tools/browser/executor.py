"""Executes the `browser` tool."""

from contextlib import suppress

from handrail_runtime.supervisor.context import ExecutorResult, ToolContext
from handrail_runtime.supervisor.tools.browser import page_text
from handrail_runtime.supervisor.tools.browser.connection import (
    BrowserCallInterruptedByUserError,
    BrowserDiedError,
    BrowserHelperProcessClient,
    BrowserHelperProcessReply,
)
from handrail_runtime.supervisor.tools.registry import executes
from handrail_schemas import limits, tools
from handrail_schemas.tools.browser_code import BrowserStep

FRESH = "The next call starts a new one, without the old tabs and cookies."


@executes(tools.BrowserTool)
class BrowserExecutor:
    """Takes the actions of a call one by one, and then reports what the page shows."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._connection: BrowserHelperProcessClient | None = None
        context.exits.push_async_callback(self._close)

    async def __call__(self, tool: tools.BrowserTool) -> ExecutorResult:
        result, steps = ExecutorResult("done"), tool.steps()
        readings: list[page_text.PageTextResult] = []
        try:
            connection = await self._connect(result)
            await self._act(connection, steps, result, readings)
            seen = await self._ask(
                connection, do="look", tree=not readings, secrets=self._has_secrets
            )
        except BrowserCallInterruptedByUserError:
            result.notes.append("Interrupted by the user. Actions may have taken effect.")
            return ExecutorResult("interrupted", notes=result.notes)
        except BrowserDiedError as how:
            await self._close()
            message = f"The browser {how}, and it is not known which actions took effect. {FRESH}"
            return ExecutorResult("unknown", notes=[*result.notes, message])
        masker = self._context.masker
        page = page_text.page(seen, readings, masker)
        result.output = "\n\n".join(filter(None, [result.output, page]))
        result.images, notes = page_text.screenshot(seen, masker)
        result.notes += notes
        return result

    @property
    def _has_secrets(self) -> bool:
        return bool(self._context.masker)

    async def _connect(self, result: ExecutorResult) -> BrowserHelperProcessClient:
        if self._connection:
            with suppress(BrowserDiedError):
                await self._connection.ask(limits.BROWSER_LOAD_SECONDS, do="begin")
                return self._connection
            await self._close()
            result.notes.append("The browser had ended. This is a new one, with no old tabs.")
        self._connection = await BrowserHelperProcessClient.start(self._context)
        return self._connection

    async def _act(
        self,
        connection: BrowserHelperProcessClient,
        steps: list[BrowserStep],
        result: ExecutorResult,
        readings: list[page_text.PageTextResult],
    ) -> None:
        sites: list[str] = []
        for number, step in enumerate(steps, 1):
            arguments = dict(step.arguments)
            if step.action == "on_site":
                sites.append(arguments["host"])
                continue
            if "file" in arguments:
                arguments["file"] = list(map(self._context.absolute, arguments["file"]))
            start = arguments.pop("start", 0)
            reply = await self._ask(
                connection, do="act", action=step.action, arguments=arguments, sites=sites
            )
            if reply.error is not None:
                cause = page_text.line(reply.error, self._context.masker).rstrip(".")
                which = f"Action {number}, {step.action}" if len(steps) > 1 else step.action
                rest = " The actions after it were not taken." if number < len(steps) else ""
                result.output = f"{which}: {cause}.{rest}"
                result.outcome = "timeout" if reply.late else "failed"
                return
            if reply.text is not None:
                readings.append(page_text.PageTextResult(reply, start))

    async def _ask(
        self, connection: BrowserHelperProcessClient, **request: object
    ) -> BrowserHelperProcessReply:
        return await connection.ask(limits.BROWSER_SILENCE_SECONDS, **request)

    async def _close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()
