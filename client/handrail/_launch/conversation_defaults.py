"""Fills in the settings of a conversation that the gateway or an automation creates."""

from functools import partial
from typing import Any

from handrail._launch import plugin_sources
from handrail._launch.service_context import ServiceContext
from handrail_core.creation import MakeSettings
from handrail_schemas.events.payloads import ConversationCreatedPayload, PluginArchiveReference


async def settings_maker(context: ServiceContext) -> MakeSettings:
    return partial(
        _new_settings,
        context,
        await plugin_sources.store_plugins(context.settings, context.log.blobs),
    )


async def _new_settings(
    context: ServiceContext, operator_plugins: list[PluginArchiveReference], given: dict[str, Any]
) -> ConversationCreatedPayload:
    from handrail_workspace.host_checks import check_image, check_sandbox, check_workspace

    still_stored = [await context.log.blobs.protect(each.archive) for each in operator_plugins]
    if not all(still_stored):  # They were pruned.
        operator_plugins[:] = await plugin_sources.store_plugins(
            context.settings, context.log.blobs
        )
    requested_plugins = [PluginArchiveReference(**each) for each in given.get("plugins", ())]
    plugins = operator_plugins + [
        each for each in requested_plugins if each not in operator_plugins
    ]
    created = context.settings.for_conversation(**given | {"plugins": plugins})
    if context.together:
        if not created.upload:
            check_workspace(created.workspace, context.settings.home, context.roots)
        check_sandbox(created.sandbox, context.settings.sandbox == "local")
        check_image(created, context.settings.allowed_images())
    return created
