"""The gateway's queries to a runtime about a workspace, and their answers. None is stored."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.events.payloads import Name, WorkspacePath
from handrail_schemas.published_names import published_as

Since = Literal["start", "HEAD"]
Source = Literal["live", "checkpoint"]
FileKind = Literal["file", "folder", "link", "other"]


class _FileQueryBusMessageBase(LazyPydanticModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class WorkspaceFilesQuery(_FileQueryBusMessageBase):
    """A query about the files of a conversation's workspace."""

    conversation: Name
    wants: Literal["list", "file", "archive", "changes", "diff", "sensitivity"]
    """The answer to `sensitivity` is `masked` if a file at that path may hold a credential."""
    path: WorkspacePath = ""
    after: str = ""
    since: Since = "start"
    start: str | None = None
    to: str | None = None
    """`start` and `to` are points of the conversation to compare, instead of its start and its
    present.
    """
    live: bool = False
    """Whether the caller may see the folder itself, and not only its checkpoints."""


class WorkspaceFilesAnswerChunkQuery(_FileQueryBusMessageBase):
    """Asks for the chunk of a long answer that begins at `offset`."""

    ticket: Name
    offset: Annotated[int, Field(ge=0)]


class WorkspaceFilesAnswerChunk(_FileQueryBusMessageBase):
    """One chunk of an answer's bytes."""

    data: bytes = Field(default=b"", repr=False)


class WorkspaceFilesAnswerFirstChunk(WorkspaceFilesAnswerChunk):
    """The first chunk of an answer, and where to ask for the rest."""

    size: int = 0
    runtime: str = ""
    ticket: str = ""
    source: Source = "live"
    masked: bool = False


@published_as("FileEntry")
class FolderListingEntry(_FileQueryBusMessageBase):
    """One entry of a folder."""

    name: str
    kind: FileKind
    size: int | None = None
    """A file's size, in bytes."""
    target: str | None = None
    """A link's target."""
    withheld: str | None = None
    """Why the entry cannot be read."""


@published_as("FileList")
class FolderListingPage(_FileQueryBusMessageBase):
    """A page of a folder's entries."""

    entries: list[FolderListingEntry]
    more: bool


@published_as("Change")
class ChangedFileSummary(_FileQueryBusMessageBase):
    """A file that has changed."""

    path: str
    status: Literal["added", "modified", "deleted", "renamed"]
    old_path: str | None = None
    insertions: int | None
    """The number of added lines. Null for a binary file."""
    deletions: int | None


class ChangedFileWithHiddenContent(_FileQueryBusMessageBase):
    """A file that has changed, and whose content cannot be shown."""

    path: str
    status: Literal["added", "modified", "deleted"]
    reason: str


class ChangeList(_FileQueryBusMessageBase):
    """A list of changed files."""

    changes: list[ChangedFileSummary]
    more: bool
    left_out: dict[str, str]
    """Some of the paths that could not be compared, each with the reason."""
    withheld: list[ChangedFileWithHiddenContent] = Field(default_factory=list)


class ChangedFileForPullRequestCommit(_FileQueryBusMessageBase):
    """A file of a checkpoint, as git would commit it."""

    path: str
    mode: str
    data: bytes | None
    """None if the file is deleted."""
