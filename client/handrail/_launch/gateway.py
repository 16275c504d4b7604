"""Starts the gateway from the settings. One gateway serves all tenants."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from ipaddress import ip_address

from handrail._launch import model_endpoints
from handrail._launch.conversation_defaults import settings_maker
from handrail._launch.service_context import ServiceContext
from handrail._launch.storage import keys
from handrail_bus.worker import load_reports
from handrail_common.disk_space import data_folder
from handrail_common.tasks import background
from handrail_core.exports.exporter import ConversationExporterImporter
from handrail_core.secrets.secret_guard import SecretMaskingConversationStore
from handrail_gateway.app import serve
from handrail_gateway.bodies import InstallationDefaults, SelectableModelProfileSummary
from handrail_gateway.config import GatewayConfig, TenantContext
from handrail_schemas.events.payloads import DEFAULT_WORKSPACE, ChangeableConversationSettings


@asynccontextmanager
async def serve_gateway(context: ServiceContext) -> AsyncIterator[None]:
    assert context.listener
    settings = context.settings
    with data_folder(settings.home):
        api_key = keys.api_key(settings)
    async with AsyncExitStack() as exits:
        config = GatewayConfig(
            tenants={
                each.log.tenant: await _tenant_context(each, exits)
                for each in context.tenants or [context]
            },
            api_key=api_key,
            api_key_tenant=settings.tenant,
            hosts=[*settings.gateway_hosts, settings.host.lower()],
            exposed=not ip_address(context.listener.getsockname()[0]).is_loopback,
            origins=settings.gateway_origins,
            requests_per_minute=settings.requests_per_minute,
            sockets_per_key=settings.sockets_per_key,
            spool=settings.home,
            portal_url=settings.portal_url,
        )
        await exits.enter_async_context(serve(context.listener, config))
        yield


async def _tenant_context(context: ServiceContext, exits: AsyncExitStack) -> TenantContext:
    conversations = SecretMaskingConversationStore(context.log)
    make_settings = await settings_maker(context)
    exporter = ConversationExporterImporter(conversations, context.settings.home, make_settings)
    replicas = await exits.enter_async_context(load_reports.watch_replicas(context.log.connection))
    unnamed_endpoint = partial(model_endpoints.unnamed_endpoint, context.settings)
    fingerprints = conversations.saved_fingerprints
    await exits.enter_async_context(background(fingerprints.keep_current()))
    installation = _installation_defaults(context)
    return TenantContext(
        conversations,
        make_settings,
        exporter,
        installation,
        replicas,
        unnamed_endpoint,
        fingerprints,
    )


def _installation_defaults(context: ServiceContext) -> InstallationDefaults:
    created = context.settings.for_conversation(workspace=DEFAULT_WORKSPACE)
    return InstallationDefaults(
        defaults=ChangeableConversationSettings(
            **created.model_dump(include=set(ChangeableConversationSettings.model_fields))
        ),
        sandbox=created.sandbox,
        image=created.image,
        workspace_roots=[str(root) for root in context.roots or ()],
        profiles=[
            SelectableModelProfileSummary(
                name=name,
                **profile.model_dump(include=set(SelectableModelProfileSummary.model_fields)),
            )
            for name, profile in context.settings.profiles.items()
        ],
    )
