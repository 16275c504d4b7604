"""Decides which paths of a workspace a person may read or write. Building the rules blocks."""

import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from handrail_runtime.checkpoints.layout import is_history
from handrail_runtime.checkpoints.screen import Screen
from handrail_runtime.config import RuntimeConfig
from handrail_runtime.fence import expand
from handrail_runtime.guidance import pins
from handrail_runtime.repositories import run_by_the_host
from handrail_schemas.errors import Forbidden
from handrail_schemas.payloads import Guidance
from handrail_schemas.policy import REPOSITORY_FILE, Policy


@dataclass(frozen=True)
class Bounds:
    """The paths that are withheld from a person who reads or uploads files."""

    screen: Screen
    fenced: frozenset[str] = frozenset()
    """The real locations of the forbidden paths, since a forbidden name may be a link."""

    def objection(self, path: str) -> str | None:
        if is_history(path):
            return "git's own data"  # Its settings may hold logins, and its packs secrets.
        names = _folded(path).split("/")
        around = ("/".join(names[:end]) for end in range(1, len(names) + 1))
        if path and (self.screen.forbids(path) or not self.fenced.isdisjoint(around)):
            return "fenced off"
        return "named after a secret" if self.screen.unspeakable(path) else None

    def check(self, path: str) -> None:
        if why := self.objection(path):
            raise Forbidden(f"{self.screen.masker.text(path)} is withheld, as it is {why}.")


def for_reading(folder: Path, screen: Screen, config: RuntimeConfig) -> Bounds:
    hidden = expand(screen.forbidden, folder, screen.workspace)
    return Bounds(screen, _within(folder, [*hidden, config.data]))


def for_writing(
    folder: Path, screen: Screen, config: RuntimeConfig, policy: Policy, guidance: Guidance | None
) -> Bounds:
    """An upload may change no more than the agent may, since the same API key allows both."""
    patterns = screen.forbidden + policy.denied_paths(writing=True)
    paths = [*expand(patterns, folder, screen.workspace), *run_by_the_host(folder), config.data]
    paths += filter(
        None, [folder / REPOSITORY_FILE, config.policy_file, *pins.frozen(guidance, folder)]
    )
    return Bounds(Screen(patterns, screen.workspace, screen.masker), _within(folder, paths))


def _within(folder: Path, paths: Iterable[Path]) -> frozenset[str]:
    both = (each for path in paths for each in (path, Path(os.path.realpath(path))))
    return frozenset(_folded(str(p.relative_to(folder))) for p in both if p.is_relative_to(folder))


def _folded(path: str) -> str:
    """Normalizes case and Unicode form, which some file systems ignore in a name."""
    return unicodedata.normalize("NFC", path).casefold()
