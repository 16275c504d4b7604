"""The programs that a portal needs in the sandbox. Each is started when it is first wanted."""

import asyncio
from dataclasses import dataclass

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import ToolContext
from handrail_runtime.supervisor.processes.sandbox_process import SandboxProcess
from handrail_schemas.errors import one_line
from handrail_schemas.limits import PORTAL_START_SECONDS

DISPLAY = ":80"
LOOK_SECONDS = 0.1
_LISTENS = 'grep -qs ":$1 0*:0000 0A" /proc/net/tcp /proc/net/tcp6'


@dataclass(frozen=True)
class EditorOrDesktopServerProgram:
    """A server program that a portal needs, with how to start it and how to install it."""

    name: str
    port: int
    script: str
    """The script's arguments are the port, a folder of its own and the workspace."""
    remedy: str


EDITOR = EditorOrDesktopServerProgram(
    "openvscode-server",
    31281,
    """exec openvscode-server --host 127.0.0.1 --port "$1" --without-connection-token \
        --server-data-dir "$2" --default-folder "$3" --telemetry-level off \
        --disable-workspace-trust""",
    "micromamba install -c conda-forge openvscode-server",
)
SCREEN = EditorOrDesktopServerProgram(
    "Xvnc",
    31282,
    f"""exec Xvnc {DISPLAY} -rfbport "$1" -interface 127.0.0.1 -SecurityTypes None -AlwaysShared \
        -geometry 1296x880 -AcceptSetDesktopSize=0 -desktop Handrail -nolisten tcp""",
    "apt install tigervnc-standalone-server",
)
VIEWER = EditorOrDesktopServerProgram(
    "websockify",
    31283,
    f"""pages=$(dirname "$(command -v websockify)")/../share/novnc
    [ -d "$pages" ] || pages=/usr/share/novnc
    [ -d "$pages" ] || {{ echo "noVNC is not installed" >&2; exit 1; }}
    exec websockify --web "$pages" "127.0.0.1:$1" 127.0.0.1:{SCREEN.port}""",
    "apt install novnc",
)
NEEDED = {"editor": [EDITOR], "desktop": [SCREEN, VIEWER], "port": []}


async def is_installed(context: ToolContext, program: EditorOrDesktopServerProgram) -> bool:
    return (await context.run('command -v "$1"', program.name, interruptible=False)).status == 0


async def start(context: ToolContext, program: EditorOrDesktopServerProgram) -> None:
    """Start the program if needed, and wait until it listens. Raises ToolExecutionError."""
    async with context.starting[program.name]:
        if await _listens(context, program):
            return
        if not await is_installed(context, program):
            where = "the image" if context.plan.container else "the runtime's PATH"
            raise ToolExecutionError(
                f"{program.name} is not in {where}. Install it: {program.remedy}"
            )
        folder = f"{context.plan.scratch}/{program.name}"
        given = [str(program.port), folder, context.plan.workspace]
        # Only stderr is kept and always read, so the program's output goes there.
        script = f"exec >&2; {program.script}"
        process = await SandboxProcess.start(context, ["sh", "-c", script, "sh", *given])
        context.exits.push_async_callback(process.close)
        for _ in range(int(PORTAL_START_SECONDS / LOOK_SECONDS)):
            if await _listens(context, program):
                return
            if not await process.is_running():
                break
            await asyncio.sleep(LOOK_SECONDS)
        await process.close()
        stderr = context.masker.mask(bytes(process.stderr)).decode(errors="replace").strip()
        cause = one_line(stderr[-300:]) or "it never listened"
        raise ToolExecutionError(f"{program.name} did not start: {cause}")


async def _listens(context: ToolContext, program: EditorOrDesktopServerProgram) -> bool:
    return (await context.run(_LISTENS, f"{program.port:04X}", interruptible=False)).status == 0
