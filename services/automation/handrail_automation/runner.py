"""Takes a run from queued to finished. Each step is idempotent, and is repeated after a crash."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from itertools import count

import aiohttp
from pydantic import ValidationError

from handrail_automation import deletion, http_client
from handrail_automation.config import AutomationServiceConfig
from handrail_automation.sources import SOURCES
from handrail_automation.sources.base import (
    AutomationPullRequestChanges,
    BaseVendorWebhookAndReplyAdapter,
    ResolvedWebhookRepoAndConversation,
)
from handrail_automation.store import (
    OPEN_STATUSES,
    AutomationRunSettings,
    AutomationStore,
    StoredAutomation,
    StoredAutomationRun,
    ended,
    message_key,
    stable_id,
    with_status,
)
from handrail_common.logger import logger
from handrail_core.changes.commit_edits import edits_to_commit
from handrail_core.conversations import ConversationStore
from handrail_core.creation import create_from_setup
from handrail_core.retention.deletions import read_visible
from handrail_schemas.api.conversation_setup import NewConversationSettings
from handrail_schemas.errors import HandrailError, ServiceUnavailableError, explain, one_line
from handrail_schemas.events.payloads import UserMessagePayload
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.limits import REPLY_CHARS, REPLY_SECONDS
from handrail_schemas.tools.results import shorten

POLL_SECONDS = 0.5
REMEMBERED_REPLIES = 1000


class AutomationRunner:
    """Starts each run's conversation, waits for it to end, and reports the result to its source."""

    def __init__(
        self,
        store: AutomationStore,
        conversations: ConversationStore,
        config: AutomationServiceConfig,
        http: aiohttp.ClientSession,
    ) -> None:
        self._store, self._conversations = store, conversations
        self._config, self._http = config, http
        self._reporting: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._replied: deque[str] = deque(maxlen=REMEMBERED_REPLIES)

    def runnable(self) -> list[str]:
        """Return the runs that may proceed. A run for a thread that is busy needs no extra slot."""
        runs = sorted(
            (r for r in self._store.runs.rows.values() if r.status in OPEN_STATUSES), key=_age
        )
        busy: dict[str, set[str]] = defaultdict(set)
        for run in runs:
            if run.status == "running":
                busy[run.address].add(_thread_key(run))
        admitted, starting = [], set()
        for run in runs:
            stored, places = self._automation(run), busy[run.address]
            if run.status == "queued" and stored:
                full = (
                    _thread_key(run) not in places and len(places) >= stored.definition.concurrency
                )
                # One run of a thread starts at a time, so that its messages keep their order.
                if full or (run.address, _thread_key(run)) in starting:
                    continue
                places.add(_thread_key(run))
                starting.add((run.address, _thread_key(run)))
            admitted.append(run.id)
        return admitted

    def is_orphaned(self, id: str) -> bool:
        """Whether a run waits for its conversation, though its automation has been deleted."""
        run = self._store.runs.rows[id]
        return run.status == "running" and self._automation(run) is None

    async def complete_run(self, id: str) -> None:
        failures, began = 0, datetime.now(UTC)
        while (run := self._store.runs.rows.get(id)) and run.status in OPEN_STATUSES:
            wait = 0.0
            try:
                new, failures = await self._step(run), 0
            except ServiceUnavailableError as error:
                began = began if failures else datetime.now(UTC)
                wait = http_client.back_off(failures := failures + 1, error)
                late = (datetime.now(UTC) - began).total_seconds() + wait > REPLY_SECONDS
                new = (
                    _given_up(run, error)
                    if late
                    else run.model_copy(update={"problem": str(error)})
                )
            except Exception as error:
                if not isinstance(error, HandrailError | ValidationError):
                    logger.exception("a run failed", run=id)
                new = _given_up(run, error)
            await self._save_run(run, new)
            await asyncio.sleep(wait)

    async def _save_run(self, old: StoredAutomationRun, new: StoredAutomationRun) -> None:
        """Retry only the write, so that an outage of the bus does not repeat an external call."""
        while True:
            try:
                await self._store.runs.swap(old.id, old, new)
                return
            except ServiceUnavailableError:
                await asyncio.sleep(POLL_SECONDS)

    async def _step(self, run: StoredAutomationRun) -> StoredAutomationRun:
        if (stored := self._automation(run)) is None:
            id = run.conversation or (await self._conversation_for(run, None)).id
            await deletion.interrupt(self._conversations, run, id)
            return ended(run, "skipped", deletion.DELETED)
        step = {"queued": self._start, "running": self._wait, "reporting": self._report}[run.status]
        return (await step(_settings_for(run, stored), run)).model_copy(update={"problem": ""})

    async def _start(
        self, settings: AutomationRunSettings, run: StoredAutomationRun
    ) -> StoredAutomationRun:
        source = self._source(settings, run)
        where = (
            await source.locate(run.thread)
            if source and run.thread
            else ResolvedWebhookRepoAndConversation()
        )
        state = await self._conversation_for(run, where.conversation)
        if state.phase == "idle":
            own = settings.conversation.model_dump(exclude_none=True)
            found = {} if own.keys() & {"repo", "workspace"} else where.setup
            setup = NewConversationSettings.model_validate({"unattended": True} | found | own)
            # The token is passed only for a clone. Otherwise the agent itself would get it.
            secrets = where.secrets if setup.repo and setup.repo == where.setup.get("repo") else {}
            await create_from_setup(
                self._conversations, setup, self._config.make_settings, secrets, state.id
            )
        await self._conversations.post(
            state.id, UserMessagePayload(text=run.task), message_key(run)
        )
        return run.model_copy(update={"status": "running", "conversation": state.id, "task": ""})

    async def _conversation_for(
        self, run: StoredAutomationRun, known: str | None
    ) -> ConversationState:
        """Return the conversation of the run's thread, or a new one if that has been deleted."""
        ours = {
            other.conversation
            for other in self._store.runs.rows.values()
            if (other.address, other.generation) == (run.address, run.generation)
        }
        ids = (stable_id(run.address, _thread_key(run), number) for number in count())
        id = known if known and known in ours else next(ids)
        while True:
            state = ConversationState(id)
            async for _ in read_visible(self._conversations.log, state):
                pass
            if not state.deleted:
                return state
            id = next(ids)

    async def _wait(
        self, _: AutomationRunSettings, run: StoredAutomationRun
    ) -> StoredAutomationRun:
        latest = await self._conversations.load(str(run.conversation))
        if ("user", message_key(run)) not in latest.seen.keys:
            # The message was void or has been lost. Waiting for it would block every later run.
            if latest.failure is None:
                return ended(run, "failed", "The task's message is not on the log.")
            stopped = ended(run, "reporting", _outcome(latest))
            return stopped.model_copy(update={"ended": latest.seq, "worked": False})
        state = await self._until(
            run, lambda state: ("user", message_key(run)) in state.seen.keys and state.is_over
        )
        worked = state.status == "finished"
        return ended(run, "reporting", _outcome(state)).model_copy(
            update={"ended": state.seq, "worked": worked}
        )

    async def _report(
        self, settings: AutomationRunSettings, run: StoredAutomationRun
    ) -> StoredAutomationRun:
        source, link = self._source(settings, run), None
        if source and source.token and run.thread:
            while self._is_behind_another(run):
                await asyncio.sleep(POLL_SECONDS)
            state = await self._until(run, lambda state: state.seq >= run.ended)
            text = shorten(_outcome(state), REPLY_CHARS)
            async with self._reporting[run.address]:  # Runs that ended together reply once.
                try:
                    if run.worked and state.files.snapshot:
                        link = await source.propose(run.thread, self._changes(run, state), text)
                    if link:
                        text += f"\n\n{link}"
                except ServiceUnavailableError:
                    raise
                except HandrailError as error:
                    text += f"\n\nThere is no pull request. {error}"
                mark = stable_id(state.id, run.ended, _thread_key(run))
                if mark not in self._replied:  # Not every token may search for an earlier reply.
                    await source.reply(run.thread, mark, text)
                    self._replied.append(mark)
        return with_status(run, "finished" if run.worked else "failed", pull_request=link)

    def _is_behind_another(self, run: StoredAutomationRun) -> bool:
        """Whether an earlier run must report first. Its snapshot would undo a later one's push."""
        return any(
            (r.status, r.conversation) == ("reporting", run.conversation) and r.ended < run.ended
            for r in self._store.runs.rows.values()
        )

    def _changes(
        self, run: StoredAutomationRun, state: ConversationState
    ) -> AutomationPullRequestChanges:
        settings = settings_of(state)
        edits = partial(edits_to_commit, self._config.storage, self._conversations.blobs, state)
        title = run.thread.get("title") or state.title
        snapshot = str(state.files.snapshot)
        return AutomationPullRequestChanges(
            state.id, title, snapshot, settings.repo, settings.branch, edits
        )

    async def _until(
        self, run: StoredAutomationRun, reached: Callable[[ConversationState], bool]
    ) -> ConversationState:
        """Fold from the start until `reached` holds, so every replica finds the same point."""
        state = ConversationState(str(run.conversation))
        async with aclosing(self._conversations.watch(state)) as items:
            while not (state.deleted or reached(state)):
                await anext(items)
        settings_of(state)
        return state

    def _automation(self, run: StoredAutomationRun) -> StoredAutomation | None:
        stored = self._store.automations.rows.get(run.automation)
        return stored if stored and stored.address == run.address else None

    def _source(
        self, settings: AutomationRunSettings, run: StoredAutomationRun
    ) -> BaseVendorWebhookAndReplyAdapter | None:
        if settings.source is None:
            return None
        if settings.api_url:
            self._config.check_destination(settings.api_url)
        sealed = settings.sealed_token
        token = self._store.unseal(sealed, run.address, "token") if sealed else ""
        return SOURCES[settings.source](self._http, settings.api_url, token)


def _settings_for(run: StoredAutomationRun, stored: StoredAutomation) -> AutomationRunSettings:
    """Return the run's settings, with any newer token for its API, as its own may be revoked."""
    current = stored.run_settings()
    own = run.settings or current
    if current.sealed_token and (own.source, own.api_url) == (current.source, current.api_url):
        return own.model_copy(update={"sealed_token": current.sealed_token})
    return own


def _age(run: StoredAutomationRun) -> tuple[datetime, str]:
    return run.at, run.id


def _thread_key(run: StoredAutomationRun) -> str:
    thread = run.thread.get("id", run.id)
    return f"{thread} {run.generation}" if run.generation else thread


def _outcome(state: ConversationState) -> str:
    if state.status == "finished":
        return state.result or "Done."
    return f"The agent stopped. {state.failure.message if state.failure else 'It was interrupted.'}"


def _given_up(run: StoredAutomationRun, error: Exception) -> StoredAutomationRun:
    why = explain(error) if isinstance(error, ValidationError) else one_line(str(error), 1000)
    if run.status != "reporting":
        return ended(run, "failed", why)
    return with_status(run, "finished" if run.worked else "failed", problem=why)
