"""Traces and metrics, through OpenTelemetry's API. They go nowhere until a provider is set.

An event's `traceparent` header carries the trace of the work that wrote it, and the work that the
event makes due continues that trace. Each step begins a new trace, so that none grows without end.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

Attributes = Mapping[str, str | int | float]

_HEADER = "traceparent"
_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
_propagator = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("handrail")
_meter = metrics.get_meter("handrail")


def _seconds(name: str, description: str) -> metrics.Histogram:
    return _meter.create_histogram(
        name, "s", description, explicit_bucket_boundaries_advisory=_SECONDS
    )


step_time = _seconds("handrail.step.duration", "From a model's reply to its next request")
queue_lag = _seconds("handrail.queue.lag", "From an event to the start of the work on it")
failovers = _meter.create_counter("handrail.failovers", description="Work taken up after a lapse")
tokens = _meter.create_histogram("gen_ai.client.token.usage", "{token}", "Tokens of a model reply")
dollars = _meter.create_counter("handrail.cost", "{USD}", "What priced model replies cost")


def trace_headers() -> dict[str, str] | None:
    headers: dict[str, str] = {}
    _propagator.inject(headers)
    return headers or None


def parent_in(headers: Mapping[str, str] | None) -> str | None:
    return headers.get(_HEADER) if headers else None


@contextmanager
def span(
    name: str, parent: str | None, attributes: Attributes, *, fresh: bool = False
) -> Iterator[None]:
    """Open a span under `parent`. With `fresh`, begin a new trace that only links to `parent`."""
    context = _propagator.extract({_HEADER: parent} if parent else {}, Context())
    cause = trace.get_current_span(context).get_span_context()
    links = [trace.Link(cause)] if fresh and cause.is_valid else []
    with _tracer.start_as_current_span(
        name,
        Context() if fresh else context,
        attributes=attributes,
        links=links,
        record_exception=False,  # An exception's text may quote a prompt.
        set_status_on_exception=False,
    ):
        yield


def describe(name: str, attributes: Attributes) -> None:
    """Rename the current span, and add attributes to it."""
    current = trace.get_current_span()
    current.update_name(name)
    current.set_attributes(attributes)


def mark_failed(code: str) -> None:
    current = trace.get_current_span()
    current.set_status(trace.StatusCode.ERROR)
    current.set_attribute("error.type", code)


def trace_id() -> str | None:
    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else None
