"""Parses the operator's or a repository's policy file, for the security service and runtime."""

import difflib
import re
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from handrail_schemas import limits
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.errors import InvalidInputError, one_line
from handrail_schemas.events.payloads import (
    HOST_ADVICE,
    PORTAL,
    Confirm,
    ConversationCreatedPayload,
    Decision,
    Host,
    Network,
)
from handrail_schemas.formats.json_values import canonical, digest
from handrail_schemas.tools import (
    TOOL_NAMES,
    TOOLS,
    BaseFileAccessTool,
    ExternalAgentGenericActionRequest,
    tool_names,
)

REPOSITORY_FILE = ".handrail/policy.toml"
DECISIONS: tuple[Decision, ...] = get_args(Decision)  # each stricter than the one before

_WITH_COMMANDS = {name for name, tool in TOOLS.items() if tool.has_commands}
_ON_PATHS = {name for name, tool in TOOLS.items() if issubclass(tool, BaseFileAccessTool)}
_WITH_PATHS = {name for name, tool in TOOLS.items() if tool.has_paths} | {
    ExternalAgentGenericActionRequest.name
}

_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Text = Annotated[
    str,
    Field(pattern=r"^[^\x00]*[^\x00\s][^\x00]*$", max_length=500),
    # A pasted no-break space, or a trailing space, would make a rule that never matches.
    AfterValidator(lambda text: text.replace("\xa0", " ").strip()),
]


class InvalidPolicyError(InvalidInputError):
    """A policy file is malformed or too large."""

    code = "policy"


class PolicyRule(LazyPydanticModel):
    """A rule matches a call if all its fields do. A field matches if any of its values does."""

    model_config = ConfigDict(frozen=True)

    decision: Decision
    where: str
    """The file and line."""
    tool: Annotated[tuple[_Text, ...], _OneOrMore] = ()
    command: Annotated[tuple[_Text, ...], _OneOrMore] = ()
    path: Annotated[tuple[_Text, ...], _OneOrMore] = ()
    access: Literal["read", "write"] | None = None
    host: Annotated[tuple[Host, ...], _OneOrMore] = ()
    reason: Annotated[str, Field(max_length=500)] = ""

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        about_calls = self.tool or self.command or self.path
        if bool(self.host) == bool(about_calls):
            raise ValueError("a rule needs either `host`, or any of `tool`, `command` and `path`")
        if self.access and not self.path:
            raise ValueError("`access` needs a `path`")
        for name in self.tool:
            known = (
                *TOOLS,
                PORTAL,
                ExternalAgentGenericActionRequest.name,
                tool_names.MCP,
                tool_names.USER,
            )
            if not (tool_names.is_prefixed(name) or any(fnmatchcase(tool, name) for tool in known)):
                raise ValueError(f"there is no tool {name!r}. The tools are {TOOL_NAMES}")
        for command in self.command:
            shlex.split(command)
        return self


@dataclass(frozen=True)
class SecurityPolicy:
    """The rules of a policy, and its bounds on a conversation's settings."""

    rules: tuple[PolicyRule, ...] = ()
    confirm: Confirm = "never"
    """The least strict confirmation mode that a conversation may choose."""
    network: Network = "on"
    """The most network access that a conversation may choose."""
    warnings: tuple[str, ...] = ()
    """Each warning names a part of a file that has no effect, with its line."""

    @cached_property
    def version(self) -> str:
        rules = [rule.model_dump() for rule in self.rules]
        return digest(canonical([rules, self.confirm, self.network]))

    def tightened_by(self, repository: str | None) -> "SecurityPolicy":
        """Add a repository's policy text, ignoring anything in it that would loosen this policy."""
        if not repository:
            return self
        other = parse(repository, REPOSITORY_FILE)
        return SecurityPolicy(
            self.rules + tuple(rule for rule in other.rules if rule.decision != "allow"),
            max(self.confirm, other.confirm, key=get_args(Confirm).index),
            min(self.network, other.network, key=get_args(Network).index),
            self.warnings + repository_warnings(repository),
        )

    def restrict(self, settings: ConversationCreatedPayload) -> ConversationCreatedPayload:
        """Return a conversation's settings, restricted to what this policy permits."""
        if (self.confirm, self.network) == ("never", "on"):
            return settings
        bounded = {
            "confirm": max(self.confirm, settings.confirm, key=get_args(Confirm).index),
            "network": min(self.network, settings.network, key=get_args(Network).index),
            "allow_hosts": [
                host
                for host in settings.allow_hosts
                if self.network == "on" or (self.network == "ask" and "*" not in host)
            ],
        }
        return settings.model_copy(update=bounded)

    def denied_paths(self, writing: bool) -> tuple[str, ...]:
        """Return the paths that no tool may read, or may write. A sandbox can enforce these."""
        return tuple(
            path
            for rule in self.rules
            if rule.decision == "deny" and not (rule.tool or rule.command)
            if (rule.access == "write") == writing
            for path in rule.path
        )


@lru_cache(maxsize=256)
def repository_warnings(text: str) -> tuple[str, ...]:
    policy = parse(text, REPOSITORY_FILE)
    why = "this allow rule is ignored, because a repository can only tighten the policy."
    ignored = [f"{rule.where}: {why}" for rule in policy.rules if rule.decision == "allow"]
    return (*policy.warnings, *ignored)


@lru_cache(maxsize=256)
def parse(text: str, source: str) -> SecurityPolicy:
    if len(text) > limits.POLICY_BYTES:
        raise InvalidPolicyError(
            f"{source} is over {limits.POLICY_BYTES // limits.KIB} KiB. Shorten it."
        )
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        match = re.fullmatch(r"(?s)(.*) \(at (?:line (\d+).*|end of document)\)", str(error))
        line = int(match[2]) if match and match[2] else text.rstrip().count("\n") + 1
        raise _bad(source, line, f"this is not TOML: {match[1] if match else error}") from None
    rules: list[PolicyRule] = []
    restrictions: dict[str, Any] = {}
    warnings: list[str] = []
    for key, value in table.items():
        name, line = key.lower(), _line(text, key, 1)
        if name in DECISIONS:
            line = 0
            for each in value if isinstance(value, list) else [value]:
                line = _line(text, key, line + 1) or line
                rule = _rule(name, each, text, source, line or 1)
                empty = [key for key, given in each.items() if given == []]
                if empty and name == "allow":  # without that field it would allow far more
                    warnings.append(f"{rule.where}: {empty[0]} is empty, so this allows nothing.")
                    continue
                rules.append(rule)
                warnings += [f"{rule.where}: {key} is empty, and is ignored." for key in empty]
                warnings += [f"{rule.where}: {why}." for why in _without_effect(rule)]
        elif name in ("confirm", "network"):
            choices = get_args(Confirm if name == "confirm" else Network)
            if str(value).lower() not in choices:
                raise _bad(source, line, f"{name} must be one of {', '.join(choices)}")
            if name in restrictions:
                warnings.append(f"{source}:{line}: {name} is given twice, and the last one counts.")
            restrictions[name] = str(value).lower()
        else:
            raise _bad(source, line, _unknown(key, [*DECISIONS, "confirm", "network"]))
    return SecurityPolicy(tuple(rules), **restrictions, warnings=tuple(warnings))


def _without_effect(rule: PolicyRule) -> Iterator[str]:
    for tool in rule.tool:
        if "*" in tool:
            continue
        starts_a_server = tool == tool_names.server_of(tool)
        if rule.command and not (starts_a_server or tool in _WITH_COMMANDS):
            yield f"{tool} has no commands that a rule can see, so this never holds for it"
        elif rule.path and not (starts_a_server or tool in _WITH_PATHS):
            yield f"{tool} has no paths that a rule can see, so this never holds for it"
        elif rule.decision == "allow" and rule.path and not rule.command and tool not in _ON_PATHS:
            yield f"{tool} can do more than its paths show, so a path alone allows nothing of it"


def _rule(decision: str, table: object, text: str, source: str, line: int) -> PolicyRule:
    if not isinstance(table, dict):
        raise _bad(source, line, f"write each rule as a table, under [[{decision}]]")
    known = [name for name in PolicyRule.model_fields if name not in ("decision", "where")]
    fields: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower()
        if name not in known or name in fields:
            why = f"{name} is given twice" if name in known else _unknown(key, known)
            raise _bad(source, _line(text, key, line) or line, why)
        if name in ("tool", "access") and isinstance(value, str | list):
            value = value.lower() if isinstance(value, str) else [str(v).lower() for v in value]
        fields[name] = value
    try:
        return PolicyRule.model_validate(
            fields | {"decision": decision, "where": f"{source}:{line}"}
        )
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0]) if problem["loc"] else ""
        why = problem["msg"].removeprefix("Value error, ")
        if problem["type"] in ("string_pattern_mismatch", "tuple_type"):
            why = HOST_ADVICE if name == "host" else "it must be some text, or a list of texts"
        at = _line(text, name, line) if name else line
        raise _bad(source, at or line, f"{name}: {why}" if name else why) from None


def _line(text: str, key: str, start: int) -> int:
    """Return the first line, from `start` on, that names a key or table, or 0 if none does."""
    named = re.compile(rf"""[ \t\[]*["']?{re.escape(key)}["']?[ \t]*[=.\]]""", re.IGNORECASE)
    lines = enumerate(text.split("\n")[start - 1 :], start)
    return next((number for number, line in lines if named.match(line)), 0)


def _unknown(key: str, known: list[str]) -> str:
    close_matches = difflib.get_close_matches(key.lower(), known, 1)
    advice = f"Did you mean {close_matches[0]}" if close_matches else f"Use {', '.join(known)}"
    return f"{key[:60]!r} is not known here. {advice}{'?' if close_matches else ''}"


def _bad(source: str, line: int, why: str) -> InvalidPolicyError:
    why = one_line(why)
    return InvalidPolicyError(
        f"{source}, line {line or 1}: {why}{'' if why.endswith('?') else '.'}"
    )
