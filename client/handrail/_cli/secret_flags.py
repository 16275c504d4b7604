"""Reads `--secret`, `--lookup` and `--forget`."""

import os

from pydantic import ValidationError

from handrail_schemas.errors import Invalid
from handrail_schemas.events.payloads import Secret
from handrail_schemas.policy.secrets import check_name, checked_value


def from_environment(names: list[str] | None) -> dict[str, str]:
    for name in names or ():
        check_name(name)
        if not os.environ.get(name):
            raise Invalid(f"--secret {name} takes its value from the environment, which has none.")
    return {name: checked_value(name, os.environ[name]) for name in names or ()}


def lookups(given: list[str] | None) -> list[Secret]:
    found = []
    for name, _, key in (each.partition("=") for each in given or ()):
        check_name(name)
        try:
            found.append(Secret(name=name, lookup=key or name))
        except ValidationError:
            raise Invalid(
                f"--lookup {name}= takes a plain key, such as team/deploy-token."
            ) from None
    return found


def withdrawals(names: list[str] | None) -> list[Secret]:
    for name in names or ():
        check_name(name)
    return [Secret(name=name) for name in names or ()]
