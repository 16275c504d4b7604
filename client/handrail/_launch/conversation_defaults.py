"""Fills in the settings of a conversation that the gateway or an automation creates."""

from functools import partial
from typing import Any

from handrail._launch import plugin_sources
from handrail._launch.service_context import ServiceContext
from handrail_core.creation import MakeSettings
from handrail_schemas.events.payloads import Created, Plugin


async def settings_maker(context: ServiceContext) -> MakeSettings:
    return partial(
        _new_settings,
        context,
        await plugin_sources.store_plugins(context.settings, context.log.blobs),
    )


async def _new_settings(
    context: ServiceContext, ours: list[Plugin], given: dict[str, Any]
) -> Created:
    from handrail_workspace.host_checks import check_image, check_sandbox, check_workspace

    if not all(
        [await context.log.blobs.protect(each.archive) for each in ours]
    ):  # they were pruned
        ours[:] = await plugin_sources.store_plugins(context.settings, context.log.blobs)
    theirs = [Plugin(**each) for each in given.get("plugins", ())]
    every = ours + [each for each in theirs if each not in ours]
    created = context.settings.for_conversation(**given | {"plugins": every})
    if context.together:
        if not created.upload:
            check_workspace(created.workspace, context.settings.home, context.roots)
        check_sandbox(created.sandbox, context.settings.sandbox == "local")
        check_image(created, context.settings.allowed_images())
    return created
