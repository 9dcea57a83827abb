"""An OpenTelemetry SDK that keeps its spans and metrics in memory."""

from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
# The public setters work once in a process, and can't be undone.
TRACERS, METERS = "opentelemetry.trace._TRACER_PROVIDER", "opentelemetry.metrics._internal._METER_PROVIDER"


class Sdk(SpanProcessor):
    def __init__(self):
        self.exporter, self.reader, self.started = InMemorySpanExporter(), InMemoryMetricReader(), 0
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(self)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)

    def on_start(self, span, parent_context=None):
        self.started += 1

    def spans(self, operation=""):
        spans = self.exporter.get_finished_spans()
        assert len(spans) == self.started, "A span was left open"
        return [span for span in spans if span.name.startswith(operation)]

    def values(self, operation, *keys):
        return [tuple(span.attributes.get(key) for key in keys) for span in self.spans(operation)]

    def paths(self):
        by_id = {span.context.span_id: span for span in self.spans()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return {path(span) for span in self.spans()}

    def metrics(self):
        (scope,) = (
            each
            for each in self.reader.get_metrics_data().resource_metrics[0].scope_metrics
            if each.scope.name == "agentloop"
        )
        return {metric.name.removeprefix("gen_ai."): metric.data.data_points for metric in scope.metrics}

    def everything(self):
        return "".join(span.to_json() for span in self.spans()) + self.reader.get_metrics_data().to_json()


def installed(monkeypatch):
    sdk = Sdk()
    monkeypatch.setattr(TRACERS, sdk.tracers)
    monkeypatch.setattr(METERS, sdk.meters)
    monkeypatch.delenv(CAPTURE, raising=False)
    return sdk


def span(name):
    return trace.get_tracer("test").start_as_current_span(name)
