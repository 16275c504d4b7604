"""The `replay` and `fork` commands."""

import difflib
from typing import Any

from handrail._backends.backend import ConversationBackendWithSettings
from handrail._cli import keyboard
from handrail._cli.approval_prompt import ask_about
from handrail._cli.commands.run import cli_backend, resume_in_foreground
from handrail._cli.execute import command_line, fail
from handrail._cli.render import formatting
from handrail._cli.render.conversation_printer import ConversationPrinter
from handrail._launch.in_process.local_calls import rebuild_request, rebuild_requests
from handrail._settings import load
from handrail_core.control import settings_changes
from handrail_core.history import inherited_history
from handrail_core.history.forks import fork_with_changes
from handrail_core.history.rerun import rerun
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import ApprovalDecisionPayload, UserMessagePayload
from handrail_schemas.events.snapshots import describe
from handrail_schemas.fold import timeline
from handrail_schemas.fold.reducer import fold
from handrail_schemas.fold.state import ConversationState, ToolCallState

DIFFERENCE_LINES = 40


async def replay(
    id: str, to: str | None, request: int | None, check: bool, execute: bool, json: bool
) -> int:
    if [request is not None, check, execute].count(True) > 1:
        raise InvalidInputError("Choose one of --request, --check and --execute.")
    async with cli_backend(load()) as backend:
        id = await backend.conversations.resolve(id)
        if execute:
            return await backend.with_watchdog(_execute(backend, id, to, json))
        generations = await inherited_history.up_to(backend.conversations, id, to)
    if request is not None or check:
        return _requests(generations, request)
    for events in generations:
        _show(events, json, last=events is generations[-1])
    return 0


def _show(events: timeline.Generation, json: bool, last: bool) -> None:
    ends = {at: step for step, at in timeline.step_ends(events).items()}
    with ConversationPrinter(state := ConversationState(events[0].conversation_id), json) as view:
        for at, event in enumerate(events):
            view.show(fold(state, event))
            if at in ends and not json:
                view.print_line(f"── step:{ends[at]} · event {event.event_id}", "dim")
        if last:
            view.summary()


def _requests(generations: list[timeline.Generation], step: int | None) -> int:
    if step is None:
        checked = [(each.step, each.matches) for each in rebuild_requests(generations)]
        if not (wrong := [step for step, matches in checked if not matches]):
            print(f"{formatting.count(len(checked), 'request')} rebuilt, each with its digest.")
            return 0
        step = wrong[0]
    else:
        print((found := rebuild_request(generations, step)).model_dump_json(indent=1))
        if found.matches:
            return 0
    return fail(f"The request of step {step}, as it is rebuilt, is not the one that was sent.")


async def _execute(
    backend: ConversationBackendWithSettings, id: str, to: str | None, json: bool
) -> int:
    with ConversationPrinter(ConversationState(id), json) as view:

        async def answer(action: ToolCallState) -> ApprovalDecisionPayload | None:
            return await ask_about(view, action)

        on_approval = answer if keyboard.has_terminal() else None
        report = await rerun(backend.conversations, id, to, backend.ensure_workers, on_approval)
        if json:
            print(report.model_dump_json())
        for tool in dict.fromkeys(report.skipped):
            view.print_line(f"Calls to {tool} cannot be made again, and were skipped.", "yellow")
        matched = formatting.count(report.matched, "action")
        view.print_line(f"{matched} ran again with the same result, in {report.conversation}.")
        if (found := report.difference) is None:
            return 0
        view.print_line(formatting.call_text(found.call))
        sides = found.recorded.split("\n"), found.now.split("\n")
        lines = "\n".join(difflib.unified_diff(*sides, "recorded", "now", lineterm=""))
        for line in formatting.clip(lines, DIFFERENCE_LINES):
            view.print_line(formatting.diff_line(line))
    return fail(f"The results first differ at step {found.step}.")


async def fork(id: str, message: str | None, at: str | None, json: bool, **flags: Any) -> int:
    settings, text = load(**flags), message and await keyboard.message_from(message)

    def changes_for(inherited: ConversationState) -> dict[str, Any]:
        change = settings_changes.change_from_flags(inherited, settings, flags)
        return change.model_dump(exclude_unset=True) | {"unattended": not keyboard.has_terminal()}

    async with cli_backend(settings) as backend:
        source = backend.conversations
        id = await source.resolve(id)
        fork_id, point = await fork_with_changes(source, id, at, changes_for)
        state = await source.load(fork_id)
        with ConversationPrinter(state, json) as view:
            view.print_line(f"Forked {id} after step {state.steps} as {state.id}.")
            if (taken := point.checkpoint) and taken.left_out:
                view.print_line(
                    f"Left out: {describe(taken.left_out, taken.left_out_count)}.", "yellow"
                )
            if point.state.secrets.by_name:
                view.print_line(
                    f"It lacks the secrets {', '.join(point.state.secrets.by_name)}.", "yellow"
                )
            if not text:
                view.print_line(f"To carry on: {next_command(state)}", "dim")
                if json:
                    created, *_ = await inherited_history.counted_events(source, state.id)
                    print(created.model_dump_json())
                return 0
        await source.submit(state.id, UserMessagePayload(text=text))
        return await resume_in_foreground(backend, state, json, {})


def next_command(state: ConversationState) -> str:
    if state.status == "idle":
        return f"{command_line('send', state.id)} MESSAGE"
    return command_line("resume", state.id)
