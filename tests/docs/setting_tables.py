"""Generates the tables of docs/reference/settings.md from the docstrings of the settings."""

import inspect
from collections import defaultdict

from handrail import Agent, Conversation
from handrail._sdk.generated_settings import AgentSettingChanges
from handrail._settings import Settings
from handrail_schemas.events.payloads import ConversationSettings
from tests.docs.command_table import commands
from tests.docs.markdown import declarations, table

HEADER = ["Variable", "Flag", "Means", "Default"]
COMMANDS_WITH_SETTINGS = ("handrail run", "handrail serve")


def flags_by_name():
    return {
        option.name: ", ".join(f"`{flag}`" for flag in option.opts + option.secondary_opts)
        for name, command in commands()
        if name in COMMANDS_WITH_SETTINGS
        for option in command.params
    }


def default_of(name):
    match Settings.model_fields[name].get_default(call_default_factory=True):
        case bool(value):
            return f"`{str(value).lower()}`"
        case int(value) | float(value):
            return str(value)
        case str(value):
            return f"`{value}`"
    return "unset"


def conversation_table():
    takers = {
        "`Agent`": inspect.signature(Agent).parameters,
        "`Conversation`": inspect.signature(Conversation).parameters,
        "`configure`, `fork`": AgentSettingChanges.__annotations__,
    }
    rows = [
        [f"`{name}`", ", ".join(taker for taker, names in takers.items() if name in names)]
        for name in sorted([*ConversationSettings.model_fields, "model"])
    ]
    return table(["Name", "Keyword argument of"], rows)


def blocks():
    flags, rows = flags_by_name(), defaultdict(list)
    for model in (Settings, ConversationSettings):
        for each in declarations(model):
            means, _, default = each.description.partition(" Default: ")
            rows[each.section].append(
                [
                    f"`HANDRAIL_{each.name.upper()}`",
                    flags.get(each.name, ""),
                    means,
                    default.removesuffix(".") or default_of(each.name),
                ]
            )
    return {
        section: table(HEADER, sorted(members, key=lambda row: row[0].strip("`")))
        for section, members in rows.items()
    } | {"Conversation settings": conversation_table()}
