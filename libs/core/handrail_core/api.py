"""The interfaces that the CLI, the SDK and the other clients are written against.

Each has two implementations: one on NATS, and one that calls a gateway over HTTP.
tests/core/test_conversation_api.py holds the tests that both must pass.
"""

from collections.abc import AsyncGenerator, Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any, Protocol, TypeVar

from handrail_common.blob_protocols import BlobStoreProtocol
from handrail_schemas.events.envelope import Event
from handrail_schemas.events.frames import LiveProgressFrame
from handrail_schemas.events.hash_chain import HashChainVerificationResult, SignedHashChainHead
from handrail_schemas.events.payloads import (
    ConversationCreatedPayload,
    ConversationDeletedPayload,
    EventPayload,
    RewindRequestPayload,
)
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.rpc.queries import (
    ConversationListQuery,
    ConversationListResponse,
    CostQuery,
    CostReport,
    EventSearchResults,
    EventTextSearchQuery,
    RuntimeSharesClientFolderAnswer,
    RuntimeSharesClientFolderQuery,
)
from handrail_schemas.rpc.secret_masks import SecretsToExcludeFromUpload

if TYPE_CHECKING:
    from handrail_schemas.rpc.rewinds import RewindFileChangesPreview

T = TypeVar("T")


@dataclass
class ConversationPruneResult:
    """What one run of pruning removed."""

    conversations: list[str] = field(default_factory=list)
    blobs: int = 0
    spared: int = 0
    """How many of those conversations' blobs were wanted recently. A later run removes them."""


class ConversationStoreProtocol(Protocol):
    """The operations on one tenant's conversations."""

    @property
    def blobs(self) -> BlobStoreProtocol: ...

    async def create(self, settings: ConversationCreatedPayload) -> str:
        """Create a conversation and return its id. A gateway supplies its own defaults."""

    async def fork(self, conversation: str, at: str | None, changes: dict[str, Any]) -> str:
        """Create an idle conversation with the history and files of the point `at`."""

    async def delete(
        self, conversation: str, deletion: ConversationDeletedPayload
    ) -> Sequence[str]:
        """Delete a conversation and its sub-agents, and return their ids."""

    async def post(self, conversation: str, payload: EventPayload, key: str | None = None) -> None:
        """Append a user's event, whether or not it counts. A repeated `key` counts only once.

        Raise ResourceNotFoundError if the conversation does not exist or is deleted.
        """

    async def submit(
        self, conversation: str, payload: EventPayload, key: str | None = None
    ) -> Event:
        """Post an event and read it back. Raise StateConflictError if void and not a duplicate."""

    async def set_secret(self, conversation: str, name: str, value: str) -> Event:
        """Give a conversation a secret, whose value never reaches the log."""

    async def load(self, conversation: str) -> ConversationState:
        """Fold the whole log. Raise ResourceNotFoundError if there is no such conversation."""

    def read(self, state: ConversationState) -> AsyncGenerator[Event]:
        """Bring `state` up to the newest event, yielding each as it is folded.

        Raise ResourceNotFoundError if the conversation does not exist or is deleted. A reader that
        starts after a deletion gets none of the events before it, though NATS yields the deletion's
        own record.
        """

    def watch(self, state: ConversationState) -> AsyncGenerator[Event | LiveProgressFrame]:
        """Like `read`, but endless and with live frames."""

    def observe(self, after: int, kinds: Sequence[str] = ()) -> AsyncGenerator[Event]:
        """Yield the events of all conversations after the sequence `after`, for ever."""

    async def last_seq(self, conversation: str) -> int:
        """Return the sequence of an existing conversation's newest event."""

    async def resolve(self, prefix: str) -> str:
        """Return the id of the only conversation whose id is `prefix` or starts with it."""

    def heads(self) -> AsyncGenerator[SignedHashChainHead]:
        """Yield the heads of hash chains as they are signed."""

    async def verify(
        self, conversation: str, kept: Sequence[SignedHashChainHead] = (), keys: Sequence[str] = ()
    ) -> HashChainVerificationResult:
        """Check a conversation's events against the signed heads."""

    async def list(self, query: ConversationListQuery) -> ConversationListResponse: ...

    async def cost(self, query: CostQuery) -> CostReport: ...

    async def search(self, query: EventTextSearchQuery) -> EventSearchResults: ...

    async def check_folder_access(
        self, query: RuntimeSharesClientFolderQuery
    ) -> RuntimeSharesClientFolderAnswer:
        """Ask the runtimes whether they can work in a folder in place."""


class ExportImportProtocol(Protocol):
    """Writes a conversation to one file, and creates a conversation from such a file."""

    async def export(self, conversation: str, file: IO[bytes]) -> None: ...

    async def import_(self, file: IO[bytes]) -> str: ...


class NewConversationDefaultsProvider(Protocol):
    """The settings of the user for whom a backend works."""

    def conversation_settings(self) -> dict[str, Any]:
        """Return the settings that a conversation copies, by the names that it has for them."""


class ConversationBackend(Protocol):
    """Conversations, together with the operations that depend on where their workers run."""

    @property
    def settings(self) -> NewConversationDefaultsProvider: ...

    @property
    def conversations(self) -> ConversationStoreProtocol: ...

    @property
    def exporter(self) -> ExportImportProtocol: ...

    @property
    def runs_workers(self) -> bool:
        """Whether this process has started workers, which end when the backend is closed."""

    async def with_watchdog(self, work: Awaitable[T]) -> T:
        """Await `work`, but raise if an embedded server fails first."""

    async def known_secrets(self, given: Mapping[str, str]) -> SecretsToExcludeFromUpload:
        """Return the given secrets, and the values or the fingerprints of the saved ones."""

    async def create(self, created: ConversationCreatedPayload, secrets: Mapping[str, str]) -> str:
        """Create a conversation that has workers and the given secrets, and return its id."""

    async def adopt(self, state: ConversationState) -> str | None:
        """Find workers for a conversation that has none, and return the pool to move it to."""

    async def ensure_workers(self, conversation: str) -> None:
        """Make sure that a conversation has workers, without resuming it."""

    async def is_served(self, state: ConversationState) -> bool:
        """Whether the conversation's pool has any worker."""

    async def missing_services(self, state: ConversationState) -> list[str]:
        """Return the services that have no worker in the conversation's pool."""

    async def is_orphan(self, state: ConversationState) -> bool:
        """Whether the process that served the conversation has ended, so this one may adopt it."""

    async def interrupt_orphan(self, state: ConversationState) -> None:
        """Stand in for a run that was killed, for as long as it takes to stop its command."""

    async def preview_rewind(
        self, state: ConversationState, rewind: RewindRequestPayload
    ) -> "RewindFileChangesPreview":
        """Ask a runtime what a rewind would do to the files."""

    async def start_persister(self) -> None:
        """Make sure that a persister answers queries."""

    async def delete(
        self, conversation: str, deletion: ConversationDeletedPayload
    ) -> Sequence[str]:
        """Like `conversations.delete`, but also remove the files that no service would."""

    async def prune(self) -> ConversationPruneResult | None:
        """Prune the bus and this machine's copies. Return None if only the operator may do so."""
