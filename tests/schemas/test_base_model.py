"""The docstrings of a model's fields become descriptions in its JSON schema."""

import subprocess
import sys

from pydantic import Field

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


def test_the_gateway_builds_its_routes_and_its_schema_without_a_warning():
    """A new process is needed, as an earlier test may already have built the validators."""
    program = "from tests.support.gateway import unserved_app; unserved_app().openapi()"
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", program], check=True)
