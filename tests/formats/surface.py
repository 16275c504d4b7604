"""Lists what Handrail declares in public: events, routes, commands, settings and Python names.

Each section is a set of sentences, so a release is compatible if its sets contain the earlier
ones. `required` is the other way round: it lists what a caller must give, so it may only shrink.

    RELEASE/.venv/bin/python -m tests.formats.surface tests/formats/N/surface.json
"""

import dataclasses
import inspect
import json
import sys
import typing
from collections import defaultdict
from enum import EnumType
from importlib import import_module
from inspect import Parameter
from pathlib import Path

from pydantic import BaseModel
from starlette.routing import WebSocketRoute
from typer.main import get_command

from handrail._cli.app import app
from handrail._settings import Settings
from handrail_schemas import tools
from handrail_schemas.events.payloads import KINDS
from tests.support.gateway import unserved_app

MODULES = ("handrail", "handrail.testing", "handrail.evaluation")
PROTOCOL_METHODS = ("__enter__", "__exit__", "__aenter__", "__aexit__")
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Surface:
    def __init__(self):
        self.sections = defaultdict(set)
        self.required = {}

    def add(self, section, *facts):
        self.sections[section].update(facts)


def field_paths(schema, definitions, path="", seen=()):
    """Yields `a.b` for each field of a JSON schema, and `a.b = value` for each of its choices."""
    if reference := schema.get("$ref"):
        if reference not in seen:
            target = definitions[reference.rpartition("/")[2]]
            yield from field_paths(target, definitions, path, (*seen, reference))
        return
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{path} = {value}"
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from field_paths(field, definitions, f"{path}.{name}", seen)
    inner = [schema.get("items"), schema.get("additionalProperties")]
    for each in inner + schema.get("anyOf", []) + schema.get("oneOf", []):
        if isinstance(each, dict):
            yield from field_paths(each, definitions, path, seen)


def add_model(surface, section, name, model):
    schema = model.model_json_schema()
    surface.add(section, name, *field_paths(schema, schema.get("$defs", {}), name))
    surface.required[f"{section}: {name}"] = schema.get("required", [])


def add_events(surface):
    for (actor, kind), model in KINDS.items():
        add_model(surface, "events", f"{actor}.{kind}", model)
    for name, model in tools.TOOLS.items():
        add_model(surface, "tools", name, model)


def add_routes(surface):
    gateway = unserved_app()
    for route in gateway.routes:
        methods = ["WebSocket"] if isinstance(route, WebSocketRoute) else route.methods
        dependant = getattr(route, "dependant", None)
        for method in methods:
            name = f"{method} {route.path}"
            surface.add("routes", name)
            if role := getattr(route.endpoint, "role", None):
                surface.add("routes", f"{name} needs the role {role}")
            if method == "WebSocket":
                surface.add("routes", *(f"{name} query {q.alias}" for q in dependant.query_params))
    description = gateway.openapi()
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            add_operation(surface, f"{method.upper()} {path}", operation)
    # The TypeScript client exports these by name, as `Schemas`.
    for name, schema in description["components"]["schemas"].items():
        references = defaultdict(dict)  # each is listed under its own name
        surface.add("schemas", name, *field_paths(schema, references, name))


def add_operation(surface, name, operation):
    parameters = operation.get("parameters", [])
    surface.add("routes", *(f"{name} {each['in']} {each['name']}" for each in parameters))
    surface.required[name] = [each["name"] for each in parameters if each["required"]]
    bodies = {"takes": operation.get("requestBody", {})} | {
        f"answers {status} with": response
        for status, response in operation["responses"].items()
        if status.startswith("2")
    }
    for verb, body in bodies.items():
        schema = body.get("content", {}).get("application/json", {}).get("schema", {})
        if reference := schema.get("items", schema).get("$ref"):
            surface.add("routes", f"{name} {verb} {reference.rpartition('/')[2]}")


def add_commands(surface, name, command):
    surface.add("commands", name)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for number, argument in enumerate(arguments, 1):
        surface.add("commands", f"{name} takes argument {number}")
        if isinstance(choices := argument.type_descriptor.annotation, EnumType):
            surface.add("commands", *(f"{name} {choice.value}" for choice in choices))
    options = [each for each in command.params if each not in arguments]
    for option in options:
        for flag in (*option.opts, *option.secondary_opts):
            surface.add("commands", f"{name} {flag}" if option.is_flag else f"{name} {flag} VALUE")
    surface.required[name] = [each.opts[0] for each in options if each.required] + [
        f"argument {number}" for number, each in enumerate(arguments, 1) if each.required
    ]
    for word, subcommand in getattr(command, "commands", {}).items():
        add_commands(surface, f"{name} {word}", subcommand)


def add_settings(surface):
    prefix = Settings.model_config["env_prefix"]
    surface.add("settings", *(prefix + name.upper() for name in Settings.model_fields))


def add_call(surface, name, function):
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        surface.add("python", f"{name} is asynchronous")
    elif not inspect.isclass(function):
        surface.add("python", f"{name} is synchronous")
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    surface.required[name] = []
    for number, parameter in enumerate(parameters, 1):
        if parameter.kind is Parameter.VAR_KEYWORD:
            if typing.get_origin(parameter.annotation) is typing.Unpack:
                [keywords] = typing.get_args(parameter.annotation)
                surface.add("python", *(f"{name}({key}=)" for key in keywords.__annotations__))
            else:
                surface.add("python", f"{name} takes any keyword")
        elif parameter.kind is not Parameter.VAR_POSITIONAL:
            if parameter.kind in POSITIONAL:
                surface.add("python", f"{name} takes {parameter.name} as argument {number}")
            if parameter.kind is not Parameter.POSITIONAL_ONLY:
                surface.add("python", f"{name}({parameter.name}=)")
            if parameter.default is Parameter.empty:
                surface.required[name].append(parameter.name)


def add_class(surface, name, kind):
    if issubclass(kind, BaseModel):
        add_model(surface, "python", name, kind)
        return
    if dataclasses.is_dataclass(kind):
        surface.add("python", *(f"{name}.{each.name}" for each in dataclasses.fields(kind)))
    if not issubclass(kind, Exception):
        add_call(surface, name, kind)
    surface.required[f"subclasses of {name}"] = sorted(getattr(kind, "__abstractmethods__", ()))
    for attribute, value in inspect.getmembers(kind):
        if attribute in PROTOCOL_METHODS:
            surface.add("python", f"{name}.{attribute}")
        elif not attribute.startswith("_") and not hasattr(Exception, attribute):
            surface.add("python", f"{name}.{attribute}")
            if inspect.isfunction(value):
                add_call(surface, f"{name}.{attribute}", value)


def add_python(surface):
    for module in map(import_module, MODULES):
        for export in module.__all__:
            name, value = f"{module.__name__}.{export}", getattr(module, export)
            surface.add("python", name)
            if inspect.isclass(value):
                add_class(surface, name, value)
            elif inspect.isfunction(value):
                add_call(surface, name, value)


def describe():
    surface = Surface()
    add_events(surface)
    add_routes(surface)
    add_commands(surface, "handrail", get_command(app))
    add_settings(surface)
    add_python(surface)
    sections = {name: sorted(facts) for name, facts in surface.sections.items()}
    return {"sections": sections, "required": surface.required}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(describe(), indent=1) + "\n")
