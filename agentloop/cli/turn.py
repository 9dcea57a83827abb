"""One streamed verb on the screen. What is final scrolls up; what is still moving is redrawn below it."""

import time
from collections.abc import Container
from dataclasses import replace
from typing import Any

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.segment import SegmentLines
from rich.spinner import Spinner

from agentloop import Call, Done, Event, HandedOff, Outcome, State, StateEvent, Status
from agentloop.agent import SyncStream
from agentloop.cli import views


class Turn:
    def __init__(self, console: Console, path: tuple[State, ...] = (), transfers: Container[str] = ()) -> None:
        """`path` is that of the run so far, if it is being carried on. `transfers` names the tools that make one."""
        self.console, self.path, self.transfers = console, path, transfers
        self.text = self.thinking = self.partial = self.shown = ""
        self.progress: dict[str, str] = {}  # the latest of each open call
        self.open: tuple[Call, ...] = ()
        self.latest: tuple[StateEvent, float] | None = None
        self.spinner = Spinner("dots", style="cyan")

    def play(self, stream: SyncStream[Any]) -> Outcome[Any]:
        """Ctrl-C interrupts the run, and is then raised."""
        try:
            with Live(self, console=self.console, transient=True, refresh_per_second=15), stream:
                for event in stream:
                    self._take(event)
        finally:
            self._keep_text()
        assert event.type == "outcome"
        outcome = event.outcome
        if isinstance(outcome, Done) and outcome.output != self.shown:
            self.console.print(views.verdict(outcome))
        elif isinstance(outcome, HandedOff) and outcome.say and self.latest:  # else it was handed off before
            self.console.print(views.answer(outcome.say))
        return outcome

    def _take(self, event: Event[Any]) -> None:
        match event.type:
            case "text_delta":
                self.text += event.text
            case "thinking_delta":
                self.thinking += event.text
            case "partial_output":
                self.partial = views.compact(event.value)
            case "partial_arguments":
                self.partial = f"{event.name} {views.compact(event.value)}"
            case "discard":
                self.text = self.thinking = self.partial = ""
            case "state":
                self._keep_text()
                self.path, self.latest = (*self.path, event.state), (event, time.monotonic())
            case "call":
                self.open += (event.call,)
            case "result":
                self.open = tuple(call for call in self.open if call.id != event.call.id)
                if latest := self.progress.pop(event.call.id, ""):
                    self.console.print(views.progress(latest))
                if not (event.call.name in self.transfers and event.call.status is Status.OK):
                    self.console.print(views.called(event.call))
            case "progress":
                self.progress[event.call] = event.text
            case "transfer":
                self.console.print(views.transferred(event.agent))

    def _keep_text(self) -> None:
        text, self.text, self.thinking, self.partial = self.text, "", "", ""
        if text.strip():
            self.shown = text
            self.console.print(views.answer(text))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Called from the refresh thread. Only the end of a long text is drawn, so a frame's cost is bounded."""
        spin, screenful = self.spinner.render(console.get_time()), options.max_width * options.size.height
        aside = self.partial or self.thinking
        moving = [(spin, views.signature(call.name, call.arguments)) for call in self.open]
        moving += [(spin, views.line(text, "dim")) for text in list(self.progress.values())]
        if self.text or not moving:
            moving.append(
                (spin, views.prose(self.text[-screenful:]) if self.text else views.prose(aside[-200:], "dim"))
            )
        lines = console.render_lines(views.rows(moving), options, pad=False)
        if self.latest:
            event, heard = self.latest
            usage = replace(event.usage, seconds=event.usage.seconds + time.monotonic() - heard)
            lines += console.render_lines(views.footer(self.path, usage, event.limits), options, pad=False)
        # The cursor rests on an empty line, where an echoed ^C can't wrap and spoil the redraw.
        yield SegmentLines([*lines[-max(options.size.height - 2, 1) :], []], new_lines=True)
