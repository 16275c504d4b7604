"""Finds instruction files, skills and agent types in their usual places, in any letter case."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from handrail_runtime.project_config.file_reader import INSTRUCTIONS, SKILL, InstructionFileReader
from handrail_runtime.project_config.syntax.front_matter import ConfigFileError
from handrail_runtime.shared.file_patterns import SKIPPED
from handrail_schemas import limits
from handrail_workspace.safe_open import open_folder

SKILLS = (".agents/skills", ".openhands/skills", ".openhands/microagents", ".claude/skills")
AGENTS = (".agents/agents", ".openhands/agents", ".claude/agents")
_AT_THE_TOP = (*INSTRUCTIONS, ".claude/claude.md", ".cursorrules")
_NOT_SEARCHED = {*SKIPPED, ".agents", ".openhands", ".claude", ".jj", ".cache", ".yarn"}
_NOT_SEARCHED |= {".terraform", "bower_components", "pods", "site-packages", "vendor"}

OnFault = Callable[[Path, ConfigFileError | OSError], None]


class InstructionFileFinder:
    """Searches a workspace, a home folder or a plugin for instruction and configuration files."""

    def __init__(
        self, reader: InstructionFileReader, on_fault: OnFault = lambda path, fault: None
    ) -> None:
        self._reader, self._on_fault = reader, on_fault
        self._listed: dict[Path, list[str]] = {}

    def instructions(self) -> list[Path]:
        return [path for name in _AT_THE_TOP for path in self._at(self._reader.workspace, name)]

    def servers(self, top: Path) -> list[Path]:
        return self._at(top, ".mcp.json")

    def pages(self, top: Path, places: tuple[str, ...]) -> Iterator[Path]:
        """Yields the Markdown files. From a folder with a SKILL.md, it yields only that file."""
        for place in places:
            for folder in self._at(top, place):
                yield from self._pages(folder)

    def pages_at(self, path: Path) -> Iterator[Path]:
        """A manifest may name a page, the folder of one skill, or a folder of many."""
        own = self._at(path, SKILL) if path.is_dir() else [path]
        yield from own or self._pages(path)

    def nested(self) -> Iterator[Path]:
        """Yields nested instruction files, shallowest first. Links to folders are skipped."""
        top, entries = str(self._reader.workspace), 0
        todo, deadline = deque([top]), time.monotonic() + limits.GUIDE_SEARCH_SECONDS
        while todo:
            folder, found, folders = todo.popleft(), [], []
            with suppress(OSError), open_folder(Path(folder), "") as at, os.scandir(at) as listing:
                for entry in listing:
                    entries += 1
                    if entries > limits.GUIDE_SEARCH_PATHS or time.monotonic() > deadline:
                        why = "the workspace is too large to search, from this folder on"
                        self._on_fault(Path(folder), ConfigFileError(why))
                        return
                    name = entry.name.lower()
                    if entry.is_dir(follow_symlinks=False):
                        if name not in _NOT_SEARCHED:
                            folders.append(f"{folder}/{entry.name}")
                    elif name in INSTRUCTIONS and folder != top:
                        found.append(Path(folder, entry.name))
            todo += sorted(folders)
            found.sort(key=lambda path: (path.name.lower(), path.name))
            yield from (path for path in found if not self._reader.denied(path))

    def _pages(self, place: Path) -> Iterator[Path]:
        todo, seen, looked_at = deque([place]), set(), count(1)
        while todo:
            if (real := os.path.realpath(folder := todo.popleft())) in seen:
                continue
            seen.add(real)
            names = [name for name in self._names(folder) if name[0] != "." and name not in SKIPPED]
            main = [name for name in names if name.lower() == SKILL and folder != place]
            for path in (folder / name for name in main or names):
                if next(looked_at) > 2 * limits.GUIDE_FILES:  # a skill is a folder and a file
                    self._on_fault(
                        path, ConfigFileError(f"there is too much before it in {place.name}")
                    )
                    return
                # A denied path counts as absent, so it gets no warning.
                if self._reader.denied(path):
                    continue
                if os.path.isdir(path) or not os.path.exists(path):
                    todo.append(path)
                elif _is_page(path):
                    yield path

    def _at(self, top: Path, place: str) -> list[Path]:
        found = [top]
        for wanted in place.split("/"):
            named = (
                at / name for at in found for name in self._names(at) if name.lower() == wanted
            )
            found = [path for path in named if not self._reader.denied(path)]
        return found

    def _names(self, folder: Path) -> list[str]:
        if folder not in self._listed:
            self._listed[folder] = []
            try:
                self._listed[folder] = self._reader.names(folder)
            except NotADirectoryError:
                pass
            except (ConfigFileError, OSError) as fault:
                self._on_fault(folder, fault)
        return self._listed[folder]


def _is_page(path: Path) -> bool:
    return path.suffix.lower() in (".md", ".markdown") and path.stem.lower() != "readme"
