"""Tests of the fold's guarantees for hooks and clones, whatever happens between their steps."""

import random
from fnmatch import fnmatchcase

from handrail_agent.history.history import ModelHistoryBuilder
from handrail_schemas.events.payloads import UserMessagePayload
from handrail_schemas.fold.due_work import (
    WAKE_UP_EVENTS,
    EvaluateActionRiskWork,
    ExecuteActionWork,
    PrepareSandboxWork,
    RequestModelReplyWork,
    RequestSystemActionWork,
    SaveCheckpointWork,
    due,
)
from handrail_schemas.fold.system_actions import call_for
from handrail_schemas.formats.json_values import digest
from tests.support.log_builder import LogBuilder

EVENTS = "setup SessionStart UserPromptSubmit PreToolUse PostToolUse Stop SessionEnd"
HOOKS = [
    {"event": event, "command": "", "source": "", "seconds": 1, "names": {"startup": "startup"}}
    | {"matcher": "."}
    for event in EVENTS.split()
]


class HookSimulator:
    def __init__(self, seed):
        self.dice, self.builder = random.Random(seed), LogBuilder()
        self.state, self.history = self.builder.state, ModelHistoryBuilder(self.builder.state)
        self.builder.listeners.append(self.history.on_event)
        self.passed, self.cloned = set(), False
        repo = {"repo": "https://example.com/a", "upload": digest(b"")}
        self.builder.add("user.created", workspace="/w", hooks=True, **repo)
        self.builder.add("user.message", text="task")

    def serve(self, luck):
        """Let one service do its due work. Return False if nothing is due."""
        builder, state, name = self.builder, self.state, f"a{self.state.seq}"
        works = [work for actor in WAKE_UP_EVENTS if (work := due(state, actor))]
        works = [w for w in works if not (isinstance(w, PrepareSandboxWork) and w.id[-1].isdigit())]
        match works and self.dice.choice(works):
            case RequestSystemActionWork(turn=turn, moment=moment):
                call = call_for(moment, state, name).model_dump()
                event = builder.add("agent.routine", turn=turn, moment=moment, call=call)
            case RequestModelReplyWork():
                assert self.cloned
                said = [note.source for note in self.history.unsent_notes]
                assert {it.text for it in said if isinstance(it, UserMessagePayload)} <= self.passed
                event = builder.reply(*[name, name + "b"] * (self.dice.random() > luck / 2 + 0.5))
            case EvaluateActionRiskWork(action=action):
                event = builder.verdict(action.id, self.pick(luck, "allow", "ask", "deny"))
            case ExecuteActionWork(action=action) if action.claim:
                event = self.observe(action, luck)
            case ExecuteActionWork(action=action):
                assert state.routine or action.id in self.passed
                event = builder.start(action.id, sandbox_id=self.pick(luck, "one", "two"))
            case SaveCheckpointWork():
                event = builder.checkpoint()
            case PrepareSandboxWork(id="prepare:policy"):
                event = builder.add("runtime.policy")
            case PrepareSandboxWork():
                event = builder.add("runtime.guidance", hooks=HOOKS)
            case _:
                return False
        assert not event.void
        return True

    def observe(self, action, luck):
        state, outcome = self.state, self.pick(luck, "done", "unknown", "interrupted")
        decision = self.pick(luck, "pass", "ask", "block", "halt")
        if outcome == "done":
            self.cloned |= state.routine == "clone"
            if (
                state.routine == "PreToolUse"
                and state.action_awaiting_hooks
                and decision in ("pass", "ask")
            ):
                self.passed.add(state.action_awaiting_hooks.id)
            if state.routine == "UserPromptSubmit" and decision == "pass":
                self.passed.add(state.inbox.unchecked[0][1])
        more = {"ruling": {"decision": decision, "context": "said"}, "exit_code": 0}
        return self.builder.observe(action.id, outcome, changed=self.dice.random() < 0.3, **more)

    def interfere(self):
        builder, state = self.builder, self.state
        open_ids = [action.id for action in state.open_actions] or ["none"]
        match self.dice.randrange(9):
            case 0:
                builder.add("user.message", text=f"m{state.seq}")
            case 1:
                builder.add(self.dice.choice(["user.pause", "user.interrupt"]))
            case 2:
                builder.repeat(self.dice.randrange(1000))
            case 3:
                builder.restore()
            case 4:  # A runtime starts an action without waiting for the hooks.
                early = self.dice.choice(open_ids)
                routine = state.routine and early == open_ids[0]
                assert builder.start(early).void or routine or early in self.passed
            case 5:  # An agent replies without waiting for the hooks.
                assert builder.reply().void or not state.inbox.unchecked
            case 6 if work := due(state, "runtime"):
                builder.add("runtime.error", work=work.id, code="x", message="x")
            case _:
                self.unblock()

    def unblock(self):
        if asked := self.state.question:
            self.builder.approve(asked.id)
        else:
            self.builder.add("user.resume")

    def pick(self, luck, usual, *others):
        return usual if self.dice.random() < luck else self.dice.choice(others)


def test_nothing_gets_past_a_guard_and_the_run_can_always_finish():
    guarded = 0
    for seed in range(80):
        simulator = HookSimulator(seed)
        for _ in range(200):
            idle = [actor for actor in WAKE_UP_EVENTS if due(simulator.state, actor) is None]
            if simulator.dice.random() < 0.15 or not simulator.serve(
                luck=0.8 if simulator.state.routine else 0.3
            ):
                simulator.interfere()
            last = simulator.builder.events[-1]
            for actor in idle:
                woken = any(
                    fnmatchcase(f"{last.actor}.{last.kind}", it) for it in WAKE_UP_EVENTS[actor]
                )
                assert woken or isinstance(
                    due(simulator.state, actor), PrepareSandboxWork | None
                ), seed
        for _ in range(200):
            if not simulator.serve(luck=1):
                simulator.unblock()
        assert simulator.state.status == "finished", seed
        guarded += sum(name.startswith("a") for name in simulator.passed)
    assert guarded > 20


def test_a_repository_is_never_cloned_over_a_users_folder():
    created = LogBuilder().add("user.created", workspace="/w", repo="https://example.com/a")
    assert "needs an upload" in created.void


def test_a_clone_lost_with_its_host_is_repeated_without_telling_the_model():
    simulator = HookSimulator(0)
    builder, state = simulator.builder, simulator.state
    simulator.serve(luck=1)
    builder.perform(state.actions[0].id, exit_code=0, changed=True)
    assert not state.cloning
    assert not builder.restore().void
    assert (builder.due(), state.inbox.count) == ([f"clone:{state.turn}"], 1)
