"""Adapts a request for Claude on any host, with cache marks and valid thinking settings."""

from typing import Any

Message = dict[str, Any]

_MARK = {"cache_control": {"type": "ephemeral"}}
_LEAST_BUDGET = 1024
_BUDGETS = {"medium": 2048, "high": 4096, "xhigh": 8192, "max": 16_384}


def with_cache_marks(messages: list[Message], *, in_parts: bool = False) -> list[Message]:
    """Adds cache marks to the system prompt, the last message and the previous request's end.

    The server looks for a cached prefix only 20 blocks back from a mark, and one step of parallel
    calls can be longer than that.
    """
    roles = [message["role"] for message in messages]
    replied = max((at for at, role in enumerate(roles) if role == "assistant"), default=0)
    messages = list(messages)
    for at in {0, replied - 1, len(messages) - 1}:
        if at < 0 or roles[at] == "assistant" or not (content := messages[at]["content"]):
            continue
        if isinstance(content, str) and not in_parts:
            messages[at] = messages[at] | _MARK
        else:
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            messages[at] = messages[at] | {"content": [*parts[:-1], parts[-1] | _MARK]}
    return messages


def budget_thinking(messages: list[Message], options: dict[str, Any]) -> None:
    """Turn the effort into a budget, or into no thinking where that would be refused.

    This is for models that take a thinking budget. Both arguments are changed in place.
    """
    wanted = _BUDGETS.get(options.pop("reasoning_effort"), _LEAST_BUDGET)
    room = options.get("max_tokens")
    turn = _open_turn(messages)
    # Claude allows thinking in a turn only if the turn's first reply had it.
    if (room and room <= _LEAST_BUDGET) or (turn and not _signed(turn[0])):
        for reply in turn:
            reply.pop("thinking_blocks", None)
            reply.pop("reasoning_content", None)
        return
    budget = min(wanted, max(_LEAST_BUDGET, room // 2)) if room else wanted
    options["thinking"] = {"type": "enabled", "budget_tokens": budget}
    options.pop("temperature", None)


def _open_turn(messages: list[Message]) -> list[Message]:
    """Returns the replies since the last user message that did not accompany tool results."""
    turn: list[Message] = []
    among_results = False
    for message in messages:
        if message["role"] == "assistant":
            turn.append(message)
            among_results = bool(message.get("tool_calls"))
        elif not among_results:
            turn = []
    return turn


def _signed(reply: Message) -> bool:
    blocks = reply.get("thinking_blocks") or ()
    return any(block.get("signature") or block.get("data") for block in blocks)
