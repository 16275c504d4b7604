"""Every NATS subject that Handrail uses. A name is checked before it becomes part of one."""

import re

from handrail_schemas.errors import InvalidInputError

STREAM = "HANDRAIL"
ALL_EVENTS = "handrail.*.*.*.*"
DEFAULT_TENANT = "default"
SHARED_POOL = "default"
ANY_RUNTIME = "any"
NAME_PATTERN = r"^[A-Za-z0-9_-]{1,64}$"


def is_name(text: str) -> bool:
    return re.fullmatch(NAME_PATTERN, text) is not None


def _join(*names: str) -> str:
    for name in names:
        if not is_name(name):
            raise InvalidInputError(
                f"{name[:80]!r} is not a valid name: use 1 to 64 of A-Z a-z 0-9 _ -"
            )
    return ".".join(names)


def event(tenant: str, conversation: str, actor: str, kind: str) -> str:
    return _join("handrail", tenant, conversation, actor, kind)


def parse(subject: str) -> tuple[str, str, str]:
    """Return the conversation, actor and kind of a subject in the stream."""
    _, _, conversation, actor, kind = subject.split(".")
    return conversation, actor, kind


def events(tenant: str, conversation: str | None = None) -> str:
    """Matches the events of one conversation, or of the whole tenant."""
    if conversation is None:
        return _join("handrail", tenant) + ".*.*.*"
    return _join("handrail", tenant, conversation) + ".*.*"


def of_kind(tenant: str, pattern: str) -> str:
    """Matches a tenant's events by one of our own patterns, such as `user.*`."""
    return f"{_join('handrail', tenant)}.*.{pattern}"


def filler(tenant: str, actor: str = "persister") -> str:
    """The subject of a message that only takes up a sequence number or space.

    `=` is not a valid conversation name, so readers skip the message.
    """
    return _join("handrail", tenant) + f".=.{actor}.filler"


def live(tenant: str, conversation: str) -> str:
    return _join("handrail_live", tenant, conversation)


def heads(tenant: str, conversation: str | None = None) -> str:
    """The subject of one conversation's signed heads, or a wildcard for all conversations."""
    if conversation is None:
        return _join("handrail_head", tenant) + ".*"
    return _join("handrail_head", tenant, conversation)


def load(tenant: str, service: str | None = None) -> str:
    """The subject of one service's load reports, or a wildcard for all services."""
    if service is None:
        return _join("handrail_load", tenant) + ".*"
    return _join("handrail_load", tenant, service)


def query(tenant: str, name: str) -> str:
    return _join("handrail_query", tenant, name)


def files(tenant: str, runtime: str) -> str:
    """`runtime` is a host, one runtime, or ANY_RUNTIME."""
    return _join("handrail_files", tenant, runtime)


def portal(tenant: str, runtime: str) -> str:
    """`runtime` is a host, or one tunnel into a sandbox."""
    return _join("handrail_portal", tenant, runtime)


def presence(tenant: str, pool: str, service: str) -> str:
    return _join("handrail_presence", tenant, pool, service)


def host(tenant: str, pool: str, host_id: str) -> str:
    return _join("handrail_host", tenant, pool, host_id)


def worker(tenant: str, worker_id: str) -> str:
    return _join("handrail_worker", tenant, worker_id)
