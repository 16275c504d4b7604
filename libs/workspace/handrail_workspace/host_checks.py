"""Checks the folder, sandbox and image that a conversation asks for, and identifies folders."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from handrail_schemas.errors import InvalidInputError, one_line
from handrail_schemas.events.payloads import DEFAULT_IMAGE, ConversationCreatedPayload
from handrail_schemas.formats.text import decode
from handrail_schemas.limits import POLICY_BYTES
from handrail_schemas.policy.policy_file import REPOSITORY_FILE, InvalidPolicyError, parse
from handrail_workspace.safe_open import open_file


class InvalidWorkspaceError(InvalidInputError):
    """The folder cannot be used as a workspace."""

    code = "workspace"


def check_sandbox(sandbox: str, allow_local: bool) -> None:
    if sandbox == "local" and not allow_local:
        raise InvalidInputError(
            "This runtime does not run commands without a sandbox. "
            "Use bwrap, or start the runtime with HANDRAIL_SANDBOX=local."
        )


def check_image(settings: ConversationCreatedPayload, allowed: Sequence[str]) -> str:
    """Checks and returns the image of a conversation's sandbox, or "" if it is not Docker."""
    if settings.sandbox != "docker":
        if settings.image:
            raise InvalidInputError(f"An image needs the docker sandbox, not {settings.sandbox}.")
        return ""
    image = settings.image or DEFAULT_IMAGE
    if not allowed:
        raise InvalidInputError(
            "This runtime does not use Docker. Use bwrap, or name the images that it may run in "
            "HANDRAIL_ALLOW_IMAGES there."
        )
    if not any(_names_image(pattern, image) for pattern in allowed):
        raise InvalidInputError(
            f"This runtime does not run {image}. Choose from {one_line(', '.join(allowed))}, or "
            "add it to HANDRAIL_ALLOW_IMAGES there."
        )
    return image


def _names_image(pattern: str, image: str) -> bool:
    """A star stops at a slash. Otherwise `python:*` would allow a registry at python:5000."""
    expression = "[^/]*".join(map(re.escape, pattern.split("*")))
    return pattern == "*" or bool(re.fullmatch(expression, image))


def check_workspace(path: str, data: Path, roots: Sequence[Path] | None) -> Path:
    """The real path of a folder that may be worked on in place. `roots` of None allows any."""
    workspace = check_folder(path, data, roots)
    if (
        not os.access(workspace, os.R_OK | os.W_OK | os.X_OK)
        or not workspace.stat().st_mode & 0o222
    ):
        raise InvalidWorkspaceError(
            f"The workspace {path} is read-only. Make it writable, or use --upload."
        )
    return workspace


def check_folder(path: str, data: Path, roots: Sequence[Path] | None = None) -> Path:
    """The real path of a folder that an agent may be shown."""
    if "\0" in path or len(path) > 4096 or not os.path.isabs(path):
        raise InvalidWorkspaceError(f"The workspace must be an absolute path, not {path[:200]!r}.")
    workspace = Path(os.path.realpath(path))
    if roots is not None and not any(workspace.is_relative_to(root.resolve()) for root in roots):
        raise InvalidWorkspaceError(
            f"The workspace {path} is outside the folders that the runtime may use. "
            "Add it to HANDRAIL_WORKSPACE_ROOT there."
        )
    if not os.path.exists(workspace):
        raise InvalidWorkspaceError(
            f"The workspace {path} does not exist. Create it, or choose another."
        )
    if not os.path.isdir(workspace):
        raise InvalidWorkspaceError(f"The workspace {path} is not a folder. Choose one that is.")
    if Path.home().resolve().is_relative_to(workspace):
        raise InvalidWorkspaceError(
            f"The workspace {path} would give the agent your whole home folder. "
            "Choose a project's folder."
        )
    if workspace.is_relative_to(data):
        raise InvalidWorkspaceError(
            f"The workspace {path} is inside Handrail's data folder. "
            "Choose another, or move HANDRAIL_HOME."
        )
    return workspace


def read_policy(folder: Path) -> str:
    """Reads and validates the repository's policy file. Returns "" if there is none."""
    real = Path(os.path.realpath(folder / REPOSITORY_FILE))
    if not os.path.lexists(folder / REPOSITORY_FILE):
        return ""
    try:
        with open_file(folder, str(real.relative_to(folder))) as file:
            text = decode(file.read(4 * POLICY_BYTES))
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", "it leads out of the workspace")
        raise InvalidPolicyError(f"Cannot read {REPOSITORY_FILE}: {why}.") from None
    parse(text, REPOSITORY_FILE)
    return text


def folder_id(folder: Path) -> str:
    """Returns an id that is the same on every host that shares the folder, but not for a copy."""
    try:
        return f"{os.statvfs(folder).f_fsid:x}-{folder.stat().st_ino:x}"
    except OSError:
        return ""


def is_same_inode(one: str, other: str) -> bool:
    """Compares two folder ids on one host, where a reboot can renumber the file system."""
    return one.partition("-")[2] == other.partition("-")[2]


def store_folder(data: Path, tenant: str, folder: Path | str) -> Path:
    """Conversations in one folder share a store, so that each begins where the last left off."""
    return data / "checkpoints" / hashlib.sha256(os.fsencode(f"{tenant} {folder}")).hexdigest()[:32]
