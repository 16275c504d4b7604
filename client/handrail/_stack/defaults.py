"""Fills in the settings of a conversation that the gateway or an automation creates."""

from functools import partial
from typing import Any

from handrail._stack import sources
from handrail._stack.services import Post
from handrail_bus.starting import MakeSettings
from handrail_schemas.payloads import Created, Plugin


async def settings_maker(post: Post) -> MakeSettings:
    return partial(_new_settings, post, await sources.store_plugins(post.settings, post.log.blobs))


async def _new_settings(post: Post, ours: list[Plugin], given: dict[str, Any]) -> Created:
    from handrail_runtime.workspace import check_image, check_sandbox, check_workspace

    if not all([await post.log.blobs.keep(each.archive) for each in ours]):  # they were pruned
        ours[:] = await sources.store_plugins(post.settings, post.log.blobs)
    theirs = [Plugin(**each) for each in given.get("plugins", ())]
    every = ours + [each for each in theirs if each not in ours]
    created = post.settings.for_conversation(**given | {"plugins": every})
    if post.together:
        if not created.upload:
            check_workspace(created.workspace, post.settings.home, post.roots)
        check_sandbox(created.sandbox, post.settings.sandbox == "local")
        check_image(created, post.settings.allowed_images())
    return created
