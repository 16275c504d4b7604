"""Tests of when a model's validator is built, and of the descriptions in its JSON schema."""

import subprocess
import sys

import pytest
from pydantic import Field, create_model

from handrail_schemas.base_model import LazyPydanticModel


class Parent(LazyPydanticModel):
    inherited: int
    """From the parent."""
    redeclared: int
    """Outdated by the child."""


class Child(Parent):
    redeclared: str
    plain: int
    renamed: int = Field(alias="for")
    """Two
    lines.
    """
    explicit: int = Field(description="From the field.")
    """From the docstring."""


def test_each_field_is_described_by_its_own_declaration():
    properties = Child.model_json_schema()["properties"]
    assert {name: field.get("description") for name, field in properties.items()} == {
        "inherited": "From the parent.",
        "redeclared": None,
        "plain": None,
        "for": "Two\nlines.",
        "explicit": "From the field.",
    }


@pytest.mark.parametrize("module", ["sys", "not_imported"])
def test_a_subclass_without_source_has_a_schema(module):
    """The user may declare one at the prompt, or in a notebook."""
    model = create_model("Own", __base__=Parent, __module__=module, own=(int, ...))
    properties = model.model_json_schema()["properties"]
    assert properties.keys() == {"inherited", "redeclared", "own"}
    assert properties["inherited"]["description"] == "From the parent."


@pytest.mark.parametrize(("release", "is_built"), [("2.13.5", True), ("2.14.0", False)])
def test_a_validator_is_built_late_only_where_pydantic_does_that_safely(release, is_built):
    program = (
        f"import pydantic; pydantic.VERSION = {release!r}\n"
        "from handrail_schemas.events.costs import Cost\n"
        "print(Cost.__pydantic_complete__)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"{is_built}\n"
