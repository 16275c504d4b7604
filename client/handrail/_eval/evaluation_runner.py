"""Runs the trials that have no score yet, several at a time, within a budget."""

import asyncio
import shutil
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from handrail._backends.nats_backend import NatsBackend
from handrail._eval.adapter import Benchmark, Task
from handrail._eval.environment import EvaluationUploaderAndScriptRunner
from handrail._eval.evaluation_store import (
    BenchmarkTaskFingerprint,
    EvaluationPlan,
    EvaluationStore,
    EvaluationTrial,
    fingerprint,
)
from handrail._eval.trial_runner import TrialRunner, record_usage, task_changed
from handrail._eval.versions import BenchmarkTaskFingerprinter
from handrail._launch import plugin_sources
from handrail._launch.in_process.sandboxes import open_host_sandboxes
from handrail_bus.nats import queries
from handrail_common.logger import logger
from handrail_common.tasks import background, stop
from handrail_schemas.errors import HandrailError, ResourceNotFoundError, explain, one_line
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.payloads import WORKERS, ConversationCreatedPayload, PausePayload
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.limits import EVAL_ERRORS_IN_A_ROW

PAUSE_ON_EXIT_SECONDS = 4


@dataclass(frozen=True)
class EvaluationBudget:
    """The limit on what all trials together may spend, including those of earlier runs."""

    usd: float | None = None
    tokens: int | None = None

    def stop_reason(self, spent: Cost, unpriced_tokens: int) -> str | None:
        if self.usd and unpriced_tokens:
            return "The model has no known price, so --budget cannot hold it. Use --budget-tokens."
        if self.usd and (spent.usd or 0) >= self.usd:
            return f"The budget of ${self.usd:g} is spent. Raise --budget to go on."
        if self.tokens and spent.tokens >= self.tokens:
            return f"The budget of {self.tokens:,} tokens is spent. Raise --budget-tokens to go on."
        return None


class EvaluationRunner:
    """Runs an evaluation's unscored trials, until they end, overspend or keep failing."""

    def __init__(
        self,
        store: EvaluationStore,
        plan: EvaluationPlan,
        benchmark: Benchmark,
        tasks: Sequence[Task],
        budget: EvaluationBudget,
    ) -> None:
        self._store, self._benchmark, self._budget = store, benchmark, budget
        known = {trial.conversation: trial for trial in store.trials(plan)}
        self.trials: list[EvaluationTrial] = []
        pending: list[tuple[Task, EvaluationTrial]] = []
        fingerprinter = BenchmarkTaskFingerprinter(benchmark)
        self._versions = {task.id: fingerprinter.of(task) for task in tasks}
        for repeat in range(1, plan.repeats + 1):
            for task in tasks:
                id, statement = plan.conversation(task.id, repeat), _statement(task)
                new = EvaluationTrial(
                    task=task.id, repeat=repeat, conversation=id, statement=statement
                )
                self.trials.append(trial := known.setdefault(id, new))
                if trial.stage != "set-up":
                    _refuse_changes(trial, statement, self._versions[task.id])
                trial.statement = statement
                if trial.is_done and trial.version is None:  # so that the next change is noticed
                    trial.version = self._versions[task.id]
                    store.record(trial)
                if not trial.is_done:
                    pending.append((replace(task, repeat=repeat), trial))
        # Trials that have begun go first, as they are partly paid for. Trials that ended in an
        # error go last, or their errors could stop every later run at once.
        pending.sort(key=lambda each: (each[1].outcome == "error", each[1].stage == "set-up"))
        self._pending = deque(pending)
        self._billed = {id: (each.cost, each.unpriced_tokens) for id, each in known.items()}
        self.spent = sum((each.cost for each in known.values()), Cost())
        self.unpriced_tokens = sum(each.unpriced_tokens for each in known.values())
        self.active_states: dict[str, ConversationState] = {}
        self.stopped: str | None = None
        """Why trials were left undone."""
        self._halt = asyncio.Event()
        self._errors = 0

    @property
    def is_done(self) -> bool:
        return not self._pending

    async def run(
        self,
        backend: NatsBackend,
        common: ConversationCreatedPayload,
        parallel: int,
        on_progress: Callable[[EvaluationTrial], None],
    ) -> None:
        """Run `parallel` trials at a time. `on_progress` is called whenever a trial advances."""
        plugins = await plugin_sources.store_plugins(backend.settings, backend.conversations.blobs)
        common = common.model_copy(update={"plugins": plugins})
        async with (
            _open_environment(backend, self._store.folder / "staging") as environment,
            background(self._pause_when_stopped(environment)),
        ):
            for _, trial in self._pending:  # A run that was killed did not record its spending.
                with suppress(ResourceNotFoundError):
                    if trial.stage != "set-up":
                        record_usage(trial, await environment.source.load(trial.conversation))
                        self._store.record(trial)
                self._add_spending(trial)
            workers = [
                asyncio.create_task(self._work(environment, common, on_progress))
                for _ in range(parallel)
            ]
            try:
                await backend.with_watchdog(asyncio.gather(*workers))
            finally:
                left = list(self.active_states.values())
                await stop(*workers)
                with suppress(HandrailError, TimeoutError):
                    async with asyncio.timeout(PAUSE_ON_EXIT_SECONDS):
                        await _pause(environment, left)

    async def _work(
        self,
        environment: EvaluationUploaderAndScriptRunner,
        common: ConversationCreatedPayload,
        on_progress: Callable[[EvaluationTrial], None],
    ) -> None:
        while self._pending and not self.stopped:
            await self._run_trial(environment, common, *self._pending.popleft(), on_progress)

    async def _run_trial(
        self,
        environment: EvaluationUploaderAndScriptRunner,
        common: ConversationCreatedPayload,
        task: Task,
        trial: EvaluationTrial,
        on_progress: Callable[[EvaluationTrial], None],
    ) -> None:
        stage = None

        def changed() -> None:
            nonlocal stage
            if stage != (stage := trial.stage):
                self._store.record(trial)
            self._add_spending(trial)
            if self.stopped:
                self._halt.set()
            on_progress(trial)

        state = self.active_states[trial.conversation] = ConversationState(trial.conversation)
        name, version = self._store.name, self._versions[task.id]
        runner = TrialRunner(
            environment, name, self._benchmark, common, task, version, trial, state, changed
        )
        try:
            await runner.follow()
            self._errors = 0
        except Exception as error:
            logger.warning("a trial failed", task=task.id, exc_info=True)
            trial.outcome, trial.detail = "error", describe(error)
            self._errors += 1
            if self._errors >= EVAL_ERRORS_IN_A_ROW and self._pending:
                self.stopped = f"Stopped after {self._errors} errors in a row: {trial.detail}"
        finally:
            del self.active_states[trial.conversation]
            self._store.record(trial)
        on_progress(trial)

    def _add_spending(self, trial: EvaluationTrial) -> None:
        (before, unpriced), now = self._billed[trial.conversation], trial.cost
        self._billed[trial.conversation] = now, trial.unpriced_tokens
        self.unpriced_tokens += max(0, trial.unpriced_tokens - unpriced)
        self.spent += now.growth_since(before)
        self.stopped = self.stopped or self._budget.stop_reason(self.spent, self.unpriced_tokens)

    async def _pause_when_stopped(self, environment: EvaluationUploaderAndScriptRunner) -> None:
        while await self._halt.wait():
            self._halt.clear()
            await _pause(environment, list(self.active_states.values()))


async def _pause(
    environment: EvaluationUploaderAndScriptRunner, states: Sequence[ConversationState]
) -> None:
    """Pause running trials. Unlike an interrupt, a pause costs the agent nothing on resuming."""
    for state in states:
        if state.phase == "running":
            await environment.source.post(state.id, PausePayload(), f"halt:{state.turn}")


def describe(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return explain(error)
    message = str(error) if isinstance(error, HandrailError) else f"{type(error).__name__}: {error}"
    return one_line(message.encode(errors="replace").decode(), 1000)


def _refuse_changes(
    trial: EvaluationTrial, statement: str, version: BenchmarkTaskFingerprint
) -> None:
    """Refuse a task that has changed. Its check may still be fixed until it has given a score."""
    if trial.statement != statement:
        raise task_changed(trial.task, "its text, image, workspace or tools")
    if trial.version and trial.version.files != version.files:
        raise task_changed(trial.task, "its files or set-up")
    if trial.version and trial.version.check != version.check and trial.is_done:
        raise task_changed(trial.task, "its check or true answer")


def _statement(task: Task) -> str:
    return fingerprint([task.prompt, task.image, task.workspace, task.tools])


@asynccontextmanager
async def _open_environment(
    backend: NatsBackend, staging: Path
) -> AsyncIterator[EvaluationUploaderAndScriptRunner]:
    shutil.rmtree(staging, ignore_errors=True)  # what a run that was killed has left
    staging.mkdir(exist_ok=True)
    pool = await backend.new_pool()
    if absent := await queries.missing_services(
        backend.conversations.log.connection, pool, WORKERS
    ):
        raise HandrailError(
            f"No {absent[0]} service is on the bus. Start one with `handrail serve`."
        )
    async with open_host_sandboxes(backend.settings, backend.conversations) as sandboxes:
        yield EvaluationUploaderAndScriptRunner(
            backend, pool, staging, sandboxes if backend.runs_workers else None
        )
