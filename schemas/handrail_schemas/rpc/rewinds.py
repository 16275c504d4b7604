"""Previews of what a rewind would do to the files. None of these messages is stored."""

from collections.abc import Collection
from typing import Self

from pydantic import ConfigDict, Field

from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.errors import one_line
from handrail_schemas.events.payloads import Name, RewindRequestPayload
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import PREVIEW_PATHS

PATHS_IN_A_SENTENCE = 8
PATH_CHARS = 300


class _RewindPreviewRpcBaseModel(LazyPydanticModel):
    model_config = ConfigDict(frozen=True)


class TruncatedPathList(_RewindPreviewRpcBaseModel):
    """A sample of paths, with their total count."""

    paths: list[str] = Field(default_factory=list)
    """The first paths, in sorted order."""
    count: int = 0

    @classmethod
    def of(cls, paths: Collection[str]) -> Self:
        first = [well_formed(path)[:PATH_CHARS] for path in sorted(paths)[:PREVIEW_PATHS]]
        return cls(paths=first, count=len(paths))

    def __str__(self) -> str:
        return name_some(self.paths, self.count)


class RewindFileChangesPreview(_RewindPreviewRpcBaseModel):
    """What a rewind would do to the files as they are now."""

    restored: TruncatedPathList = Field(default_factory=TruncatedPathList)
    """These would be put back or removed."""
    kept: TruncatedPathList = Field(default_factory=TruncatedPathList)
    """Somebody else changed these, or you chose to keep them. Those changes would stay."""
    clashes: TruncatedPathList = Field(default_factory=TruncatedPathList)
    """The conversation's changes to these cannot be undone without losing later ones."""
    unattributed: TruncatedPathList = Field(default_factory=TruncatedPathList)
    """It is not known who changed these."""
    unprotected: TruncatedPathList = Field(default_factory=TruncatedPathList)
    """Checkpoints leave these out, so changes to them cannot be undone."""
    digest: str = ""
    """Identifies the whole `unattributed` list. A rewind takes it as `reviewed`."""

    def refusal(self, rewind: RewindRequestPayload) -> str | None:
        """Return why the rewind cannot go ahead, or None if it can."""
        if self.clashes.count:
            return (
                f"Undoing the changes to {self.clashes} would lose later work, so nothing was "
                "changed. Set that work aside, name the paths to leave alone (--keep, or `keep` in "
                "the SDK and the API), or rewind without the files."
            )
        if not self.unattributed.count:
            return None
        if rewind.unattributed is None:
            return (
                f"It is not known who changed {self.unattributed}, so nothing was changed. "
                "Reverting could lose an edit of yours, or a file that the agent moved out of a "
                "folder that checkpoints leave out. Choose keep or revert for these "
                "(--unattributed, or `unattributed` in the SDK and the API), or rewind without "
                "the files."
            )
        if rewind.unattributed == "revert" and rewind.reviewed not in ("", self.digest):
            return (
                "The list of changes by an unknown author is no longer the one that you reviewed, "
                "so nothing was changed. Look at the rewind again."
            )
        return None


class RewindPreviewQuery(_RewindPreviewRpcBaseModel):
    """Asks a runtime what a rewind would do to the files."""

    conversation: Name
    rewind: RewindRequestPayload


class RewindPreviewAnswer(_RewindPreviewRpcBaseModel):
    """A runtime's answer to a request for a rewind's preview."""

    preview: RewindFileChangesPreview = Field(default_factory=RewindFileChangesPreview)


def name_some(paths: Collection[str], count: int | None = None) -> str:
    """Name the first few of `count` paths within a sentence."""
    named = [one_line(well_formed(path), 80) for path in sorted(paths)[:PATHS_IN_A_SENTENCE]]
    more = (len(paths) if count is None else count) - len(named)
    return f"{', '.join(named)} and {more:,} more" if more else ", ".join(named)
