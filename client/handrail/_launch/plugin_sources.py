"""Packs the plugins that the settings name, from folders or git repositories, and stores them."""

import asyncio
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from handrail._settings import Settings
from handrail_common import programs
from handrail_common.blob_protocols import BlobWriterProtocol
from handrail_common.logger import logger
from handrail_core.creation import URL_WITH_LOGIN
from handrail_schemas.errors import InvalidInputError, one_line
from handrail_schemas.events.payloads import PluginArchiveReference
from handrail_schemas.limits import CLONE_SECONDS, PLUGINS
from handrail_schemas.rpc.secret_masks import SecretsToExcludeFromUpload

_REMOTE = re.compile(r"[a-z+]+://|[\w.-]+@[\w.-]+:")
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # as in a git hook


async def store_plugins(
    settings: Settings,
    blobs: BlobWriterProtocol,
    warn: Callable[[str], None] = logger.warning,
    secrets: SecretsToExcludeFromUpload | None = None,
) -> list[PluginArchiveReference]:
    if len(sources := list(dict.fromkeys(settings.plugins))) > PLUGINS:
        raise InvalidInputError(f"There are over {PLUGINS} plugins. Leave some out.")
    found: dict[str, PluginArchiveReference] = {}
    for source in sources:
        left_out: list[str] = []
        name, archive = await asyncio.to_thread(
            _pack, source, settings.home, left_out.append, secrets
        )
        if left_out:
            files = one_line(", ".join(left_out))
            warn(f"Left out of the plugin {name}, as they may hold credentials: {files}.")
        plugin = PluginArchiveReference(name=name, archive=await blobs.put(archive))
        if found.setdefault(name, plugin) != plugin:
            raise InvalidInputError(f"Two plugins have the name {name}. Leave one out.")
    return list(found.values())


def _pack(
    source: str,
    home: Path,
    on_left_out: Callable[[str], None],
    secrets: SecretsToExcludeFromUpload | None,
) -> tuple[str, bytes]:
    from handrail_runtime.project_config.plugin_archives import pack
    from handrail_runtime.project_config.plugins import UnpackedPlugin, tidy_name
    from handrail_runtime.project_config.syntax.front_matter import ConfigFileError

    if URL_WITH_LOGIN.match(source):
        raise InvalidInputError(
            "A plugin's URL holds a login. Leave that to git's credential helper."
        )
    with tempfile.TemporaryDirectory(prefix="handrail-plugin-") as temporary:
        try:
            if _REMOTE.match(source):
                folder = _fetch(source, Path(temporary).resolve(), home)
            else:
                folder = Path(os.path.realpath(os.path.expanduser(source)))
            if not folder.is_dir():
                raise ConfigFileError("there is no such folder")
            name = UnpackedPlugin(folder, "", source).name or tidy_name(folder.name) or "plugin"
            return name, pack(folder, on_left_out, secrets)
        except (ConfigFileError, OSError) as error:
            reason = getattr(error, "strerror", error)
            raise InvalidInputError(
                f"Cannot load the plugin {one_line(source)}: {reason}."
            ) from None


def _fetch(source: str, temporary: Path, home: Path) -> Path:
    """Fetch URL#REF:FOLDER with the user's own git and logins. None of the plugin's code runs."""
    from handrail_runtime.project_config.syntax.front_matter import ConfigFileError

    url, _, fragment = source.partition("#")
    ref, _, subfolder = fragment.partition(":")
    name = re.sub(r"\W+", "-", re.split(r"[/:]", url.rstrip("/"))[-1].removesuffix(".git"))
    checkout = temporary / (name or "plugin")
    env = {k: v for k, v in os.environ.items() if k not in _REPOSITORY_VARIABLES}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}
    git = [programs.find("git", home), "-c", f"core.hooksPath={os.devnull}", "-C", str(checkout)]
    checkout.mkdir()
    for step in (
        ["init", "-q"],
        ["fetch", "-q", "--depth=1", "--", url, ref or "HEAD"],
        ["checkout", "-q", "FETCH_HEAD"],
    ):
        try:
            result = subprocess.run(
                [*git, *step], input=b"", capture_output=True, env=env, timeout=CLONE_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise ConfigFileError(f"git took over {CLONE_SECONDS:,} seconds") from None
        if result.returncode:
            stderr = result.stderr.decode(errors="replace").replace("fatal: ", "")
            raise ConfigFileError(one_line(stderr).rstrip("."))
    if not (folder := Path(os.path.realpath(checkout / subfolder))).is_relative_to(checkout):
        raise ConfigFileError(f"{subfolder} is not within the repository")
    return folder
