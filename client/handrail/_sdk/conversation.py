"""The asynchronous API with which a program drives a conversation."""

import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from itertools import chain
from pathlib import Path
from typing import Any, Self, Unpack

from pydantic import ValidationError

from handrail._backends.backend import ConversationBackendWithSettings, open_backend
from handrail._backends.identity import whoami
from handrail._backends.new_conversations import prepare_conversation, upload_and_create
from handrail._backends.tools.function_runner import host_functions
from handrail._launch.in_process.local_calls import rebuild_request
from handrail._sdk.agent import Agent, as_change, as_flags
from handrail._sdk.generated_settings import AgentSettingChanges
from handrail._settings import Settings, load
from handrail_common.logger import logger
from handrail_core import attachments
from handrail_core.attachments import Picture
from handrail_core.control.orphans import ensure_workers_for_holder
from handrail_core.control.resume import resume_if_stopped, wait_for_root
from handrail_core.conversation_handle import open_handle
from handrail_core.history import inherited_history, rewinds
from handrail_core.history.forks import fork_with_changes
from handrail_core.history.rerun import rerun
from handrail_schemas.errors import HandrailError, InvalidInputError, ResourceNotFoundError, explain
from handrail_schemas.events import payloads
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import Confirm, EventPayload, Mode, Network, SandboxName
from handrail_schemas.events.payloads.control import Unattributed
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import Summary, settings_of, summarize
from handrail_schemas.formats.json_values import new_id, well_formed
from handrail_schemas.policy.secrets import check_name
from handrail_schemas.rpc.replay import ConversationRerunResult, ReconstructedModelRequest
from handrail_schemas.rpc.rewinds import RewindFileChangesPreview

_PROMPTS = (
    payloads.UserMessagePayload,
    payloads.ApprovalDecisionPayload,
    payloads.ConversationTakeoverPayload,
    payloads.UserControlReleasedPayload,
)
"""After one of these events, `run` waits for its outcome and does not resume a stopped run."""


class AsyncConversation:
    """One conversation. Use it as a context manager.

    Without `url` the services run in this process, or wherever HANDRAIL_URL or HANDRAIL_NATS_URL
    says. With `url` they are behind that gateway, and `api_key` is its key. A workspace that the
    runtime cannot see is uploaded; `upload` forces that, or forbids it. With `repo`, the agent
    works on a clone instead. With `id`, an existing conversation is opened and keeps its settings.
    """

    def __init__(
        self,
        agent: Agent | None = None,
        workspace: str | os.PathLike[str] = ".",
        *,
        sandbox: SandboxName | None = None,
        image: str | None = None,
        confirm: Confirm | None = None,
        unattended: bool = False,
        id: str | None = None,
        url: str | None = None,
        api_key: str | None = None,
        upload: bool | None = None,
        mode: Mode | None = None,
        network: Network | None = None,
        allow_hosts: Sequence[str] | None = None,
        secrets: Mapping[str, str] | None = None,
        repo: str | None = None,
        branch: str | None = None,
        plugins: Sequence[str | os.PathLike[str]] | None = None,
        hooks: bool | None = None,
    ) -> None:
        self._flags = as_flags(agent or Agent()) | {
            "sandbox": sandbox,
            "image": image,
            "confirm": confirm,
            "mode": mode,
            "network": network,
            "allow_hosts": allow_hosts,
            "plugins": plugins,
            "hooks": hooks,
        }
        self._clone = repo, branch
        self._outdated: set[str] = set()
        """The flags that `configure` has overruled."""
        self._secrets = dict(secrets or {})
        self._workspace, self._unattended, self._upload = workspace, unattended, upload
        self._id, self._url, self._api_key = id, url, api_key
        self._exits = AsyncExitStack()
        self._backend: ConversationBackendWithSettings | None = None
        self._streamed = ConversationState("")
        self._prompted = self._resumed_root = False
        self._by = whoami()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            self._id = await self._connect(exits)
            await exits.enter_async_context(host_functions(self._open(), self._id))
            self._streamed = ConversationState(self._id)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._backend = None
        await self._exits.aclose()

    @property
    def id(self) -> str:
        if self._id is None:
            raise HandrailError("The conversation has no id until its `with` block is entered.")
        return self._id

    async def send_message(
        self, text: str, *, images: Sequence[Picture] = (), idempotency_key: str | None = None
    ) -> Event:
        """Say something to the agent, which starts on it at once unless it is paused."""
        stored = await attachments.store(self._open().conversations.blobs, attachments.read(images))
        fields: dict[str, Any] = {"text": well_formed(text)} | (
            {"images": stored} if stored else {}
        )
        return await self._submit(payloads.UserMessagePayload, idempotency_key, **fields)

    async def approve(
        self, action_id: str, *, always: bool = False, arguments: dict[str, Any] | None = None
    ) -> Event:
        """Let a waiting action run.

        With `always`, the same call is not asked about again in this conversation. `arguments`
        replace the action's own, and the changed action is judged again.
        """
        options: dict[str, Any] = {
            "scope": "conversation" if always else "once",
            "arguments": arguments,
        }
        return await self._submit(
            payloads.ApprovalDecisionPayload,
            action_id=action_id,
            approved=True,
            by=self._by,
            **options,
        )

    async def reject(self, action_id: str, reason: str = "") -> Event:
        return await self._submit(
            payloads.ApprovalDecisionPayload,
            action_id=action_id,
            approved=False,
            reason=reason,
            by=self._by,
        )

    async def configure(self, **changes: Unpack[AgentSettingChanges]) -> Event:
        """Change the named settings, from the next step on. A budget of 0 means no limit."""
        fields = as_change(await self._load(), changes)
        event = await self._submit(payloads.SettingsChange, **fields)
        self._outdated |= {name for name, value in changes.items() if value is not None}
        self._outdated |= fields.keys()
        return event

    async def set_secret(
        self, name: str, value: str | None = None, *, lookup: str | None = None
    ) -> Event:
        """Give or rotate a secret, or have it looked up at each use. With neither, withdraw it."""
        if value is None:
            check_name(name)
            return await self._submit(payloads.SecretUpdatePayload, name=name, lookup=lookup)
        return await self._open().conversations.set_secret(self.id, name, value)

    async def pause(self) -> Event:
        """Let a running action end, and start nothing more until `run`."""
        return await self._submit(payloads.PausePayload)

    async def interrupt(self) -> Event:
        """Stop a running action now."""
        return await self._submit(payloads.InterruptPayload)

    async def run(self) -> Summary:
        """Go on until the agent finishes, is paused or needs an approval. Resumes if need be.

        Raises HandrailError if the conversation stops on an error. Call it again to retry.
        A sub-agent whose root has stopped is resumed with that root, which is waited for too.
        """
        async for _ in self.stream():
            pass
        summary = summarize(self._streamed)
        if summary.error:
            raise HandrailError(summary.error)
        return summary

    async def stream(self) -> AsyncGenerator[Event]:
        """Like `run`, but yields each event not yet streamed. An error is yielded, not raised."""
        backend, state = self._open(), self._streamed
        now = await self._load()
        prompted, self._prompted = self._prompted, False
        flags = {k: v for k, v in self._flags.items() if k not in self._outdated}
        if resumed := await resume_if_stopped(backend, now, flags, just_prompted=prompted):
            now = await self._load()
        async with aclosing(backend.conversations.watch(state)) as items:
            while state.seq < now.seq or not state.is_idle:
                if isinstance(item := await backend.with_watchdog(anext(items)), Event):
                    yield item.model_copy(deep=True)  # Services in this process share the object.
        if lineage := settings_of(state).lineage:
            self._resumed_root = self._resumed_root or bool(resumed and resumed.id != self.id)
            if self._resumed_root:  # leaving now would interrupt the root in mid-run
                await backend.with_watchdog(wait_for_root(backend, state, lineage.ancestors[0]))

    async def summary(self) -> Summary:
        return summarize(await self._load())

    async def events(self) -> list[Event]:
        """The whole log so far, void events included."""
        state, events = ConversationState(self.id), list[Event]()
        try:
            async for event in self._open().conversations.read(state):
                events.append(event)
        except ResourceNotFoundError:
            if not state.deleted:  # Otherwise the log is the record of the deletion.
                raise
        return events

    async def take_over(
        self, by: str | None = None, *, interrupt: bool = False, force: bool = False
    ) -> Summary:
        """Stop the agent, and wait for its running action to end, or with `interrupt` end it."""
        self._by = by or self._by
        await self._submit(
            payloads.ConversationTakeoverPayload, by=self._by, interrupt=interrupt, force=force
        )
        await self._open().ensure_workers(self.id)
        async with open_handle(self._open().conversations, await self._load()) as handle:
            await self._open().with_watchdog(handle.wait_until_idle())
        return summarize(handle.state)

    async def act(self, tool: str, /, **arguments: Any) -> payloads.ObservationPayload | None:
        """Call a tool in the agent's place. Returns None if the call waits for approval."""
        action = payloads.UserToolCallPayload(
            by=self._by, action_id=new_id(), tool=tool, arguments=arguments
        )
        async with open_handle(self._open().conversations, await self._load()) as handle:
            await ensure_workers_for_holder(self._open(), handle.state, self._by)
            return await self._open().with_watchdog(handle.act(action))

    async def release(self, note: str = "") -> Event:
        """Give control back. The agent sees what was done, and goes on."""
        return await self._submit(
            payloads.UserControlReleasedPayload, by=self._by, note=well_formed(note)
        )

    async def fork(self, at: str | None = None, **changes: Unpack[AgentSettingChanges]) -> str:
        """Make a conversation with the history and files of a point, and return its id."""
        fork, _ = await fork_with_changes(
            self._open().conversations, self.id, at, lambda state: as_change(state, changes)
        )
        return fork

    async def rewind(
        self,
        at: str,
        *,
        files: bool = True,
        unattributed: Unattributed | None = None,
        keep: Sequence[str] = (),
        reviewed: str = "",
    ) -> Event:
        """Put the conversation back to a point, and undo its own changes to the files.

        Raises HandrailError, and changes nothing, if that would lose later work at a path that is
        not in `keep`, or if a change's author is not known and `unattributed` does not say what to
        do. With a preview's `digest` as `reviewed`, "revert" holds only for what that listed.
        """
        backend, state = self._open(), await self._load()
        choices = {"unattributed": unattributed, "keep": _paths(keep), "reviewed": reviewed}
        request = await rewinds.request(backend.conversations, self.id, at, files=files, **choices)
        await rewinds.check(state, request, backend.preview_rewind)
        self._prompted = False
        return await rewinds.rewind(backend, state, request)

    async def preview_rewind(
        self, at: str, *, unattributed: Unattributed | None = None, keep: Sequence[str] = ()
    ) -> RewindFileChangesPreview:
        """Say what `rewind` would do to the files. Changes nothing."""
        backend = self._open()
        choices = {"unattributed": unattributed, "keep": _paths(keep)}
        request = await rewinds.request(backend.conversations, self.id, at, **choices)
        return await backend.preview_rewind(await self._load(), request)

    async def replay(self, to: str | None = None) -> list[Event]:
        """Return the inherited events and then this log's, up to a point, without void ones."""
        return list(chain(*await inherited_history.up_to(self._open().conversations, self.id, to)))

    async def request(self, step: int) -> ReconstructedModelRequest:
        """What the model was asked at that step, built again from the log."""
        return rebuild_request(
            await inherited_history.inherited_and_own_logs(self._open().conversations, self.id),
            step,
        )

    async def rerun(self, to: str | None = None) -> ConversationRerunResult:
        """Run the recorded actions again in a fork, until a result differs."""
        backend = self._open()
        return await backend.with_watchdog(
            rerun(backend.conversations, self.id, to, backend.ensure_workers)
        )

    async def diff(self, since: str | None = None, to: str | None = None) -> str:
        """Return the changes to the files as a git patch: all, or those between two points."""
        from handrail_core.changes import diffs

        backend = self._open()
        found = await diffs.own_diff(backend.settings, backend.conversations, self.id, since, to)
        return _logged(found).decode(errors="surrogateescape")

    async def apply_changes(
        self, folder: str | os.PathLike[str], *, delete_moved: bool = False
    ) -> bool:
        """Apply the changes to a folder, all or none. Returns False if it has them all already.

        A file that the agent may have moved to an ignored folder stays, unless `delete_moved`.
        """
        from handrail_core.changes.apply import apply_changes

        backend, target = self._open(), Path(os.path.expanduser(folder))
        source, settings = backend.conversations, backend.settings
        return bool(_logged(await apply_changes(settings, source, self.id, target, delete_moved)))

    async def _connect(self, exits: AsyncExitStack) -> str:
        settings = self._settings()
        options = self._workspace, self._unattended, self._upload, *self._clone
        created = None if self._id else prepare_conversation(settings, *options)
        self._backend = backend = await exits.enter_async_context(open_backend(settings))
        if created:
            return await upload_and_create(backend, created, self._upload, self._secrets)
        conversation = await backend.conversations.resolve(self.id)
        for name, value in self._secrets.items():
            await backend.conversations.set_secret(conversation, name, value)
        return conversation

    def _settings(self) -> Settings:
        if self._url and not self._url.startswith(("http://", "https://")):
            raise InvalidInputError("The gateway's URL must start with http:// or https://.")
        settings = load(**self._flags, url=self._url, api_key=self._api_key)
        if settings.url and self._flags["model_api_key"]:
            raise InvalidInputError(
                "A model key is never sent to a gateway. Set it on the agent service."
            )
        if (settings.url or settings.nats_url) and (
            self._flags["router"] or self._flags["condenser"]
        ):
            raise InvalidInputError(
                "A router or condenser runs in the agent service. Set it there."
            )
        return settings

    def _open(self) -> ConversationBackendWithSettings:
        if self._backend is None:
            raise HandrailError("The conversation is not open. Use it in a `with` block.")
        return self._backend

    async def _load(self) -> ConversationState:
        return await self._open().conversations.load(self.id)

    async def _submit(
        self, kind: type[EventPayload], key: str | None = None, **fields: Any
    ) -> Event:
        try:
            event = await self._open().conversations.submit(self.id, kind(**fields), key)
        except ValidationError as error:
            raise InvalidInputError(explain(error)) from None
        if kind in _PROMPTS:
            self._prompted = True
        elif kind in (payloads.PausePayload, payloads.InterruptPayload):
            self._prompted = False
        return event


def _paths(paths: Sequence[str]) -> list[str]:
    return [paths] if isinstance(paths, str) else list(paths)


def _logged(changes: tuple[bytes, list[str]]) -> bytes:
    for caveat in changes[1]:
        logger.warning(caveat)
    return changes[0]
