"""The docstrings of a model's fields become descriptions in its JSON schema."""

import pytest
from pydantic import Field, create_model

from handrail_schemas.base_model import LazyModel


class Parent(LazyModel):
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
