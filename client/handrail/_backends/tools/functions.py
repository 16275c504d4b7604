"""Turns a user's typed Python function into a tool."""

import inspect
from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic_core import to_json

from handrail._launch import user_code
from handrail_common.logger import logger
from handrail_common.tasks import call_plugin
from handrail_schemas import limits, tools
from handrail_schemas.errors import InvalidInputError, explain, one_line
from handrail_schemas.events.payloads import McpOrUserToolSpec, Risk
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.rpc.function_results import UserFunctionResult
from handrail_schemas.tools import portable_schema, tool_names
from handrail_schemas.tools.results import shorten

ENTRY_POINTS = "handrail.tools"
_REMARKS = ("security_risk", "summary")

F = TypeVar("F", bound=Callable[..., Any])


def risk(level: Risk) -> Callable[[F], F]:
    """Says how risky a function is as a tool. LOW only reads, and HIGH needs approval."""
    if level not in get_args(Risk):
        raise InvalidInputError('Write the risk like @risk("HIGH"). It is LOW, MEDIUM or HIGH.')

    def mark(function: F) -> F:
        vars(function)["_handrail_risk"] = level
        return function

    return mark


class UserFunctionToolAdapter:
    """A user's function as a tool. It derives the spec, and validates and runs each call."""

    def __init__(self, function: Callable[..., Any], name: str = "") -> None:
        inner, bound = function, set[str]()
        while isinstance(inner, partial):  # The model must not see or set bound arguments.
            bound |= inner.keywords.keys()
            inner = inner.func
        name = name or getattr(inner, "__name__", type(inner).__name__)
        self._function = function
        try:
            if name == "<lambda>":
                raise TypeError("it has no name")
            given = inspect.signature(function, eval_str=True).parameters.values()
            self._parameters = [each for each in given if each.name not in bound]
            self._model = _model_of(self._parameters)
            parameters, own_keys = portable_schema.parameters(self._model.model_json_schema())
        except Exception as error:
            why = one_line(str(error).partition(". ")[0]).rstrip(".")
            raise InvalidInputError(f"The function {name} cannot be a tool: {why}.") from None
        self.spec = McpOrUserToolSpec(
            name=tool_names.all_named([name], tool_names.USER)[name],
            description=portable_schema.clipped_description(inspect.getdoc(inner)),
            parameters=parameters,
            own_keys=own_keys,
            risk=getattr(function, "_handrail_risk", getattr(inner, "_handrail_risk", "MEDIUM")),
        )

    async def __call__(self, given: dict[str, Any]) -> UserFunctionResult:
        known = self.spec.parameters["properties"]
        given = {key: value for key, value in given.items() if key in known or key not in _REMARKS}
        arguments = tools.UserFunctionTool(spec=self.spec, given=given).arguments
        try:
            valid = self._model.model_validate_json(to_json(arguments))
        except ValidationError as error:
            return UserFunctionResult(
                output=f"Not run, for bad arguments: {explain(error)}.", failed=True
            )
        except Exception as error:  # One of the user's own validators raised it.
            return self._failure(error)
        values = list(zip(self._parameters, dict(valid).values(), strict=True))
        placed = [value for each, value in values if each.kind is each.POSITIONAL_ONLY]
        named = {each.name: value for each, value in values[len(placed) :]}
        try:
            return _returned(await call_plugin(partial(self._function, *placed, **named)))
        except (Exception, SystemExit) as error:
            return self._failure(error)

    def _failure(self, error: BaseException) -> UserFunctionResult:
        logger.info("a function failed", tool=self.spec.name, error=type(error).__name__)
        return UserFunctionResult(
            output=_truncated(f"{type(error).__name__}: {error}"), failed=True
        )


def load(named: Sequence[str | Callable[..., Any]]) -> dict[str, UserFunctionToolAdapter]:
    """Load the functions, and key them by their tool names."""
    loaded: dict[str, UserFunctionToolAdapter] = {}
    for function in map(_load_one, dict.fromkeys(named)):
        if function.spec.name.lower() in map(str.lower, loaded):
            raise InvalidInputError(
                f"Two functions would be the tool {function.spec.name}. Rename one."
            )
        loaded[function.spec.name] = function
    size = sum(len(each.spec.model_dump_json().encode()) for each in loaded.values())
    if len(loaded) > limits.REGISTERED_TOOLS or size > limits.REGISTERED_BYTES // 2:
        raise InvalidInputError(
            "There are too many functions, or their schemas are too large. Give fewer."
        )
    return loaded


def _load_one(name: str | Callable[..., Any]) -> UserFunctionToolAdapter:
    if not isinstance(name, str) or ":" in name:
        return UserFunctionToolAdapter(user_code.load("function", name))
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        known = ", ".join(sorted(installed.names)) or "none"
        raise InvalidInputError(
            f"No package has registered a tool {name[:64]} (there are: {known}). Install it, or "
            "name a function like package.module:function."
        )
    return UserFunctionToolAdapter(
        user_code.load("function", installed[name].value.partition("[")[0].strip()), name
    )


def _model_of(parameters: list[inspect.Parameter]) -> type[BaseModel]:
    """Build a model of the arguments. Fields are numbered, as pydantic forbids some names."""
    fields: dict[str, Any] = {}
    for at, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise TypeError(f"{each} takes anything, so name each parameter")
        if each.annotation is each.empty:
            raise TypeError(f"its parameter {each.name} has no type")
        fields[f"p{at}"] = each.annotation, ... if each.default is each.empty else each.default
    names = dict(zip(fields, (each.name for each in parameters), strict=True))
    config = ConfigDict(extra="forbid", alias_generator=names.__getitem__)
    return create_model("Arguments", __config__=config, **fields)


def _returned(value: object) -> UserFunctionResult:
    if isinstance(value, bytes):
        if len(value) > limits.IMAGE_BYTES:
            return UserFunctionResult(
                output="It returned more bytes than an image for a model may have."
            )
        return UserFunctionResult(images=[b64encode(value).decode()])
    if value is None or isinstance(value, str):
        return UserFunctionResult(output=_truncated(value or ""))
    return UserFunctionResult(
        output=_truncated(to_json(value, fallback=str, bytes_mode="base64").decode())
    )


def _truncated(text: str) -> str:
    """Shorten text generously. The runtime makes the final cut, after it has masked secrets."""
    return shorten(well_formed(text), 30 * limits.OUTPUT_CHARS)
