"""Learns the credentials in earlier commits, before a git command can print one.

A .env that was committed once stays in the history after its keys are changed or it is removed.
git runs inside the sandbox, because the repository's settings are not to be trusted outside.
"""

import asyncio
import os
import re
from collections.abc import Iterator
from itertools import islice

from handrail_runtime.supervisor.context import ToolContext
from handrail_schemas.limits import CREDENTIAL_COMMITS, CREDENTIAL_VALUES
from handrail_workspace.credentials.discovery import credentials_in
from handrail_workspace.credentials.paths import CredentialFileFormat, format_of, is_searched
from handrail_workspace.masking.masker import SecretToMask

MOST_VERSIONS = 500

_SHOWS_HISTORY = re.compile(r"(?:\b|_)(?:log|show|diff|blame|grep|stash|cat-file|format-patch)\b")
_GIT = """
    cd "$1" && shift || exit
    quiet_git() { git -c core.fsmonitor= -c protocol.allow=never "$@" 2>/dev/null; }
"""
_CHANGES = f"""{_GIT}
    quiet_git diff-index --raw --no-abbrev --no-renames -z HEAD
    quiet_git log --all --root -n {CREDENTIAL_COMMITS} --raw --no-abbrev --no-renames -z \\
        --format= --no-show-signature
"""
_CONTENTS = f"""{_GIT} printf '%s\\n' "$@" | quiet_git cat-file --batch"""
_CHANGE = re.compile(rb":\d+ \d+ ([0-9a-f]+) ([0-9a-f]+) \w+\0([^\0]+)\0")
_HEADER = re.compile(rb"([0-9a-f]+) (?:\w+ (\d+)|missing)\n")


def may_show_history(call: str) -> bool:
    return "git" in call and bool(_SHOWS_HISTORY.search(call))


async def credentials_in_history(context: ToolContext) -> list[SecretToMask]:
    """Raises ToolExecutionError if git is interrupted or too slow, so the command is not run."""
    changes = await context.run(_CHANGES, context.plan.workspace, masked=False)
    if not (paths := await asyncio.to_thread(_versions, changes.output)):
        return []
    contents = await context.run(_CONTENTS, context.plan.workspace, *paths, masked=False)

    def search() -> list[SecretToMask]:
        found = (credentials_in(paths.get(id, ""), data) for id, data in _blobs(contents.output))
        return list(dict.fromkeys(value for each in found for value in each))[:CREDENTIAL_VALUES]

    return await asyncio.to_thread(search)


def _versions(changes: bytes) -> dict[str, str]:
    """Returns the path of each version of a credential file, by object id, newest first.

    A project's configuration changes often, so its versions get only the room that is left.
    """
    paths: dict[str, str] = {}
    project: dict[str, str] = {}
    for *ids, name in _CHANGE.findall(changes):
        format = format_of(path := os.fsdecode(name))
        if format and all(map(is_searched, path.split("/"))):
            versions = project if format is CredentialFileFormat.PROJECT else paths
            versions |= {id.decode(): path for id in ids if id.strip(b"0")}
        if len(paths) >= MOST_VERSIONS:
            return paths
    others = ((id, path) for id, path in project.items() if id not in paths)
    return paths | dict(islice(others, MOST_VERSIONS - len(paths)))


def _blobs(batch: bytes) -> Iterator[tuple[str, bytes]]:
    at = 0
    while header := _HEADER.match(batch, at):
        at = header.end()
        if header[2]:
            yield header[1].decode(), batch[at : at + int(header[2])]
            at += int(header[2]) + 1
