"""Builds the JSON that each due hook gets on stdin, with Claude Code's and OpenHands' fields."""

import posixpath
from base64 import b64encode
from pathlib import Path
from typing import Any

from handrail_runtime.project_config.hooks import pins
from handrail_runtime.protocol import JOBS, HookRunRequest
from handrail_schemas import tools
from handrail_schemas.events.payloads import ModelReplyToolCallRecord
from handrail_schemas.fold import hooks
from handrail_schemas.fold.hooks import HookInvocation
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.limits import EVENT_BYTES, HOOK_PATHS

_ALSO_CALLED = {
    "path": "file_path",
    "file_text": "content",
    "old_str": "old_string",
    "new_str": "new_string",
    "code": "command",
}


def check(state: ConversationState, call: tools.RunHooksSystemAction, folder: Path) -> None:
    """Raise before the claim if the hooks cannot run. The due guards then block."""
    due, action = (
        hooks.invocations(state, call.event, state.action_awaiting_hooks),
        state.action_awaiting_hooks,
    )
    for hook in {id(each.hook): each.hook for each in due}.values():
        if path := pins.changed(hook, folder):
            raise tools.UnrunnableToolCallError(
                f"{path} has changed since the conversation began, and a guard runs it. "
                "It must be put back, or the user must start a new conversation"
            )
    paths = action.verdict.reads + action.verdict.writes if action and action.verdict else []
    if call.event == "PreToolUse" and len(paths) > HOOK_PATHS:
        raise tools.UnrunnableToolCallError(
            f"hooks guard files here, so name at most {HOOK_PATHS} in one call"
        )


def attachment(state: ConversationState, call: tools.Tool) -> str:
    """Encode the due hooks for the supervisor.

    Raises UnrunnableToolCallError if they are too large.
    """
    if not isinstance(call, tools.RunHooksSystemAction):
        return ""
    jobs, size = [], 0
    for each in hooks.invocations(state, call.event, state.action_awaiting_hooks):
        named = hooks.secrets_of(state, each.hook)
        jobs.append(HookRunRequest(hook=each.hook, event=_event(state, each), secrets=named))
        if (size := size + len(jobs[-1].model_dump_json().encode())) > EVENT_BYTES:
            raise tools.UnrunnableToolCallError("the call is too large for its hooks to be shown")
    return b64encode(JOBS.dump_json(jobs)).decode()


def _event(state: ConversationState, invocation: HookInvocation) -> dict[str, Any]:
    settings, name = settings_of(state), invocation.hook.event
    event: dict[str, Any] = {
        "session_id": state.id,
        "hook_event_name": name,
        "event_type": name,
        "cwd": settings.workspace,
        "working_dir": settings.workspace,
        "transcript_path": "/dev/null",
        "permission_mode": "plan" if settings.mode == "plan" else "default",
    }
    if action := state.action_awaiting_hooks:
        event |= {"tool_name": invocation.name, "tool_use_id": action.id}
        event["tool_input"] = _input(action.call, invocation, settings.workspace)
        if result := action.result:
            response = {"output": result.output, "stdout": result.output, "stderr": ""}
            event["tool_response"] = response | {"exit_code": result.exit_code}
    elif name == "UserPromptSubmit":
        event |= dict.fromkeys(("prompt", "message"), state.inbox.unchecked[0][1])
    elif name == "SessionStart":
        event["source"] = invocation.name
    elif name == "SessionEnd":
        event["reason"] = "other"
    elif name in ("Stop", "SubagentStop"):
        answer = state.completion.result if state.completion else None
        event |= {
            "stop_hook_active": state.system_actions.stop_blocked,
            "last_assistant_message": answer,
        }
    return event


def _input(
    call: ModelReplyToolCallRecord, invocation: HookInvocation, workspace: str
) -> dict[str, Any]:
    """Return the input that a hook is shown.

    For a built-in tool it has only the arguments that the tool acts on: the model could add a
    decoy.
    """
    if call.tool not in tools.TOOLS:
        return call.arguments if isinstance(call.arguments, dict) else {}
    given = tools.parse(call).model_dump(mode="json", exclude_none=True)
    if invocation.path:
        text = next(filter(None, map(given.get, ("file_text", "new_str", "command"))), "")
        given = {"command": "create" if invocation.writes else "view", "path": invocation.path}
        given |= {"file_text": text, "old_str": "", "new_str": text} if invocation.writes else {}
    elif "path" in given and not given["path"].startswith("~"):
        given["path"] = posixpath.normpath(posixpath.join(workspace, given["path"]))
    return given | {theirs: given[ours] for ours, theirs in _ALSO_CALLED.items() if ours in given}
