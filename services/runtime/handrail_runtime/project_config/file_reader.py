"""Lists and reads files from outside the sandbox, but only those that the agent may read.

The agent can write the workspace. So a link in the workspace is never followed out of it, however
the link was reached. The user's own links may lead anywhere.
"""

import os
import stat
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from handrail_runtime.backends import mount_policy
from handrail_runtime.project_config.syntax.front_matter import ConfigFileError
from handrail_schemas.formats.text import decode, first_invalid_line
from handrail_schemas.limits import GUIDE_BYTES, KIB
from handrail_schemas.policy.patterns import covers
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.safe_open import open_file, open_folder

INSTRUCTIONS = ("agents.md", "claude.md", "gemini.md")
SKILL = "skill.md"


class InstructionFileReader:
    """Reads instruction and configuration files as masked text, and refuses forbidden paths."""

    def __init__(
        self,
        workspace: Path,
        data: Path,
        checkpoint_filter: CheckpointPathFilter,
        shown_at: str = "",
    ) -> None:
        """`workspace` and `data` are real paths. For a plugin's folder, `shown_at` is its root."""
        self._shown_at = shown_at
        self.warnings: list[str] = []
        """Warnings about files that were read, but perhaps not as their authors meant."""
        self.workspace, self._data = workspace, data
        self._checkpoint_filter = replace(
            checkpoint_filter, forbidden=tuple(map(os.path.expanduser, checkpoint_filter.forbidden))
        )

    def source(self, path: Path) -> str:
        """Returns the path by which the agent can find the file and its neighbours."""
        if path.is_relative_to(self.workspace):
            return str(self._shown_at / path.relative_to(self.workspace))
        return str(Path(os.path.realpath(path.parent), path.name))

    def denied(self, path: Path) -> bool:
        if not path.is_relative_to(self.workspace):
            return any(
                covers(p, str(path), str(self.workspace)) for p in self._checkpoint_filter.forbidden
            )
        ours = self._data.is_relative_to(self.workspace) and path.is_relative_to(self._data)
        return ours or self._checkpoint_filter.forbids(str(path.relative_to(self.workspace)))

    def real(self, path: Path) -> Path:
        """Resolves the path. Raises ConfigFileError if the agent may not read the result."""
        os.stat(path)  # the kernel refuses a loop, and a chain that is too long
        real, links = Path(os.path.realpath(path)), list(_links(path))
        is_in_workspace = any(each.is_relative_to(self.workspace) for each in (path, *links))
        if is_in_workspace and not real.is_relative_to(self.workspace):
            raise ConfigFileError("it leads out of the workspace")
        # Finding the hidden paths walks the whole tree, so that is skipped for the usual links.
        unusual = links and real.name.lower() not in (*INSTRUCTIONS, SKILL) and not real.is_dir()
        if any(map(self.denied, (real, *links))) or (unusual and self._is_hidden(real)):
            raise ConfigFileError("it leads to a path that the agent may not read")
        return real

    def names(self, folder: Path) -> list[str]:
        with open_folder(self.real(folder), "") as descriptor:
            return sorted(os.listdir(descriptor))

    def text(self, path: Path) -> str:
        real = self.real(path)
        if not stat.S_ISREG(real.lstat().st_mode):  # merely opening a device can set it off
            raise ConfigFileError("it is not a regular file")
        with open_file(real.parent, real.name) as file:
            data = file.read(GUIDE_BYTES + 1)
        if len(data) > GUIDE_BYTES:
            raise ConfigFileError(f"it is over {GUIDE_BYTES // KIB} KiB")
        if "\0" in (text := decode(data)):
            raise ConfigFileError("it is not text in UTF-8, UTF-16 or Windows-1252")
        if line := first_invalid_line(data):
            self.warnings.append(
                f"{self.source(path)}, line {line}: a byte here is not valid in the file's "
                "encoding, and may have been misread. Save the file as UTF-8."
            )
        return self._checkpoint_filter.masker.text(text)

    def _is_hidden(self, real: Path) -> bool:
        return any(map(real.is_relative_to, self._hidden))

    @cached_property
    def _hidden(self) -> list[Path]:
        """A sandbox also hides whatever a denied path is a link to."""
        return list(
            mount_policy.expand(
                self._checkpoint_filter.forbidden, self.workspace, self._checkpoint_filter.workspace
            )
        )


def _links(path: Path) -> Iterator[Path]:
    """Yields the location of each link that is followed on the way to the path."""
    for step in (path, *path.parents):
        if step.is_symlink():
            parent = Path(os.path.realpath(step.parent))
            yield parent / step.name
            yield from _links(parent / os.readlink(step))
