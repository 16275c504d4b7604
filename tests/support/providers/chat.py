"""A fake of OpenAI's Chat Completions API. With `thinking`, it reasons as DeepSeek and vLLM do.

Where real servers of this format differ, it follows the strictest and uses its error messages.
"""

import json

from tests.support.providers.base import (
    FakeProvider,
    Turn,
    arguments,
    is_image_url,
    is_name,
    require,
    split,
    unknown,
    weight,
)

PARAMETERS = (
    "model messages tools tool_choice parallel_tool_calls stream stream_options max_tokens "
    "max_completion_tokens temperature top_p stop reasoning_effort prompt_cache_key store user"
)
FIELDS = {
    "system": "role content name",
    "developer": "role content name",
    "user": "role content name",
    "assistant": "role content name refusal tool_calls",
    "tool": "role content tool_call_id",
}
PATTERN = (
    "string does not match pattern. Expected a string that matches the pattern '^[a-zA-Z0-9_-]+$'."
)


class FakeChatCompletions(FakeProvider):
    model, base, route = "openai/wire", "/v1", "/chat/completions"

    def check(self, body):
        extra = unknown(body, PARAMETERS)
        require(not extra, f"Unrecognized request argument supplied: {extra}")
        require(body.get("tools") != [], "Invalid 'tools': empty array.", "empty_array")
        for at, tool in enumerate(body.get("tools", ())):
            require(self.tools, f"{body['model']} does not support tools")
            named = is_name(tool["function"]["name"])
            require(named, f"Invalid 'tools[{at}].function.name': {PATTERN}", "invalid_value")
        require(body["messages"], "Invalid 'messages': empty array.", "empty_array")
        for at, message in enumerate(body["messages"]):
            self._check_message(at, message)
        _check_pairs(body["messages"])
        self._check_size(body)

    def _check_message(self, at, message):
        role, where = message["role"], f"messages[{at}]"
        require(role in FIELDS, f"Invalid value: '{role}'.", "invalid_value")
        reasons = self.thinking and role == "assistant"
        extra = unknown(message, FIELDS[role] + " reasoning_content" * reasons)
        require(not extra, f"'messages.{at}' : property '{extra}' is unsupported")
        require(
            message.get("content") or message.get("tool_calls"),
            f"Invalid value for '{where}.content': expected a string, got an empty one or null.",
        )
        require(message.get("tool_calls") != [], f"Invalid '{where}.tool_calls': empty array.")
        for part in _parts(message):
            extra = unknown(part, f"type {part['type']}")
            require(not extra, f"Unknown parameter: '{where}.content[0].{extra}'.")
            require(part["type"] in ("text", "image_url"), f"Invalid value: '{part['type']}'.")
            if part["type"] == "image_url":
                self._check_image(where, role, part["image_url"]["url"])
        for number, call in enumerate(message.get("tool_calls") or ()):
            _check_call(f"{where}.tool_calls[{number}]", call)

    def _check_image(self, where, role, url):
        require(self.images, "Invalid content type. image_url is only supported by certain models.")
        require(
            role == "user",
            f"Invalid '{where}'. Image URLs are only allowed for messages with role 'user', "
            f"but this message with role '{role}' contains an image URL.",
        )
        require(
            is_image_url(url),
            "You uploaded an unsupported image. Please make sure your image has of one the "
            "following formats: ['png', 'jpeg', 'gif', 'webp'].",
            "invalid_image_format",
        )

    def _check_size(self, body):
        prompt = self.tokens(body)
        output = body.get("max_completion_tokens") or body.get("max_tokens") or 0
        asked = (
            f"you requested {prompt + output} tokens ({prompt} in the messages, {output} in the "
            "completion)"
            if output
            else f"your messages resulted in {prompt} tokens"
        )
        require(
            not self.window or prompt + output <= self.window,
            f"This model's maximum context length is {self.window} tokens. However, {asked}. "
            "Please reduce the length of the messages.",
            "context_length_exceeded",
        )

    def pieces(self, body):
        return [piece for message in body["messages"] for piece in _pieces(message)]

    def turns(self, body):
        for message in body["messages"]:
            if message["role"] == "assistant":
                text = "".join(part["text"] for part in _parts(message))
                ids = [call["id"] for call in message.get("tool_calls") or ()]
                yield Turn(text, ids, message.get("reasoning_content"))

    def reasoning(self, body, step):
        return f"Let me think about step {step} for a moment." if self.thinking else ""

    def cached(self, body):
        tools = json.dumps(body.get("tools") or [])
        parts = [(each, sum(map(weight, _pieces(each)))) for each in body["messages"]]
        return self.shared_prefix([(tools, weight(tools)), *parts])

    def events(self, body, reply, step, reasoning, usage):
        head = {"id": self.new_id("chatcmpl", step), "object": "chat.completion.chunk"}
        head |= {"created": 1, "model": body["model"]}

        def chunk(finish=None, **delta):
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        yield chunk(role="assistant", content="", refusal=None)
        yield from (chunk(reasoning_content=piece) for piece in split(reasoning))
        yield from (chunk(content=piece) for piece in split(reply.text))
        for index, call in enumerate(reply.calls):
            opening = {"index": index, "id": self.new_id("call", step, index), "type": "function"}
            yield chunk(tool_calls=[opening | {"function": {"name": call.tool, "arguments": ""}}])
            for piece in split(arguments(call)):
                yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
        yield chunk("tool_calls" if reply.calls else "stop")
        if body.get("stream_options", {}).get("include_usage"):
            counts = {
                "prompt_tokens": usage["input"],
                "completion_tokens": usage["output"],
                "total_tokens": usage["input"] + usage["output"],
                "prompt_tokens_details": {"cached_tokens": usage["read"]},
            }
            yield head | {"choices": [], "usage": counts}
        yield "[DONE]"


def _parts(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _pieces(message):
    yield from (part.get("text") for part in _parts(message))
    for call in message.get("tool_calls") or ():
        yield from (call["function"]["name"], call["function"]["arguments"])


def _check_call(where, call):
    extra = unknown(call, "id type function")
    require(not extra, f"Unknown parameter: '{where}.{extra}'.", "unknown_parameter")
    require(call.get("id"), f"Missing required parameter: '{where}.id'.")
    require(
        len(call["id"]) <= 40,
        f"Invalid '{where}.id': string too long. Expected a string with maximum length 40, "
        f"but got a string with length {len(call['id'])} instead.",
        "string_above_max_length",
    )
    require(is_name(call["function"]["name"]), f"Invalid '{where}.function.name': {PATTERN}")
    try:
        parsed = json.loads(call["function"]["arguments"])
    except ValueError:
        parsed = None
    require(isinstance(parsed, dict), f"Invalid '{where}.function.arguments': not a JSON object.")


def _check_pairs(messages):
    awaited, seen = [], set()
    for message in [*messages, {"role": "end"}]:
        if message["role"] == "tool":
            require(
                message.get("tool_call_id") in awaited,
                "Invalid parameter: messages with role 'tool' must be a response to a preceeding "
                "message with 'tool_calls'.",
            )
            awaited.remove(message["tool_call_id"])
            continue
        require(
            not awaited,
            "An assistant message with 'tool_calls' must be followed by tool messages responding "
            "to each 'tool_call_id'. The following tool_call_ids did not have response messages: "
            + ", ".join(awaited),
        )
        for call in message.get("tool_calls") or ():
            require(call["id"] not in seen, f"Duplicate value for 'tool_call_id' of '{call['id']}'")
            seen.add(call["id"])
            awaited.append(call["id"])
