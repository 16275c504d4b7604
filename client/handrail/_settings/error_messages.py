"""Says which setting is invalid, where it was given, and how to correct it."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from handrail._settings.config_file import TABLES
from handrail._settings.model import Settings
from handrail_schemas.events.payloads import HOST_ADVICE
from handrail_schemas.events.payloads.setting_markers import flag_of

_FLAGS = {"functions": "--function", "plugins": "--plugin"}
_ADVICE = {
    "functions": "give a list of functions, of registered names, or like package.module:function",
    "router": "name a function like package.module:function",
    "condenser": "use summarize, forget, none or package.module:function",
    "allow_hosts": HOST_ADVICE,
    "webhook_hosts": HOST_ADVICE,
    "image": "name an image like node:22 or ghcr.io/team/tools:1.2",
    "allow_images": "list images like node:* or ghcr.io/team/*, with at most three stars each",
    "base_url": "it must be an http:// or https:// URL, without a user name",
    "url": "it must be an http:// or https:// URL, without a user name",
    "tenant": "use 1 to 64 of A-Z a-z 0-9 _ -",
    "tenants": "use 1 to 64 of A-Z a-z 0-9 _ - for each, with commas between",
    "model_endpoints": "list base URLs, providers such as anthropic, or *",
    "gateway_hosts": "write names like handrail.example.com or *.example.com, without a port",
    "portal_url": "write an origin like https://portals.example.net, without a path or a *",
    "gateway_origins": "write origins like https://app.example.com, without a path or a *",
}


def describe_problem(error: ValidationError, layers: dict[str, dict[str, Any]], path: Path) -> str:
    """Describe the first problem. The layers are in order of precedence, and `path` is the file."""
    problem = error.errors()[0]
    name = str(problem["loc"][0])
    source = next(label for label, layer in layers.items() if name in layer)
    inner = [str(part) for part in problem["loc"][1:3]] if name in TABLES else []
    where = {
        "flag": _flag_name(name),
        "environment": " ".join([f"HANDRAIL_{name.upper()}", *inner]),
        "file": f"{'.'.join([name, *inner])} in {path}",
    }
    why = _ADVICE.get(inner[-1] if inner else name, problem["msg"].removeprefix("Value error, "))
    return f"{where[source]} is not valid: {why}."


def _flag_name(setting: str) -> str:
    flag = flag_of(Settings.model_fields[setting])
    if flag and flag.name:
        return flag.name
    return _FLAGS.get(setting, "--" + setting.replace("_", "-"))
