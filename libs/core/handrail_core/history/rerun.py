"""Runs a conversation's actions again, with no model, and finds where the results first differ.

The rerun is a fork from before the first step, under takeover. It therefore has a fresh sandbox,
the current policy, and a log of its own.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

from handrail_core.api import ConversationStoreProtocol
from handrail_core.conversation_handle import (
    ApprovalCallback,
    open_handle,
)
from handrail_core.history import inherited_history
from handrail_schemas import tools
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events import payloads as p
from handrail_schemas.fold import timeline
from handrail_schemas.fold.state import ToolCallState
from handrail_schemas.rpc.replay import ConversationRerunResult, RerunToolResultDifference
from handrail_schemas.tools.results import render

BY = "replay"


async def rerun(
    source: ConversationStoreProtocol,
    conversation: str,
    to: str | None,
    ensure_workers: Callable[[str], Awaitable[None]] | None = None,
    answer: ApprovalCallback | None = None,
) -> ConversationRerunResult:
    """Rerun the actions in a fork. Without `answer`, any that needs approval is refused."""
    generations = await inherited_history.up_to(source, conversation, to)
    # An import or a new fork has run no action itself, so use the latest log that has.
    events = next(
        (each for each in generations[::-1] if any(_started_actions(each))), generations[-1]
    )
    first = events[min(timeline.step_ends(events).values())]
    start = str(first.seq) if first.conversation_id == conversation else first.event_id
    fork = await source.fork(conversation, start, {"unattended": answer is None})
    report = ConversationRerunResult(conversation=fork)
    async with open_handle(source, await source.load(fork)) as handle:
        await handle.submit(p.ConversationTakeoverPayload(by=BY))
        if ensure_workers:
            await ensure_workers(fork)
        await handle.wait_until_idle(answer)
        for step, old in _started_actions(events):
            call, recorded = old.call, old.result
            assert recorded
            assert isinstance(call.arguments, dict)
            if not _is_sandboxed(call):
                if recorded.changed or call.tool not in tools.TOOLS:
                    report.skipped.append(call.tool)
                continue
            fields = call.model_dump(include={"action_id", "tool", "arguments"})
            now = await handle.act(p.UserToolCallPayload(by=BY, as_agent=True, **fields), answer)
            if now is None or _comparable(now) != _comparable(recorded):
                report.difference = RerunToolResultDifference(
                    step=step,
                    call=call,
                    recorded=render(recorded),
                    now=render(now) if now else "[It waits for approval.]",
                )
                break
            report.matched += 1
    return report


def _started_actions(events: timeline.Generation) -> Iterator[tuple[int, ToolCallState]]:
    """Yield each action that ran, with its step, once it has a result. Skip system actions."""
    running: tuple[int, ToolCallState] | None = None
    for state, event in timeline.replay_visible_events([events]):
        if running and running[1].result:
            yield running
        if event is None or (running and running[1].result):
            running = None
        if event and event.kind == "started" and not state.routine and state.claimed:
            running = state.steps, state.claimed


def _is_sandboxed(call: p.ModelReplyToolCallRecord) -> bool:
    with suppress(InvalidInputError):
        return (tool := tools.parse(call)).sandboxed and not isinstance(
            tool, tools.ApplySubagentChangesTool
        )
    return False


def _comparable(result: p.ObservationPayload) -> object:
    return result.outcome, result.exit_code, result.output, result.diff
