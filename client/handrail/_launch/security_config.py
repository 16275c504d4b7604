"""Loads the security policy and the second opinions. If one is broken, the start fails."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from handrail._launch import user_code
from handrail._settings import Settings
from handrail_schemas.events.costs import Cost
from handrail_schemas.events.payloads import ConversationCreatedPayload
from handrail_schemas.formats.text import decode
from handrail_schemas.limits import POLICY_BYTES
from handrail_schemas.policy.policy_file import InvalidPolicyError, SecurityPolicy, parse

if TYPE_CHECKING:
    from handrail_security.second_opinions import Adviser, Complete

_REVIEWER_KEY_SETTINGS = (
    "HANDRAIL_REVIEWER_API_KEY",
    "HANDRAIL_REVIEWER_MODEL",
    "HANDRAIL_REVIEWER_BASE_URL",
)


def policy_file(settings: Settings) -> Path:
    return settings.policy or settings.home / "policy.toml"


def load_policy(settings: Settings) -> SecurityPolicy:
    path = policy_file(settings)
    try:
        with path.open("rb") as file:
            return parse(decode(file.read(4 * POLICY_BYTES)), str(path))
    except OSError as error:
        if isinstance(error, FileNotFoundError | NotADirectoryError) and not settings.policy:
            return SecurityPolicy()
        raise InvalidPolicyError(f"Cannot read the policy {path}: {error.strerror}.") from None


@asynccontextmanager
async def advisers(settings: Settings) -> AsyncIterator[dict[str, "Adviser"]]:
    from handrail_security import second_opinions

    found = {
        name: second_opinions.plugin(name, user_code.load("analyzer", name))
        for name in settings.analyzers
    }
    async with AsyncExitStack() as exits:
        if settings.reviewer_model:
            complete = await exits.enter_async_context(_reviewing_model(settings))
            found["the reviewer"] = second_opinions.reviewer(complete)
        yield found


@asynccontextmanager
async def _reviewing_model(settings: Settings) -> AsyncIterator["Complete"]:
    from handrail_agent.models.drivers import make_drivers
    from handrail_agent.models.drivers.interface import CompletionRequest, discard_text
    from handrail_agent.models.endpoint import AgentServiceModelSettings, resolve

    key = settings.reviewer_api_key.get_secret_value() if settings.reviewer_api_key else None
    config = AgentServiceModelSettings(
        settings.reviewer_model, settings.reviewer_base_url, key, profiles=settings.profiles
    )
    endpoint = replace(
        resolve(ConversationCreatedPayload(workspace="/"), config),
        key_settings=_REVIEWER_KEY_SETTINGS,
    )
    driver = make_drivers()[endpoint.driver]

    async def complete(system: str, prompt: str) -> tuple[str, Cost]:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
        reply = await driver.complete(
            endpoint, CompletionRequest(messages, [], purpose="review"), discard_text
        )
        return reply.text, reply.cost

    try:
        yield complete
    finally:
        await driver.close()
