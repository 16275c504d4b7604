"""The markers that a conversation setting may carry in `Annotated`, and how to read them."""

from dataclasses import dataclass
from enum import Enum, auto
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from pydantic.fields import FieldInfo


@dataclass(frozen=True)
class SettingFlag:
    """Gives a setting a flag in the CLI, and a keyword argument in the SDK."""

    help: str
    metavar: str | None = None
    """What stands for the value in `--help`. By default, the choices or the name of the type."""
    name: str | None = None
    """The flag itself, if it is not the setting's name with dashes."""


class BudgetOrPerModelSettingMarker(Enum):
    """Makes the client treat a setting in a special way."""

    BUDGET = auto()
    """The user may give 0 for no budget."""
    PER_MODEL = auto()
    """The setting describes one model, and does not carry over to a model that replaces it."""


def flag_of(field: FieldInfo) -> SettingFlag | None:
    return next((each for each in field.metadata if isinstance(each, SettingFlag)), None)


def value_type(annotation: Any) -> Any:
    """Return a type without its `| None` and its constraints, such as `int` or `list[Host]`."""
    if get_origin(annotation) is Annotated or NoneType in get_args(annotation):
        return value_type(get_args(annotation)[0])
    return annotation
