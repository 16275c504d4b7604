"""Finds the hooks of a repository and of the plugins. An error here stops the conversation."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from handrail_runtime.project_config.file_reader import InstructionFileReader
from handrail_runtime.project_config.hooks import pins
from handrail_runtime.project_config.hooks.parser import read_hooks
from handrail_runtime.project_config.plugins import UnpackedPlugin
from handrail_runtime.project_config.syntax.front_matter import ConfigFileError, describe_fault
from handrail_runtime.project_config.syntax.json_file import read_json
from handrail_schemas import limits
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import ConversationCreatedPayload, HookCommandDefinition
from handrail_schemas.fold.hooks import is_guard
from handrail_schemas.formats.json_values import well_formed

FOLDER = ".openhands"
WITHOUT = "or start again with --no-hooks"
_SCRIPTS: dict[str, Literal["setup", "pre-commit"]] = {
    "setup.sh": "setup",
    "pre-commit.sh": "pre-commit",
}


class InvalidHooksError(InvalidInputError):
    """A hook file cannot be used, or the hooks cannot be run safely."""

    code = "hooks"


def find_hooks(
    reader: InstructionFileReader,
    plugins: Sequence[UnpackedPlugin],
    settings: ConversationCreatedPayload,
) -> tuple[list[HookCommandDefinition], list[str]]:
    """Returns the hooks and a list of warnings. Raises InvalidHooksError."""
    hooks, warnings = list[HookCommandDefinition](), list[str]()

    def add(top: object, source: str, plugin_root: str = "") -> None:
        found, notes = read_hooks(top, source, plugin_root)
        hooks.extend(pins.pinned(hook, reader.workspace, settings.workspace) for hook in found)
        warnings.extend(f"{source}: {note}." for note in dict.fromkeys(notes))

    for path in _in_the_repository(reader.workspace):
        with _reading(source := reader.source(path)):
            text = reader.text(path)
            if path.name.lower() not in _SCRIPTS:
                add(read_json(text), source)
            elif text.strip():
                hooks.append(_script(_SCRIPTS[path.name.lower()], text, source))
    if settings.sandbox == "local":
        warnings += _not_run(hooks)
        hooks.clear()
    for plugin in plugins:
        for path, inline in plugin.parts("hooks"):
            with _reading(source := plugin.reader.source(path)):
                add(inline or read_json(plugin.reader.text(path)), source, plugin.root)
    if len(hooks) > limits.HOOKS:
        raise InvalidHooksError(f"There are over {limits.HOOKS} hooks. Remove some, {WITHOUT}.")
    return hooks, warnings


def _in_the_repository(workspace: Path) -> Iterator[Path]:
    """Yields the hook files, even forbidden ones, so that hiding a guard does not disable it."""
    for folder in (workspace / name for name in _names(workspace) if name.lower() == FOLDER):
        wanted = ("hooks.json", *_SCRIPTS)
        yield from (folder / name for name in _names(folder) if name.lower() in wanted)


def _names(folder: Path) -> list[str]:
    with _reading(folder.name):
        return sorted(os.listdir(folder)) if folder.is_dir() else []


def _script(event: Literal["setup", "pre-commit"], text: str, source: str) -> HookCommandDefinition:
    if len(text.encode()) > limits.SCRIPT_BYTES:
        raise ConfigFileError(f"it is over {limits.SCRIPT_BYTES // limits.KIB} KiB")
    return HookCommandDefinition(
        event=event, command=text.strip(), source=source, seconds=limits.SETUP_SECONDS
    )


def _not_run(hooks: list[HookCommandDefinition]) -> list[str]:
    why = "what a repository asks to run never runs without a sandbox"
    if guard := next(filter(is_guard, hooks), None):
        raise InvalidHooksError(
            f"{guard.source} guards this repository, and {why}. Use one, {WITHOUT}."
        )
    return [f"{source}: not run: {why}." for source in dict.fromkeys(h.source for h in hooks)]


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except (ConfigFileError, OSError) as fault:
        message = f"Cannot use {describe_fault(source, fault)}. Fix it, {WITHOUT}."
        raise InvalidHooksError(well_formed(message)) from None
