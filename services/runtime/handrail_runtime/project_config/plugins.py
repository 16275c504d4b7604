"""Reads a plugin's manifest, and finds the parts of the plugin in its folder."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from handrail_runtime.project_config.file_reader import InstructionFileReader
from handrail_runtime.project_config.syntax.front_matter import ConfigFileError, describe_fault
from handrail_runtime.project_config.syntax.json_file import fields, read_json
from handrail_runtime.project_config.syntax.keys import unsupported
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.formats.json_values import well_formed
from handrail_workspace.checkpoints.checkpoint_filter import CheckpointPathFilter
from handrail_workspace.masking.masker import SecretMasker

MANIFESTS = (".claude-plugin/plugin.json", ".plugin/plugin.json", "plugin.json")
_USUAL = {
    "skills": "skills",
    "agents": "agents",
    "commands": "commands",
    "hooks": "hooks/hooks.json",
    "mcpservers": ".mcp.json",
}
_MAY_BE_INLINE = ("hooks", "mcpservers")

PluginPart = tuple[Path, dict[str, Any] | None]
"""A file or folder with None, or the manifest's path with a part that is written inline there."""


class InvalidPluginError(InvalidInputError):
    """A plugin cannot be loaded."""

    code = "plugin"


class UnpackedPlugin:
    """A plugin in a folder, with its name and the paths of its skills, hooks and other parts."""

    def __init__(
        self, folder: Path, root: str, label: str, masker: SecretMasker | None = None
    ) -> None:
        """`root` is where the sandbox sees `folder`. Raises InvalidPluginError."""
        self.folder, self.root = folder, root
        checkpoint_filter = CheckpointPathFilter(masker=masker or SecretMasker())
        self.reader = InstructionFileReader(
            folder, Path(os.devnull), checkpoint_filter, shown_at=root
        )
        self.warnings: list[str] = []
        manifest = next(filter(None, map(self._find, MANIFESTS)), None)
        try:
            given = self._read(manifest) if manifest else {}
            self._parts = {kind: list(self._of(kind, given, manifest)) for kind in _USUAL}
            if not (manifest or any(self._parts.values())):
                raise ConfigFileError(f"it has no {MANIFESTS[0]}, nor {', '.join(_USUAL.values())}")
        except (ConfigFileError, OSError) as fault:
            why = describe_fault(str(manifest.relative_to(folder)) if manifest else "", fault)
            raise InvalidPluginError(
                well_formed(f"Cannot load the plugin {label}: {why}.")
            ) from None
        self.name = tidy_name(given.get("name", ""))
        """Empty if the manifest gives none."""

    def parts(self, kind: str) -> list[PluginPart]:
        return self._parts[kind]

    def _read(self, manifest: Path) -> dict[str, Any]:
        if not isinstance(top := read_json(self.reader.text(manifest)), dict):
            raise ConfigFileError('write it as {"name": "my-plugin"}')
        if not isinstance((given := fields(top)).get("name", ""), str):
            raise ConfigFileError("its name must be text")
        if ignored := unsupported(top, _USUAL):
            self.warnings.append(f"{self.reader.source(manifest)}: {ignored}.")
        return given

    def _of(self, kind: str, given: dict[str, Any], manifest: Path | None) -> Iterator[PluginPart]:
        """Yields the parts of one kind, both in the usual place and named by the manifest."""
        named, paths = given.get(kind, []), [self._find(_USUAL[kind])]
        for each in named if isinstance(named, list) else [named]:
            if manifest and isinstance(each, dict) and kind in _MAY_BE_INLINE:
                if each:
                    yield manifest, each
            elif not isinstance(each, str):
                raise ConfigFileError(f"{kind} must be a path, or a list of paths")
            elif found := self._find(each):
                paths.append(found)
            else:
                raise ConfigFileError(f"{kind} names {each[:200]}, which is not in the plugin")
        yield from ((path, None) for path in dict.fromkeys(paths) if path)

    def _find(self, place: str) -> Path | None:
        """Finds a path in the plugin, in any letter case. The path cannot lead outside."""
        place = re.sub(r"^\$\{\w*PLUGIN_ROOT\}", ".", place.strip().replace("\\", "/"))
        at = self.folder
        for wanted in posixpath.normpath(place).split("/"):
            names = sorted(os.listdir(at)) if at.is_dir() else []
            found = [name for name in (".", *names) if name.lower() == wanted.lower()]
            if not found:
                return None
            at /= wanted if wanted in found else found[0]
        return at


def tidy_name(name: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:64]
