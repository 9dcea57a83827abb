"""What is read off a journal as it grows: streams, views, JSON data, logs and spans. None of it steers a run."""

from contextvars import ContextVar

muted = ContextVar("muted", default=False)  # in a replay, whose runs must not pass for real ones in logs and traces
