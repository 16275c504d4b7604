"""Generates the table of docs/reference/cli.md from the commands' help.

In a command's docstring, the text after a form feed appears in the manual but not in `--help`.
"""

import re
from enum import EnumType

from typer.main import get_command

from handrail._cli.app import app
from handrail._cli.generated_flags import FLAGS
from handrail._cli.options import ID_HELP
from tests.docs.markdown import prose, table
from tests.support import ROOT

PAGE_PATH = re.compile(r"(docs/[\w/-]+\.md)(?:#([\w-]+))?")


def commands(name="handrail", command=None):
    """Yield the full name and the object of each command that is not a group."""
    command = command or get_command(app)
    if not hasattr(command, "commands"):
        yield name, command
        return
    for word, below in command.commands.items():
        yield from commands(f"{name} {word}", below)


def link(match):
    """Turn the path of a page into a link whose text is the heading that it leads to."""
    headings = re.findall(r"^#+ (.*)", (ROOT / match[1]).read_text(), re.MULTILINE)
    by_anchor = {heading.lower().replace(" ", "-"): heading for heading in headings}
    return f"[{by_anchor[match[2]] if match[2] else headings[0]}]({match[0]})"


def placeholder(argument):
    if isinstance(choices := argument.type_descriptor.annotation, EnumType):
        return "|".join(choices)
    return argument.metavar or argument.name.upper()


def option_usage(option):
    names = ", ".join(option.opts + option.secondary_opts)
    return names if option.is_flag else f"{names} {placeholder(option)}"


def row(name, command):
    usage, described, setting_flags = [name], [], []
    for each in command.params:
        if each.param_type_name == "argument":
            written = placeholder(each)
            usage.append(written if each.required else f"[{written}]")
        else:
            written = option_usage(each)
            if each.required:
                usage.append(f"{each.opts[0]} {placeholder(each)}")
        if each.name in FLAGS and not each.is_flag:
            setting_flags.append(f"`{each.opts[0]}`")
        elif each.name == "json":
            described.append("`--json`")
        elif each.help and each.help != ID_HELP:
            described.append(f"`{written}`: {each.help}")
    if setting_flags:
        described.append("[Settings](settings.md): " + ", ".join(setting_flags))
    description = prose(PAGE_PATH.sub(link, command.help))
    return [f"`{' '.join(usage)}`", description, "<br>".join(described)]


def blocks():
    rows = [row(name, command) for name, command in commands()]
    return {"commands": table(["Command", "Does", "Arguments and flags"], rows)}
