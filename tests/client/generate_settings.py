"""Writes the CLI's flags and the SDK's arguments. Run it with `scripts/generate`.

Neither can be built at run time: importing the payloads would slow down `--help`, and type checkers
and editors see only the arguments that are written in a source file.
"""

import subprocess
import sys
from typing import Literal, get_args, get_origin

from handrail_schemas.events.payloads import ChangeableConversationSettings
from handrail_schemas.events.payloads.setting_markers import flag_of, value_type
from tests.support import ROOT

HEADER = """\
# Generated from `ConversationSettings` by scripts/generate. Do not edit.
"""

FLAGS_MODULE = '''\
"""The Typer annotation of each conversation setting that has a flag."""

from typing import Annotated, Any

from typer import Option

FLAGS: dict[str, Any] = {{
{flags}
}}
'''

SDK_MODULE = '''\
"""The conversation settings as keyword arguments of the SDK."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypedDict


@dataclass(frozen=True)
class AgentSettings:
    """The conversation settings that `Agent` takes."""

{positional}
    _: KW_ONLY
{keywords}


class AgentSettingChanges(TypedDict, total=False):
    """What can be changed in a conversation that has begun."""

{changes}
'''

NOT_IN_AGENT = {"confirm", "mode", "network", "allow_hosts"}
"""These settings describe the sandbox and the policy, so `Conversation` takes them instead."""


def fields_with_flags():
    fields = {
        "model": ChangeableConversationSettings.model_fields["model"]
    } | ChangeableConversationSettings.model_fields
    return {name: field for name, field in fields.items() if flag_of(field)}


def flag_type(annotation):
    """A choice is plain text to Typer, so that `Settings` can accept it in any letter case."""
    kind = value_type(annotation)
    if get_origin(kind) is list:
        return f"list[{flag_type(*get_args(kind))}]"
    return "str" if get_origin(kind) is Literal else kind.__name__


def argument_type(annotation):
    kind = value_type(annotation)
    if get_origin(kind) is list:
        return f"Sequence[{argument_type(*get_args(kind))}]"
    return f"Literal{list(get_args(kind))}" if get_origin(kind) is Literal else kind.__name__


def option(field):
    flag, kind = flag_of(field), value_type(field.annotation)
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    arguments = [repr(flag.name)] if flag.name else []
    if metavar := flag.metavar or "|".join(choices):
        arguments.append(f"{metavar=}")
    arguments.append(f"help={flag.help!r}")
    if kind is bool:
        arguments.append("show_default=False")  # An omitted flag leaves the setting as it is.
    return f"Option({', '.join(arguments)})"


def flags_module():
    flags = [
        f"{name!r}: Annotated[{flag_type(field.annotation)} | None, {option(field)}],"
        for name, field in fields_with_flags().items()
    ]
    return FLAGS_MODULE.format(flags="\n".join(flags))


def sdk_module():
    lines = {
        name: f"    {name}: {argument_type(field.annotation)} | None"
        for name, field in fields_with_flags().items()
    }
    model, *others = [f"{line} = None" for name, line in lines.items() if name not in NOT_IN_AGENT]
    return SDK_MODULE.format(
        positional=model, keywords="\n".join(others), changes="\n".join(lines.values())
    )


GENERATORS = {
    "client/handrail/_cli/generated_flags.py": flags_module,
    "client/handrail/_sdk/generated_settings.py": sdk_module,
}


def render(path):
    """Return the up-to-date text of a generated module."""
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", path]
    return subprocess.check_output(command, input=HEADER + GENERATORS[path](), text=True, cwd=ROOT)


if __name__ == "__main__":
    for path in GENERATORS:
        (ROOT / path).write_text(render(path))
