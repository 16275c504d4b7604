"""Keeps the agent from changing what a guard runs.

A guard's command is on the log. The scripts that it names are read-only in the sandbox, and so is
their folder if that is a folder for hooks. No mount can hold a link or a missing file in place, so
each script is also compared with its digest before the guard runs.
"""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from handrail_runtime.shared.file_patterns import SKIPPED
from handrail_schemas.events.payloads import HookCommandDefinition, ProjectInstructionsPayload
from handrail_schemas.fold.hooks import is_guard
from handrail_schemas.formats.json_values import digest
from handrail_schemas.limits import FILE_BYTES
from handrail_workspace.safe_open import read_if_there

HOOKS_FOLDER = ".openhands/hooks"
_PROJECT = re.compile(
    r"\$\{?(\w+_PROJECT_DIR|PWD)(:-[^}]*)?\}?|\$\(pwd\)|\$\(git rev-parse --show-toplevel\)"
)
_RUNNERS = re.compile(
    r"(ba|z|da)?sh|python[\d.]*|node|deno|bun|tsx|ruby|perl|php|awk|jq|source|\.|uv|npx|poetry"
    r"|run|env|exec|command|timeout|if|then|else|do|!|\{"
)


def pinned(hook: HookCommandDefinition, folder: Path, seen_at: str) -> HookCommandDefinition:
    if not is_guard(hook) or hook.plugin_root or hook.event == "pre-commit":
        return hook
    paths = _scripts(hook.command, folder, seen_at)
    return hook.model_copy(update={"files": {path: _digest(folder, path) for path in paths}})


def changed(hook: HookCommandDefinition, folder: Path) -> str | None:
    return next((path for path, was in hook.files.items() if _digest(folder, path) != was), None)


def read_only_paths(guidance: ProjectInstructionsPayload | None, folder: Path) -> Iterator[Path]:
    for hook in guidance.hooks if guidance else ():
        if is_guard(hook) and not hook.plugin_root:
            yield from (folder / hook.source, folder / HOOKS_FOLDER)
            for path in hook.files:
                parent = posixpath.dirname(path)
                for_hooks = parent.startswith(".") or "hooks" in parent.lower().split("/")
                yield from (folder / path, folder / (parent if for_hooks else path))


def _scripts(command: str, folder: Path, seen_at: str) -> Iterator[str]:
    """Yields the workspace paths that a command uses as a program or as an interpreter's script."""
    words = shlex.shlex(_PROJECT.sub(".", command).replace("\n", " ; "), None, True, True)
    words.whitespace_split, words.commenters, first = True, "", True
    with suppress(ValueError):  # the shell will not get past that quotation mark either
        for word in words:
            if not word.strip(";&|()"):
                first = True
            elif not first or re.match(r"-|\w+=|\d+s?$", word):
                continue
            elif not _RUNNERS.fullmatch(posixpath.basename(word)):
                first = False
                if re.search(r"\s", word) and not os.path.lexists(folder / word[:255]):
                    yield from _scripts(word, folder, seen_at) if word != command else ()
                    continue
                path = posixpath.relpath(posixpath.join(seen_at, word), seen_at)
                # What the set-up script installs is not there yet.
                ours = {"..", *SKIPPED}.isdisjoint(path.split("/")) and path != "."
                named = re.search(r"[./]", word) or os.path.isfile(folder / path)
                if ours and named and re.fullmatch(r"[^$~`]{1,500}", word):
                    yield path


def _digest(folder: Path, path: str) -> str:
    """Returns a digest of both the path's real location and its content."""
    real = Path(os.path.realpath(folder / path))
    if not real.is_relative_to(folder):
        return digest(os.fsencode(real))
    inside = str(real.relative_to(folder))
    return digest(os.fsencode(inside) + b"\0" + read_if_there(folder, inside, FILE_BYTES))
