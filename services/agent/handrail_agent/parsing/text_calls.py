"""Parses tool calls out of plain text. It does no I/O.

This serves models without native tool calls, and servers that leak call markup into the text.
A reply's calls are the first sequence of them outside thinking and quotations. The model wrote
whatever follows before it saw any result, so that is dropped. Every search continues from where
the last one stopped, so parsing takes linear time.
"""

import json
import re
from dataclasses import replace
from typing import Any, NamedTuple

from handrail_agent.models.drivers.interface import ModelReply, ToolCall
from handrail_agent.parsing.lenient_json import JsonParseError, read_literal
from handrail_agent.parsing.repair import WRAPPERS, Schema, accepts_argument, resolve, schemas

_NAMES = ("name", "tool", "tool_name", "function", "action")
_REMARKS = {"id", "type", "index", "thought", "reasoning"}
_DATA_FENCES = {"", "json", "jsonl", "json5", "tool", "tool_call", "tool_calls", "tool_code"}

_TAGS = "tool_calls?|function_calls?|tool_use|minimax:tool_call"
_THOUGHTS = "think|thinking|reasoning"
_OPENER = (
    rf"<(?:{_TAGS})>|\[TOOL_CALLS\]|<\|(?:python_tag|tool_call|tool_calls?_(?:section_)?begin)\|>"
    r"|<\uff5ctool\u2581calls?\u2581begin\uff5c>"
    r"|(?:<\|start\|>assistant)?<\|channel\|>commentary to="
)
_ELEMENT = r"""<(?:function=|(?:function|invoke) name=)["']?([\w.:-]{1,256})["']?>"""
_JSON = r"""(?:\[\s*+)?\{\s*+["']"""

_LANDMARK = re.compile(
    rf"<(?P<aside>{_THOUGHTS}|tool_result|tool_response)(?: [^<>\n]*+)?>"
    r"|(?:^|(?<=think>))[ \t]*+(?P<fence>`{3,}+|~{3,}+)(?P<language>[\w+-]*+)|(?P<quote>`[^`\n]++`)"
    rf"|(?P<markup>{_OPENER}|{_ELEMENT})|(?:^|(?<=[:>]))[ \t]*+(?P<json>{_JSON})",
    re.MULTILINE,
)
_SPACE = re.compile(r"\s*+")
_THOUGHT = re.compile(rf"<(/?)(?:{_THOUGHTS})>")
_OPENERS = re.compile(rf"(?:\s*+(?:{_OPENER}))*+(?:\s*+```\w*+)?\s*+")
_MARKUP = re.compile(rf"\s*+(?:{_OPENER}|{_ELEMENT})")
_STARTS_JSON = re.compile(rf"\s*+{_JSON}")
_FUNCTION = re.compile(_ELEMENT + r"\s*+")
_NAMED = re.compile(
    r"([\w.:-]{1,256}+)(?:\s|\[ARGS\]|\[CALL_ID\]\w++|<[|\uff5c][^<>]{1,40}>(?:json)?)*+"
    r"(?=\{|<arg_key>)"
)
_PARAMETER = re.compile(
    r"""\s*+(?:<parameter(?:=| name=)["']?([\w.-]++)["']?>"""
    r"|<arg_key>([\w.-]++)</arg_key>\s*+<arg_value>)"
)
_END = re.compile(rf"\s*+</(?:function|invoke|{_TAGS})>")
_BETWEEN = re.compile(
    rf"(?:[\s,;}}\]]|</(?:function|invoke|{_TAGS})>|(?!{_OPENER})<[|\uff5c][^<>]{{1,40}}>"
    r"|(?:```|~~~)[`~]*+(?:json|xml|tool_call)?)*+"
)
_LINE_ENDS = re.compile(r"[ \t\r,;}\]]*+(?:[\n<`{]|\Z)")
_CLOSED = re.compile(rf"[^<]*+</(?:{_TAGS})>")
_NAME_IN = re.compile(rf"""["'](?:{"|".join(_NAMES)})["']\s*+:\s*+["']([^"'\n]{{1,256}})["']""")
_WRAPPER_IN = re.compile(rf"""["'](?:{"|".join(WRAPPERS)})["']\s*+:""")


class _ToolCallsInText(NamedTuple):
    """Consecutive calls and their span in the text. `whole` is False if the last is malformed."""

    calls: list[ToolCall]
    start: int
    end: int
    whole: bool = True


def read_calls(reply: ModelReply, tools: list[dict[str, Any]], text_mode: bool) -> ModelReply:
    if reply.calls:
        return reply
    reader = _TextToolCallParser(reply.text, schemas(tools), text_mode)
    run = reader.first(0)
    # Some templates open the thinking themselves, so only its end shows. A call may quote that.
    quoted = range(run.start, run.end) if run and run.whole else range(0)
    mark = next((m for m in _THOUGHT.finditer(reply.text) if m.start() not in quoted), None)
    if mark and mark[1]:
        run = reader.first(mark.end())
    if run is None:
        return reply
    return replace(reply, text=reply.text[: run.start].rstrip(), calls=run.calls)


class _TextToolCallParser:
    """Finds the first sequence of tool calls in a reply's text."""

    def __init__(self, text: str, offered: dict[str, Schema], text_mode: bool) -> None:
        self._text, self._offered, self._text_mode = text, offered, text_mode

    def first(self, at: int) -> _ToolCallsInText | None:
        text, alone = self._text, at  # where a call that is the whole answer would start
        while mark := _LANDMARK.search(text, at):
            at, run = mark.end(), None
            leads = alone >= 0 and not text[alone : mark.start()].strip()
            if mark["aside"]:
                at = self._after(f"</{mark['aside']}>", at)
            elif mark["fence"]:
                holds = _MARKUP.match(text, at) or (
                    mark["language"].lower() in _DATA_FENCES and _STARTS_JSON.match(text, at)
                )
                run = self._run(at, leads) if holds and self._text_mode else None
                if not (run and run.calls):
                    at = self._after(mark["fence"], run.end if run else at)
            elif not mark["quote"]:
                run = self._run(mark.start(), leads)
            if run and run.calls and (self._text_mode or self._leaked(mark, run, leads)):
                return run._replace(start=mark.start())
            at, alone = max(at, run.end if run else 0), at if mark["aside"] else -1
        return None

    def _leaked(self, mark: re.Match[str], run: _ToolCallsInText, leads: bool) -> bool:
        """Whether these are leaked native calls: known tools, in markup that ends the reply."""
        before = self._text[max(0, run.start - 2) : run.start]
        is_separate = leads or before.endswith("\n") or before.rstrip(" ").endswith((".", "!"))
        ends = run.end == len(self._text)
        return bool(mark["markup"]) and is_separate and ends and all(map(self._known, run.calls))

    def _run(self, start: int, leads: bool) -> _ToolCallsInText:
        calls: list[ToolCall] = []
        at = start
        while (marked := _MARKUP.match(self._text, at)) or _STARTS_JSON.match(self._text, at):
            piece = self._marked(at) if marked else self._bare(at, leads)
            if not piece.calls:
                return _ToolCallsInText(calls, start, at if calls else piece.end)
            calls += piece.calls
            if not piece.whole:
                return _ToolCallsInText(calls, start, len(self._text), whole=False)
            at, leads = self._past(_BETWEEN, piece.end), False
        return _ToolCallsInText(calls, start, at)

    def _marked(self, start: int) -> _ToolCallsInText:
        text, at = self._text, self._past(_OPENERS, start)
        name, end = "", at
        try:
            if head := _FUNCTION.match(text, at) or _NAMED.match(text, at):
                name = head[1]
                arguments, end = self._arguments(head.end())
                return _ToolCallsInText([ToolCall("", name, json.dumps(arguments))], start, end)
            if text.startswith(("[", "{"), at):
                value, end = read_literal(text, at)
                if value == []:
                    return _ToolCallsInText([], start, end)
                if calls := self._calls_in(value, marked=True):
                    return _ToolCallsInText(calls, start, end)
        except JsonParseError as error:
            end = max(error.reached, at + 1)
        opens_line = text[max(0, start - 1) : start] in ("", "\n")
        if not (name or end > at or opens_line or at == len(text) or _CLOSED.match(text, at)):
            return _ToolCallsInText([], start, at)  # prose that mentions the tag
        if not name and (found := _NAME_IN.search(text, at, end)):
            name = found[1]
        return self._broken(name, start, end)

    def _arguments(self, at: int) -> tuple[Any, int]:
        text = self._text
        if text.startswith("{", at):
            return read_literal(text, at)
        arguments = {}
        while parameter := _PARAMETER.match(text, at):
            closer = "</parameter>" if parameter[1] else "</arg_value>"
            at = self._after(closer, parameter.end())
            value = text[parameter.end() : at].removesuffix(closer)
            if "\n<parameter" in value or "<arg_key>" in value:  # this one was never closed
                raise JsonParseError(at)
            if parameter[1] and value.startswith("\n"):
                value = value[1:].removesuffix("\n")
            arguments[parameter[1] or parameter[2]] = value
        if not (end := _END.match(text, at)):
            raise JsonParseError(at)
        return arguments, end.end()

    def _bare(self, start: int, leads: bool) -> _ToolCallsInText:
        """Reads JSON without call markup, which counts only if it can be nothing but a call."""
        text = self._text
        try:
            value, end = read_literal(text, start)
        except JsonParseError as error:
            end = max(error.reached, start + 1)
            if not (found := _NAME_IN.search(text, start, end)):
                return _ToolCallsInText([], start, end)
            known = self._known(ToolCall(name=found[1]))
            wrapped = bool(_WRAPPER_IN.search(text, start, end))
            cut = self._past(_SPACE, end) == len(text)
            evident = (known and (wrapped or cut)) or (leads and wrapped)
            return (
                self._broken(found[1], start, end) if evident else _ToolCallsInText([], start, end)
            )
        calls = self._calls_in(value, marked=False) if _LINE_ENDS.match(text, end) else []
        is_all = leads and self._past(_BETWEEN, end) == len(text)
        return _ToolCallsInText(calls if is_all or any(map(self._known, calls)) else [], start, end)

    def _calls_in(self, value: Any, marked: bool) -> list[ToolCall]:
        if isinstance(value, dict) and len(value) == 1:
            value = value.get("tool_calls", value.get("tool_call", value))
        items = value if isinstance(value, list) else [value]
        calls = [call for item in items if (call := self._call_in(item, marked))]
        return calls if len(calls) == len(items) else []

    def _call_in(self, item: Any, marked: bool) -> ToolCall | None:
        if not isinstance(item, dict):
            return None
        if isinstance(item.get("function"), dict):
            item = item["function"]
        if not (key := next((key for key in _NAMES if isinstance(item.get(key), str)), None)):
            return None
        schema = self._offered.get(resolve(item[key], self._offered)[0] or "", {})
        wrapper = next((name for name in WRAPPERS if name in item), None)
        rest = {name: value for name, value in item.items() if name not in (key, wrapper)}
        inline_arguments = {
            name: value for name, value in rest.items() if accepts_argument(schema, name)
        }
        if not marked and (
            rest.keys() - inline_arguments.keys() - _REMARKS or not (wrapper or inline_arguments)
        ):
            return None
        arguments = item[wrapper] if wrapper else rest
        if isinstance(arguments, dict):
            arguments = inline_arguments | arguments
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        return ToolCall("", item[key], written)

    def _broken(self, name: str, start: int, end: int) -> _ToolCallsInText:
        """Makes a malformed call. Its arguments are no JSON object, so no repair lets it run."""
        return _ToolCallsInText(
            [ToolCall("", name, self._text[start:].strip())], start, end, whole=False
        )

    def _known(self, call: ToolCall) -> bool:
        return resolve(call.name, self._offered)[0] is not None

    def _after(self, closer: str, at: int) -> int:
        found = self._text.find(closer, at)
        return len(self._text) if found < 0 else found + len(closer)

    def _past(self, filler: re.Pattern[str], at: int) -> int:
        return found.end() if (found := filler.match(self._text, at)) else at
