"""Starts services for each tenant that the settings name, and keeps their folders apart."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from itertools import permutations
from pathlib import Path

from handrail._launch.bus import OpenBusConnection, open_bus
from handrail._launch.service_context import ServiceContext
from handrail._launch.services import SERVICES, RunningService
from handrail._settings import Settings
from handrail_schemas.errors import InvalidInputError


@asynccontextmanager
async def open_buses(settings: Settings) -> AsyncIterator[list[OpenBusConnection]]:
    async with AsyncExitStack() as exits:
        yield [
            await exits.enter_async_context(open_bus(settings.for_tenant(tenant)))
            for tenant in settings.served_tenants
        ]


def service_instances(
    name: str, contexts: Sequence[ServiceContext], settings: Settings
) -> list[RunningService]:
    """Return one instance of the service for each tenant, but a single gateway for all."""
    if name == "gateway":
        return [SERVICES[name](replace(contexts[0], settings=settings, tenants=contexts))]
    if name == "runtime" and settings.shared:
        _check_separate([root for context in contexts for root in context.roots or ()])
    return [SERVICES[name](context) for context in contexts]


def _check_separate(folders: Sequence[Path]) -> None:
    from handrail_runtime.backends.bwrap import SYSTEM

    for folder in folders:
        if any(folder.resolve().is_relative_to(Path(each).resolve()) for each in SYSTEM):
            raise InvalidInputError(
                f"Every sandbox can read {folder}, so it cannot be one tenant's. "
                "Set HANDRAIL_WORKSPACE_ROOT to a folder outside the system's."
            )
    for inner, outer in permutations(folders, 2):
        if inner.name != outer.name and inner.resolve().is_relative_to(outer.resolve()):
            raise InvalidInputError(
                f"{inner} lies in {outer}, which is another tenant's. "
                "Keep the folders of HANDRAIL_WORKSPACE_ROOT apart."
            )
