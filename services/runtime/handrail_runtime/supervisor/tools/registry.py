"""Finds the executor of each sandboxed tool."""

import importlib
import pkgutil
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from handrail_runtime.supervisor import tools as executors_package
from handrail_runtime.supervisor.context import ExecutorResult, ToolContext
from handrail_schemas.tools import Tool

ExecutorFactory = Callable[[ToolContext], Callable[[Any], Awaitable[ExecutorResult]]]
_Factory = TypeVar("_Factory", bound=ExecutorFactory)

_EXECUTORS: dict[type[Tool], ExecutorFactory] = {}


def executes(tool: type[Tool]) -> Callable[[_Factory], _Factory]:
    """Declare the decorated class as the executor of `tool`."""

    def declare(factory: _Factory) -> _Factory:
        if tool in _EXECUTORS:
            raise TypeError(f"The tool {tool.name} already has an executor.")
        _EXECUTORS[tool] = factory
        return factory

    return declare


def load_executors() -> dict[type[Tool], ExecutorFactory]:
    """Import every module of this package, and return the executors that those declare."""
    prefix = f"{executors_package.__name__}."
    for module in pkgutil.walk_packages(executors_package.__path__, prefix):
        importlib.import_module(module.name)
    return dict(_EXECUTORS)
