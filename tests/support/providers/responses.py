"""A fake of OpenAI's Responses API, for an organisation that may not store data."""

import json

from tests.support.providers.base import (
    FakeProvider,
    Refusal,
    Turn,
    arguments,
    is_image_url,
    is_name,
    require,
    split,
    unknown,
    weight,
)
from tests.support.providers.chat import PATTERN

PARAMETERS = (
    "model input instructions tools tool_choice parallel_tool_calls stream store include "
    "max_output_tokens temperature top_p reasoning text truncation prompt_cache_key metadata user"
)
FIELDS = {
    "message": "role content phase",
    "function_call": "call_id name arguments",
    "function_call_output": "call_id output",
    "reasoning": "summary content encrypted_content",
}
PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
PARTS = {
    "input_text": "text",
    "input_image": "image_url detail",
    "output_text": "text annotations logprobs",
}


class FakeOpenAIResponses(FakeProvider):
    model, base, route = "openai/responses/wire", "/v1", "/responses"

    def check(self, body):
        _check_fields("", body, PARAMETERS)
        require(body.get("store") is False, "Store must be set to false")
        require(
            body.get("max_output_tokens", 16) >= 16,
            "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16.",
        )
        for at, tool in enumerate(body.get("tools") or ()):
            require(self.tools, "Unsupported parameter: 'tools' is not supported with this model.")
            require("name" in tool, f"Missing required parameter: 'tools[{at}].name'.")
            require(is_name(tool["name"]), f"Invalid 'tools[{at}].name': {PATTERN}")
        items = _items(body)
        require(items, "One of 'input' or 'previous_response_id' must be provided.")
        for at, item in enumerate(items):
            self._check_item(f"input[{at}]", item)
        self._check_reasoning(items)
        _check_pairs(items)
        require(
            not self.window or self.tokens(body) + body.get("max_output_tokens", 0) <= self.window,
            "Your input exceeds the context window of this model. Please adjust your input and "
            "try again.",
            "context_length_exceeded",
        )

    def _check_item(self, where, item):
        kind = item["type"]
        require(kind in FIELDS, f"Invalid value: '{kind}'.", "invalid_value")
        _check_fields(f"{where}.", item, f"type id status {FIELDS[kind]}")
        prefix = PREFIXES.get(kind, "")
        require(
            item.get("id", prefix).startswith(prefix),
            f"Invalid '{where}.id': '{item.get('id')}'. "
            f"Expected an ID that begins with '{prefix}'.",
        )
        if kind.startswith("function_call"):
            require(item["call_id"], f"Invalid '{where}.call_id': empty string.", "empty_string")
            require(
                len(item["call_id"]) <= 64,
                f"Invalid '{where}.call_id': string too long. Expected a string with maximum "
                f"length 64, but got a string with length {len(item['call_id'])} instead.",
            )
        if kind == "function_call":
            require(is_name(item["name"]), f"Invalid '{where}.name': {PATTERN}")
        if kind == "message":
            require(item.get("content"), f"Missing required parameter: '{where}.content'.")
        mine = item.get("role") == "assistant"
        for at, part in enumerate(_parts(item)):
            allowed = ["output_text"] if mine else ["input_text", "input_image"]
            require(
                part["type"] in allowed,
                f"Invalid value: '{part['type']}'. Supported values are: {str(allowed)[1:-1]}.",
            )
            _check_fields(f"{where}.content[{at}].", part, f"type {PARTS[part['type']]}")
            if part["type"] == "input_image":
                require(self.images, "This model does not support image inputs.")
                unreadable = "The image data you provided does not represent a valid image."
                require(is_image_url(part["image_url"]), unreadable, "invalid_value")

    def _check_reasoning(self, items):
        thoughts = set()
        for item, following in zip(items, [*items[1:], {}], strict=True):
            name, step = item.get("id"), self.step_of(item.get("id"))
            if item["type"] != "reasoning":
                needed = self.new_id("rs", step)
                require(
                    not self._reasoned.get(step) or needed in thoughts,
                    f"Item '{name}' of type '{item['type']}' was provided without its required "
                    f"'reasoning' item: '{needed}'.",
                )
                continue
            require("summary" in item, "Missing required parameter: 'input[0].summary'.")
            if name and not item.get("encrypted_content"):
                raise Refusal(
                    f"Item with id '{name}' not found. Items are not persisted when `store` is set "
                    "to false. Try again with `store` set to true, or remove this item from your "
                    "input.",
                    status=404,
                )
            require(
                item.get("encrypted_content") in (None, self.seal(name)),
                f"The encrypted content for item {name} could not be verified.",
                "invalid_encrypted_content",
            )
            require(
                _is_reply(following),
                f"Item '{name}' of type 'reasoning' was provided without its required following "
                "item.",
            )
            thoughts.add(name)

    def pieces(self, body):
        rest = [piece for item in _items(body) for piece in _pieces(item)]
        return [body["instructions"], *rest] if body.get("instructions") else rest

    def turns(self, body):
        turns, within = [], False
        for item in _items(body):
            if _is_reply(item) and not within:
                turns.append(Turn())
            if within := _is_reply(item):
                turns[-1].text += "".join(part["text"] for part in _parts(item))
                turns[-1].ids += [item["call_id"]] if "call_id" in item else []
                turns[-1].reasoning += [item] if item["type"] == "reasoning" else []
        return turns

    def reasoning(self, body, step):
        if not self.thinking and body.get("reasoning", {}).get("effort", "none") == "none":
            return []
        summary = [{"type": "summary_text", "text": f"Let me think about step {step}."}]
        items = [
            {"type": "reasoning", "id": self.new_id("rs", step, number), "summary": said}
            for number, said in enumerate([summary, []])
        ]
        if "reasoning.encrypted_content" in body.get("include", ()):
            return [item | {"encrypted_content": self.seal(item["id"])} for item in items]
        return items

    def cached(self, body):
        head = [json.dumps(body.get("tools") or []), body.get("instructions") or ""]
        parts = [(item, sum(map(weight, _pieces(item)))) for item in _items(body)]
        return self.shared_prefix([*((each, weight(each)) for each in head), *parts])

    def events(self, body, reply, step, reasoning, usage):
        output = [*reasoning, *self._output(reply, step)]
        response = {"id": self.new_id("resp", step), "object": "response", "created_at": 1}
        response |= {"model": body["model"], "status": "in_progress", "output": [], "store": False}
        events = [
            {"type": f"response.{t}", "response": response} for t in ("created", "in_progress")
        ]
        for index, item in enumerate(output):
            events += [event | {"output_index": index} for event in _item_events(item)]
        counts = {
            "input_tokens": usage["input"],
            "input_tokens_details": {"cached_tokens": usage["read"]},
            "output_tokens": usage["output"],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage["input"] + usage["output"],
        }
        done = response | {"status": "completed", "output": output, "usage": counts}
        events.append({"type": "response.completed", "response": done})
        return [event | {"sequence_number": at} for at, event in enumerate(events)]

    def _output(self, reply, step):
        if reply.text or not reply.calls:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            item = {"type": "message", "id": self.new_id("msg", step), "status": "completed"}
            yield item | {"role": "assistant", "content": content}
        for number, call in enumerate(reply.calls):
            yield {
                "type": "function_call",
                "id": self.new_id("fc", step, number),
                "status": "completed",
                "call_id": self.new_id("call", step, number),
                "name": call.tool,
                "arguments": arguments(call),
            }


def _item_events(item):
    def event(name, **fields):
        return {"type": f"response.{name}", "item_id": item["id"], **fields}

    def texts(parts, kind, text, index):
        for at, part in enumerate(parts):
            place = {index: at}
            yield event(f"{kind}.added", part=part | {"text": ""}, **place)
            yield from (event(f"{text}.delta", delta=p, **place) for p in split(part["text"]))
            yield event(f"{text}.done", text=part["text"], **place)
            yield event(f"{kind}.done", part=part, **place)

    blank = {"content": [], "summary": [], "arguments": "", "status": "in_progress"}
    begun = {name: blank.get(name, value) for name, value in item.items()}
    yield {"type": "response.output_item.added", "item": begun}
    yield from texts(item.get("content", ()), "content_part", "output_text", "content_index")
    summary = item.get("summary", ())
    yield from texts(summary, "reasoning_summary_part", "reasoning_summary_text", "summary_index")
    if "arguments" in item:
        for piece in split(item["arguments"]):
            yield event("function_call_arguments.delta", delta=piece)
        yield event("function_call_arguments.done", arguments=item["arguments"])
    yield {"type": "response.output_item.done", "item": item}


def _items(body):
    given = body["input"]
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return [{"type": "message"} | item for item in items]


def _is_reply(item):
    return item.get("role") == "assistant" or item.get("type") in ("function_call", "reasoning")


def _parts(item):
    content = item.get("content" if item["type"] == "message" else "output") or []
    kind = "output_text" if item.get("role") == "assistant" else "input_text"
    return [{"type": kind, "text": content}] if isinstance(content, str) else content


def _pieces(item):
    if item["type"] == "function_call":
        return [item["name"], item["arguments"]]
    return [part.get("text") for part in _parts(item)]


def _check_fields(where, item, known):
    extra = unknown(item, known)
    require(not extra, f"Unknown parameter: '{where}{extra}'.", "unknown_parameter")


def _check_pairs(items):
    awaited, seen = [], set()
    for item in items:
        name = item.get("call_id")
        if item["type"] == "function_call":
            require(name not in seen, f"Duplicate item found with id {name}.")
            seen.add(name)
            awaited.append(name)
        elif item["type"] == "function_call_output":
            unasked = f"No tool call found for function call output with call_id {name}."
            require(name in awaited, unasked)
            awaited.remove(name)
        elif awaited and not _is_reply(item):
            break
    require(not awaited, f"No tool output found for function call {''.join(awaited[:1])}.")
