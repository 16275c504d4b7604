"""Answers what the gateway and the CLI ask about automations and subscriptions."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from handrail_automation import deletion, outgoing_signatures, schedules, templates
from handrail_automation.config import AutomationServiceConfig
from handrail_automation.store import (
    AutomationStore,
    StoredAutomation,
    StoredAutomationRun,
    StoredEventWebhookSubscription,
)
from handrail_core.conversations import ConversationStore
from handrail_core.creation import settings_for
from handrail_core.retention.deletions import is_deleted
from handrail_schemas import limits
from handrail_schemas.api import automations as a
from handrail_schemas.api.webhook_signatures import standard_signature
from handrail_schemas.errors import InvalidInputError, ResourceNotFoundError, explain
from handrail_schemas.formats.json_values import new_id

SHOWN_RUNS = 200
CONVERSATION_DELETED = "Its conversation was deleted."
_SECRETS = ("signing_secret", "token")


class AutomationRequestHandler:
    """Handles the requests that manage automations, their runs and subscriptions."""

    def __init__(
        self,
        store: AutomationStore,
        conversations: ConversationStore,
        config: AutomationServiceConfig,
    ) -> None:
        self._store, self._conversations, self._config = store, conversations, config

    async def answer(self, data: bytes) -> a.AutomationReply:
        request = a.AutomationServiceRpcRequest.model_validate_json(data)
        try:
            return a.AutomationReply(value=await self._handler_for(request)(request))
        except ValidationError as error:
            raise InvalidInputError(explain(error)) from None

    def _handler_for(
        self, request: a.AutomationServiceRpcRequest
    ) -> Callable[[a.AutomationServiceRpcRequest], Awaitable[object]]:
        match request.do:
            case "list":
                return self._list
            case "put":
                return self._put
            case "delete":
                return self._delete
            case "trigger":
                return self._trigger
            case "runs":
                return self._runs
            case "subscriptions":
                return self._subscriptions
            case "subscribe":
                return self._subscribe
            case "unsubscribe":
                return self._unsubscribe
            case "share_secret":
                return self._share_secret

    async def _list(self, _: a.AutomationServiceRpcRequest) -> list[a.Automation]:
        rows = await self._store.automations.refresh()
        return [self._shown(rows[name]) for name in sorted(rows)]

    async def _put(self, request: a.AutomationServiceRpcRequest) -> a.Automation:
        definition, table = (
            a.CreateOrReplaceAutomationRequest.model_validate(request.body),
            self._store.automations,
        )
        await self._check(definition)
        while True:
            old = (await table.refresh()).get(request.name)
            if not old and len(table.rows) >= limits.AUTOMATIONS:
                raise InvalidInputError(
                    f"A tenant may have {limits.AUTOMATIONS} automations. Delete some."
                )
            new = self._replacing(request.name, old, definition)
            known_key = old.gateway_copy.key if old and old.gateway_copy else None
            if definition.webhook and (gateway_key := request.gateway_key or known_key):
                new = self._store.with_gateway_copy(new, gateway_key)
            if old:
                await self._pin_active_runs(old)
            if await table.swap(request.name, old, new):
                return self._shown(new)

    async def _pin_active_runs(self, stored: StoredAutomation) -> None:
        """Give active runs a copy of the old settings, or they would take the edited ones."""
        while runs := [r for r in await self._store.active_runs(stored) if r.settings is None]:
            for run in runs:
                pinned = run.model_copy(update={"settings": stored.run_settings()})
                await self._store.runs.swap(run.id, run, pinned)

    async def _share_secret(self, request: a.AutomationServiceRpcRequest) -> None:
        while request.gateway_key:
            stored = await self._store.automation(request.name)
            if not stored.lacks_copy_for(request.gateway_key):
                return
            shared = self._store.with_gateway_copy(stored, request.gateway_key)
            await self._store.automations.swap(request.name, stored, shared)

    async def _check(self, definition: a.CreateOrReplaceAutomationRequest) -> None:
        templates.check(definition)
        if definition.schedule and not next(
            schedules.ticks(definition.schedule, datetime.now(UTC)), None
        ):
            raise InvalidInputError("schedule.cron: that time never comes.")
        if definition.webhook and definition.webhook.api_url:
            self._config.check_destination(definition.webhook.api_url)
        if (
            definition.webhook
            and definition.webhook.source == "standard"
            and definition.signing_secret
        ):
            standard_signature(definition.signing_secret, "", "", b"")
        if definition.conversation.upload or definition.conversation.plugins:
            raise InvalidInputError(
                "conversation: an upload or plugin would be pruned. Use a repository."
            )
        await settings_for(self._conversations, definition.conversation, self._config.make_settings)

    def _replacing(
        self,
        name: str,
        old: StoredAutomation | None,
        new_definition: a.CreateOrReplaceAutomationRequest,
    ) -> StoredAutomation:
        definition = a.AutomationDefinition(
            **new_definition.model_dump(exclude=set(_SECRETS), exclude_unset=True)
        )
        address, before = (old.address, old.definition) if old else (new_id() + new_id(), None)
        # A token goes only to the API that it was given for.
        sealed = dict(old.sealed) if old and _api_of(before) == _api_of(definition) else {}
        for each in _SECRETS:
            if value := getattr(new_definition, each):
                sealed[each] = self._store.seal(value, address, each)
        if new_definition.webhook and "signing_secret" not in sealed:
            raise InvalidInputError(
                "signing_secret: a webhook needs the one that its sender signs with."
            )
        ticking = (
            old and before and (before.schedule, before.enabled) == (new_definition.schedule, True)
        )
        since = old.since if old and ticking else datetime.now(UTC)
        generation = old.generation if old else 0
        if before and before.conversation.model_dump() != definition.conversation.model_dump():
            generation += 1
        return StoredAutomation(
            name=name,
            address=address,
            definition=definition,
            sealed=sealed,
            since=since,
            generation=generation,
        )

    async def _delete(self, request: a.AutomationServiceRpcRequest) -> None:
        choice = a.AutomationDeleteOptions.model_validate(request.body).active_runs
        await deletion.delete(self._store, self._conversations, request.name, choice)

    async def _trigger(self, request: a.AutomationServiceRpcRequest) -> dict[str, Any]:
        stored = await self._store.automation(request.name)
        fields = a.RunAutomationNowRequest.model_validate(request.body).model_dump()
        task = templates.task(stored.definition.task, fields)
        key = f"request:{request.request_id or new_id()}"
        return _public(await self._store.add_run(stored, key, f"by {request.by}", task=task))

    async def _runs(self, request: a.AutomationServiceRpcRequest) -> list[dict[str, Any]]:
        stored = await self._store.automation(request.name)
        runs = [
            r for r in (await self._store.runs.refresh()).values() if r.address == stored.address
        ]
        latest = sorted(runs, key=lambda r: r.at, reverse=True)[:SHOWN_RUNS]
        return list(map(_public, await asyncio.gather(*map(self._without_deleted_words, latest))))

    async def _without_deleted_words(self, run: StoredAutomationRun) -> StoredAutomationRun:
        """Blank a run's result if its conversation was deleted, because the result quotes it."""
        if not (run.conversation and run.result not in ("", CONVERSATION_DELETED)):
            return run
        if not await is_deleted(self._conversations.log, run.conversation):
            return run
        blanked = run.model_copy(update={"result": CONVERSATION_DELETED})
        await self._store.runs.swap(run.id, run, blanked)
        return blanked

    async def _subscriptions(
        self, _: a.AutomationServiceRpcRequest
    ) -> list[a.EventWebhookSubscription]:
        rows = await self._store.subscriptions.refresh()
        return [a.EventWebhookSubscription(**dict(rows[name])) for name in sorted(rows)]

    async def _subscribe(
        self, request: a.AutomationServiceRpcRequest
    ) -> a.EventWebhookSubscription:
        definition, table = (
            a.CreateEventSubscriptionRequest.model_validate(request.body),
            self._store.subscriptions,
        )
        self._config.check_destination(definition.url)
        while True:
            old, secret = (
                (await table.refresh()).get(request.name),
                outgoing_signatures.new_secret(),
            )
            if not old and len(table.rows) >= limits.SUBSCRIPTIONS:
                raise InvalidInputError(
                    f"A tenant may have {limits.SUBSCRIPTIONS} subscriptions. Delete some."
                )
            new = StoredEventWebhookSubscription(
                **dict(definition),
                name=request.name,
                after=old.after if old else await self._conversations.log.last_seq(),
                sending=old.sending if old and old.kinds == definition.kinds else 0,
                sealed=old.sealed
                if old
                else self._store.seal(secret, "subscription", request.name),
            )
            if await table.swap(request.name, old, new):
                return a.EventWebhookSubscription.model_validate(
                    dict(new) | {"secret": None if old else secret}
                )

    async def _unsubscribe(self, request: a.AutomationServiceRpcRequest) -> None:
        table = self._store.subscriptions
        while old := (await table.refresh()).get(request.name):
            if await table.swap(request.name, old, None):
                return
        raise ResourceNotFoundError(
            f"There is no subscription {request.name}. See `handrail subscriptions list`."
        )

    def _shown(self, stored: StoredAutomation) -> a.Automation:
        definition, now = stored.definition, datetime.now(UTC)
        schedule = definition.schedule if definition.enabled else None
        path = f"/hooks/{self._store.tenant}/{stored.name}/{stored.address}"
        return a.Automation(
            **dict(definition),
            name=stored.name,
            path=path if definition.webhook else None,
            next_run=next(schedules.ticks(schedule, now), None) if schedule else None,
            has_token="token" in stored.sealed,
        )


def _api_of(definition: a.AutomationDefinition | None) -> object:
    webhook = definition and definition.webhook
    return webhook and (webhook.source, webhook.api_url)


def _public(run: StoredAutomationRun) -> dict[str, Any]:
    return run.model_dump(mode="json", include=set(a.AutomationRun.model_fields))
