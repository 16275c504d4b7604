"""Starts each service from the settings. A service is imported only where it runs."""

import asyncio
import errno
import shlex
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from handrail._settings import Settings
from handrail._stack import guards, keys, plugins, programs
from handrail._stack.bus import data_folder
from handrail_bus.log import Log
from handrail_bus.tasks import background
from handrail_bus.worker import Duty
from handrail_schemas.errors import HandrailError, Invalid
from handrail_schemas.limits import MIB
from handrail_schemas.subjects import SHARED_POOL

if TYPE_CHECKING:
    from handrail_agent.endpoint import ModelConfig

Running = AbstractAsyncContextManager[None]


@dataclass(frozen=True)
class Post:
    """What a service is started with: a tenant's log, the settings, and its pool."""

    log: Log
    settings: Settings
    pool: str = SHARED_POOL
    roots: Sequence[Path] | None = ()
    """The folders that conversations may use. None allows any."""
    together: bool = False
    """All services are in this process. Sandboxes end with it, and the gateway sees their disk."""
    listener: socket.socket | None = None
    drain_seconds: float = 0
    tenants: Sequence["Post"] = ()
    """Each tenant's context, for the gateway that serves them all. Empty means only this one."""

    @property
    def duty(self) -> Duty:
        return Duty(self.pool, self.settings.max_conversations, self.drain_seconds)


def model_config(settings: Settings) -> "ModelConfig":
    from handrail_agent.endpoint import ModelConfig
    from handrail_agent.profiles import Traits

    key = settings.model_api_key.get_secret_value() if settings.model_api_key else None
    return ModelConfig(
        settings.model,
        settings.base_url,
        key,
        settings.model_driver,
        settings.log_prompts,
        settings.allowed_endpoints(),
        Traits().under(settings),
        settings.fallbacks,
        settings.profiles,
    )


def agent(post: Post) -> Running:
    from handrail_agent.condenser import STRATEGIES
    from handrail_agent.config import AgentConfig
    from handrail_agent.service import serve

    settings, named = post.settings, post.settings.condenser
    built_in = isinstance(named, str) and named.lower() in STRATEGIES
    config = AgentConfig(
        model_config(settings),
        router=plugins.load("router", settings.router) if settings.router else None,
        condenser=STRATEGIES[str(named).lower()] if built_in else plugins.load("condenser", named),
        summary_model=settings.summary_model,
        titles=settings.titles,
    )
    return serve(post.log, post.duty, config)


@asynccontextmanager
async def security(post: Post) -> AsyncIterator[None]:
    from handrail_security.service import SecurityConfig, serve

    with data_folder(post.settings.home):
        key, policy = keys.verdict_key(post.settings), guards.load_policy(post.settings)
    async with (
        guards.advisers(post.settings) as advisers,
        serve(post.log, post.duty, SecurityConfig(key, policy, advisers)),
    ):
        yield


def runtime(post: Post) -> Running:
    from handrail_runtime.config import RuntimeConfig
    from handrail_runtime.service import serve
    from handrail_runtime.supervisor.protocol import Terms
    from handrail_runtime.vault import VaultConfig

    settings = post.settings
    try:
        command = shlex.split(settings.secret_command or "")
    except ValueError as error:
        raise Invalid(f"HANDRAIL_SECRET_COMMAND is not a command line: {error}.") from None
    config = RuntimeConfig(
        data=settings.home,
        verdict_key=cache(partial(keys.verdict_public_key, settings)),
        find_program=lambda name, avoid: programs.find(name, settings.home, avoid),
        roots=post.roots,
        allow_local=settings.sandbox == "local",
        terms=Terms(
            keep=not post.together,
            idle_seconds=settings.sandbox_idle_seconds,
            seconds=settings.sandbox_seconds,
            memory_bytes=settings.sandbox_memory_mib * MIB,
            disk_bytes=settings.sandbox_disk_mib * MIB,
            processes=settings.sandbox_processes,
            cpus=settings.sandbox_cpus,
        ),
        policy=guards.load_policy(settings),
        policy_file=settings.policy,
        vault=VaultConfig(cache(partial(keys.secrets_key, settings)), command),
        guidance_home=settings.guidance_home or (Path.home() if post.together else None),
        images=settings.allowed_images(),
        agents=settings.agents,
    )
    with data_folder(settings.home):
        if settings.sandbox == "bwrap":
            programs.find("bwrap", settings.home)
    return serve(post.log, post.duty, config)


def database(settings: Settings) -> str | Path:
    url = settings.database_url
    return url.get_secret_value() if url else settings.home / "handrail.db"


@asynccontextmanager
async def persister(post: Post) -> AsyncIterator[None]:
    with data_folder(post.settings.home):
        service = await asyncio.to_thread(import_module, "handrail_persister.service")
        key = keys.chain_key(post.settings)
    async with service.serve(post.log, database(post.settings), key):
        yield


def gateway(post: Post) -> Running:
    from handrail._stack.fronting import serve_gateway

    return serve_gateway(post)


@asynccontextmanager
async def automation(post: Post) -> AsyncIterator[None]:
    from handrail._stack.commit_edits import edits_to_commit
    from handrail._stack.defaults import settings_maker
    from handrail._stack.secret_guard import GuardedConversations
    from handrail_automation.config import AutomationConfig
    from handrail_automation.service import serve

    settings = post.settings
    with data_folder(settings.home):
        key = keys.automation_key(settings)
    edits = partial(edits_to_commit, settings, post.log.blobs)
    config = AutomationConfig(key, await settings_maker(post), edits, settings.webhook_hosts)
    conversations = GuardedConversations(post.log, settings.home)
    async with (
        background(conversations.saved_fingerprints.keep_current()),
        serve(conversations, config),
    ):
        yield


SERVICES: dict[str, Callable[[Post], Running]] = {
    start.__name__: start for start in (agent, security, runtime, persister, automation, gateway)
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
