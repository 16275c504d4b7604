"""Tests that every MCP tool name and schema is converted to a form that providers accept."""

import json
import re

import pytest
from hypothesis import given, strategies as st
from jsonschema import Draft202012Validator

from handrail.testing import call
from handrail_agent.parsing.repair import repair, schemas
from handrail_agent.prompt import text_tools
from handrail_agent.prompt.briefing import build_briefing
from handrail_runtime.supervisor.mcp.tool_catalog import McpToolSpecCollector
from handrail_schemas import limits, tools
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events import spill
from handrail_schemas.events.envelope import PublishedEventBody
from handrail_schemas.events.payloads import (
    ConversationCreatedPayload,
    McpServerDefinition,
    ModelReplyToolCallRecord,
    ProjectInstructionsPayload,
)
from handrail_schemas.tools import portable_schema, tool_names
from handrail_schemas.tools.specs import registered_specs
from handrail_workspace.masking.masker import SecretMasker
from tests.agent.test_providers import ROUTES, DriverSession

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
NAMES = ["files/read", "files.read", "files_read", "Files_Read", "", "читать", "писать", "terminal"]
NAMES += ["x" * 200, "x" * 201, "a b\n", "9lives", "__", "a__b"]
NODE = {"properties": {"name": TEXT, "children": {"items": {"$ref": "#/$defs/node"}}}}


def with_property(field, **more):
    return {"type": "object", "properties": {"a": field}, **more}


FLATTENED = [
    (with_property({"anyOf": [{"type": "null"}, NUMBER], "default": None}), NUMBER),
    (
        with_property({"type": ["null", "string", "integer"]}),
        TEXT | {"description": "(may also be: integer)"},
    ),
    (with_property({"type": "array"}), {"type": "array", "items": {}}),
    (with_property({"items": [NUMBER, NUMBER]}), {"type": "array", "items": NUMBER}),
    (with_property({"oneOf": [{"const": "x"}, {"const": "y"}]}), TEXT | {"enum": ["x", "y"]}),
    (with_property({"enum": ["x", None]}), TEXT | {"enum": ["x"]}),
    (with_property(NUMBER | {"enum": [1, 2]}), NUMBER | {"description": "(one of: [1, 2])"}),
    (
        with_property(TEXT | {"format": "uri", "description": "Where."}),
        TEXT | {"description": 'Where. (format: "uri")'},
    ),
    (
        with_property({"allOf": [{"$ref": "#/definitions/a~1b"}]}, definitions={"a/b": NUMBER}),
        NUMBER,
    ),
    (with_property({"$ref": "https://example.com/schema"}), {}),
    (with_property({"$ref": "#/properties/a"}), {}),
    (with_property(True, required=["a", "ghost"]), {}),
    (with_property({"type": "STRING", "required": True}), TEXT),
    (
        {
            "oneOf": [
                with_property({"const": "get"}, required=["a"]),
                with_property({"const": "put"}),
            ]
        },
        TEXT | {"enum": ["get", "put"]},
    ),
    (with_property(TEXT, anyOf=[{"required": ["a"]}, {"required": ["b"]}]), TEXT),
    (
        with_property({"$ref": "#/$defs/node"}) | {"$defs": {"node": NODE}},
        {
            "type": "object",
            "properties": {
                "name": TEXT,
                "children": {"type": "array", "items": {"type": "object"}},
            },
            "required": [],
        },
    ),
]
ODD_KEYS = {"properties": {"$filter": TEXT, "ids[]": TEXT, "k" * 99: TEXT}, "required": ["$filter"]}
SCHEMAS = [*(schema for schema, _ in FLATTENED), ODD_KEYS, None, {}, TEXT, "object"]


def build_catalog(listed, server="My server.v2", only=None):
    catalog = McpToolSpecCollector(SecretMasker(), only, limits.REGISTERED_TOOLS)
    catalog.add(
        tools.McpServerPolicyCheckSystemAction(
            server=McpServerDefinition(name=server, source=""), secrets=[]
        ),
        listed,
    )
    return catalog


def assert_portable(schema, top=True):
    """Assert that a schema has nothing that a provider refuses, such as references or unions."""
    assert schema.keys() <= {"type", "description", "enum", "items", "properties", "required"} | (
        {"additionalProperties"} if top else set()
    )
    assert isinstance(schema.get("type", ""), str)
    assert ("items" in schema) == (schema.get("type") == "array")
    assert all(isinstance(choice, str) and choice for choice in schema.get("enum", []))
    assert set(schema.get("required", [])) <= schema.get("properties", {}).keys()
    if top:
        Draft202012Validator.check_schema(schema)
        assert schema["type"] == "object"
        assert all(re.fullmatch(r"[\w-]{1,64}", key, re.ASCII) for key in schema["properties"])
    for inner in (*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])):
        assert_portable(inner, top=False)


@pytest.mark.parametrize(("schema", "field"), FLATTENED)
def test_a_schema_is_flattened(schema, field):
    assert portable_schema.parameters(schema)[0]["properties"] == {"a": field}


KEYWORDS = "type enum const items prefixItems properties required anyOf oneOf allOf $ref $defs a"
WORDS = st.sampled_from([*KEYWORDS.split(), "object", "array", "string", "#", "#/$defs/a", ""])
ANYTHING = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)


@given(ANYTHING, ANYTHING)
def test_any_json_value_becomes_a_portable_schema(field, definition):
    for schema in (field, with_property(field) | {"$defs": {"a": definition}}):
        assert_portable(portable_schema.parameters(schema)[0])


def test_an_exponential_or_recursive_schema_is_truncated():
    def nested_references(width):
        return {
            f"{at}": {"properties": {f"p{n}": {"$ref": f"#/d/{at + 1}"} for n in range(width)}}
            for at in range(50)
        }

    chain = {f"{at}": {"$ref": f"#/d/{at + 1}"} for at in range(5000)}
    for definitions in (nested_references(1), nested_references(30), chain):
        assert_portable(plain := portable_schema.parameters({"$ref": "#/d/0", "d": definitions})[0])
        assert len(json.dumps(plain)) < 20_000


@given(st.text(), st.lists(st.text() | st.sampled_from(NAMES), unique=True))
def test_tool_names_are_valid_unique_and_include_their_server(server, names):
    specs = build_catalog([{"name": name} for name in names], server).specs
    assert [spec.own_name for spec in specs] == names
    assert len({spec.name.lower() for spec in specs}) == len(names)
    for spec in specs:
        assert re.fullmatch(r"[a-z][\w-]{0,63}", spec.name, re.ASCII)
        assert tool_names.server_of(spec.name) == tool_names.of_server(server) != spec.name


def test_a_valid_name_is_kept_and_a_renamed_parameter_is_mapped_back():
    specs = build_catalog([{"name": name, "inputSchema": ODD_KEYS} for name in NAMES]).specs
    assert specs[2].name == "mcp__My_server_v2__files_read"
    arguments = {"_filter": None, "ids_": "1", "absent": None}
    tool = tools.parse(
        ModelReplyToolCallRecord(action_id="a", tool=specs[0].name, arguments=arguments), specs
    )
    assert (tool.spec.own_name, tool.arguments) == ("files/read", {"$filter": None, "ids[]": "1"})


@pytest.mark.parametrize("route", ROUTES)
async def test_each_wire_format_accepts_the_specs(route):
    listed = [{"name": name} for name in NAMES]
    listed += [{"name": f"t{at}", "inputSchema": schema} for at, schema in enumerate(SCHEMAS)]
    specs = build_catalog(listed).specs
    offered = build_briefing(
        ConversationCreatedPayload(workspace="/w"), ProjectInstructionsPayload(), specs
    ).tools
    scripted_run, calls = (
        DriverSession(*ROUTES[route]),
        [call(spec.name) for spec in specs[: len(NAMES)]],
    )
    with scripted_run.Wire([calls, "Done."]) as wire:
        reply = await scripted_run.step(wire, tools=offered)
        await scripted_run.step(wire, tools=offered)
    await scripted_run.driver.close()
    assert [each.name for each in reply.calls] == [each.tool for each in calls]
    sent = [tool.get("function", tool) for tool in wire.requests[-1]["tools"]]
    assert [tool["name"] for tool in sent] == [tool["function"]["name"] for tool in offered]
    for tool in sent:
        assert_portable(tool.get("parameters") or tool["input_schema"])
    assert all(f"- {spec.name}: " in text_tools.describe(offered) for spec in specs)


@pytest.mark.parametrize("size", [10, 5000])
def test_tools_over_the_limit_are_reported_and_the_rest_fit_in_an_event(size):
    schema = {"properties": {f"p{n}": TEXT for n in range(size // 10)}}
    listed = [
        {"name": f"t{n}", "description": "d" * size, "inputSchema": schema} for n in range(300)
    ]
    catalog = build_catalog(listed, "s")
    assert f"no room for {300 - len(catalog.specs)} of" in catalog.notes[0]
    briefing = build_briefing(
        ConversationCreatedPayload(workspace="/w"), ProjectInstructionsPayload(), catalog.specs
    )
    assert len(briefing.tools) <= 128
    assert spill.encode(
        PublishedEventBody(schema_version=1, idempotency_key="k", payload=briefing.model_dump())
    )
    chosen = build_catalog(listed, "s", only=["mcp__s__t299"])
    assert ([spec.name for spec in chosen.specs], chosen.notes) == (["mcp__s__t299"], [])


def test_a_small_model_gets_only_individually_named_tools():
    specs = build_catalog([{"name": "a"}, {"name": "b"}], "s").specs
    for listed, few in [(None, []), (["mcp__s"], []), (["mcp__s", "mcp__s__b"], ["mcp__s__b"])]:
        briefing = build_briefing(
            ConversationCreatedPayload(workspace="/w", tools=listed),
            ProjectInstructionsPayload(),
            specs,
        )
        assert list(filter(tool_names.is_prefixed, schemas(briefing.compact_tools))) == few


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("submit", "mcp__a__submit"),
        ("a.submit", "mcp__a__submit"),
        ("mcp_a_submit", "mcp__a__submit"),
        ("search", "search"),
        ("b__search", "mcp__b__search"),
        ("terminal", "terminal"),
    ],
)
def test_a_name_is_repaired_only_if_it_is_unambiguous(written, expected):
    specs = build_catalog([{"name": name} for name in ("submit", "search", "terminal")], "a").specs
    specs += build_catalog([{"name": "search"}], "b").specs
    offered = build_briefing(
        ConversationCreatedPayload(workspace="/w"), ProjectInstructionsPayload()
    ).tools + registered_specs(specs)
    assert repair(written, "{}", schemas(offered))[0] == expected


def test_a_number_where_an_object_belongs_is_an_invalid_call():
    with pytest.raises(InvalidInputError, match="servers"):
        tools.parse(
            ModelReplyToolCallRecord(
                action_id="a", tool="mcp_tools", arguments={"servers": [1], "room": 1}
            )
        )
