"""Sends traces and metrics over OTLP/HTTP, if and only if the environment names a receiver."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from handrail_schemas import __version__
from handrail_schemas.formats.json_values import new_id

EXPORT_SECONDS = 2  # a receiver that is down holds up the exit for this long


@contextmanager
def export_telemetry(service: str) -> Iterator[None]:
    """Export telemetry within the block. OpenTelemetry's own variables configure the rest."""
    if not os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT"):
        yield
        return
    from opentelemetry import metrics, trace
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    timeout = None if os.environ.get("OTEL_EXPORTER_OTLP_TIMEOUT") else EXPORT_SECONDS
    name = os.environ.get("OTEL_SERVICE_NAME") or service
    resource = Resource.create(
        {"service.name": name, "service.version": __version__, "service.instance.id": new_id()}
    )
    traces = TracerProvider(resource=resource)
    traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=timeout)))
    readers = []
    if os.environ.get("OTEL_METRICS_EXPORTER") != "none":  # some receivers take only traces
        readers.append(PeriodicExportingMetricReader(OTLPMetricExporter(timeout=timeout)))
    meters = MeterProvider(readers, resource)
    trace.set_tracer_provider(traces)
    metrics.set_meter_provider(meters)
    try:
        yield
    finally:
        traces.shutdown()
        meters.shutdown()
