"""Checks on the names and values of secrets."""

import re
from collections.abc import Iterable

from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import SECRET_NAME_PATTERN
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import KIB, SECRET_BYTES, SHORTEST_SECRET

REPO_TOKEN = "REPO_TOKEN"
"""In a conversation that clones a repository, this secret is used only for the clone."""
ANY_CONVERSATION = "*"
"""What a saved secret is sealed for, in place of one conversation."""
UPLOAD = "an upload"
"""What an uploaded file is sealed for, in place of a secret's name."""
HOLDS_A_VALUE = (
    "holds the value of a secret, and would put it on the log. "
    "In a command, write the secret's name as a variable, such as $API_TOKEN."
)

_OF_THE_SHELL = re.compile(r"PATH|HOME|IFS|ENV|PS\d|O?L?D?PWD|E?UID|PPID|SHELL.*|BASH.*|PROMPT_.*")


def check_name(name: str) -> None:
    if not re.fullmatch(SECRET_NAME_PATTERN, name):  # not echoed: it may be a misplaced value
        raise InvalidInputError(
            "A secret's name is that of a variable, such as API_TOKEN, with no value."
        )
    if _OF_THE_SHELL.fullmatch(name):
        raise InvalidInputError(f"The shell needs {name} for itself. Give the secret another name.")


def significant_characters(value: str) -> str:
    """Drop white space and backslashes, which do not count towards the length of a secret."""
    return "".join(value.replace("\\", "").split())


def checked_value(name: str, value: str) -> str:
    """Validate a secret, and return its value. A one-line value loses its trailing line break."""
    check_name(name)
    value = value if "\n" in value.rstrip("\r\n") else value.rstrip("\r\n")
    if "\0" in value or well_formed(value) != value:
        raise InvalidInputError(f"The secret {name} is not text. Give it in base64.")
    if len(value.encode()) > SECRET_BYTES:
        raise InvalidInputError(f"The secret {name} is over {SECRET_BYTES // KIB} KiB.")
    if len(significant_characters(value)) < SHORTEST_SECRET:
        raise InvalidInputError(
            f"The secret {name} is too short to mask: under {SHORTEST_SECRET} characters."
        )
    return value


def refuse_values_in_check(check: str | None, values: Iterable[str]) -> None:
    """Reject a secret's value in the check command.

    A shell expands `--check "... $TOKEN"` before Handrail sees it.
    """
    if check and any(value in check for value in values):
        raise InvalidInputError(f"The check {HOLDS_A_VALUE}")
