"""Starts the gateway from the settings. One gateway serves all tenants."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from ipaddress import ip_address

from handrail._stack import endpoints, keys
from handrail._stack.bus import data_folder
from handrail._stack.defaults import settings_maker
from handrail._stack.depot import Depot
from handrail._stack.secret_guard import GuardedConversations
from handrail._stack.services import Post
from handrail_bus import loads
from handrail_bus.tasks import background
from handrail_gateway.bodies import ModelProfile, Offer
from handrail_gateway.config import GatewayConfig, Tenant
from handrail_gateway.service import serve
from handrail_schemas.payloads import DEFAULT_WORKSPACE, Adjustable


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
    conversations = GuardedConversations(post.log, post.settings.home)
    make = await settings_maker(post)
    depot = Depot(conversations, post.settings.home, make)
    replicas = await exits.enter_async_context(loads.listening(post.log.connection))
    unnamed = partial(endpoints.unnamed_endpoint, post.settings)
    fingerprints = conversations.saved_fingerprints
    await exits.enter_async_context(background(fingerprints.keep_current()))
    offer = _offer(post)
    return Tenant(
        conversations, make, depot.export, depot.import_, offer, replicas, unnamed, fingerprints
    )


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
