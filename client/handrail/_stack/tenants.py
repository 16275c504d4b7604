"""Starts services for each tenant that the settings name, and keeps their folders apart."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from itertools import permutations
from pathlib import Path

from handrail._settings import Settings
from handrail._stack.bus import Bus, open_bus
from handrail._stack.services import SERVICES, Post, Running
from handrail_schemas.errors import Invalid


@asynccontextmanager
async def open_buses(settings: Settings) -> AsyncIterator[list[Bus]]:
    async with AsyncExitStack() as exits:
        yield [
            await exits.enter_async_context(open_bus(settings.for_tenant(tenant)))
            for tenant in settings.served_tenants
        ]


def staff(name: str, posts: Sequence[Post], settings: Settings) -> list[Running]:
    """Return one instance of the service for each tenant, but a single gateway for all."""
    if name == "gateway":
        return [SERVICES[name](replace(posts[0], settings=settings, tenants=posts))]
    if name == "runtime" and settings.shared:
        _check_apart([root for post in posts for root in post.roots or ()])
    return [SERVICES[name](post) for post in posts]


def _check_apart(folders: Sequence[Path]) -> None:
    from handrail_runtime.sandboxes.bwrap import SYSTEM

    for folder in folders:
        if any(folder.resolve().is_relative_to(Path(each).resolve()) for each in SYSTEM):
            raise Invalid(
                f"Every sandbox can read {folder}, so it cannot be one tenant's. "
                "Set HANDRAIL_WORKSPACE_ROOT to a folder outside the system's."
            )
    for inner, outer in permutations(folders, 2):
        if inner.name != outer.name and inner.resolve().is_relative_to(outer.resolve()):
            raise Invalid(
                f"{inner} lies in {outer}, which is another tenant's. "
                "Keep the folders of HANDRAIL_WORKSPACE_ROOT apart."
            )
