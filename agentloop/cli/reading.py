"""Where the REPL's lines come from: a line editor in a terminal, and else standard input as it is."""

import asyncio
import sys
from collections.abc import Callable, Iterable, Iterator

from rich.text import Text

from agentloop.cli import views
from agentloop.cli.repl import COMMANDS, Repl

Read = Callable[[], str | None]  # gives None at the end
POINTER = "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}"
HINTS = {"you": "/help for commands", "answer": "or /say to send a message instead"}
LOOK_SECONDS = 1.0  # between looks for what other processes have done


class _News(Exception):
    """Ends the prompt, so that the news can be printed in its place."""


def reader(repl: Repl, lines: Iterable[str] | None = None) -> Read:
    if lines is None and sys.stdin.isatty() and sys.stdout.isatty():
        return _editor(repl)
    remaining = filter(None, map(str.strip, sys.stdin if lines is None else lines))

    def read() -> str | None:
        if entered := next(remaining, None):
            echo(repl, entered)
        return entered

    return read


def echo(repl: Repl, entered: str) -> None:
    who, colour = repl.prompt
    repl.console.print("", views.rows([(Text(f"{who} {POINTER}", f"bold {colour}"), views.prose(entered))]))


def _editor(repl: Repl) -> Read:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import Completer, Completion
    from prompt_toolkit.document import Document

    class Commands(Completer):
        def get_completions(self, document: Document, complete_event: object) -> Iterator[Completion]:
            for name, (_, effect) in COMMANDS.items():
                if document.text and f"/{name}".startswith(document.text):
                    yield Completion(f"/{name}", -len(document.text), display_meta=effect)

    # What was typed is erased and echoed, as pasted text may hold anything.
    session: PromptSession[str] = PromptSession(completer=Commands(), erase_when_done=True, reserve_space_for_menu=4)

    async def watch() -> None:
        """Never while something is typed: it was meant for this prompt, and the news may bring another."""
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            has_news = not session.default_buffer.text and await asyncio.to_thread(repl.has_news)
            if has_news and not (session.default_buffer.text or session.app.is_done):
                return session.app.exit(exception=_News)

    def begin() -> None:
        session.app.create_background_task(watch())

    def read() -> str | None:
        hint = ""
        while True:
            who, colour = repl.prompt
            try:
                entered = session.prompt(
                    [(f"bold ansi{colour}", f"\n{who} {POINTER} ")],
                    placeholder=[("ansibrightblack", hint or HINTS.get(who, ""))],
                    pre_run=begin,
                ).strip()
            except _News:
                repl.console.print()
                repl.catch_up()
            except KeyboardInterrupt:
                hint = "Ctrl-D to leave"
            except EOFError:
                return None
            else:
                if entered:
                    echo(repl, entered)
                    return entered

    return read
