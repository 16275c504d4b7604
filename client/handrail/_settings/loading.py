"""Merges the flags, the environment and config.toml into `Settings`."""

import json
import os
from itertools import dropwhile
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource

from handrail._settings import config_file
from handrail._settings.error_messages import describe_problem
from handrail._settings.model import Settings, default_home
from handrail_common import programs
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import provider_of

_ENDPOINT_OF_KEY = {
    "model_api_key": ("model", "base_url"),
    "reviewer_api_key": ("reviewer_model", "reviewer_base_url"),
}


def load(**flags: Any) -> Settings:
    """Load the settings. None and an empty string count as not given, but an empty list counts."""
    environment = _given(EnvSettingsSource(Settings)())
    layers = {"flag": _given(flags), "environment": environment}
    home = layers["flag"].get("home") or environment.get("home") or default_home()
    path = Path(os.path.expanduser(home)) / config_file.FILE_NAME
    layers["file"] = _given(
        config_file.read(path, [n for n in Settings.model_fields if n != "home"])
    )
    merged = layers["file"] | environment | layers["flag"]
    for name in merged.keys() & config_file.TABLES:
        merged[name] = _tables(name, layers, path)
    _settle_sandbox(layers, merged, Path(os.path.expanduser(home)))

    for key in merged.keys() & _ENDPOINT_OF_KEY.keys():
        if not _was_given_for_endpoint(key, layers, merged):
            del merged[key]
    try:
        return Settings(**merged)
    except ValidationError as error:
        raise InvalidInputError(describe_problem(error, layers, path)) from None


def _settle_sandbox(layers: dict[str, dict[str, Any]], merged: dict[str, Any], home: Path) -> None:
    """The first layer that names a sandbox or an image decides, and an image means docker."""
    layer = next((each for each in layers.values() if each.keys() & {"sandbox", "image"}), {})
    sandbox = str(layer.get("sandbox", "docker")).lower()
    if not layer:
        if not merged.keys() & {"url", "nats_url"} and not programs.is_obtainable("bwrap", home):
            merged["sandbox"] = "docker"
    elif sandbox == "docker":
        merged["sandbox"] = sandbox
    elif "image" in layer and sandbox in ("bwrap", "local"):
        raise InvalidInputError(f"An image needs the docker sandbox, not {sandbox}.")
    else:
        merged.pop("image", None)


def _tables(name: str, layers: dict[str, dict[str, Any]], path: Path) -> dict[str, Any]:
    if (given := layers["environment"].get(name)) is None:
        return config_file.tables(name, layers["file"][name], str(path))
    try:
        return config_file.tables(name, json.loads(given), f"HANDRAIL_{name.upper()}")
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"HANDRAIL_{name.upper()} is not JSON: {error}.") from None


def _was_given_for_endpoint(
    key: str, layers: dict[str, dict[str, Any]], merged: dict[str, Any]
) -> bool:
    """Whether the endpoint that is in force is the one that the key was set for.

    That is the base URL in the key's own layer, or else the provider of the model there. If that
    layer names neither, the layers below it are asked. A layer above it never moves the key.
    """
    model, base_url = _ENDPOINT_OF_KEY[key]
    for layer in dropwhile(lambda layer: key not in layer, layers.values()):
        if base_url in layer:
            return str(layer[base_url]).rstrip("/") == str(merged[base_url]).rstrip("/")
        if model in layer:
            same_provider = provider_of(layer[model]) == provider_of(merged[model])
            return same_provider and base_url not in merged
    # `Agent(api_key=...)` alone is for the endpoint of the conversation that it opens.
    return key in layers["flag"]


def _given(values: dict[str, Any]) -> dict[str, Any]:
    stripped = {k: v.strip() if isinstance(v, str) else v for k, v in values.items()}
    return {name: value for name, value in stripped.items() if value not in (None, "")}
