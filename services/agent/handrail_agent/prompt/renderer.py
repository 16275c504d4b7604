"""Renders a history for one model, as messages that a strict provider accepts. It does no I/O.

An entry's messages depend on nothing that comes after it. So until a condensation each request is
a prefix of the next, and caches hit.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from handrail_agent.history.history import (
    HistoryEntry,
    HookDecisionHistoryEntry,
    ModelHistoryStep,
    ModelHistoryUserMessageOrNotice,
    NoteSource,
    UserToolCall,
)
from handrail_agent.prompt import text_tools
from handrail_agent.prompt.briefing import PromptTemplates
from handrail_schemas.events import payloads as p
from handrail_schemas.tools import PlanItem, plan_text
from handrail_schemas.tools.results import render, shorten

Message = dict[str, Any]

BULKY_CHARS = 200
BLOB_URL = "blob:"


@dataclass(frozen=True)
class PromptTargetModel:
    """The model that a request is rendered for, and the format that it needs."""

    model: str
    dialect: p.ModelRequestFormatOptions
    no_reasoning_until: int = 0


class ModelPromptMessageRenderer:
    """Turns the briefing and the history's entries into Chat Completions messages."""

    def __init__(
        self,
        briefing: p.SystemPromptAndToolsPayload,
        target: PromptTargetModel,
        truncation: p.PromptTruncation,
        rules: Sequence[str],
    ) -> None:
        # `step_chars` equals the limit in tokens. A model with more room is shown everything.
        self.clipping = (
            truncation if target.dialect.step_chars <= truncation.limit else p.PromptTruncation()
        )
        self._rules = rules
        self._templates = PromptTemplates(briefing.phrases)
        self._briefing, self._target, self._dialect = briefing, target, target.dialect
        self._call_ids: set[str] = set()

    def reset_call_ids(self) -> Self:
        """Forgets the call ids that were used, so that the same entries can be rendered again."""
        self._call_ids.clear()
        return self

    def start(self, condensed: bool) -> tuple[Message, list[dict[str, Any]]]:
        """The system prompt, and the tools that are on offer."""
        prompt, tools = self._briefing.system_prompt, self._briefing.tools
        if self._dialect.compact and self._briefing.compact_prompt:
            prompt, tools = self._briefing.compact_prompt, self._briefing.compact_tools
            tools = [tool for tool in tools if condensed or tool["function"]["name"] != "recall"]
        if self.clipping.system_chars:
            prompt = self._clipped_prompt(prompt, self.clipping.system_chars)
        if self._dialect.text:
            prompt += "\n\n" + self._templates("text-mode", tools=text_tools.describe(tools))
        return {"role": "system", "content": prompt}, tools

    def summary(self, step: int, summary: str, plan: list[PlanItem]) -> Message:
        text = self._templates(
            "summarized", step=step, summary=summary or self._templates("no-summary")
        )
        listed = plan_text(plan)
        listed = shorten(listed, self.clipping.plan_chars or len(listed))
        return self._user(text + (self._templates("kept-plan", plan=listed) if plan else ""))

    def entry(self, entry: HistoryEntry, trimmed: int = 0) -> list[Message]:
        if isinstance(entry, ModelHistoryUserMessageOrNotice):
            images = entry.source.images if isinstance(entry.source, p.UserMessagePayload) else []
            if (chars := self.clipping.notes.get(str(entry.number))) is not None:
                return [self._clipped_note(entry.source, chars, len(images))]
            return [self._user(self.words(entry.source), images)]
        trim = entry.number <= trimmed
        results = [self._result(entry, result, trim) for _, result in entry.results]
        images = [] if trim else [image for _, result in entry.results for image in result.images]
        messages = (self._as_text if self._dialect.text else self._natively)(entry, results)
        return messages + ([self._user(self._templates("images"), images)] if images else [])

    def words(self, source: NoteSource) -> str:
        match source:
            case p.UserMessagePayload():
                return source.text
            case p.InstructionFileOrSkill():
                limit = self._dialect.step_chars * 3 // 2 or len(source.text)
                text = shorten(source.text, limit, self._templates("guide-clipped"))
                return self._templates("guide", source=source.source, text=text)
            case p.StuckAgentReminderPayload():
                return f"[{source.text}]"
            case p.WorkspaceRestoredPayload():
                return f"[{source.note}]"
            case p.EventLogDataLossPayload():
                calls = "".join(f"\n- {call}" for call in source.started)
                return self._templates("lost") + (
                    f"\n{self._templates('lost-calls')}{calls}" if calls else ""
                )
            case p.UploadWrittenToWorkspacePayload():
                return self._templates("uploaded", path=json.dumps(source.path, ensure_ascii=False))
            case p.UserControlReleasedPayload():
                return f"{self._templates('released', by=source.by)}\n{source.note}".rstrip()
            case UserToolCall(by, call, outcome):
                arguments = json.dumps(call.arguments, ensure_ascii=False)
                rendered = f"{call.tool} {arguments}\n{render(outcome)}"
                limit = self._dialect.step_chars or len(rendered)
                return self._templates("deed", by=by, text=shorten(rendered, limit))
            case p.SecretUpdatePayload():
                given = source.sealed or source.lookup
                return self._templates("secret" if given else "secret-withdrawn", name=source.name)
            case p.ConversationCreatedPayload():
                return self._templates(
                    "changed",
                    mode=source.mode,
                    bounds=self._templates.describe_restrictions(source),
                )
            case p.ObservationPayload():
                result = render(source)
                limit = self._dialect.step_chars or len(result)
                return self._templates("check-failed", result=shorten(result, limit))
            case HookDecisionHistoryEntry(moment, ruling) if ruling.decision == "pass":
                return self._templates("hook-context", moment=moment, text=ruling.context)
            case HookDecisionHistoryEntry("UserPromptSubmit"):
                return self._templates("withheld")
            case HookDecisionHistoryEntry(moment, ruling):
                phrase = "stop-blocked" if moment.endswith("Stop") else "hook-failed"
                return self._templates(phrase, reason=f"{ruling.reason}\n{ruling.context}".strip())

    def _clipped_prompt(self, prompt: str, chars: int) -> str:
        """Shortens the longest instruction files, so that the short ones stay whole."""
        rules = sorted((rule for rule in self._rules if rule in prompt), key=len)
        gap = self._templates("guide-clipped")
        room = chars - (len(prompt) - sum(map(len, rules)))
        for done, rule in enumerate(rules):
            share = max(BULKY_CHARS, room // (len(rules) - done) - 2 * len(gap))
            prompt = prompt.replace(rule, shown := shorten(rule, share, gap), 1)
            room -= len(shown)
        return shorten(prompt, chars)  # the list of skills may be too long as well

    def _clipped_note(self, source: NoteSource, chars: int, images: int) -> Message:
        gap = self._templates(
            "guide-clipped" if isinstance(source, p.InstructionFileOrSkill) else "note-clipped"
        )
        text = shorten(self.words(source), chars, gap)
        if images:
            text += "\n" + self._templates("images-clipped", count=images)
        return self._user(text)

    def _user(self, text: str, images: Sequence[p.MessageImageBlobReference] = ()) -> Message:
        if not (images and self._dialect.images):
            return {
                "role": "user",
                "content": "\n".join([text, *[self._templates("blind")] * len(images)]),
            }
        parts = [{"type": "image_url", "image_url": {"url": BLOB_URL + i.blob}} for i in images]
        return {"role": "user", "content": [{"type": "text", "text": text}, *parts]}

    def _result(self, step: ModelHistoryStep, result: p.ObservationPayload, trim: bool) -> str:
        limit = max(BULKY_CHARS, self._dialect.step_chars // len(step.results))
        if trim and len(result.output) > BULKY_CHARS:
            output = self._templates("trimmed", step=step.number)
        elif self._dialect.step_chars and len(result.output) > limit:
            output = shorten(result.output, limit, self._templates("clipped", step=step.number))
        else:
            return render(result)
        return render(result.model_copy(update={"output": output}))

    def _natively(self, step: ModelHistoryStep, results: list[str]) -> list[Message]:
        # Signatures and ids mean something only to the model that made them.
        own = (
            step.reply.model == self._target.model and step.number > self._target.no_reasoning_until
        )
        calls = [self._call(call, own) for call, _ in step.results]
        text = step.reply.text if step.reply.text.strip() else None if calls else "(no reply)"
        reply = (step.reply.provider_fields if own else {}) | {"role": "assistant", "content": text}
        reply.pop("tool_calls", None)
        return [reply | ({"tool_calls": calls} if calls else {})] + [
            {"role": "tool", "tool_call_id": call["id"], "content": result}
            for call, result in zip(calls, results, strict=True)
        ]

    def _call(self, call: p.ModelReplyToolCallRecord, own: bool) -> Message:
        # Some servers give no ids, or the same ones in every reply, and strict ones refuse both.
        # Nine letters or digits is the one form that all of them take.
        call_id = call.call_id if own and call.call_id not in self._call_ids else ""
        call_id = call_id or call.action_id[-9:]
        while call_id in self._call_ids:
            call_id += "x"
        self._call_ids.add(call_id)
        name, arguments = _sanitized_call(call)
        function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
        fields = call.provider_fields if own else {}
        return fields | {"id": call_id, "type": "function", "function": function}

    def _as_text(self, step: ModelHistoryStep, results: list[str]) -> list[Message]:
        calls = [_sanitized_call(call) for call, _ in step.results]
        text = f"{step.reply.text.strip()}\n{text_tools.write_calls(calls)}".strip()
        rendered = [text_tools.write_result(n, r) for (n, _), r in zip(calls, results, strict=True)]
        # Without this reminder, a small model imitates its latest turns and never stops.
        went_well = all(r.outcome == "done" and not r.exit_code for _, r in step.results)
        if rendered and went_well and self._dialect.compact and "go-on" in self._briefing.phrases:
            rendered.append(self._templates("go-on"))
        return [{"role": "assistant", "content": text or "(no reply)"}, *map(self._user, rendered)]


def _sanitized_call(call: p.ModelReplyToolCallRecord) -> tuple[str, dict[str, Any]]:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.tool)[:64] or "unnamed"
    return name, call.arguments if isinstance(call.arguments, dict) else {}


def merge_user_messages(messages: list[Message]) -> list[Message]:
    """Merges consecutive user messages, as the chat templates of many small models require."""
    joined: list[Message] = []
    for message in messages:
        if not (joined and message["role"] == joined[-1]["role"] == "user"):
            joined.append(message)
            continue
        contents = joined[-1]["content"], message["content"]
        if all(isinstance(content, str) for content in contents):
            joined[-1] = {"role": "user", "content": "\n\n".join(contents)}
        else:
            parts = ([{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents)
            joined[-1] = {"role": "user", "content": [part for each in parts for part in each]}
    return joined
