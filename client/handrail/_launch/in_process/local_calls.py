"""Calls into a service's code in this process, for a client that is on the services' machine.

Each function imports its service only when it is called.
"""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from handrail._launch import services
from handrail._launch.storage import keys
from handrail._settings import Settings
from handrail_bus.log.event_log import EventLog
from handrail_common.disk_space import data_folder
from handrail_common.programs import ProgramNotInstalledError, install_line, is_obtainable
from handrail_schemas.events.payloads import ConversationCreatedPayload
from handrail_schemas.fold.timeline import Generation
from handrail_schemas.rpc.replay import ReconstructedModelRequest
from handrail_schemas.rpc.secret_masks import MaskSecretsAnswer, MaskSecretsQuery

if TYPE_CHECKING:
    from handrail_agent.replay import RebuiltModelRequest


def check_model(settings: Settings, created: ConversationCreatedPayload) -> None:
    """Raise the error that the agent service would report for this conversation's model."""
    from handrail_agent.models.endpoint import resolve

    resolve(created, services.model_config(settings))


def find_engine(home: Path) -> str:
    """Return Docker's version. If bubblewrap is missing too, the error suggests both."""
    from handrail_runtime.backends import engine

    try:
        return str(engine.find().info.get("ServerVersion"))
    except engine.DockerEngineError as error:
        if sys.platform != "linux" or is_obtainable("bwrap", home):
            raise
        raise ProgramNotInstalledError(
            f"{error} Or do without it: {install_line('bwrap')}"
        ) from None


async def mask_text(
    settings: Settings, log: EventLog, query: MaskSecretsQuery
) -> MaskSecretsAnswer:
    """Mask the secret values in a text, as a runtime would."""
    from handrail_core.secrets.credential_registry import SecretsToMaskProvider
    from handrail_runtime.worker.mask_queries import mask_typed_text
    from handrail_runtime.worker.secret_resolver import SecretResolverConfig

    key = partial(keys.secrets_key, settings)
    async with SecretsToMaskProvider(log, settings.home, key) as registry:
        data = query.model_dump_json().encode()
        return await mask_typed_text(log, SecretResolverConfig(key), registry, data)


async def remove_files(settings: Settings, conversations: Sequence[str]) -> None:
    """Remove the files that this machine's runtime kept for deleted conversations."""
    from handrail_runtime.worker.cleanup import clean_up

    await clean_up(settings.home, settings.tenant, conversations)


def rebuild_request(generations: Sequence[Generation], step: int) -> ReconstructedModelRequest:
    """Build what the model was asked at `step` again, as the agent service built it."""
    from handrail_agent.replay import request_at

    return request_at(generations, step)


def rebuild_requests(generations: Sequence[Generation]) -> Iterator["RebuiltModelRequest"]:
    from handrail_agent.replay import requests

    return requests(generations)


async def rebuild_database(settings: Settings, logs: Sequence[EventLog]) -> int:
    """Fill the persister's database again from the logs. Return the highest sequence stored."""
    from handrail_persister.service import rebuild

    with data_folder(settings.home):
        where, key = services.database(settings), keys.chain_key(settings)
        return max([await rebuild(log, where, key) for log in logs])
