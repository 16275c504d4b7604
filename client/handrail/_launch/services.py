"""Starts each service from the settings. A service is imported only where it runs."""

import asyncio
import errno
import shlex
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from handrail._launch import security_config, user_code
from handrail._launch.service_context import ServiceContext
from handrail._launch.storage import keys
from handrail._settings import Settings
from handrail_common import programs
from handrail_common.disk_space import data_folder
from handrail_common.tasks import background
from handrail_schemas.errors import HandrailError, InvalidInputError
from handrail_schemas.limits import MIB

if TYPE_CHECKING:
    from handrail_agent.models.endpoint import AgentServiceModelSettings

RunningService = AbstractAsyncContextManager[None]


def model_config(settings: Settings) -> "AgentServiceModelSettings":
    from handrail_agent.models.endpoint import AgentServiceModelSettings
    from handrail_schemas.config.profiles import ModelTraits

    key = settings.model_api_key.get_secret_value() if settings.model_api_key else None
    return AgentServiceModelSettings(
        settings.model,
        settings.base_url,
        key,
        settings.model_driver,
        settings.log_prompts,
        settings.allowed_endpoints(),
        ModelTraits().overridden_by(settings),
        settings.fallbacks,
        settings.profiles,
    )


def agent(context: ServiceContext) -> RunningService:
    from handrail_agent.condenser.strategies import STRATEGIES
    from handrail_agent.config import AgentModelAndCondenserConfig
    from handrail_agent.handler import serve

    settings, condenser = context.settings, context.settings.condenser
    built_in = isinstance(condenser, str) and condenser.lower() in STRATEGIES
    config = AgentModelAndCondenserConfig(
        model_config(settings),
        router=user_code.load("router", settings.router) if settings.router else None,
        condenser=STRATEGIES[str(condenser).lower()]
        if built_in
        else user_code.load("condenser", condenser),
        summary_model=settings.summary_model,
        titles=settings.titles,
    )
    return serve(context.log, context.worker_config, config)


@asynccontextmanager
async def security(context: ServiceContext) -> AsyncIterator[None]:
    from handrail_security.service import SecurityServiceSigningKeyAndPolicy, serve

    with data_folder(context.settings.home):
        key, policy = (
            keys.verdict_key(context.settings),
            security_config.load_policy(context.settings),
        )
    async with (
        security_config.advisers(context.settings) as advisers,
        serve(
            context.log,
            context.worker_config,
            SecurityServiceSigningKeyAndPolicy(key, policy, advisers),
        ),
    ):
        yield


def runtime(context: ServiceContext) -> RunningService:
    from handrail_runtime.protocol import SandboxResourceLimits
    from handrail_runtime.worker.config import RuntimeWorkerOperatorConfig
    from handrail_runtime.worker.secret_resolver import SecretResolverConfig
    from handrail_runtime.worker.service import serve

    settings = context.settings
    try:
        command = shlex.split(settings.secret_command or "")
    except ValueError as error:
        raise InvalidInputError(
            f"HANDRAIL_SECRET_COMMAND is not a command line: {error}."
        ) from None
    config = RuntimeWorkerOperatorConfig(
        data=settings.home,
        verdict_key=cache(partial(keys.verdict_public_key, settings)),
        find_program=lambda name, avoid: programs.find(name, settings.home, avoid),
        roots=context.roots,
        allow_local=settings.sandbox == "local",
        sandbox_limits=SandboxResourceLimits(
            keep=not context.together,
            idle_seconds=settings.sandbox_idle_seconds,
            seconds=settings.sandbox_seconds,
            memory_bytes=settings.sandbox_memory_mib * MIB,
            disk_bytes=settings.sandbox_disk_mib * MIB,
            processes=settings.sandbox_processes,
            cpus=settings.sandbox_cpus,
        ),
        policy=security_config.load_policy(settings),
        policy_file=settings.policy,
        vault=SecretResolverConfig(cache(partial(keys.secrets_key, settings)), command),
        guidance_home=settings.guidance_home or (Path.home() if context.together else None),
        images=settings.allowed_images(),
        agents=settings.agents,
    )
    with data_folder(settings.home):
        if settings.sandbox == "bwrap":
            programs.find("bwrap", settings.home)
    return serve(context.log, context.worker_config, config)


def database(settings: Settings) -> str | Path:
    url = settings.database_url
    return url.get_secret_value() if url else settings.home / "handrail.db"


@asynccontextmanager
async def persister(context: ServiceContext) -> AsyncIterator[None]:
    with data_folder(context.settings.home):
        service = await asyncio.to_thread(import_module, "handrail_persister.service")
        key = keys.chain_key(context.settings)
    async with service.serve(context.log, database(context.settings), key):
        yield


def gateway(context: ServiceContext) -> RunningService:
    from handrail._launch.gateway import serve_gateway

    return serve_gateway(context)


@asynccontextmanager
async def automation(context: ServiceContext) -> AsyncIterator[None]:
    from handrail._launch.conversation_defaults import settings_maker
    from handrail_automation.config import AutomationServiceConfig
    from handrail_automation.service import serve
    from handrail_core.secrets.secret_guard import SecretMaskingConversationStore

    settings = context.settings
    with data_folder(settings.home):
        key = keys.automation_key(settings)
    config = AutomationServiceConfig(
        key, await settings_maker(context), settings, settings.webhook_hosts
    )
    conversations = SecretMaskingConversationStore(context.log)
    async with (
        background(conversations.saved_fingerprints.keep_current()),
        serve(conversations, config),
    ):
        yield


SERVICES: dict[str, Callable[[ServiceContext], RunningService]] = {
    "agent": agent,
    "security": security,
    "runtime": runtime,
    "persister": persister,
    "automation": automation,
    "gateway": gateway,
}


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise HandrailError(f"Port {port} is in use. Choose another with --port.") from None
        raise HandrailError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Check --host and --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
