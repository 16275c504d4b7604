"""The routes for automations and webhooks. The automation service answers them."""

import json
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from handrail_core import automation_client
from handrail_gateway.auth.callers import AuthenticatedCaller, CurrentCaller
from handrail_gateway.auth.roles import HOOKS, requires_role
from handrail_gateway.http_errors import too_large
from handrail_gateway.middleware.request_ids import RequestId
from handrail_gateway.webhooks import WebhookReceiver
from handrail_schemas.api import automations as a
from handrail_schemas.errors import InvalidInputError, one_line
from handrail_schemas.events.payloads import Name
from handrail_schemas.limits import KIB, WEBHOOK_BYTES

_SIGNED = ("x-hub-", "x-github-", "x-slack-", "linear-", "webhook-", "content-type")


def add_automation_routes(router: APIRouter, webhooks: WebhookReceiver) -> None:
    @router.get("/automations", response_model=list[a.Automation])
    @requires_role("observe")
    async def list_automations(caller: CurrentCaller) -> Any:
        found = await _call_service(caller, "list")
        return found if caller.role == "admin" else [each | {"path": None} for each in found]

    @router.put("/automations/{name}", response_model=a.Automation)
    @requires_role("admin")
    async def put_automation(
        caller: CurrentCaller, name: Name, body: a.CreateOrReplaceAutomationRequest
    ) -> Any:
        """Create or replace an automation."""
        gateway_key = webhooks.public_key if body.webhook else None
        return await _call_service(caller, "put", name, body, gateway_key=gateway_key)

    @router.delete("/automations/{name}", status_code=204)
    @requires_role("admin")
    async def delete_automation(
        caller: CurrentCaller, name: Name, active_runs: a.ActiveRuns | None = None
    ) -> None:
        """Delete an automation. If a run is active, `active_runs` must say what to do with it."""
        await _call_service(
            caller, "delete", name, a.AutomationDeleteOptions(active_runs=active_runs)
        )

    @router.get("/automations/{name}/runs", response_model=list[a.AutomationRun])
    @requires_role("observe")
    async def list_runs(caller: CurrentCaller, name: Name) -> Any:
        """List an automation's runs, newest first."""
        return await _call_service(caller, "runs", name)

    @router.post("/automations/{name}/runs", status_code=201, response_model=a.AutomationRun)
    @requires_role("operate", body_bytes=WEBHOOK_BYTES)
    async def trigger_run(
        caller: CurrentCaller, name: Name, body: a.RunAutomationNowRequest, request_id: RequestId
    ) -> Any:
        """Run an automation now. Nothing is sent back to a webhook's service."""
        return await _call_service(caller, "trigger", name, body, request_id=request_id)

    @router.get("/subscriptions", response_model=list[a.EventWebhookSubscription])
    @requires_role("admin")
    async def list_subscriptions(caller: CurrentCaller) -> Any:
        return await _call_service(caller, "subscriptions")

    @router.put("/subscriptions/{name}", response_model=a.EventWebhookSubscription)
    @requires_role("admin")
    async def put_subscription(
        caller: CurrentCaller, name: Name, body: a.CreateEventSubscriptionRequest
    ) -> Any:
        """Send events to a URL. A subscription that is replaced keeps its position and secret."""
        return await _call_service(caller, "subscribe", name, body)

    @router.delete("/subscriptions/{name}", status_code=204)
    @requires_role("admin")
    async def delete_subscription(caller: CurrentCaller, name: Name) -> None:
        await _call_service(caller, "unsubscribe", name)


def add_hook_route(app: FastAPI, webhooks: WebhookReceiver) -> None:
    @app.post(HOOKS + "{tenant}/{name}/{address}", include_in_schema=False)
    async def receive(tenant: str, name: Name, address: Name, request: Request) -> Response:
        """Receive a webhook. The sender's signature authenticates it, in place of an API key."""
        body = b""
        async for piece in request.stream():
            if len(body := body + piece) > WEBHOOK_BYTES:
                raise too_large(WEBHOOK_BYTES)
        headers = {k: v[:KIB] for k, v in request.headers.items() if k.startswith(_SIGNED)}
        delivery = a.IncomingWebhookRequest(
            automation=name, address=address, headers=headers, body=body, at=datetime.now(UTC)
        )
        receipt = await webhooks.receive(tenant, delivery)
        return JSONResponse(receipt.body, receipt.status)


async def _call_service(
    caller: AuthenticatedCaller,
    do: str,
    name: str = "-",
    body: BaseModel | None = None,
    **more: str | None,
) -> Any:
    try:
        given = json.loads(body.model_dump_json(exclude_unset=True)) if body else {}
    except ValueError as error:  # half of a surrogate pair
        raise InvalidInputError(f"The body cannot be stored: {one_line(str(error))}") from None
    request = a.AutomationServiceRpcRequest.model_validate(
        {"do": do, "name": name, "body": given, "by": f"the key {caller.key_id}"} | more
    )
    return await automation_client.send_request(caller.tenant.conversations.log.connection, request)
