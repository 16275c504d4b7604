"""Gives commands the flags for the settings that can be changed during a conversation.

The flags only parse text, and `Settings` validates the values. They come from a generated module,
because importing the payloads that declare the settings would slow down `handrail --help`.
"""

import inspect
from collections.abc import Callable, Collection
from typing import TypeVar

from handrail._cli.generated_flags import FLAGS

Command = TypeVar("Command", bound=Callable[..., None])


def with_setting_flags(
    only: Collection[str] = FLAGS, without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Give a command the flags in `FLAGS`. The command receives their values as `**flags`.

    Typer has no groups of options, and reads a command's options from its signature. So this
    replaces `**flags` in the signature with one parameter for each flag.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own_parameters = [
            each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD
        ]
        added = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=FLAGS[name]
            )
            for name in only
            if name not in without
        ]
        command.__signature__ = signature.replace(parameters=own_parameters + added)  # type: ignore[attr-defined]
        return command

    return decorate
