"""The types of the settings' fields, which also accept a value as a person would type it."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.fields import FieldInfo

from handrail_schemas.events.payloads import BaseUrl, Host, ToolNames
from handrail_schemas.events.payloads.setting_markers import (
    BudgetOrPerModelSettingMarker,
    value_type,
)
from handrail_schemas.tools import TOOL_NAMES, TOOLS, tool_names


def normalize(value: Any, field: FieldInfo) -> object:
    """Turn what a person gave for a conversation setting into the form that the payloads take."""
    origin = get_origin(value_type(field.annotation))
    if origin is Literal:
        return _lower_case(value)
    if origin is list:
        return _split_list(value)
    if BudgetOrPerModelSettingMarker.BUDGET in field.metadata:
        with suppress(TypeError, ValueError, OverflowError):
            if float(value) == 0:
                return None
    return value


def _lower_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _split_list(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _reject_wildcard(host: str) -> str:
    if host.partition(":")[0] == "*":
        raise ValueError
    return host


def _real_path(path: Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _split_folders(value: object) -> object:
    names = value.split(os.pathsep) if isinstance(value, str) else value
    if not isinstance(names, list):
        return names
    return [os.path.abspath(os.path.expanduser(str(name))) for name in names if name]


def _split_plugin_sources(value: object) -> object:
    """Split only at commas, because a folder's name may contain a space."""
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        return [str(names)] if isinstance(names, os.PathLike) else names
    return [name for each in names if (name := str(each).strip())]


def _reject_unknown_tools(names: list[str] | None) -> list[str] | None:
    for name in names or ():
        if name.lower() not in TOOLS and not tool_names.is_prefixed(name):
            raise ValueError(f"there is no tool {name}. The tools are {TOOL_NAMES}")
    return None if names is None else [name.lower() for name in names]


AnyCase = BeforeValidator(_lower_case)
Listed = BeforeValidator(_split_list)

HostName = Annotated[str, Field(pattern=r"^(\*|(\*\.)?[a-z0-9_.-]+)$"), AnyCase]
Origin = Annotated[str, Field(pattern=r"^https?://[^\s/?#@*]+$"), AnyCase]
Endpoint = BaseUrl | Annotated[str, Field(pattern=r"^(\*|\w+)$")]
ImagePattern = Annotated[str, Field(pattern=r"^[\w./:@-]*(\*[\w./:@-]*){0,3}$", max_length=512)]
Destination = Annotated[Host, AfterValidator(_reject_wildcard)]
Code = str | Callable[..., Any]
RealPath = Annotated[Path, AfterValidator(_real_path)]
Folders = Annotated[list[Path], BeforeValidator(_split_folders)]
PluginSources = Annotated[list[str], BeforeValidator(_split_plugin_sources)]
KnownTools = Annotated[ToolNames | None, Listed, AfterValidator(_reject_unknown_tools)]
