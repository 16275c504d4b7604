"""A fake of Anthropic's Messages API, for a model with a thinking budget."""

import json

from tests.support.providers.base import (
    LEAST_CACHED,
    FakeProvider,
    Turn,
    arguments,
    digest,
    is_image,
    is_name,
    require,
    split,
    unknown,
    weight,
)

PARAMETERS = (
    "model messages system tools tool_choice max_tokens stream temperature top_p top_k "
    "stop_sequences thinking metadata output_config"
)
FIELDS = {
    "text": "text citations cache_control",
    "image": "source cache_control",
    "tool_use": "id name input cache_control",
    "tool_result": "tool_use_id content is_error cache_control",
    "thinking": "thinking signature",
    "redacted_thinking": "data",
}
THOUGHTS = ("thinking", "redacted_thinking")
ALLOWED = {"user": ("text", "image", "tool_result"), "assistant": ("text", "tool_use", *THOUGHTS)}
EXTRA = "Extra inputs are not permitted"
LOOKBACK = 20
ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    529: "overloaded_error",
}


class FakeAnthropicMessages(FakeProvider):
    model, base, route = "anthropic/claude-sonnet-4-5", "", "/v1/messages"

    def check(self, body):
        require(not (extra := unknown(body, PARAMETERS)), f"{extra}: {EXTRA}")
        require("max_tokens" in body, "max_tokens: Field required")
        require(body["messages"], "messages: at least one message is required")
        for at, tool in enumerate(body.get("tools", ())):
            require(self.tools, f"'{body['model']}' does not support tools.")
            require(is_name(tool["name"], 128), f"tools.{at}.custom.name: {_pattern('{1,128}')}")
        for at, block in enumerate(_blocks(body.get("system"))):
            self._check_block(f"system.{at}", block, ["text"])
        for at, message in enumerate(body["messages"]):
            self._check_message(f"messages.{at}", message)
        marks = sum("cache_control" in block for _, block in _prompt(body))
        require(
            marks <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {marks}."
        )
        _check_pairs(_merged(body))
        self._check_thinking(body)
        prompt, output, window = self.tokens(body), body["max_tokens"], self.window or 10**9
        require(prompt <= window, f"prompt is too long: {prompt} tokens > {window} maximum")
        require(
            prompt + output <= window,
            f"input length and `max_tokens` exceed context limit: {prompt} + {output} > {window}, "
            "decrease input length or `max_tokens` and try again",
        )

    def _check_message(self, where, message):
        require(not (extra := unknown(message, "role content")), f"{where}.{extra}: {EXTRA}")
        require(message["role"] in ALLOWED, f'messages: Unexpected role "{message["role"]}".')
        require(
            message["content"],
            f"{where}: all messages must have non-empty content except for the optional final "
            "assistant message",
        )
        for at, block in enumerate(_blocks(message["content"])):
            self._check_block(f"{where}.content.{at}", block, ALLOWED[message["role"]])

    def _check_block(self, where, block, allowed):
        kind = block["type"]
        require(kind in allowed, f"{where}: `{kind}` blocks are not permitted here")
        extra = unknown(block, f"type {FIELDS[kind]}")
        require(not extra, f"{where}.{kind}.{extra}: {EXTRA}")
        if kind == "text":
            require(block["text"], "messages: text content blocks must be non-empty")
            blank = "messages: text content blocks must contain non-whitespace text"
            require(block["text"].strip(), blank)
        elif kind == "image":
            require(self.images, "This model does not support image input.")
            source = block["source"]
            require(is_image(source["media_type"], source["data"]), "Could not process image")
        elif kind == "tool_use":
            require(is_name(block["id"], 9999), f"{where}.tool_use.id: {_pattern('+')}")
            require(is_name(block["name"], 200), f"{where}.tool_use.name: {_pattern('{1,200}')}")
            parsed = isinstance(block["input"], dict)
            require(parsed, f"{where}.tool_use.input: Input should be a valid dictionary")
        elif kind == "tool_result":
            for at, inner in enumerate(_blocks(block.get("content"))):
                self._check_block(f"{where}.content.{at}", inner, ["text", "image"])
        elif kind == "thinking":
            require("signature" in block, f"{where}.thinking.signature: Field required")
            step = block["signature"].partition(":")[0]
            sound = block == self._thought(step, block["thinking"])
            require(sound, f"{where}: Invalid `signature` in `thinking` block")
        else:
            sound = block == self._redacted(block["data"].partition(":")[0])
            require(sound, f"{where}: Invalid `data` in `redacted_thinking` block")

    def _check_thinking(self, body):
        messages = _merged(body)
        turn = []  # the replies since a user's message without results
        for at, (role, blocks) in enumerate(messages):
            if role == "assistant":
                turn.append((at, blocks))
            elif not _ids(blocks, "tool_use_id"):
                turn = []
        if turn and (thoughts := [b for b in turn[-1][1] if b["type"] in THOUGHTS]):
            at, blocks = turn[-1]
            require(
                self.thinking or _enabled(body),
                f"messages.{at}.content.0: When thinking is disabled, an `assistant` message in "
                "the final position cannot contain `thinking`.",
            )
            step = (thoughts[0].get("signature") or thoughts[0]["data"]).partition(":")[0]
            require(
                blocks[: len(thoughts)] == self._thoughts(step),
                f"messages.{at}.content.0: `thinking` or `redacted_thinking` blocks in the latest "
                "assistant message cannot be modified. These blocks must remain as they were in "
                "the original response.",
            )
        if _enabled(body):
            _check_budget(body)
            for at, blocks in turn[:1]:
                require(
                    blocks[0]["type"] in THOUGHTS,
                    f"messages.{at}.content.0.type: Expected `thinking` or `redacted_thinking`, "
                    f"but found `{blocks[0]['type']}`. When `thinking` is enabled, a final "
                    "`assistant` message must start with a thinking block (preceeding the lastmost "
                    "set of `tool_use` and `tool_result` blocks).",
                )

    def _thought(self, step, text):
        return {
            "type": "thinking",
            "thinking": text,
            "signature": f"{step}:{self.seal(step, text)}",
        }

    def _redacted(self, step):
        return {"type": "redacted_thinking", "data": f"{step}:{self.seal(step)}"}

    def _thoughts(self, step):
        """Return a thinking block of each kind: with text, redacted, and signed but empty."""
        said = f"Let me think about step {step} for a moment.\n"
        return [self._thought(step, said), self._redacted(step), self._thought(step, "")]

    def reasoning(self, body, step):
        return self._thoughts(str(step)) if self.thinking or _enabled(body) else []

    def pieces(self, body):
        return [piece for role, b in _prompt(body) if role != "tools" for piece in _pieces(b)]

    def turns(self, body):
        for role, blocks in _merged(body):
            if role == "assistant":
                text = "".join(block.get("text", "") for block in blocks)
                yield Turn(text, _ids(blocks, "id"), [b for b in blocks if b["type"] in THOUGHTS])

    def cached(self, body):
        """Cache a prefix only at a cache mark, and find one only shortly before a mark."""
        tools = weight(json.dumps(body.get("tools") or []))
        key, total, prefixes, marks = body["model"], tools, [], []
        for at, (role, block) in enumerate(_prompt(body)):
            plain = {name: value for name, value in block.items() if name != "cache_control"}
            thinking = body.get("thinking") if role in ALLOWED else None
            key = digest([key, role, plain, thinking]).hex()
            total += 0 if role == "tools" else sum(map(weight, _pieces(block)))
            prefixes.append((key, total))
            if "cache_control" in block and total >= LEAST_CACHED:
                marks.append(at)
        near = [each for at in marks for each in prefixes[max(0, at + 1 - LOOKBACK) : at + 1]]
        read = max((tokens for key, tokens in near if key in self._cache), default=0)
        self._cache.update(prefixes[at][0] for at in marks)
        return read, prefixes[marks[-1]][1] - read if marks else 0

    def error(self, status, message, code):
        kind = ERRORS.get(status, "api_error" if status > 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def events(self, body, reply, step, reasoning, usage):
        counts = {
            "input_tokens": usage["input"] - usage["read"] - usage["written"],
            "cache_creation_input_tokens": usage["written"],
            "cache_read_input_tokens": usage["read"],
            "output_tokens": 1,
        }
        message = {"id": self.new_id("msg", step), "type": "message", "role": "assistant"}
        message |= {"model": body["model"], "content": [], "stop_reason": None, "usage": counts}
        yield {"type": "message_start", "message": message}
        yield {"type": "ping"}
        for index, (start, deltas) in enumerate(self._content(reply, step, reasoning)):
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
        counts = counts | {"output_tokens": usage["output"]}
        yield {"type": "message_delta", "delta": stop, "usage": counts}
        yield {"type": "message_stop"}

    def _content(self, reply, step, reasoning):
        for block in reasoning:
            if block["type"] == "redacted_thinking":
                yield block, []
                continue
            deltas = [{"type": "thinking_delta", "thinking": p} for p in split(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
            yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
        if reply.text:
            deltas = [{"type": "text_delta", "text": piece} for piece in split(reply.text)]
            yield {"type": "text", "text": ""}, deltas
        for number, call in enumerate(reply.calls):
            start = {"type": "tool_use", "id": self.new_id("toolu", step, number)}
            pieces = ["", *split(arguments(call) if call.arguments else "")]
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            yield start | {"name": call.tool, "input": {}}, deltas


def _pattern(length):
    return f"String should match pattern '^[a-zA-Z0-9_-]{length}$'"


def _enabled(body):
    return body.get("thinking", {}).get("type") == "enabled"


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _ids(blocks, name):
    return [block[name] for block in blocks if name in block]


def _merged(body):
    """Merge consecutive messages that have the same role."""
    merged = []
    for message in body["messages"]:
        if not merged or merged[-1][0] != message["role"]:
            merged.append((message["role"], []))
        merged[-1][1].extend(_blocks(message["content"]))
    return merged


def _prompt(body):
    yield from (("tools", tool) for tool in body.get("tools", ()))
    yield from (("system", block) for block in _blocks(body.get("system")))
    yield from ((role, block) for role, blocks in _merged(body) for block in blocks)


def _pieces(block):
    if block["type"] in ("text", "image"):
        yield block.get("text")
    elif block["type"] == "tool_use":
        yield from (block["name"], json.dumps(block["input"], ensure_ascii=False))
    elif block["type"] == "tool_result":
        yield from (piece for inner in _blocks(block.get("content")) for piece in _pieces(inner))


def _check_budget(body):
    budget = body["thinking"]["budget_tokens"]
    least = "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"
    require(budget >= 1024, least)
    room = "`max_tokens` must be greater than `thinking.budget_tokens`."
    require(body["max_tokens"] > budget, room)
    warm = "`temperature` may only be set to 1 when thinking is enabled."
    require(body.get("temperature", 1) == 1, warm)


def _check_pairs(messages):
    awaited, seen = [], set()
    for at, (_, blocks) in enumerate([*messages, ("user", [])]):
        results = _ids(blocks, "tool_use_id")
        for result in results:
            require(
                result in awaited,
                f"messages.{at}.content.0: unexpected `tool_use_id` found in `tool_result` blocks: "
                f"{result}. Each `tool_result` block must have a corresponding `tool_use` block in "
                "the previous message.",
            )
            single = f"messages.{at}: each tool_use must have a single result."
            require(results.count(result) == 1, single)
        leading = _ids(blocks[: len(results)], "tool_use_id")
        missing = ", ".join(each for each in awaited if each not in leading)
        require(
            not missing,
            f"messages.{at - 1}: `tool_use` ids were found without `tool_result` blocks "
            f"immediately after: {missing}. Each `tool_use` block must have a corresponding "
            "`tool_result` block in the next message.",
        )
        awaited = _ids(blocks, "id")
        for each in awaited:
            require(each not in seen, f"messages.{at}: `tool_use` ids must be unique")
            seen.add(each)
