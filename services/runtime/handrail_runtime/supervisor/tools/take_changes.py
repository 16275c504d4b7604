"""The sandbox's part of `take_changes`: it gets the diff that the runtime could not apply."""

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import ExecutorResult, ToolContext
from handrail_runtime.supervisor.tools.registry import executes
from handrail_schemas import tools
from handrail_schemas.limits import OUTPUT_CHARS

_KEEP = 'cat "$1" >"$2"'


@executes(tools.ApplySubagentChangesTool)
class UnappliedSubagentPatchSaver:
    """Leaves a diff that could not be applied in the sandbox, and tells the model where."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context

    async def __call__(self, call: tools.ApplySubagentChangesTool) -> ExecutorResult:
        context, plan = self._context, self._context.plan
        kept = f"{plan.scratch}/{call.conversation}.patch"
        (staged := context.folder / "patch").write_bytes(context.attachment)
        try:
            done = await context.run(_KEEP, f"{plan.control}/patch", kept, interruptible=False)
        finally:
            staged.unlink()
        where = f"The diff is in {kept}." if done.status == 0 else done.text[:OUTPUT_CHARS]
        raise ToolExecutionError(f"The changes were not taken. {where}")
