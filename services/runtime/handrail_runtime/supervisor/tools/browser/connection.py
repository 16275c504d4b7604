"""The supervisor's end of the pipes to the program that drives Chromium.

The program's replies are validated, limited in size and only ever shown. No path in them is opened.
"""

import asyncio
import json
import shlex
import sys
from contextlib import suppress
from importlib.resources import files
from typing import Annotated, Literal, Self

from pydantic import Base64Bytes, Field

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import SandboxDiedError, ToolContext
from handrail_runtime.supervisor.portals import programs
from handrail_runtime.supervisor.processes.sandbox_process import SandboxProcess
from handrail_schemas import limits
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.errors import one_line
from handrail_schemas.tools.browser_code import LOCAL_HOSTS

PACKAGE = "handrail_browser"
CANCEL_SECONDS = 2
INSTALL = {
    "playwright": "The browser needs Playwright. Install it: "
    f"{shlex.quote(sys.executable)} -m pip install playwright",
    "chromium": "The browser needs Chromium. Install it: apt install chromium, or "
    "playwright install --with-deps chromium.",
    "image": "The browser needs Python 3.10+, Playwright and Chromium in the image. Add: "
    "`ENV PLAYWRIGHT_BROWSERS_PATH=/opt/playwright` and then "
    "`RUN pip install playwright && playwright install --with-deps chromium`.",
}


class BrowserDiedError(Exception):
    """The browser is gone, with its tabs. The message says how."""


class BrowserCallInterruptedByUserError(Exception):
    """The user interrupted the call. The browser is still running."""


class TabInfo(LazyPydanticModel):
    """The URL and title of one open tab."""

    url: str
    title: str
    current: bool


class BrowserHelperProcessReply(LazyPydanticModel):
    """The browser program's answer to one request."""

    missing: Literal["playwright", "chromium"] | None = None
    pid: Annotated[int, Field(gt=1, lt=2**31)] | None = None
    error: str | None = None
    late: bool = False
    text: str | None = None
    partial: bool = False
    tabs: Annotated[list[TabInfo], Field(max_length=100)] = Field(default_factory=list)
    events: Annotated[list[str], Field(max_length=100)] = Field(default_factory=list)
    scrolled: int = 0
    height: int = 0
    screenshot: Base64Bytes | None = None
    drawn: str | None = None
    """The text in and around the screenshot. None if there was too much to send."""


class BrowserHelperProcessClient:
    """Starts the browser program in a sandbox, and exchanges JSON lines with it."""

    def __init__(self, context: ToolContext, process: SandboxProcess) -> None:
        self._context, self._process = context, process
        self._chromium: int | None = None

    @classmethod
    async def start(cls, context: ToolContext) -> Self:
        self = cls(context, await _start_program(context))
        try:
            reply = await self.ask(limits.BROWSER_START_SECONDS, do="start", limits=_limits())
            if reply.missing:
                raise ToolExecutionError(
                    INSTALL[reply.missing if context.plan.own_python else "image"]
                )
            if reply.error:
                raise ToolExecutionError(one_line(context.masker.text(reply.error)))
        except BaseException as error:
            await self.close()
            if isinstance(error, BrowserDiedError):
                stderr = context.masker.mask(bytes(self._process.stderr)).decode(errors="replace")
                # What Playwright's driver said comes before the traceback that its end causes.
                lines = stderr.partition("Traceback (")[0].strip() or stderr.strip()
                cause = one_line(lines.rpartition("\n")[2]) or f"it {error}"
                raise ToolExecutionError(f"The browser did not start: {cause}") from None
            raise
        self._chromium = reply.pid
        return self

    async def ask(self, seconds: float, **request: object) -> BrowserHelperProcessReply:
        """Send a request and await its reply. An interrupt leaves the browser running."""
        if self._context.interrupted.is_set():
            raise BrowserCallInterruptedByUserError
        self._process.write(json.dumps(request).encode() + b"\n")
        line = asyncio.create_task(self._process.stdout.readline())
        interrupt = asyncio.create_task(self._context.interrupted.wait())
        try:
            await asyncio.wait([line, interrupt], timeout=seconds, return_when="FIRST_COMPLETED")
            if cancelled := interrupt.done() and not line.done():
                self._process.write(b"\n")
                await asyncio.wait([line], timeout=CANCEL_SECONDS)
            if not line.done():
                await self._end_chromium()
                raise BrowserDiedError("stopped answering")
            reply = BrowserHelperProcessReply.model_validate_json(line.result())
        except ValueError:
            if self._context.shell.ended:
                raise SandboxDiedError from None
            raise BrowserDiedError("crashed") from None
        finally:
            line.cancel()
            interrupt.cancel()
        if cancelled:
            raise BrowserCallInterruptedByUserError
        return reply

    async def close(self) -> None:
        await self._process.close()

    async def _end_chromium(self) -> None:
        """Kill Chromium: it has its own process group, and if hung would not notice a close."""
        if self._chromium:
            with suppress(ToolExecutionError):
                kill = 'kill -s KILL -- "-$1" "$1"'
                await self._context.run(kill, str(self._chromium), interruptible=False)


async def _start_program(context: ToolContext) -> SandboxProcess:
    (context.folder / PACKAGE).mkdir(exist_ok=True)
    for source in (files("handrail_runtime") / "in_sandbox/browser").iterdir():
        if source.name.endswith(".py"):
            (context.folder / PACKAGE / source.name).write_bytes(source.read_bytes())
    plan, folder = context.plan, f"{context.plan.scratch}/browser"
    # remove the profile of a browser that crashed
    clear = 'mkdir -p "$1" && rm -rf "$1"/playwright*'
    await context.run(clear, folder, interruptible=False)
    command = [plan.own_python or "python3", "-B", "-m", PACKAGE]
    try:
        env = {"PYTHONPATH": plan.control, "TMPDIR": folder, "DISPLAY": await _display(context)}
        return await SandboxProcess.start(context, command, env, cwd=folder)
    except ToolExecutionError:
        if plan.own_python:
            raise
        raise ToolExecutionError(INSTALL["image"]) from None


async def _display(context: ToolContext) -> str:
    """Start the desktop's display if one is installed. The browser cannot move to it later."""
    plan = context.plan
    if plan.launcher and await programs.is_installed(context, programs.VIEWER):
        with suppress(ToolExecutionError):
            await programs.start(context, programs.SCREEN)
            return programs.DISPLAY
    return ""


def _limits() -> dict[str, object]:
    return {
        "action_seconds": limits.BROWSER_ACTION_SECONDS,
        "load_seconds": limits.BROWSER_LOAD_SECONDS,
        "tabs": limits.BROWSER_TABS,
        "events": limits.BROWSER_EVENTS,
        "nodes": limits.BROWSER_NODES,
        "depth": limits.BROWSER_DEPTH,
        "options": limits.BROWSER_OPTIONS,
        "line_chars": limits.BROWSER_LINE_CHARS,
        "image_bytes": limits.IMAGE_BYTES,
        "tree_chars": limits.BROWSER_PAGE_CHARS,
        "text_chars": limits.BROWSER_TEXT_CHARS,
        "local_hosts": LOCAL_HOSTS,
    }
