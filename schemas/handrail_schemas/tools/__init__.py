"""The tools as the model sees them. Their docstrings are written for the model."""

from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from handrail_schemas import limits
from handrail_schemas.errors import InvalidInputError, explain
from handrail_schemas.events.payloads import (
    ConversationCreatedPayload,
    McpOrUserToolSpec,
    ModelReplyToolCallRecord,
)
from handrail_schemas.formats.json_values import canonical, digest
from handrail_schemas.tools import tool_names
from handrail_schemas.tools.base import (
    BUILT_IN_BY_POSITION,
    BaseFileAccessTool as BaseFileAccessTool,
    Tool as Tool,
    ToolCallDisplayOptions as ToolCallDisplayOptions,
    UnrunnableToolCallError as UnrunnableToolCallError,
)
from handrail_schemas.tools.browser import BrowserTool as BrowserTool
from handrail_schemas.tools.delegation import (
    ApplySubagentChangesTool as ApplySubagentChangesTool,
    DelegateTool as DelegateTool,
    SubagentTaskSpec as SubagentTaskSpec,
)
from handrail_schemas.tools.external_agent import (
    AdvanceExternalAgentAction as AdvanceExternalAgentAction,
    ExternalAgentGenericActionRequest as ExternalAgentGenericActionRequest,
    is_external_agent_call as is_external_agent_call,
)
from handrail_schemas.tools.files import (
    FileEditorTool as FileEditorTool,
    GlobTool as GlobTool,
    GrepTool as GrepTool,
    TerminalTool as TerminalTool,
)
from handrail_schemas.tools.log_tools import (
    FinishTool as FinishTool,
    LoadSkillTool as LoadSkillTool,
    PlanItem as PlanItem,
    RecallHistoryTool as RecallHistoryTool,
    TaskTrackerTool as TaskTrackerTool,
    ThinkTool as ThinkTool,
    plan_text as plan_text,
)
from handrail_schemas.tools.python import PythonTool as PythonTool
from handrail_schemas.tools.registered import (
    ListMcpToolsSystemAction as ListMcpToolsSystemAction,
    McpServerPolicyCheckSystemAction as McpServerPolicyCheckSystemAction,
    McpTool as McpTool,
    UserFunctionOrMcpTool as UserFunctionOrMcpTool,
    UserFunctionTool as UserFunctionTool,
    starts_repository_server as starts_repository_server,
)
from handrail_schemas.tools.system_actions import (
    CloneRepositorySystemAction as CloneRepositorySystemAction,
    RunHooksSystemAction as RunHooksSystemAction,
)

TOOLS: dict[str, type[Tool]] = {tool.name: tool for _, tool in sorted(BUILT_IN_BY_POSITION.items())}
"""The built-in tools by name, in the order in which models are sent them."""

TOOL_NAMES = ", ".join([*TOOLS, "mcp__SERVER", "mcp__SERVER__TOOL", "user__FUNCTION"])
"""For a person who has named one that there is not."""

ALIASES = {alias: name for name, tool in TOOLS.items() for alias in tool.aliases}
"""What other agents call the same tools."""

REMARKS = ("security_risk", "summary", "description")
"""Arguments that some models add by habit. They change nothing of what a call does."""


def permitted(settings: ConversationCreatedPayload) -> list[str]:
    """The tools that a conversation may use."""
    names = [n for n in TOOLS if settings.tools is None or n in (*settings.tools, FinishTool.name)]
    depth = len(settings.lineage.ancestors) if settings.lineage else 0
    if depth < limits.DELEGATION_DEPTH and DelegateTool.name in names:
        return names
    return [
        name for name in names if name not in (DelegateTool.name, ApplySubagentChangesTool.name)
    ]


def runs_code(name: str) -> bool:
    """Whether only a sandbox can keep that built-in tool from writing."""
    return TOOLS[name].sandboxed and TOOLS[name].runs_code


def display_of(name: str) -> ToolCallDisplayOptions:
    """Return how the calls of a tool are shown. A tool that is not built in gets the default."""
    return TOOLS.get(name, Tool).display


def offered(
    settings: ConversationCreatedPayload, registered: Sequence[McpOrUserToolSpec]
) -> list[McpOrUserToolSpec]:
    """Those that it may use of the tools that are not built in."""
    return [spec for spec in registered if is_among(spec.name, settings.tools)]


def is_among(tool: str, listed: Sequence[str] | None) -> bool:
    return listed is None or any(tool_names.matches_tool(each, tool) for each in listed)


def plan_in(call: ModelReplyToolCallRecord | None) -> list[PlanItem]:
    with suppress(InvalidInputError):
        if call and isinstance(tool := parse(call), TaskTrackerTool):
            return tool.task_list or []
    return []


def parse(call: ModelReplyToolCallRecord, registered: Sequence[McpOrUserToolSpec] = ()) -> Tool:
    """The call as its tool, or an error that tells the model how to mend it."""
    spec = next((each for each in registered if each.name == call.tool), None)
    if not (kind := _kind_of(call, spec)):
        known = ", ".join([*TOOLS, *(each.name for each in registered)])
        raise InvalidInputError(f"there is no tool {call.tool[:64]!r}. The tools are {known}.")
    if isinstance(call.arguments, str):
        raise InvalidInputError(f"the arguments of {call.tool} must be one complete JSON object.")
    try:
        fields = {"spec": spec, "given": call.arguments} if spec else call.arguments
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InvalidInputError(f"bad arguments for {call.tool}: {explain(error)}.") from None


def _kind_of(call: ModelReplyToolCallRecord, spec: McpOrUserToolSpec | None) -> type[Tool] | None:
    if spec:
        return McpTool if tool_names.server_of(spec.name) else UserFunctionTool
    if call.tool and call.tool == tool_names.server_of(call.tool):
        return McpServerPolicyCheckSystemAction
    unoffered = (
        tool
        for tool in (
            ListMcpToolsSystemAction,
            CloneRepositorySystemAction,
            RunHooksSystemAction,
            AdvanceExternalAgentAction,
            ExternalAgentGenericActionRequest,
        )
        if tool.name == call.tool
    )
    return TOOLS.get(call.tool) or next(unoffered, None)


def ignored_arguments(call: ModelReplyToolCallRecord) -> list[str]:
    """Those that the tool does not have, but for remarks."""
    if call.tool not in TOOLS:
        return []
    known = {*TOOLS[call.tool].model_fields, *REMARKS}
    return [name[:40] for name in call.arguments if name not in known][:10]


def call_digest(call: ModelReplyToolCallRecord) -> str:
    return digest(canonical([call.tool, call.arguments]))
