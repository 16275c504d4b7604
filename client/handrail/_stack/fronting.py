"""Starts the gateway from the settings: one for all tenants."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from ipaddress import ip_address
from typing import Any

from handrail._stack import keys, sources
from handrail._stack.bus import data_folder
from handrail._stack.depot import Depot
from handrail._stack.services import Post
from handrail_bus import loads
from handrail_bus.conversations import Conversations
from handrail_gateway.bodies import ModelProfile, Offer
from handrail_gateway.config import GatewayConfig, Tenant
from handrail_gateway.service import serve
from handrail_schemas.payloads import DEFAULT_WORKSPACE, Adjustable, Created, Plugin


@asynccontextmanager
async def serve_gateway(post: Post) -> AsyncIterator[None]:
    assert post.listener
    settings = post.settings
    with data_folder(settings.home):
        api_key = keys.api_key(settings)
    async with AsyncExitStack() as exits:
        config = GatewayConfig(
            tenants={
                each.log.tenant: await _tenant(each, exits) for each in post.tenants or [post]
            },
            api_key=api_key,
            api_key_tenant=settings.tenant,
            hosts=[*settings.gateway_hosts, settings.host.lower()],
            exposed=not ip_address(post.listener.getsockname()[0]).is_loopback,
            origins=settings.gateway_origins,
            requests_per_minute=settings.requests_per_minute,
            sockets_per_key=settings.sockets_per_key,
            spool=settings.home,
            portal_url=settings.portal_url,
        )
        await exits.enter_async_context(serve(post.listener, config))
        yield


async def _tenant(post: Post, exits: AsyncExitStack) -> Tenant:
    plugins = await sources.store_plugins(post.settings, post.log.blobs)
    conversations, make = Conversations(post.log), partial(_new_settings, post, plugins)
    depot = Depot(conversations, post.settings.home, make)
    replicas = await exits.enter_async_context(loads.listening(post.log.connection))
    return Tenant(conversations, make, depot.export, depot.import_, _offer(post), replicas)


def _offer(post: Post) -> Offer:
    created = post.settings.for_conversation(workspace=DEFAULT_WORKSPACE)
    return Offer(
        defaults=Adjustable(**created.model_dump(include=set(Adjustable.model_fields))),
        sandbox=created.sandbox,
        image=created.image,
        workspace_roots=[str(root) for root in post.roots or ()],
        profiles=[
            ModelProfile(name=name, **profile.model_dump(include=set(ModelProfile.model_fields)))
            for name, profile in post.settings.profiles.items()
        ],
    )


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
