"""Shows a conversation as it is folded: for a person, or as JSON lines for a program."""

import sys
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from handrail._cli.render import formatting
from handrail._cli.render.escapes import printable
from handrail._cli.render.formatting import text
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import Event, content
from handrail_schemas.events.frames import LiveProgressFrame
from handrail_schemas.events.snapshots import IGNORED
from handrail_schemas.fold.state import ConversationState, ToolCallState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.policy.verdicts import explanation

LIVE_LINES = 8


class _BrokenPipeRaisingConsole(Console):
    """A rich console that raises BrokenPipeError, so that `execute` chooses the exit status."""

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def console(stderr: bool = False) -> Console:
    return _BrokenPipeRaisingConsole(
        stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True
    )


class ConversationPrinter:
    """Prints a conversation's events and live frames.

    With `json`, stdout carries only events, and what a person must see goes to stderr.
    """

    def __init__(self, state: ConversationState, json: bool) -> None:
        self.console = console(stderr=json)
        self.typed: str | None = None
        """A message, or an action's id, that is on the screen because the user typed it."""
        self._state = state
        self._json = json
        self._actions: list[ToolCallState] = []
        self._announced: set[str] = set()
        self._model: str | None = None
        self._streamed = ""
        self._prompting = False
        self._output = ""
        self._live: Live | None = None
        self._spinner = Spinner("dots", style="dim")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end_line()

    def catch_up(self) -> None:
        """Go on from the present state, without showing what led to it."""
        self._actions = self._state.open_actions

    def show(self, item: Event | LiveProgressFrame) -> None:
        if isinstance(item, LiveProgressFrame):
            self._frame(item)
        elif self._json:
            sys.stdout.buffer.write(item.model_dump_json().encode() + b"\n")
            sys.stdout.buffer.flush()
        elif not item.void:
            self._event(item)

    def activity(self) -> None:
        """Keep a few lines at the foot of a terminal: what is going on, and the latest output."""
        state = self._state
        if self._json or not self.console.is_interactive or self._streamed:
            return
        if state.is_idle:
            self.end_line()
            return
        activity = "queued" if state.queued else "running" if state.actions else "thinking"
        self._spinner.update(text=text(f"{activity} · {formatting.totals(state)}", "dim"))
        lines = self._output.rstrip("\n").split("\n")[-LIVE_LINES:] if self._output else []
        tail = [text(f"  {line}"[: self.console.width - 1], "dim") for line in lines]
        if self._live is None:
            self._live = Live(
                console=self.console,
                transient=True,
                refresh_per_second=10,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.update(Group(*tail, self._spinner))

    def print_line(self, words: str | Text, style: str = "") -> None:
        self.end_line()
        self.console.print(text(words, style) if isinstance(words, str) else words)

    def end_line(self) -> None:
        """Leave the cursor at the start of an empty line."""
        if self._live:
            self._live.stop()
            self._live = None
        if self._prompting or (self._streamed and not self._streamed.endswith("\n")):
            self.console.print()
        self._streamed, self._prompting = "", False

    def prompt(self, words: str) -> None:
        self.end_line()
        self.console.print(words, style="bold yellow", end="")
        self._prompting = True

    def end_prompt(self) -> None:
        self._prompting = False

    def header(self) -> None:
        if (settings := self._state.settings) and not self._json:
            sandbox = "NO SANDBOX" if settings.sandbox == "local" else settings.sandbox
            where = f"{sandbox} {settings.image or ''}".strip()
            parts = [
                self._state.id,
                settings.agent or settings.model or "the agent's own model",
                where,
            ]
            if settings.mode == "plan":
                parts.append("plan mode")
            if settings.network != "off":
                parts.append(f"network {settings.network}")
            self.print_line(" · ".join([*parts, settings.workspace]), "dim")

    def question(self, action: ToolCallState) -> None:
        """Show an action that waits for approval, unless it is on the screen already."""
        assert action.verdict
        if action.id in self._announced:
            return
        self._announced.add(action.id)
        self.print_line(formatting.call_text(action.call, whole=True))
        why = "\n  ".join(explanation(action.verdict, action.call))
        owner = f" of sub-agent {action.subagent_id}" if action.subagent_id else ""
        self.print_line(f"  Action {action.id}{owner} needs approval.\n  {why}", "yellow")

    def summary(self) -> None:
        state = self._state
        if not self._json:
            style = {"finished": "green", "stuck": "red", "error": "red"}.get(
                state.status, "yellow"
            )
            status = state.status.replace("_", " ").capitalize()
            totals = text(f" · {formatting.totals(state)} · {state.id}", "dim")
            self.print_line(Text.assemble("\n", text(status, f"bold {style}"), totals))

    def _frame(self, frame: LiveProgressFrame) -> None:
        state, action = self._state, self._state.next_action
        if frame.type in ("status", "retry"):
            self.print_line(frame.text, "yellow")
        elif frame.type == "output" and action and frame.work == f"execute:{action.id}":
            self._output = (self._output + frame.text)[-4000:]
        elif (
            frame.type == "text"
            and not self._json
            and not action
            and frame.work == f"think:{state.turn}"
        ):
            self._stream(frame.text)

    def _stream(self, words: str) -> None:
        if not self._streamed:
            self.print_line("")
        self._streamed += words
        self.console.out(printable(words), end="")

    def _event(self, event: Event) -> None:
        match payload := content(event):
            case p.ConversationCreatedPayload():
                self.header()
            case p.UserMessagePayload():
                if payload.text != self.typed:
                    self.print_line("\n> " + "\n> ".join(formatting.clip(payload.text, 30)), "bold")
                if payload.images:
                    self.print_line(
                        f"  with {formatting.count(len(payload.images), 'image')}", "dim"
                    )
                self.typed = None
            case p.AgentMessagePayload():
                if self._model not in (None, payload.model) and not self._streamed:
                    self.print_line(f"Now with {payload.model}.", "dim")
                self._model = payload.model
                if not payload.text.startswith(self._streamed):  # some frames were lost
                    self.end_line()
                if payload.text.strip():
                    self._stream(payload.text[len(self._streamed) :])
                self.end_line()
                self._actions = list(self._state.actions)
            case p.SystemActionDuePayload() if payload.moment != "check":
                self._actions[:0] = self._state.actions
            case p.SystemActionDuePayload():
                self._actions = list(self._state.actions)
                self._announced.add(payload.call.action_id)
                self.print_line(
                    Text.assemble(
                        text("check ", "bold cyan"),
                        text(settings_of(self._state).check or "", "bold"),
                    )
                )
            case p.UserToolCallPayload():
                self._actions = list(self._state.actions)
                if payload.action_id == self.typed:
                    self._announced.add(payload.action_id)
            case p.SubagentProgressPayload():
                self._child(payload)
            case p.ProjectInstructionsPayload():
                for warning in payload.warnings:
                    self.print_line(warning, "yellow")
            case p.SettingsChange():
                changes = payload.model_dump(exclude_unset=True).items()
                self.print_line("Settings: " + ", ".join(f"{k} = {v}" for k, v in changes), "dim")
            case p.CheckpointPayload():
                self._checkpoint(payload)
            case p.WorkspaceRestoredPayload() if self._state.sandbox.last_started:
                self.print_line(payload.note, "yellow")
            case p.SecretUpdatePayload() if event.actor != "runtime":
                is_removed = not (payload.sealed or payload.lookup)
                self.print_line(
                    f"Secret {payload.name} {'withdrawn' if is_removed else 'set'}.", "dim"
                )
            case p.SecurityVerdictPayload() if (
                question := self._state.question
            ) and question in self._state.connections:
                self.question(question)
            case p.AllWorkersBusyPayload():
                self.print_line(f"Queued: every {event.actor} replica is full.", "yellow")
            case p.ApprovalDecisionPayload() if payload.approved:
                edited = "" if payload.arguments is None else " with other arguments"
                self.print_line(f"  Approved{edited}.", "green")
            case p.ResumePayload(hold=True):
                pass
            case p.InterruptPayload() if self._actions:
                pass  # The actions' results report the interrupt.
            case p.PausePayload() | p.InterruptPayload() | p.ResumePayload():
                done = {"pause": "Paused.", "interrupt": "Interrupted.", "resume": "Resumed."}
                self.print_line(done[event.kind], "yellow")
        lines, style = formatting.event_notice(payload)
        for line in lines:
            self.print_line(line, style)
        self._progress()

    def _child(self, child: p.SubagentProgressPayload) -> None:
        if child.conversation not in self._announced:
            self._announced.add(child.conversation)
            self.print_line(f"  {child.conversation} {child.agent}: {child.title}", "dim")
        if child.status in ("finished", "stuck", "error"):
            style = "dim" if child.status == "finished" else "red"
            self.print_line(
                f"  {child.conversation} {child.status} · {formatting.totals(child)}", style
            )
        elif child.waits and child in self._state.awaited_children:
            description = "has been taken over" if child.status == "taken_over" else "is paused"
            self.print_line(
                f"  Waiting for the sub-agent {child.conversation}, which {description}.", "yellow"
            )
        if question := self._state.question:
            self.question(question)

    def _checkpoint(self, checkpoint: p.CheckpointPayload) -> None:
        """Warn once about each thing that a user would not expect a checkpoint to lack."""
        lacks = [
            f"Checkpoints leave out {path}: {why}."
            for path, why in checkpoint.left_out.items()
            if why != IGNORED
        ]
        for words in [f"No checkpoint: {checkpoint.problem}."] if checkpoint.problem else lacks:
            if words not in self._announced:
                self._announced.add(words)
                self.print_line(words, "yellow")

    def _progress(self) -> None:
        """Show each action when it starts, and its result when it has one, in order."""
        while self._actions:
            action = self._actions[0]
            finish = action.call.tool == "finish" and (
                action.result is None or action.result.outcome == "done"
            )
            if action.id not in self._announced:
                if action.waiting:
                    self.question(action)
                elif (action.claim or action.result) and not finish:
                    self._announced.add(action.id)
                    self.print_line(formatting.call_text(action.call))
            if action.result is None:
                return
            if finish:
                self.print_line("")
                wrap = self.console.is_terminal
                self.console.print(text(action.result.output), soft_wrap=not wrap)
            elif shown := formatting.result_text(action.call, action.result, whole=bool(action.by)):
                self.print_line(shown)
            self._output = ""
            del self._actions[0]
