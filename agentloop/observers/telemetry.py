"""OpenTelemetry spans and metrics, by the GenAI conventions. Without an SDK, nothing is imported or recorded."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic_core import from_json, to_json

from agentloop.core.conversation import Conversation
from agentloop.core.effects import Signal
from agentloop.core.journal import Entry, Finished, Reason, Status, Woken
from agentloop.core.model import Model, ModelFailure, Request
from agentloop.core.outcomes import moment
from agentloop.core.run import CallRecord, Run
from agentloop.core.states import State
from agentloop.core.text import json_or_text
from agentloop.core.turns import Reply, Stop, Text, Tokens, Turn
from agentloop.observers import muted
from agentloop.observers.log import log_error
from agentloop.toolkit.context import NeedsInfo
from agentloop.toolkit.jobs import CutShort, Job
from agentloop.toolkit.redaction import Redactor
from agentloop.toolkit.results import as_data
from agentloop.toolkit.signatures import ANYTHING
from agentloop.toolkit.tools import Tool

Attributes = dict[str, Any]

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
LONGEST_PART = 20_000  # characters of captured content
MOST_EVENTS = 50  # whose ids are on one span

_DURATIONS = {
    "invoke_agent": ("gen_ai.invoke_agent.duration", [0.1 * 2**power for power in range(13)]),
    "chat": ("gen_ai.client.inference.duration", [0.01 * 2**power for power in range(14)]),
    "execute_tool": ("gen_ai.execute_tool.duration", [0.01 * 2**power for power in range(14)]),
}
_TOKENS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read.input_tokens",
    "cache_write": "cache_write.input_tokens",
}
_PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini", "google": "gcp.gemini"}
_FINISHES = {Stop.END: "stop", Stop.CONTEXT: "length", Stop.REFUSAL: "content_filter", Stop.MALFORMED: "error"}
_REFUSALS: dict[str, str] = {"arguments": "invalid_arguments", "check": "refused"}

# What a parent's policy hides must not show in the spans of its sub-agents.
_outer_redactors: ContextVar[tuple[Redactor, ...]] = ContextVar("agentloop_redactors", default=())


class Subject(NamedTuple):
    """What a trace is of."""

    agent: str
    conversation: Conversation
    tools: Mapping[str, Tool[..., Any]]
    redactor: Redactor
    signal: Callable[[], Signal | None]  # that has stopped the run


def instruments() -> "Instruments | None":
    providers = _provider("trace", "get_tracer_provider"), _provider("metrics", "get_meter_provider")
    return _instruments(*providers) if any(providers) and not muted.get() else None


def traceparent() -> str:
    """Of the current span, as W3C Trace Context writes it; blank if there is none."""
    if not _provider("trace", "get_tracer_provider"):
        return ""
    carrier: dict[str, str] = {}
    _propagator().inject(carrier)
    return carrier.get("traceparent", "")


def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()


def _provider(signal: str, getter: str) -> Any:
    """None unless the application has set one, which it can't have done without importing the API."""
    api = f"opentelemetry.{signal}"
    provider = getattr(sys.modules.get(api), getter, lambda: None)()
    return None if type(provider).__module__.startswith(api) else provider  # the API's own do nothing


class Instruments:
    def __init__(self, tracer_provider: Any, meter_provider: Any) -> None:
        from opentelemetry import metrics, trace

        self.api, self.tracer = trace, trace.get_tracer("agentloop", tracer_provider=tracer_provider)
        meter = meter_provider.get_meter("agentloop") if meter_provider else metrics.NoOpMeter("agentloop")

        def histogram(name: str, unit: str, buckets: Sequence[float]) -> metrics.Histogram:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)

        self.durations = {operation: histogram(name, "s", buckets) for operation, (name, buckets) in _DURATIONS.items()}
        self.totals = {
            kind: meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}")
            for kind, name in _TOKENS.items()
        }
        self.sizes = {
            kind: histogram(f"gen_ai.client.inference.operation.{kind}_tokens", "{token}", [4**n for n in range(14)])
            for kind in ("input", "output")
        }


_instruments = lru_cache(maxsize=1)(Instruments)


class Operation:
    """A span and its duration. `labels` go on both, so they must have few values."""

    def __init__(
        self, trace: "Trace", name: str, subject: str, labels: Attributes, details: Attributes, parent: str = ""
    ) -> None:
        self._trace, self._api, self._name = trace, trace.instruments.api, name
        self.labels = {"gen_ai.operation.name": name, "gen_ai.agent.name": trace.agent, **labels}
        self.job: Job | None = None
        self._began, self._ended = time.time_ns(), 0
        self._span = trace.instruments.tracer.start_span(
            f"{name} {subject}".strip(),
            context=_propagator().extract({"traceparent": parent}) if parent else None,
            kind=self._api.SpanKind.CLIENT if name == "chat" else self._api.SpanKind.INTERNAL,
            attributes=_known(self.labels | details | {"gen_ai.conversation.id": trace.conversation.id}),
            start_time=self._began,
        )

    def current(self) -> Any:
        # An exception's message is content.
        return self._api.use_span(self._span, record_exception=False, set_status_on_exception=False)

    def stop_clock(self, *_: object) -> None:
        self._ended = self._ended or time.time_ns()

    def end(self, error: str | None, details: Attributes, content: Callable[[], Attributes] = dict) -> None:
        self.stop_clock()
        labels = _known(self.labels | {"error.type": error})
        self._span.set_attributes(labels | _known(details))
        if error:
            self._span.set_status(self._api.StatusCode.ERROR)
        if self.job or self._name in ("invoke_agent", "chat"):  # the rest took no time
            self._trace.instruments.durations[self._name].record(max(self._ended - self._began, 0) / 1e9, labels)
        if self._trace.captures and self._span.is_recording():
            try:
                self._span.set_attributes({key: to_json(value).decode() for key, value in content().items() if value})
            except Exception as fault:  # it must not come between a write and its record
                log_error("capture_failed", fault, agent=self._trace.agent, conversation=self._trace.conversation.id)
        self._span.end(self._ended)


class Trace:
    """The spans of one invocation. Those of its calls that are still open end with it."""

    def __init__(self, subject: Subject, instruments: Instruments) -> None:
        self.agent, self.conversation, self._tools, redactor, self._signal = subject
        self.instruments = instruments
        self.captures = os.environ.get(CAPTURE, "").strip().upper() in ("SPAN_ONLY", "SPAN_AND_EVENT", "TRUE")
        self._running: dict[CallRecord, Operation] = {}
        self._redactors = (redactor, *_outer_redactors.get())

    @contextmanager
    def invoke(self) -> Iterator[None]:
        run, error, holder = self.conversation.run, None, self.conversation.agent
        operation = Operation(self, "invoke_agent", self.agent, {}, _origin(run), run.traceparent)
        outer = _outer_redactors.set(self._redactors)
        try:
            with operation.current():
                yield
        except BaseException as raised:
            error = type(raised).__name__
            raise
        finally:
            _outer_redactors.reset(outer)
            for call in list(self._running):
                self._end_call(call)
            reason = run.stopped.reason.value if run.stopped and run.state in (State.HANDED_OFF, State.FAILED) else None
            unfinished = "paused" if self._signal() is Signal.PAUSED else "interrupted"
            # An agent that stands in for one that a deploy has removed passes the run to itself.
            heir = None if run.agent in (holder, self.agent) else run.agent
            ending = run.state.value if not run.is_working else "transferred" if heir else unfinished
            operation.labels |= {"agentloop.run.ending": ending, "agentloop.run.reason": reason}
            has_failed = run.state is State.FAILED and reason != Reason.CANCELLED
            spent = ("steps", "input_tokens", "output_tokens", "cost")
            usage = {f"agentloop.run.{name}": getattr(run.usage, name) for name in spent}
            operation.end(error or (reason if has_failed else None), usage | {"agentloop.run.transferred_to": heir})

    async def chat(self, model: Model, request: Request) -> Reply:
        reply, tokens, error = None, None, None
        details: Attributes = {"gen_ai.request.max_tokens": request.max_tokens}
        operation = Operation(self, "chat", model.name, _whereabouts(model), details)
        try:
            with operation.current():
                reply = await model.complete(request)
            tokens, details = reply.tokens, {"gen_ai.response.finish_reasons": [_finish(reply)]}
            return reply
        except ModelFailure as failure:
            tokens, error = failure.tokens, failure.fault.value
            raise
        except BaseException as raised:
            error = type(raised).__name__ if isinstance(raised, Exception) else self._why_cut_short()
            raise
        finally:
            if tokens and not tokens.estimated:
                details |= self._count(tokens, _known(operation.labels), succeeded=not error)
            operation.end(error, details, lambda: self._exchange(request, reply))

    def _count(self, tokens: Tokens, labels: Attributes, *, succeeded: bool) -> Attributes:
        counts = {kind: count for kind in _TOKENS if (count := getattr(tokens, kind))}
        for kind, count in counts.items():
            self.instruments.totals[kind].add(count, labels | {"gen_ai.token.modality": "unknown"})
        for kind, histogram in self.instruments.sizes.items() if succeeded else ():
            histogram.record(getattr(tokens, kind), labels)
        return {f"gen_ai.usage.{_TOKENS[kind]}": count for kind, count in counts.items()}

    def execute(self, call: CallRecord, start: Callable[[], Job]) -> Job:
        if call in self._running:  # a write that gave no clean answer is being repeated
            self._end_call(call)
        operation = self._begin_call(call)
        with operation.current():
            operation.job = start()
        operation.job.ended.add_done_callback(operation.stop_clock)
        return operation.job

    def saw(self, entry: Entry) -> None:
        if isinstance(entry, Finished):
            call = self.conversation.calls[entry.call]
            if call not in self._running and not call.intents:  # it was answered without being run
                self._begin_call(call)
            if call in self._running:
                self._end_call(call)

    def arrived(self, entry: Finished | Woken) -> None:
        """An instant span for an event, a completion or an expiry, which come while no run is at work."""
        if isinstance(entry, Woken):
            due = None if entry.due is None else moment(entry.due).isoformat()
            details = {"id": entry.id, "source": entry.source, "untrusted": entry.untrusted, "due": due}
            operation = Operation(self, "wake", "", {}, {f"agentloop.event.{key}": details[key] for key in details})
            operation.end(None, {}, lambda: {"agentloop.event.text": self._data(entry.text)})
            return
        call = self.conversation.calls[entry.call]
        has_expired = entry.source == "loop" and call.wait is not None and call.wait.expires <= entry.at
        if entry.source == "complete" or (has_expired and entry.status in (Status.ERROR, Status.UNKNOWN)):
            self._end_wait(call, entry)

    def _end_wait(self, call: CallRecord, entry: Finished) -> None:
        labels = {"gen_ai.agent.name": call.agent, "gen_ai.tool.name": call.name}
        is_owners = entry.by is not None and entry.by == self.conversation.owner  # who is never named
        details = {
            "agentloop.run.id": self.conversation.runs[call.run].id,
            "agentloop.call.id": call.id,
            "agentloop.call.status": entry.status.value,
            "agentloop.call.source": "owner" if is_owners else entry.by,
            "agentloop.call.waited": call.wait and max(entry.at - call.wait.at, 0.0),
        }
        error = "expired" if entry.source == "loop" else None if entry.status is Status.OK else "reported"
        operation = Operation(self, "complete", call.name, labels, details)
        operation.end(error, {}, lambda: {"gen_ai.tool.call.result": self._data(entry.result)})

    def _begin_call(self, call: CallRecord) -> Operation:
        reply = self.conversation.transcript.turns[-1]
        tool = self._tools.get(call.name)  # if None, the name is just something that the model wrote
        calls = reply.calls if isinstance(reply, Reply) else ()
        asked = dict(zip(self.conversation.run.slots, calls, strict=False)).get(call)
        labels = {"gen_ai.tool.name": tool and tool.name, "gen_ai.tool.type": "function"}
        details = {
            "gen_ai.tool.call.id": (asked and asked.wire_id) or None,
            "agentloop.call.id": call.id,
            "agentloop.tool.effect": tool and tool.effect,
        }
        self._running[call] = Operation(self, "execute_tool", tool.name if tool else "", labels, details)
        return self._running[call]

    def _end_call(self, call: CallRecord) -> None:
        operation, texts = self._running.pop(call), {"arguments": call.arguments, "result": call.result}
        operation.end(
            self._error_of(call, operation.job),
            {"agentloop.call.status": (Status.UNKNOWN if call.is_unsettled else call.status).value},
            lambda: {f"gen_ai.tool.call.{name}": self._data(text) for name, text in texts.items() if text},
        )

    def _error_of(self, call: CallRecord, job: Job | None) -> str | None:
        if job is None:
            return _REFUSALS.get(call.source or "") if call.status is Status.ERROR else None
        if not job.ended.done() or isinstance(error := job.ended.result().error, CutShort):
            return self._why_cut_short()
        if error and not isinstance(error, NeedsInfo):
            return type(error).__name__
        return "_OTHER" if call.status is Status.ERROR else None

    def _why_cut_short(self) -> str:
        return str(self._signal() or "timeout")

    # Content

    def _exchange(self, request: Request, reply: Reply | None) -> Attributes:
        turns = request.turns
        return {
            "gen_ai.system_instructions": self._text(request.prefix.instructions),
            "gen_ai.input.messages": [self._message(turn, turns[index - 1]) for index, turn in enumerate(turns)],
            "gen_ai.output.messages": reply and [self._message(reply, reply) | {"finish_reason": _finish(reply)}],
        }

    def _message(self, turn: Turn, before: Turn) -> Attributes:
        if isinstance(turn, Text):
            return {"role": turn.role, "parts": self._text(turn.text)}
        if isinstance(turn, Reply):
            calls = [
                {"type": "tool_call", "id": c.wire_id, "name": self._safe(c.name), "arguments": self._data(c.arguments)}
                for c in turn.calls
            ]
            return {"role": "assistant", "parts": self._text(turn.text) + calls}
        pairs = zip(before.calls if isinstance(before, Reply) else (), turn.results, strict=False)
        parts = [{"type": "tool_call_response", "id": c.wire_id, "response": self._data(r.content)} for c, r in pairs]
        return {"role": "tool", "parts": parts}

    def _text(self, text: str) -> list[Attributes]:
        # A typed answer is JSON, whose keys and escapes matter to redaction.
        safe = self._data(text) if text.lstrip().startswith(("{", "[")) else self._safe(text)
        return [{"type": "text", "content": safe if isinstance(safe, str) else to_json(safe).decode()}] if text else []

    def _data(self, text: str) -> Any:
        return self._safe(json_or_text(text))

    def _safe(self, value: Any) -> Any:
        # Cut last, as half of a card number would not be recognised.
        for redactor in filter(None, self._redactors):
            value = from_json(as_data(value, ANYTHING, redactor, sys.maxsize)[0])
        return from_json(as_data(value, ANYTHING, Redactor((), ()), LONGEST_PART)[0])


def _origin(run: Run) -> Attributes:
    events = [each.id for each in run.said if isinstance(each, Woken)][-MOST_EVENTS:]
    trigger = "event" if run.started.for_events else "message"
    return {"agentloop.run.id": run.id, "agentloop.run.trigger": trigger, "agentloop.run.events": events or None}


def _whereabouts(model: Model) -> Attributes:
    provider = getattr(model, "provider", "") or model.vendor or model.origin.partition(":")[0]
    labels: Attributes = {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model.name,
    }
    if address := re.search(r"@(https?://.+)", model.origin):
        url = urlsplit(address[1])
        labels |= {"server.address": url.hostname, "server.port": url.port or (443 if url.scheme == "https" else 80)}
    return labels


def _finish(reply: Reply) -> str:
    return "tool_call" if reply.stop is Stop.END and reply.calls else _FINISHES.get(reply.stop, reply.stop.value)


def _known(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value is not None}
