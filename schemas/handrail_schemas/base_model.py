"""The base class of Handrail's pydantic models, which keeps them cheap to import.

Every command imports well over a hundred models, and uses few of them. So a model's validator is
built at its first use, and its source is read only when a JSON schema is asked for. Pydantic's own
`use_attribute_docstrings` reads the source at import, which takes a tenth of a command's start.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise

from pydantic import VERSION, BaseModel, ConfigDict, GetJsonSchemaHandler
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

# Before 2.14, pydantic cannot serialize an instance that only an enclosing model has validated, and
# two threads that first use a model together may get the validator of its base class.
_CAN_BUILD_LATE = tuple(map(int, VERSION.split(".")[:2])) >= (2, 14)


class LazyPydanticModel(BaseModel):
    """A model in which the docstring below a field is that field's description in JSON schemas."""

    model_config = ConfigDict(defer_build=_CAN_BUILD_LATE)

    @classmethod
    def __get_pydantic_json_schema__(
        cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for name, docstring in field_docstrings(cls).items():
            if (key := cls.model_fields[name].alias or name) in properties:
                properties[key].setdefault("description", docstring)
        return schema


def field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Return the docstring of each field that has one where the model or a base declares it."""
    docstrings: dict[str, str | None] = {}
    for cls in reversed(model.__mro__):
        if issubclass(cls, LazyPydanticModel):
            docstrings |= _attributes_by_class(cls.__module__).get(cls.__qualname__, {})
    return {name: text for name in model.model_fields if (text := docstrings.get(name))}


@cache
def _attributes_by_class(module: str) -> dict[str, dict[str, str | None]]:
    """Map each class at the top of a module to its annotated attributes and their docstrings."""
    try:
        tree = ast.parse(inspect.getsource(sys.modules[module]))
    except (KeyError, OSError, TypeError):  # There is no source, as at the prompt or in a notebook.
        return {}
    return {node.name: _attributes(node) for node in tree.body if isinstance(node, ast.ClassDef)}


def _attributes(definition: ast.ClassDef) -> dict[str, str | None]:
    attributes: dict[str, str | None] = {}
    for statement, following in pairwise([*definition.body, None]):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                attributes[name] = inspect.cleandoc(docstring)
            case ast.AnnAssign(target=ast.Name(name)), _:
                attributes[name] = None
    return attributes
