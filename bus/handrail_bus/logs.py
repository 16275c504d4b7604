"""Handrail's logger: JSON lines, handed to the standard `handrail` logger.

It is configured here and not globally, so a program that embeds Handrail keeps its own set-up.
"""

import logging

import structlog
from structlog.typing import EventDict

from handrail_bus.telemetry import trace_id

logging.getLogger("handrail").addHandler(logging.NullHandler())


def _add_trace(_: object, __: str, line: EventDict) -> EventDict:
    return {**line, "trace_id": found} if (found := trace_id()) else line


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
        structlog.processors.JSONRenderer(),
    ],
)
