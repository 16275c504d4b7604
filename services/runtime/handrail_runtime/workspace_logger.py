"""Writes this library's warnings to the standard `handrail` logger.

The lines have the same JSON form as those of the bus's logger, which this library must not import.
"""

import logging

import structlog
from opentelemetry import trace

from handrail_schemas.logins import without_logins

logging.getLogger("handrail").addHandler(logging.NullHandler())

_logger: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("handrail"),
    wrapper_class=structlog.stdlib.BoundLogger,
    processors=[
        structlog.stdlib.filter_by_level,
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.JSONRenderer(),
    ],
)


def log_warning(message: str) -> None:
    span = trace.get_current_span().get_span_context()
    fields = {"trace_id": trace.format_trace_id(span.trace_id)} if span.is_valid else {}
    _logger.warning(without_logins(message), **fields)
