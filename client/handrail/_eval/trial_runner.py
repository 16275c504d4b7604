"""Takes one trial from the current state of its log to its score.

Each step is safe to repeat, because the conversation's id and the idempotency keys of its task and
its score are fixed. So a killed run is continued, and no model reply is paid for twice.
"""

import tempfile
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path

from handrail._backends.tools.function_runner import host_functions
from handrail._eval.adapter import Benchmark, Ran, Score, Script, Task
from handrail._eval.environment import (
    AgentChangedPolicyFileError,
    EvaluationUploaderAndScriptRunner,
)
from handrail._eval.evaluation_store import BenchmarkTaskFingerprint, EvaluationTrial
from handrail._eval.patches import patch_as_text
from handrail_common.tasks import call_plugin
from handrail_core.changes import diffs
from handrail_core.creation import create_conversation
from handrail_core.history import inherited_history
from handrail_schemas.errors import HandrailError, InvalidInputError, one_line
from handrail_schemas.events import payloads as p
from handrail_schemas.events.envelope import SCHEMA_VERSION, Event, PublishedEventBody
from handrail_schemas.fold.state import RESUMABLE, ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import EVAL_DETAIL_CHARS
from handrail_schemas.tools import is_among
from handrail_workspace.checkpoints.transfer import in_thread

AGENT_FAILURE_CODES = ("budget", "step_limit", "stuck", "check", "context", "reply_cut", "hook")
"""After one of these failures the work is scored as it is. Others are not the agent's fault."""
UNVERSIONED_SCORE = "score"
"""The key of a score that release 0.1.0 gave."""


@dataclass
class AgentWorkToScore:
    """The harness's implementation of `Attempt`, which a benchmark is given to score."""

    environment: EvaluationUploaderAndScriptRunner
    state: ConversationState
    title: str
    checks: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    """What the patch lacks, if one was asked for."""

    @property
    def answer(self) -> str:
        return self.state.result or ""

    async def events(self) -> list[Event]:
        return list(await inherited_history.counted_events(self.environment.source, self.state.id))

    async def diff(self) -> str:
        _latest_snapshot(self.state)
        settings, blobs = self.environment.backend.settings, self.environment.source.blobs
        async with diffs.open_checkpoints(settings, blobs, self.state) as (store, first, latest):
            self.caveats = await in_thread(diffs.diff_warnings, self.state, store, first, latest)
            return await in_thread(patch_as_text, store, first, latest)

    async def run(self, script: Script) -> Ran:
        like = settings_of(self.state).model_copy(update={"upload": _latest_snapshot(self.state)})
        ran, check = await self.environment.run(
            like, self.title, script, self.state.repository_policy
        )
        self.checks.append(check.id)
        return ran


def _latest_snapshot(state: ConversationState) -> str:
    if state.files.problem or not state.files.snapshot:
        raise HandrailError(f"The last changes have no checkpoint: {state.files.problem}.")
    return state.files.snapshot


def created_for(task: Task, common: p.ConversationCreatedPayload) -> p.ConversationCreatedPayload:
    changes: dict[str, object] = {"workspace": task.workspace}
    if task.image:
        changes |= {"sandbox": "docker", "image": task.image}
    if task.tools is not None:
        changes["tools"] = [name for name in task.tools if is_among(name, common.tools)]
    return p.ConversationCreatedPayload.model_validate(dict(common) | changes)


@dataclass
class TrialRunner:
    """Sets up one trial, runs its conversation, and scores the result."""

    environment: EvaluationUploaderAndScriptRunner
    evaluation: str
    benchmark: Benchmark
    common: p.ConversationCreatedPayload
    task: Task
    version: BenchmarkTaskFingerprint
    trial: EvaluationTrial
    state: ConversationState
    changed: Callable[[], None]
    """Called when the trial has spent something, or reached another stage."""

    async def follow(self) -> None:
        """Take the trial to its score. It stays unfinished if somebody pauses its conversation."""
        state, trial = self.state, self.trial
        trial.outcome, trial.stage, trial.detail = "unfinished", "set-up", ""
        if not await self.environment.source.last_seq(state.id):
            trial.version = self.version
            self.changed()  # Record the version before the log exists, in case of a crash between.
            await self._set_up()
        trial.stage = "run"
        if trial.version and trial.version.files != self.version.files:
            raise task_changed(self.task.id, "its files or set-up")
        await self._catch_up()
        if not (state.score or self._has_ended()):
            await self._work()
        if not state.score:
            if state.failure and not self._has_ended():
                raise HandrailError(state.failure.message)
            if not self._has_ended():
                return
            trial.stage = "scoring"
            await self.environment.release_sandbox(state)
            await self._score()
        assert state.score
        if not any(
            ("evaluator", key) in state.seen.keys for key in (self._score_key, UNVERSIONED_SCORE)
        ):
            raise task_changed(self.task.id, "its files or check")
        trial.version = self.version
        passed = state.score.passed
        trial.outcome = "ungraded" if passed is None else "passed" if passed else "failed"
        trial.ended = state.failure.code if state.failure else state.status
        trial.detail, trial.prediction = state.score.detail, state.score.prediction

    @property
    def _score_key(self) -> str:
        """The score's idempotency key. It names the version, in case a crash loses the record."""
        return f"score:{self.version.files}:{self.version.check}"

    async def _set_up(self) -> None:
        with tempfile.TemporaryDirectory(
            dir=self.environment.staging, ignore_cleanup_errors=True
        ) as name:
            (folder := Path(name, "files")).mkdir()
            script = await call_plugin(self.benchmark.set_up, self.task, folder)
            start = {"upload": await self.environment.upload(folder), "pool": self.environment.pool}
        created = created_for(self.task, self.common).model_copy(update=start)
        if script:
            ran, state = await self.environment.run(created, self._title("Set-up"), script)
            if ran.exit_code != 0:
                raise HandrailError(
                    f"The script failed: {one_line(ran.output[-300:])} ({state.id})"
                )
            created = created.model_copy(update={"upload": _latest_snapshot(state)})
        await create_conversation(self.environment.source, created, id=self.state.id)

    async def _work(self) -> None:
        source, state, settings = self.environment.source, self.state, settings_of(self.state)
        if state.phase not in ("idle", "running"):
            # A resume resets the step count, and must not give this trial more steps than others.
            left = max(1, self.common.max_steps - self.trial.steps)
            await source.post(state.id, p.SettingsChange(max_steps=left))
        if settings.pool != self.environment.pool or state.status in RESUMABLE:
            await source.post(state.id, p.ResumePayload(pool=self.environment.pool))
        if state.phase == "idle":
            await source.post(state.id, p.UserMessagePayload(text=self.task.prompt), "task")
        await self._catch_up()
        async with (
            host_functions(self.environment.backend, state.id),
            aclosing(source.watch(state)) as items,
        ):
            while not state.is_idle:
                if isinstance(await anext(items), Event):
                    self._record_usage()

    def _has_ended(self) -> bool:
        state, code = self.state, self.state.failure and self.state.failure.code
        unpriced = self.common.max_cost and state.unpriced_tokens
        if code in ("budget", "context") and (unpriced or not state.steps):
            return False  # under these settings no agent could have worked
        return state.is_over and (code in AGENT_FAILURE_CODES or state.phase == "finished")

    async def _score(self) -> None:
        attempt = AgentWorkToScore(self.environment, self.state, self._title("Check"))
        try:
            score = await call_plugin(self.benchmark.score, self.task, attempt)
        except AgentChangedPolicyFileError as how:
            score = Score(False, str(how))
        if not isinstance(score, Score):
            raise InvalidInputError(f"`score` must give a Score, not {type(score).__name__}.")
        prediction = score.prediction
        if prediction and well_formed(prediction) != prediction:
            raise InvalidInputError(
                "The prediction is not valid Unicode, so it cannot be submitted unchanged."
            )
        detail = "\n".join([score.detail, *attempt.caveats])
        payload = p.BenchmarkScorePayload(
            evaluation=self.evaluation,
            task=self.task.id,
            repeat=self.task.repeat,
            passed=score.passed,
            detail=well_formed(detail[-EVAL_DETAIL_CHARS:]),
            prediction=prediction,
            checks=attempt.checks,
        )
        fields = payload.model_dump()
        body = PublishedEventBody(
            schema_version=SCHEMA_VERSION, idempotency_key=self._score_key, payload=fields
        )
        await self.environment.source.log.append(self.state.id, "evaluator", "score", body)
        await self._catch_up()
        if not self.state.score:
            raise HandrailError("The conversation was resumed while it was being scored.")

    async def _catch_up(self) -> None:
        async for _ in self.environment.source.read(self.state):
            pass
        settings_of(self.state)
        self._record_usage()

    def _record_usage(self) -> None:
        record_usage(self.trial, self.state)
        self.changed()

    def _title(self, what: str) -> str:
        return f"{what} of {self.task.id}, for the evaluation {self.evaluation}"


def task_changed(task: str, what: str) -> InvalidInputError:
    return InvalidInputError(
        f"The task {task} has changed since it was run: {what}. "
        "Give another --name, or leave the task out with --task."
    )


def record_usage(trial: EvaluationTrial, state: ConversationState) -> None:
    trial.steps = state.steps + state.subagents.steps
    trial.cost, trial.unpriced_tokens = state.cost, state.unpriced_tokens
    trial.seconds = round(state.working_time.seconds, 3)
