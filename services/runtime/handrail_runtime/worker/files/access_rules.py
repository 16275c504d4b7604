"""Decides which paths of a workspace a person may read or write. Building the rules blocks."""

import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from handrail_runtime.backends.mount_policy import expand
from handrail_runtime.project_config.hooks import pins
from handrail_runtime.worker.config import RuntimeWorkerOperatorConfig
from handrail_schemas.errors import ForbiddenError
from handrail_schemas.events.payloads import ProjectInstructionsPayload
from handrail_schemas.policy.policy_file import REPOSITORY_FILE, SecurityPolicy
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.checkpoints.layout import is_git_data
from handrail_workspace.git_safety.protected_paths import paths_run_by_host_git


@dataclass(frozen=True)
class UserFileTransferDenylist:
    """The paths that are withheld from a person who reads or uploads files."""

    checkpoint_filter: CheckpointPathFilter
    fenced: frozenset[str] = frozenset()
    """The real locations of the forbidden paths, since a forbidden name may be a link."""

    def withheld_reason(self, path: str) -> str | None:
        if is_git_data(path):
            return "git's own data"  # Its settings may hold logins, and its packs secrets.
        names = _folded(path).split("/")
        ancestors = ("/".join(names[:end]) for end in range(1, len(names) + 1))
        if path and (self.checkpoint_filter.forbids(path) or not self.fenced.isdisjoint(ancestors)):
            return "fenced off"
        return "named after a secret" if self.checkpoint_filter.name_holds_secret(path) else None

    def check(self, path: str) -> None:
        if why := self.withheld_reason(path):
            raise ForbiddenError(
                f"{self.checkpoint_filter.masker.text(path)} is withheld, as it is {why}."
            )


def for_reading(
    folder: Path, checkpoint_filter: CheckpointPathFilter, config: RuntimeWorkerOperatorConfig
) -> UserFileTransferDenylist:
    hidden = expand(checkpoint_filter.forbidden, folder, checkpoint_filter.workspace)
    return UserFileTransferDenylist(checkpoint_filter, _within(folder, [*hidden, config.data]))


def for_writing(
    folder: Path,
    checkpoint_filter: CheckpointPathFilter,
    config: RuntimeWorkerOperatorConfig,
    policy: SecurityPolicy,
    guidance: ProjectInstructionsPayload | None,
) -> UserFileTransferDenylist:
    """An upload may change no more than the agent may, since the same API key allows both."""
    patterns = checkpoint_filter.forbidden + policy.denied_paths(writing=True)
    paths = [
        *expand(patterns, folder, checkpoint_filter.workspace),
        *paths_run_by_host_git(folder),
        config.data,
    ]
    paths += filter(
        None,
        [folder / REPOSITORY_FILE, config.policy_file, *pins.read_only_paths(guidance, folder)],
    )
    return UserFileTransferDenylist(
        CheckpointPathFilter(patterns, checkpoint_filter.workspace, checkpoint_filter.masker),
        _within(folder, paths),
    )


def _within(folder: Path, paths: Iterable[Path]) -> frozenset[str]:
    both = (each for path in paths for each in (path, Path(os.path.realpath(path))))
    return frozenset(_folded(str(p.relative_to(folder))) for p in both if p.is_relative_to(folder))


def _folded(path: str) -> str:
    """Normalizes case and Unicode form, which some file systems ignore in a name."""
    return unicodedata.normalize("NFC", path).casefold()
