"""Reads `--secret`, `--lookup` and `--forget`."""

import os

from pydantic import ValidationError

from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import SecretUpdatePayload
from handrail_schemas.policy.secrets import check_name, checked_value


def from_environment(names: list[str] | None) -> dict[str, str]:
    for name in names or ():
        check_name(name)
        if not os.environ.get(name):
            raise InvalidInputError(
                f"--secret {name} takes its value from the environment, which has none."
            )
    return {name: checked_value(name, os.environ[name]) for name in names or ()}


def lookups(given: list[str] | None) -> list[SecretUpdatePayload]:
    found = []
    for name, _, key in (each.partition("=") for each in given or ()):
        check_name(name)
        try:
            found.append(SecretUpdatePayload(name=name, lookup=key or name))
        except ValidationError:
            raise InvalidInputError(
                f"--lookup {name}= takes a plain key, such as team/deploy-token."
            ) from None
    return found


def withdrawals(names: list[str] | None) -> list[SecretUpdatePayload]:
    for name in names or ():
        check_name(name)
    return [SecretUpdatePayload(name=name) for name in names or ()]
