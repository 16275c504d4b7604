"""Creates a conversation from the user's own settings and folder, for the CLI, SDK and ACP."""

import os
from collections.abc import Callable, Mapping

from handrail._backends.backend import ConversationBackendWithSettings
from handrail._backends.tools import functions
from handrail._launch import plugin_sources, security_config
from handrail._launch.in_process import local_calls
from handrail._settings import Settings
from handrail_core import creation
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import ConversationCreatedPayload
from handrail_schemas.events.snapshots import NO_FILES, describe
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.tools import is_among


def prepare_conversation(
    settings: Settings,
    workspace: str | os.PathLike[str],
    unattended: bool,
    upload: bool | None,
    repo: str | None = None,
    branch: str | None = None,
) -> ConversationCreatedPayload:
    """Build a new conversation's settings. Evident mistakes are refused before it is created."""
    path = os.path.abspath(os.path.expanduser(workspace))
    if well_formed(path) != path:
        raise InvalidInputError("The workspace's path is not valid UTF-8. Rename the folder.")
    created = settings.for_conversation(workspace=path, unattended=unattended)
    if user_functions := functions.load(settings.functions):
        if excluded := [name for name in user_functions if not is_among(name, created.tools)]:
            raise InvalidInputError(
                f"The list of tools leaves out the function {excluded[0]}. Add that name."
            )
        created = created.model_copy(
            update={"registered": [each.spec for each in user_functions.values()]}
        )
    if created.mode == "plan" and created.sandbox == "local":
        raise InvalidInputError("Plan mode needs a sandbox to enforce it. Use --sandbox bwrap.")
    if repo is not None or branch is not None:
        created = creation.with_repository(created, repo, branch)
        if os.fspath(workspace) != "." or upload is not None:
            raise InvalidInputError(
                "A repository is cloned into a new folder. Leave out the workspace."
            )
    if settings.nats_url or settings.url:
        if upload is None and not os.path.exists(path) and not os.path.isabs(workspace):
            raise InvalidInputError(
                f"The workspace {path} does not exist. Create it, or choose another."
            )
        return created
    from handrail_workspace.host_checks import check_folder, check_workspace, read_policy

    if not created.repo:
        real = (check_folder if upload else check_workspace)(path, settings.home, None)
        read_policy(real)
        created = created.model_copy(update={"workspace": str(real)})
    security_config.load_policy(settings)
    if created.sandbox == "docker":
        local_calls.find_engine(settings.home)
    if not created.agent:
        local_calls.check_model(settings, created)
    elif created.agent not in settings.agents:
        raise InvalidInputError(
            f"There is no agent {created.agent}. Add [agents.{created.agent}] to config.toml."
        )
    return created


async def upload_and_create(
    backend: ConversationBackendWithSettings,
    created: ConversationCreatedPayload,
    upload: bool | None,
    secrets: Mapping[str, str],
    notify: Callable[[str], None] = lambda _: None,
) -> str:
    """Create a conversation, after uploading its folder if that is asked for or needed."""
    settings, source = backend.settings, backend.conversations
    secrets = creation.checked_secrets(created, secrets)  # Refuse them before a long upload.
    if settings.plugins:
        known = await backend.known_secrets(secrets)
        plugins = await plugin_sources.store_plugins(settings, source.blobs, notify, known)
        created = created.model_copy(update={"plugins": plugins})
    if created.repo:
        await source.blobs.put(NO_FILES)
    elif upload or (upload is None and (settings.url or settings.nats_url)):
        from handrail._backends import uploads
        from handrail_core.files.folder_upload import needs_upload

        if upload or await needs_upload(source, created.workspace):
            notify(f"Uploading {created.workspace}, for the agent to work on a copy.")
            known = await backend.known_secrets(secrets)
            snapshot = await uploads.upload(settings, source.blobs, created.workspace, *known)
            if snapshot.left_out:
                notify(f"Left out: {describe(snapshot.left_out, snapshot.left_out_count)}.")
            created = created.model_copy(update={"upload": snapshot.digest})
    return await backend.create(created, secrets)
