"""Simulates every actor of one conversation, in a seeded random order.

The services do the work that is due, but hooks block, commands fail, and hosts and events are lost.
Users do anything at any moment.
"""

from random import Random

from handrail_agent.history.history import requires_rebuild
from handrail_schemas.fold import timeline
from handrail_schemas.fold.due_work import due
from handrail_schemas.fold.system_actions import call_for
from tests.support.log_builder import LogBuilder
from tests.support.prompts import LiveHistory

SERVICES = ("agent", "security", "runtime")
HOOK_EVENTS = (
    *("setup", "SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"),
    *("Stop", "SubagentStop", "SessionEnd"),
)
CALLS = {
    "terminal": {"command": "make"},
    "grep": {"pattern": "x"},
    "delegate": {"tasks": [{"task": "one"}, {"task": "two"}]},
    "finish": {"message": "Done."},
}


class ConversationSimulator:
    """One simulated conversation, under the given version of the fold's rules."""

    def __init__(self, seed, rules):
        self.dice, self.builder = Random(seed), LogBuilder()
        self.state, self.history = self.builder.state, LiveHistory(self.builder)
        self.luck = 0.75
        """The chance that a service's next result is the usual one."""
        self.children = {}
        """The true status of each sub-agent, which the log learns from the runtime's reports."""
        self.paused_at = {}
        """When a person paused a sub-agent by its own id."""
        self.hooks = [
            {"event": event, "command": "", "source": "", "seconds": 1, "matcher": "."}
            | {"names": {"startup": "startup"}}
            for event in HOOK_EVENTS
            if self.chance(0.5)
        ]
        settings = {"workspace": "/w", "hooks": True, "rules": rules}
        if self.chance(0.5):
            settings["check"] = "make test"
        self.user = "parent" if self.chance(0.15) else "user"
        if self.user == "parent":
            agent = {"name": "general", "description": "", "source": "", "prompt": ""}
            settings["lineage"] = {"ancestors": ["root"], "action_id": "a", "agent": agent}
        assert not self.add(f"{self.user}.created", **settings).void
        self.add(f"{self.user}.message", text="message 0")

    def chance(self, probability):
        """Return True with this probability."""
        return self.dice.random() < probability

    def pick(self, usual, *others):
        """Return the usual result, or sometimes one of the others."""
        return usual if self.chance(self.luck) else self.dice.choice(others)

    def add(self, name, /, **payload):
        """Append an event, and rebuild the model's history if the event requires that."""
        event = self.builder.add(name, **payload)
        if not event.void and requires_rebuild(event):
            self.history.rebuild([self.counted])
        return event

    @property
    def counted(self):
        """The events that are not void."""
        return [event for event in self.builder.events if not event.void]

    @property
    def fresh_id(self):
        return f"id{len(self.builder.events)}"

    def works(self):
        """Return the due work as (actor, work) pairs.

        Preparing the sandbox early is left out, because no event completes that work.
        """
        works = [(actor, due(self.state, actor)) for actor in SERVICES]
        head_start = f"prepare:{self.state.turn}"
        return [(actor, work) for actor, work in works if work and work.id != head_start]

    def serve(self):
        """Let one service do one piece of due work.

        Return its event, or None if all are waiting.
        """
        works = self.works()
        self.dice.shuffle(works)
        for actor, work in works:
            if not self.chance(self.luck + 0.22):
                return self.add(f"{actor}.error", work=work.id, code="test", message="It failed.")
            if event := getattr(self, f"_do_{work.span_name}")(work):
                return event
        return None

    def _do_think(self, work):
        state = self.state
        if self.chance(0.15):
            return self.builder.reply()
        tools = self.dice.choices(list(CALLS), [4, 2, 2, 3], k=self.dice.randint(1, 2))
        calls = [
            {"action_id": f"{self.fresh_id}-{n}", "tool": tool, "arguments": CALLS[tool]}
            for n, tool in enumerate(["finish"] if self.luck == 1 else tools)
        ]
        # The latest message may have come while the model was replying.
        heard = max(state.inbox.heard, 1, self.pick(state.inbox.count, state.inbox.count - 1))
        return self.add("agent.action", turn=work.turn, heard=heard, calls=calls)

    def _do_arrange(self, work):
        call = call_for(work.moment, self.state, self.fresh_id).model_dump()
        return self.add("agent.routine", turn=work.turn, moment=work.moment, call=call)

    def _do_judge(self, work):
        texts = dict.fromkeys(("digest", "rule", "reason", "signature"), "because")
        return self.add(
            "security.verdict",
            action_id=work.action.id,
            decision=self.pick("allow", "ask", "ask", "deny"),
            risk="MEDIUM" if work.action.call.tool == "terminal" else "LOW",
            **texts,
        )

    def _do_prepare(self, work):
        if work.id == "prepare:policy":
            return self.add("runtime.policy")
        return self.add("runtime.guidance", hooks=self.hooks)

    def _do_save(self, _):
        lost = self.state.files.snapshot and not self.chance(self.luck + 0.15)
        return self.builder.restore() if lost else self.builder.checkpoint()

    def _do_revert(self, work):
        past = timeline.find_point(self.counted, work.request.rewind.to).snapshot_fields
        return self.add("runtime.rewound", rewind=work.request.event_id, **past)

    def _do_stopcommand(self, work):
        return self.add("runtime.stopped", action_id=work.command.action_id)

    def _do_placeupload(self, work):
        copy = self.state.files.copy_id
        return self.add("runtime.placed", upload_id=work.upload_id, path="a", copy_id=copy)

    def _do_openportal(self, work):
        return self.add("runtime.opened", portal_id=work.action.id, problem="There is no editor.")

    def _do_execute(self, work):
        action = work.action
        if not action.claim:
            return self.builder.start(action.id, sandbox_id=self.pick("one", "one", "two"))
        if action.call.tool == "delegate":
            return self._delegate(action)
        others = ["unknown", "failed", "running" if action.call.tool == "terminal" else "done"]
        return self.builder.observe(
            action.id,
            "interrupted" if action.interrupted else self.pick("done", *others),
            output="Done.",
            exit_code=self.pick(0, 1),
            changed=self.chance(0.3),
            ruling={"decision": self.pick("pass", "ask", "block", "halt"), "reason": "So."},
        )

    def _delegate(self, action):
        """The runtime passes on a pause or a resume, or reports on one sub-agent."""
        state, names = self.state, [f"{action.id}-{n}" for n in range(2)]
        works = state.phase == "running" and not state.holder
        for name in self.dice.sample(names, 2):
            status, reported = self.children.get(name, "running"), state.subagents.reports.get(name)
            before = status
            asked = next(
                (each for each in state.subagents.questions if each.subagent_id == name), None
            )
            if status == "finished" or action.interrupted:
                status = "finished"
            elif not works:
                status = "paused"
            elif status == "paused":
                status = (
                    "running" if state.progress.woken_at > self.paused_at.get(name, 0) else "paused"
                )
            elif status == "running" and reported:
                status = self.pick("finished", "paused", "waiting_for_confirmation")
                self.paused_at[name] = state.seq
            elif status == "waiting_for_confirmation" and not (asked and asked.waiting):
                status = "running"
            self.children[name] = status
            if not reported or reported.status != status or status != before:
                return self._report(action, name, status)
        if all(self.children[name] == "finished" for name in names):
            return self.builder.observe(action.id, "interrupted" if action.interrupted else "done")
        return None

    def _report(self, action, name, status):
        texts = dict.fromkeys(("digest", "rule", "reason", "signature"), "because")
        call = {"action_id": self.fresh_id, "tool": "terminal", "arguments": {}}
        verdict = {"action_id": self.fresh_id, "decision": "ask", "risk": "HIGH"} | texts
        question = {"conversation": name, "call": call, "verdict": verdict}
        return self.add(
            "runtime.child",
            action_id=action.id,
            conversation=name,
            agent="general",
            status=status,
            waits=status == "paused",
            progress=len(self.builder.events),
            questions=[question] if status == "waiting_for_confirmation" else [],
        )

    def interfere(self):
        """Append a random user event, whether or not it makes sense now."""
        state, dice = self.state, self.dice
        by = state.holder.by if state.holder and self.chance(0.9) else dice.choice("ab")
        weights = {"message": 3, "pause": 1, "interrupt": 1, "resume": 3, "approval": 4}
        weights |= {"takeover": 2, "action": 2, "release": 4, "rewind": 2, "other": 1}
        [kind] = dice.choices(list(weights), list(weights.values()))
        match kind:
            case "resume" if state.loss:
                return self.add("user.resume", accept_loss=True, hold=self.chance(0.3))
            case "message":
                return self.add(f"{self.user}.message", text=f"message {state.seq}")
            case "approval" if state.pending:
                edit = {"arguments": CALLS["terminal"]} if self.chance(0.1) else {}
                asked, yes = dice.choice(state.pending), self.chance(0.8)
                return self.add("user.approval", action_id=asked.id, approved=yes, **edit)
            case "takeover":
                how = {"interrupt": self.chance(0.3), "force": self.chance(0.2)}
                return self.add("user.takeover", by=by, **how)
            case "action":
                call = {"action_id": self.fresh_id, "tool": "terminal"}
                return self.add("user.action", by=by, arguments=CALLS["terminal"], **call)
            case "release":
                return self.add("user.release", by=by, note=dice.choice(["", "Go on."]))
            case "rewind":
                early = self.counted[: dice.choice([2, 5, None])]
                files = self.chance(0.5)
                return self.add("user.rewind", to=dice.choice(early).event_id, files=files)
            case "pause" | "interrupt" | "resume":
                return self.add(f"{self.user}.{kind}")
        match dice.randrange(5):
            case 0:
                return self.add("user.portal", by=by, to="editor")
            case 1:
                return self.add("user.upload", path="a", blob="sha256:" + "0" * 64)
            case 2:
                return self.add(f"{self.user}.settings", mode=dice.choice(["plan", "build"]))
            case 3 if self.chance(0.5):
                return self.add("persister.lost", first=state.seq, last=state.seq, count=1)
        return self.builder.repeat(dice.randrange(1000))

    def unblock(self):
        """Append the user event that the conversation is waiting for."""
        state = self.state
        if state.loss:
            return self.add("user.resume", accept_loss=True)
        if state.holder:
            return self.add("user.release", by=state.holder.by)
        if state.question:
            return self.builder.approve(state.question.id)
        if state.status == "idle":
            return self.add(f"{self.user}.message", text=f"message {state.seq}")
        if state.status == "running" and state.rules == 1:  # only the sub-agent can be resumed
            self.paused_at.clear()
            return self.serve()
        return self.add("user.resume")
