"""The payloads of takeovers, rewinds, forks and deletions."""

from typing import Annotated, Any, Literal

from pydantic import Field

from handrail_schemas import limits
from handrail_schemas.events.payloads.base import (
    Count,
    Digest,
    EventPayload,
    ModelReplyToolCallRecord,
    Name,
)
from handrail_schemas.events.payloads.kinds import event_kind
from handrail_schemas.events.payloads.runtime import SubagentProgressPayload

Person = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]{1,200}$")]
Unattributed = Literal["keep", "revert"]
KeptPaths = Annotated[
    list[Annotated[str, Field(max_length=limits.WORKSPACE_PATH_CHARS)]],
    Field(max_length=limits.PAGE_SIZE),
]
Reviewed = Annotated[str, Field(max_length=100)]


@event_kind("takeover", actors=("user",), postable=True)
class ConversationTakeoverPayload(EventPayload):
    """Stops the agent. A reply in flight is void, and calls that have not started are cancelled."""

    by: Person
    interrupt: bool = False
    """Also end a running action. Otherwise it runs to its end."""
    force: bool = False
    """Take over even if somebody else has control."""


@event_kind("action", actors=("user",), postable=True)
class UserToolCallPayload(EventPayload):
    """A call by whoever has control. It is judged, claimed and recorded like the model's."""

    by: Person
    action_id: Name
    """Any id that is new in the conversation."""
    tool: Annotated[str, Field(max_length=256)]
    arguments: dict[str, Any]
    as_agent: bool = False
    """Judge the call as if the model had made it. Otherwise its risk alone is no reason to ask."""


@event_kind("release", actors=("user",), postable=True)
class UserControlReleasedPayload(EventPayload):
    """Gives control back. The agent is shown what was done, and continues."""

    by: Person
    note: str = ""


@event_kind("rewind", actors=("user",), postable=True)
class RewindRequestPayload(EventPayload):
    """Asks for the conversation to be put back to just after one of its events."""

    to: Name
    files: bool = True
    """Also undo the conversation's changes to the workspace, which is recorded first."""
    unattributed: Unattributed | None = None
    """What to do with changes whose author is unknown. If there are any, null fails the rewind."""
    keep: KeptPaths = Field(default_factory=list)
    """Files and folders to leave as they are, from the top of the workspace."""
    reviewed: Reviewed = ""
    """The `digest` of a preview. If given, `revert` holds only for the paths that it listed."""


@event_kind("delete", actors=("user",))
class ConversationDeletedPayload(EventPayload):
    """Ends the conversation for good. Once the log is pruned, this is all that is left of it."""

    by: Person
    reason: Annotated[str, Field(max_length=900)] = ""


class RewindOrForkPointState(EventPayload):
    """The state of a conversation at an earlier point."""

    plan: ModelReplyToolCallRecord | None = None
    resumable: bool = False
    """Whether the model had work to continue. Otherwise it waits for a message."""
    has_task: bool = True
    """Whether at least one user message is visible to the model."""
    passed: list[Count] = Field(default_factory=list)
    """The numbers of the messages that still awaited hooks then, and that were let pass later."""


@event_kind("rewound", actors=("runtime",), wakes=("agent",), blobs={"changes": "plain"})
class RewindCompletedPayload(RewindOrForkPointState):
    """A rewind is done. The model no longer sees the events between its target and this event."""

    rewind: Name
    """The event that asked for the rewind."""
    files: list[str] = Field(default_factory=list)
    """A sample of the files that were put back or removed."""
    file_count: Count = 0
    kept: list[str] = Field(default_factory=list)
    """A sample of the files whose changes stay, because somebody else made them or the user chose
    to keep them.
    """
    kept_count: Count = 0
    unprotected: list[str] = Field(default_factory=list)
    """A sample of the files that checkpoints leave out, whose changes were therefore not undone."""
    unprotected_count: Count = 0
    changes: Digest | None = None
    """A JSON blob with the paths that the rewind changed. Those under `exact` are in the latest
    checkpoint as it left them, and those under `edited_since` are not."""


class InheritedForkHistory(RewindOrForkPointState):
    """The inherited history that a fork begins with. No work in it is ever due."""

    conversation: Name
    event_id: Name
    """The last event that the fork inherits from that conversation."""
    history: Annotated[list[Digest], Field(max_length=limits.HISTORY_PIECES)]
    """Blobs of gzipped JSON lines with the events that counted, the oldest ancestor's first."""
    steps: Count = 0
    title: str = ""
    had_sandbox: bool = False
    children: list[SubagentProgressPayload] = Field(default_factory=list)
    """For an import, its sub-agents, each of which became a conversation too."""
    parent: Name | None = None
    """For an imported sub-agent, the conversation that it was imported with."""
