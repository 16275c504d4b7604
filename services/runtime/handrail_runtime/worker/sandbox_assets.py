"""The files that a sandbox gets besides the workspace: plugins and the pre-commit script.

They all go in the control folder, which the sandbox can only read. Nothing goes into `.git`, where
the user's own git would find it.
"""

import asyncio
import os
import re
import shlex
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from handrail_bus.log.blobs import BlobStore
from handrail_common.retry import retry_while_unavailable
from handrail_runtime.backends.plan import CONTROL, SandboxLaunchPlan
from handrail_runtime.project_config import plugin_archives
from handrail_runtime.project_config.plugins import InvalidPluginError, UnpackedPlugin
from handrail_runtime.project_config.syntax.front_matter import ConfigFileError
from handrail_runtime.protocol import supervisor_folder
from handrail_runtime.shared.project_scripts import as_code
from handrail_schemas.events.payloads import PluginArchiveReference
from handrail_schemas.fold.hooks import hooks_of
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import settings_of
from handrail_schemas.formats.json_values import well_formed
from handrail_workspace.masking.masker import SecretMasker

_GIT_HOOKS = """
    pre-commit prepare-commit-msg commit-msg post-commit pre-merge-commit post-merge pre-push
    pre-rebase post-rewrite post-checkout applypatch-msg pre-applypatch post-applypatch
""".split()  # noqa: SIM905


class SandboxPluginAndGitHookInstaller:
    """Fetches a conversation's plugins, and adds them and the git hooks to a launch plan."""

    def __init__(self, state: ConversationState, blobs: BlobStore, data: Path, tenant: str) -> None:
        self._state, self._blobs = state, blobs
        self._kept = supervisor_folder(data) / "plugins" / tenant

    async def fetch(self) -> None:
        """Download and unpack each plugin that this host lacks. Raises InvalidPluginError."""
        plugins = settings_of(self._state).plugins
        if len({plugin.name.lower() for plugin in plugins}) < len(plugins):
            raise InvalidPluginError("Two plugins have the same name. Leave one out.")
        for plugin in plugins:
            try:
                if not self._folder(plugin).is_dir():
                    data = await self._archive(plugin)
                    await asyncio.to_thread(plugin_archives.unpack, data, self._folder(plugin))
                os.utime(self._folder(plugin))
            except (ConfigFileError, OSError) as fault:
                why = well_formed(str(getattr(fault, "strerror", fault)))
                raise InvalidPluginError(f"Cannot load the plugin {plugin.name}: {why}.") from None

    def plugins(self, masker: SecretMasker) -> dict[str, UnpackedPlugin]:
        settings, found = settings_of(self._state), {}
        for plugin in settings.plugins:
            folder = self._folder(plugin)
            root = folder if settings.sandbox == "local" else f"{CONTROL}/plugins/{plugin.name}"
            found[plugin.name] = UnpackedPlugin(folder, str(root), plugin.name, masker)
        return found

    def add_to(self, plan: SandboxLaunchPlan) -> SandboxLaunchPlan:
        settings = settings_of(self._state)
        if settings.sandbox == "local":
            return plan
        trees = {f"plugins/{each.name}": str(self._folder(each)) for each in settings.plugins}
        plan = replace(plan, trees=trees)
        if hooks := hooks_of(self._state, "pre-commit"):
            plan = _with_pre_commit(plan, hooks[0].command, hooks[0].source)
        return plan

    def _folder(self, plugin: PluginArchiveReference) -> Path:
        return self._kept / plugin.archive.partition(":")[2]

    async def _archive(self, plugin: PluginArchiveReference) -> bytes:
        if (data := await retry_while_unavailable(self._blobs.get, plugin.archive)) is None:
            raise ConfigFileError("there is no such blob")
        return data


def _with_pre_commit(plan: SandboxLaunchPlan, text: str, source: str) -> SandboxLaunchPlan:
    stand_in = (files("handrail_runtime") / "in_sandbox/scripts/git-hook.sh").read_text("utf-8")
    added = {f"git/hooks/{name}": stand_in for name in _GIT_HOOKS}
    added["git/config"] = f"[core]\nhooksPath = {plan.control}/git/hooks\n"
    run = shlex.join([as_code(text), f"{plan.workspace}/{source}"])
    added["git/pre-commit"] = f'echo Running {shlex.quote(source)}\nexec "${{BASH:-sh}}" -c {run}\n'
    # Settings in the environment come after the repository's, which may name hooks of its own.
    # They are in the form of `git -c`, since an image's git may be too old for GIT_CONFIG_COUNT.
    data = re.sub(r"[][*?\\=']", "?", plan.workspace) + "/.git"
    settings = (
        f"'includeIf.gitdir:{pattern}.path={plan.control}/git/config'"
        for pattern in (data, f"{data}/worktrees/")
    )
    env = {"GIT_CONFIG_PARAMETERS": " ".join(settings)}
    return replace(plan, files=plan.files | added, env=plan.env | env)
