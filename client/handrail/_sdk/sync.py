"""`AsyncConversation` for programs without an event loop: the loop runs in a thread."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

from handrail._sdk.agent import Agent
from handrail._sdk.blocking_wrapper import BlockingWrapper
from handrail._sdk.conversation import AsyncConversation
from handrail._sdk.generated_settings import AgentSettingChanges
from handrail_core.attachments import Picture
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.payloads import Confirm, Mode, Network, ObservationPayload, SandboxName
from handrail_schemas.events.payloads.control import Unattributed
from handrail_schemas.fold.summary import Summary
from handrail_schemas.rpc.replay import ConversationRerunResult, ReconstructedModelRequest
from handrail_schemas.rpc.rewinds import RewindFileChangesPreview


class Conversation(BlockingWrapper[AsyncConversation]):
    """The blocking version of `AsyncConversation`. One thread may steer while another runs."""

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
        self._inner = AsyncConversation(
            agent,
            workspace,
            sandbox=sandbox,
            image=image,
            confirm=confirm,
            unattended=unattended,
            id=id,
            url=url,
            api_key=api_key,
            upload=upload,
            mode=mode,
            network=network,
            allow_hosts=allow_hosts,
            secrets=secrets,
            repo=repo,
            branch=branch,
            plugins=plugins,
            hooks=hooks,
        )

    @property
    def id(self) -> str:
        return self._inner.id

    def send_message(
        self, text: str, *, images: Sequence[Picture] = (), idempotency_key: str | None = None
    ) -> Event:
        return self._wait(
            lambda: self._inner.send_message(text, images=images, idempotency_key=idempotency_key)
        )

    def approve(
        self, action_id: str, *, always: bool = False, arguments: dict[str, Any] | None = None
    ) -> Event:
        return self._wait(
            lambda: self._inner.approve(action_id, always=always, arguments=arguments)
        )

    def reject(self, action_id: str, reason: str = "") -> Event:
        return self._wait(lambda: self._inner.reject(action_id, reason))

    def configure(self, **changes: Unpack[AgentSettingChanges]) -> Event:
        return self._wait(lambda: self._inner.configure(**changes))

    def set_secret(
        self, name: str, value: str | None = None, *, lookup: str | None = None
    ) -> Event:
        return self._wait(lambda: self._inner.set_secret(name, value, lookup=lookup))

    def pause(self) -> Event:
        return self._wait(self._inner.pause)

    def interrupt(self) -> Event:
        return self._wait(self._inner.interrupt)

    def run(self) -> Summary:
        return self._wait(self._inner.run)

    def stream(self) -> Iterator[Event]:
        return self._each(self._inner.stream())

    def summary(self) -> Summary:
        return self._wait(self._inner.summary)

    def events(self) -> list[Event]:
        return self._wait(self._inner.events)

    def take_over(
        self, by: str | None = None, *, interrupt: bool = False, force: bool = False
    ) -> Summary:
        return self._wait(lambda: self._inner.take_over(by, interrupt=interrupt, force=force))

    def act(self, tool: str, /, **arguments: Any) -> ObservationPayload | None:
        return self._wait(lambda: self._inner.act(tool, **arguments))

    def release(self, note: str = "") -> Event:
        return self._wait(lambda: self._inner.release(note))

    def fork(self, at: str | None = None, **changes: Unpack[AgentSettingChanges]) -> str:
        return self._wait(lambda: self._inner.fork(at, **changes))

    def rewind(
        self,
        at: str,
        *,
        files: bool = True,
        unattributed: Unattributed | None = None,
        keep: Sequence[str] = (),
        reviewed: str = "",
    ) -> Event:
        return self._wait(
            lambda: self._inner.rewind(
                at, files=files, unattributed=unattributed, keep=keep, reviewed=reviewed
            )
        )

    def preview_rewind(
        self, at: str, *, unattributed: Unattributed | None = None, keep: Sequence[str] = ()
    ) -> RewindFileChangesPreview:
        return self._wait(
            lambda: self._inner.preview_rewind(at, unattributed=unattributed, keep=keep)
        )

    def replay(self, to: str | None = None) -> list[Event]:
        return self._wait(lambda: self._inner.replay(to))

    def request(self, step: int) -> ReconstructedModelRequest:
        return self._wait(lambda: self._inner.request(step))

    def rerun(self, to: str | None = None) -> ConversationRerunResult:
        return self._wait(lambda: self._inner.rerun(to))

    def diff(self, since: str | None = None, to: str | None = None) -> str:
        return self._wait(lambda: self._inner.diff(since, to))

    def apply_changes(self, folder: str | os.PathLike[str], *, delete_moved: bool = False) -> bool:
        return self._wait(lambda: self._inner.apply_changes(folder, delete_moved=delete_moved))
