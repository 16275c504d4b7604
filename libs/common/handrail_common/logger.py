"""Handrail's logger: JSON lines, handed to the standard `handrail` logger.

It is configured here and not globally, so a program that embeds Handrail keeps its own set-up.
"""

import logging

import structlog
from structlog.typing import EventDict

from handrail_common.telemetry import trace_id
from handrail_schemas.formats.url_credentials import without_logins

logging.getLogger("handrail").addHandler(logging.NullHandler())


def _add_trace(_: object, __: str, line: EventDict) -> EventDict:
    return {**line, "trace_id": found} if (found := trace_id()) else line


def _drop_logins(_: object, __: str, line: EventDict) -> EventDict:
    return {name: _scrubbed(value) for name, value in line.items()}


def _scrubbed(value: object) -> object:
    """Anything that is not JSON is logged as its repr, which may quote a URL too."""
    if isinstance(value, dict):
        return {key: _scrubbed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_scrubbed, value))
    if value is None or isinstance(value, int | float):
        return value
    return without_logins(value if isinstance(value, str) else repr(value))


logger: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("handrail"),
    wrapper_class=structlog.stdlib.BoundLogger,
    processors=[
        structlog.stdlib.filter_by_level,
        structlog.contextvars.merge_contextvars,
        _add_trace,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        _drop_logins,
        structlog.processors.JSONRenderer(),
    ],
)
