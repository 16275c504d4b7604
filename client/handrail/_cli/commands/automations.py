"""The `automations` and `subscriptions` commands, which work over the bus or through a gateway."""

import json as jsonlib
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import aclosing
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from handrail._backends.gateway_client import GatewayClient
from handrail._backends.identity import whoami
from handrail._cli import logs
from handrail._cli.render.escapes import printable
from handrail._launch.bus import open_bus
from handrail._launch.storage.keys import known_api_key
from handrail._settings import config_file, load
from handrail_core import automation_client
from handrail_schemas.api import automations as a
from handrail_schemas.api.conversation_setup import NewConversationSettings
from handrail_schemas.errors import InvalidInputError, one_line

Json = dict[str, Any]
_ROUTES = {
    "list": ("GET", "/automations"),
    "put": ("PUT", "/automations/{}"),
    "delete": ("DELETE", "/automations/{}"),
    "trigger": ("POST", "/automations/{}/runs"),
    "runs": ("GET", "/automations/{}/runs"),
    "subscriptions": ("GET", "/subscriptions"),
    "subscribe": ("PUT", "/subscriptions/{}"),
    "unsubscribe": ("DELETE", "/subscriptions/{}"),
}
_CHOICES = ("sandbox", "confirm", "mode", "network")
_TABLES: dict[str, type[BaseModel]] = {
    "schedule": a.Schedule,
    "webhook": a.IncomingWebhookTrigger,
    "conversation": NewConversationSettings,
}


def read(path: Path) -> Json:
    if not path.is_file():
        raise InvalidInputError(f"There is no file {path}.")
    given = config_file.read(path, a.AutomationDefinition.model_fields)
    for name, kind in _TABLES.items():
        if isinstance(table := given.get(name), dict):
            given[name] = config_file.normalize_keys(
                table, kind.model_fields, f"[{name}] in {path}"
            )
    for table, name in (("webhook", "source"), *(("conversation", n) for n in _CHOICES)):
        if isinstance(given.get(table), dict) and isinstance(given[table].get(name), str):
            given[table][name] = given[table][name].strip().lower()
    return a.AutomationDefinition.model_validate(given).model_dump(mode="json", exclude_unset=True)


async def put(name: str, file: str, **variables: str | None) -> int:
    body = read(Path(file).expanduser())
    for secret, variable in variables.items():
        if variable:
            if not (value := os.environ.get(variable, "").strip()):
                raise InvalidInputError(
                    f"--{secret.replace('_', '-')} names a variable that is not set."
                )
            body[secret] = value
    print(printable(_automation(await _request("put", name, body))))
    return 0


async def list_all(json: bool) -> int:
    return _print(await _request("list"), json, _automation, "There are no automations yet.")


async def trigger(name: str) -> int:
    print(f"Queued the run {(await _request('trigger', name))['id']}.")
    return 0


async def runs(name: str, json: bool) -> int:
    return _print(await _request("runs", name), json, _run, "It has not run yet.")


async def delete(name: str, stop: bool | None) -> int:
    choice = {} if stop is None else {"active_runs": "stop" if stop else "keep"}
    await _request("delete", name, choice)
    print(f"Deleted {name}.")
    return 0


async def subscribe(name: str, url: str, kind: list[str] | None) -> int:
    made = await _request("subscribe", name, {"url": url, "kinds": kind or []})
    if made["secret"]:
        print(made["secret"])
    message = "Made {}. Its secret is not shown again." if made["secret"] else "Changed {}."
    print(message.format(name), file=sys.stderr)
    return 0


async def subscriptions(json: bool) -> int:
    return _print(await _request("subscriptions"), json, _subscription, "There are none yet.")


async def unsubscribe(name: str) -> int:
    await _request("unsubscribe", name)
    print(f"Deleted {name}.")
    return 0


async def _request(do: str, name: str = "-", body: Json | None = None) -> Any:
    settings = load()
    logs.to_file(settings.home)
    request = a.AutomationServiceRpcRequest.model_validate(
        {"do": do, "name": name, "body": body or {}, "by": whoami()}
    )
    if not settings.url:
        async with open_bus(settings) as bus:
            return await automation_client.send_request(bus.log.connection, request)
    method, path = _ROUTES[do]
    async with aclosing(
        GatewayClient(settings.url, known_api_key(settings, settings.url))
    ) as gateway:
        sent: Json = {"json" if method in ("PUT", "POST") else "params": request.body}
        return await gateway.call(method, path.format(name), retry_seconds=0, **sent)


def _print(rows: list[Json], json: bool, line: Callable[[Json], str], empty: str) -> int:
    lines: Iterable[str] = map(jsonlib.dumps, rows) if json else [*map(line, rows)] or [empty]
    for each in lines:
        print(printable(each))
    return 0


def _automation(each: Json) -> str:
    if schedule := each["schedule"]:
        trigger = f"{schedule['cron']} ({schedule['time_zone']}), next at {each['next_run']}"
    else:
        trigger = f"{each['webhook']['source']} webhook {each['path'] or ''}"
    return f"{each['name']:20} {trigger if each['enabled'] else 'turned off'}"


def _run(each: Json) -> str:
    message = one_line(each["problem"] or each["pull_request"] or each["result"], 80)
    when = each["at"][:19].replace("T", " ")
    return f"{when}  {each['status']:10}{each['conversation'] or '':26}{each['cause']}  {message}"


def _subscription(each: Json) -> str:
    return f"{each['name']:20} {each['url']}  up to {each['after']}  {each['problem']}".rstrip()
