"""Finds the files that come with the user's own skills, so that a sandbox can mount them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from handrail_runtime.project_config.file_finder import SKILLS, InstructionFileFinder
from handrail_runtime.project_config.file_reader import SKILL, InstructionFileReader
from handrail_runtime.project_config.syntax.front_matter import ConfigFileError
from handrail_schemas import limits
from handrail_schemas.events.payloads import ProjectInstructionsPayload


def bundles(
    reader: InstructionFileReader, home: Path | None, guidance: ProjectInstructionsPayload | None
) -> list[Path]:
    """Returns the real paths to mount. They are found afresh, so no event can choose them."""
    guides = guidance.guides if guidance else []
    sources = {guide.source for guide in guides if guide.source.startswith("/")}
    if not home or not sources:
        return []
    folders: list[Path] = []
    linked: list[Path] = []
    for path in islice(InstructionFileFinder(reader).pages(home, SKILLS), limits.GUIDE_FILES):
        with suppress(ConfigFileError, OSError):
            if reader.source(path) not in sources:
                continue
            folder = reader.real(path.parent)
            if path.name.lower() != SKILL or _holds_home(folder, home):
                continue
            folders.append(folder)
            if (origin := reader.real(path).parent) != folder:
                linked += _linked(reader, folder, origin, home)
    return list(dict.fromkeys(folders + linked))[: limits.GUIDE_MOUNTS]


def _linked(
    reader: InstructionFileReader, folder: Path, origin: Path, home: Path
) -> Iterator[Path]:
    """Yields link targets beside the real SKILL.md, as some dotfile managers link each file."""
    inside = (
        Path(directory, name) for directory, *kinds in os.walk(folder) for name in chain(*kinds)
    )
    for path in filter(Path.is_symlink, islice(inside, limits.GUIDE_FILES)):
        with suppress(ConfigFileError, OSError):
            real = reader.real(path)
            if origin in real.parents and (
                path.name.lower() == SKILL or not _holds_home(origin, home)
            ):
                yield real


def _holds_home(folder: Path, home: Path) -> bool:
    return any(each.resolve().is_relative_to(folder) for each in (home, Path.home()))
