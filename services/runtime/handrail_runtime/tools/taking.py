"""The `take_changes` tool. The patch is applied inside the sandbox, so the fence holds for it."""

from handrail_runtime.tools.context import Context, Result, ToolError
from handrail_schemas import tools
from handrail_schemas.limits import OUTPUT_CHARS

# Without a repository, git takes the patch's paths from here and obeys no project's settings.
_APPLY = """
    cd "$1" && cat "$2" >"$3" || exit
    command -v git >/dev/null || { echo "The sandbox has no git."; exit 1; }
    GIT_DIR=/dev/null exec git apply --whitespace=nowarn --stat --apply "$3"
"""


class TakeChanges:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def __call__(self, call: tools.TakeChanges) -> Result:
        context, plan = self._context, self._context.plan
        kept = f"{plan.scratch}/{call.conversation}.patch"
        (staged := context.folder / "patch").write_bytes(context.attachment)
        try:
            done = await context.run(
                _APPLY, plan.workspace, f"{plan.control}/patch", kept, interruptible=False
            )
        finally:
            staged.unlink()
        if done.status != 0:
            raise ToolError(
                f"{done.text[:OUTPUT_CHARS]}The changes were not taken. The diff is in {kept}."
            )
        return Result("done", done.text[:OUTPUT_CHARS])
