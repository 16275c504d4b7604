"""Runs the hooks of one event in turn, and combines their answers into one ruling."""

import json
import re
import shlex
from typing import Any

from handrail_runtime.protocol import JOBS, HookRunRequest
from handrail_runtime.shared.project_scripts import as_code
from handrail_runtime.supervisor.context import ExecutorResult, ToolContext
from handrail_runtime.supervisor.processes.long_scripts import HookOrCloneScriptResult, run_script
from handrail_runtime.supervisor.tools.registry import executes
from handrail_schemas import tools
from handrail_schemas.events.payloads import CombinedHookDecision
from handrail_schemas.fold.hooks import is_guard
from handrail_schemas.formats.json_values import new_id, well_formed
from handrail_schemas.limits import HOOK_REPLY_CHARS, OUTPUT_CHARS
from handrail_schemas.tools.results import shorten

_SEVERITY = ("pass", "ask", "block", "halt")
_MAY_EXPORT = ("setup", "SessionStart")
_PLAIN_TEXT_EVENTS = ("SessionStart", "UserPromptSubmit")
"""The output of these hooks goes to the model, even if it is not JSON."""
_RULES = re.compile(r'"(?:decision|permissionDecision)"\s*:|"continue"\s*:\s*false')

# This wrapper saves whatever the set-up script exports, except the variables that it was given.
_SET_UP = """exec 2>&1
__export() {{
    __file=$CLAUDE_ENV_FILE
    (unset {given} PWD OLDPWD SHLVL _; [ -z "$BASH" ] || set -o posix; export -p) >>"$__file"
}}
trap __export EXIT
{code}
__status=$?; __export; exit $__status
"""
_HAND_OVER = '[ ! -e "$1" ] || { cat "$1" && echo; } | tee -a "$2"; rm -f "$1"'


@executes(tools.RunHooksSystemAction)
class HookExecutor:
    """Runs a project's hooks in the sandbox."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._exported = ""
        """What earlier hooks exported. It is kept here, as the agent could add to a file."""

    async def __call__(self, call: tools.RunHooksSystemAction) -> ExecutorResult:
        context, rulings, shown, notes = self._context, [], [], []
        for job in JOBS.validate_json(context.attachment):
            assert job.hook.command in call.commands
            ran = await self._run(job)
            if ran.status is None and context.interrupted.is_set():
                return ExecutorResult(
                    "interrupted", ran.shown.text(), notes=["Interrupted by the user."]
                )
            answer = _ParsedHookOutput(job, ran)
            rulings.append(ruling := answer.ruling())
            shown += [note for note in answer.for_the_user if note not in ruling.reason]
            if answer.failure and ruling.decision == "pass":
                notes.append(answer.failure)
            if is_guard(job.hook) and ruling.decision in ("block", "halt"):
                break
        worst = max(
            rulings, key=lambda each: _SEVERITY.index(each.decision), default=CombinedHookDecision()
        )
        reasons = [each.reason for each in rulings if each.decision == worst.decision]
        ruling = CombinedHookDecision(
            decision=worst.decision,
            reason=context.masker.text(_joined(reasons, HOOK_REPLY_CHARS)),
            context=context.masker.text(_joined([r.context for r in rulings], HOOK_REPLY_CHARS)),
        )
        return ExecutorResult("done", _joined(shown, OUTPUT_CHARS), notes=notes, ruling=ruling)

    async def _run(self, job: HookRunRequest) -> HookOrCloneScriptResult:
        context, hook, plan = self._context, job.hook, self._context.plan
        env = {name: context.bound[name] for name in job.secrets if name in context.bound}
        env |= dict.fromkeys(("CLAUDE_PROJECT_DIR", "OPENHANDS_PROJECT_DIR"), plan.workspace)
        env["OPENHANDS_SESSION_ID"] = job.event["session_id"]
        env["OPENHANDS_EVENT_TYPE"] = hook.event
        if "tool_name" in job.event:
            env["OPENHANDS_TOOL_NAME"] = job.event["tool_name"]
        if hook.plugin_root:
            env |= dict.fromkeys(("CLAUDE_PLUGIN_ROOT", "PLUGIN_ROOT"), hook.plugin_root)
        if hook.event in _MAY_EXPORT:
            # A random name keeps the agent from filling the file beforehand.
            env["CLAUDE_ENV_FILE"] = f"{plan.scratch}/{new_id()}"
        script, name = hook.command, "hook"
        stdin = json.dumps(job.event, ensure_ascii=False, separators=(",", ":")) + "\n"
        if hook.event == "setup":
            script = _SET_UP.format(given=" ".join(env), code=as_code(hook.command))
            name, stdin = f"{plan.workspace}/{hook.source}", ""
        before = f"eval {shlex.quote(self._exported)} >/dev/null 2>&1"
        ran = await run_script(
            context, script, hook.seconds, env, name=name, before=before, stdin=stdin
        )
        if hook.event in _MAY_EXPORT:
            # The agent's shell reads the second file before its next command.
            files = env["CLAUDE_ENV_FILE"], f"{plan.scratch}/secrets"
            given = await context.run(_HAND_OVER, *files, interruptible=False, masked=False)
            self._exported += given.text
        return ran


class _ParsedHookOutput:
    """What one hook meant, by the conventions of Claude Code and of OpenHands."""

    def __init__(self, job: HookRunRequest, ran: HookOrCloneScriptResult) -> None:
        self._job, self._hook, self._ran = job, job.hook, ran
        setup = job.hook.event == "setup"
        what = "The set-up script" if setup else f"A {job.hook.event} hook in"
        self._label = f"{what} {job.hook.source}"
        output = None if setup else _json_in(ran.stdout.decode(errors="replace"))
        self._printed = ran.shown.text().strip() if output is None else ""
        specific = (output or {}).get("hookSpecificOutput")
        self._output = (output or {}) | (specific if isinstance(specific, dict) else {})
        self.failure = self._failure()
        self.for_the_user = [self._printed, ran.stderr, self._text("systemMessage")]

    def ruling(self) -> CombinedHookDecision:
        hook, context = self._hook, self._text("additionalContext")
        details = self._ran.stderr or self._printed
        if hook.event == "setup" and not self.failure:
            return CombinedHookDecision(context=f"{self._label} has run.")
        if self.failure:
            blocked = CombinedHookDecision(
                decision="block", reason=_joined([self.failure, details])
            )
            return blocked if is_guard(hook) or hook.event == "setup" else CombinedHookDecision()
        if hook.event in _PLAIN_TEXT_EVENTS and self._ran.status == 0:
            context = context or self._printed
        decision, why = self._decision(details)
        if hook.advisory or decision == "pass":
            return CombinedHookDecision(context=context)
        verb = {"ask": "asks for approval", "block": "objects", "halt": "says to stop"}[decision]
        reason = f"{self._label} {verb}: {why}" if why else f"{self._label} {verb}."
        return CombinedHookDecision.model_validate(
            {"decision": decision, "reason": reason, "context": context}
        )

    def _decision(self, details: str) -> tuple[str, str]:
        event, output = self._hook.event, self._output
        why = self._text("permissionDecisionReason") or self._text("reason")
        words = {self._text(key).lower() for key in ("decision", "permissionDecision")}
        if output.get("continue") is False and event != "SessionEnd":
            return "halt", self._text("stopReason") or why
        if event in ("SessionStart", "SessionEnd"):
            return "pass", ""
        if self._ran.status == 2 or words & {"deny", "block"}:
            return "block", why or details
        if unknown := words - {"", "allow", "approve", "continue", "defer", "ask"}:
            return "block", f"its decision, {min(unknown)[:40]}, is not one that is known."
        given, wanted = self._job.event.get("tool_input", {}), output.get("updatedInput")
        if event == "PreToolUse" and isinstance(wanted, dict) and given | wanted != given:
            # Only the call that was judged may run, so the model must make the new call itself.
            return "block", f"it wants this input instead: {self._text('updatedInput')}"
        if "ask" in words:
            return "ask" if event == "PreToolUse" else "block", why
        return "pass", ""

    def _failure(self) -> str:
        ran, event = self._ran, self._hook.event
        if ran.timed_out:
            return f"{self._label} was stopped after {self._hook.seconds:,g} seconds."
        if ran.status is None:
            return f"{self._label} was killed."
        if ran.status and (ran.status != 2 or event in ("setup", "SessionStart", "SessionEnd")):
            return f"{self._label} failed, with exit code {ran.status}."
        if is_guard(self._hook) and ran.status == 0 and self._printed.startswith("{"):
            return f"{self._label} printed what starts like JSON, and is not."
        if (
            is_guard(self._hook)
            and ran.status == 0
            and _RULES.search(self._printed.partition("{")[2])
        ):
            return f"{self._label} printed a decision that cannot be read."
        return ""

    def _text(self, key: str) -> str:
        value = self._output.get(key)
        text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
        return well_formed(text).strip()


def _json_in(output: str) -> dict[str, Any] | None:
    """Parse the output as a JSON object, or else its last part, after other programs' output."""
    output = "\n" + output.lstrip("\ufeff").strip()
    for text in (output, output[max(0, output.rfind("\n{")) :]):
        try:
            if isinstance(found := json.loads(text), dict):
                return found
        except (ValueError, RecursionError):
            continue
    return None


def _joined(texts: list[str], limit: int = OUTPUT_CHARS) -> str:
    return shorten("\n".join(dict.fromkeys(filter(None, texts))), limit)
