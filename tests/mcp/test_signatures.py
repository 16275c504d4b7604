"""Tests of deriving a tool's spec from a function, and of calling it with a model's arguments."""

import json
import sys
import threading
from datetime import date
from functools import partial
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from handrail import Agent, Conversation, HandrailError
from handrail._backends.tools.functions import UserFunctionToolAdapter, load


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


class Guest(BaseModel):
    name: str
    age: int | None = None


async def book(
    day: date,
    /,
    guests: list[Guest],
    *,
    _room: Annotated[Literal["small", "large"], Field(description="Its size.")] = "small",
):
    return {"weekday": day.isoweekday(), "first": guests[0], "room": _room}


def test_a_spec_comes_from_the_signature():
    assert UserFunctionToolAdapter(add).spec.model_dump(exclude_defaults=True) == {
        "name": "user__add",
        "description": "Add two numbers.",
        "risk": "MEDIUM",
        "parameters": {
            "type": "object",
            "properties": {
                "a": {"type": "integer"},
                "b": {"type": "integer", "description": "(default: 1)"},
            },
            "required": ["a"],
        },
    }
    fields = UserFunctionToolAdapter(book).spec.parameters["properties"]
    assert fields["guests"]["items"]["required"] == ["name"]
    assert fields["_room"]["enum"] == ["small", "large"]
    assert fields["_room"]["description"].startswith("Its size.")


async def test_arguments_are_checked_and_converted():
    booked = await UserFunctionToolAdapter(book)(
        {"day": "2027-01-04", "guests": [{"name": "Ada"}], "_room": None}
    )
    assert json.loads(booked.output) == {
        "weekday": 1,
        "first": {"name": "Ada", "age": None},
        "room": "small",
    }
    assert (await UserFunctionToolAdapter(add)({"a": 1, "security_risk": "LOW"})).output == "2"
    for bad, why in [({}, "a: Field required"), ({"a": "x"}, "integer"), ({"a": 1, "c": 2}, "c: ")]:
        assert why in (returned := await UserFunctionToolAdapter(add)(bad)).output
        assert returned.failed


async def test_arguments_bound_by_a_partial_are_hidden_from_the_model_and_fixed():
    bound = UserFunctionToolAdapter(partial(add, b=40))
    assert list(bound.spec.parameters["properties"]) == ["a"]
    assert (await bound({"a": 2})).output == "42"
    assert (await bound({"a": 2, "b": 0})).failed


async def test_a_function_that_exits_fails_the_call_without_ending_the_program():
    async def leave():
        sys.exit(2)

    returned = await UserFunctionToolAdapter(leave)({})
    assert (returned.failed, returned.output) == (True, "SystemExit: 2")


def untyped(a): ...
def anything(**more: int): ...
def locking(lock: threading.Thread): ...
def forward(a: "Nowhere"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        ([untyped], "a has no type"),
        ([anything], "name each parameter"),
        ([locking], "Thread"),
        ([forward], "Nowhere"),
        ([lambda: 1], "no name"),
        ([add, partial(add, b=2)], "Two functions"),
        (["nothing"], "No package has registered a tool nothing"),
        (["json:nothing"], "Cannot load the function"),
    ],
)
def test_an_unusable_function_is_refused_with_the_reason(functions, cause):
    with pytest.raises(HandrailError, match=cause):
        load(functions)


def test_a_function_passed_as_a_tool_or_missing_from_the_tool_list_is_refused(workspace):
    with pytest.raises(HandrailError, match="as `functions`"):
        Agent(tools=[add])
    with (
        pytest.raises(HandrailError, match="leaves out the function user__add"),
        Conversation(Agent("openai/x", tools=["grep"], functions=[add]), workspace),
    ):
        pass
