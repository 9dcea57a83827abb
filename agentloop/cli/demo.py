"""A sample desk on throwaway data, to talk to or to watch."""

import select
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click
from rich.rule import Rule
from rich.text import Text

from agentloop import Agent, Budget, Failed, HandedOff
from agentloop.cli.loader import load_file
from agentloop.cli.models import demo_model
from agentloop.cli.reading import echo, reader
from agentloop.cli.repl import Repl, converse
from agentloop.cli.staff import Part
from agentloop.cli.stand_in_bank import paying

# A wheel carries the desks inside the package. A checkout has them at its root.
_BUNDLED = Path(__file__).parent / "bundled"
TOOLS = (_BUNDLED if _BUNDLED.is_dir() else Path(__file__).parents[2]) / "tools"
STAFF = "you"
INPUT_WAIT = 1  # seconds, for a pipe that is open and silent


class Scene(NamedTuple):
    title: str
    messages: Sequence[str]
    budget: Budget | None = None
    event: str = ""  # which comes after them


class Desk(NamedTuple):
    file: str
    tour: Sequence[Scene]

    @property
    def tips(self) -> list[str]:
        return [scene.messages[0] for scene in self.tour]


BOOKING = ["My washer leaks. Can someone come tomorrow?", "The first one, please."]
DEAD_MACHINE = "The espresso machine is dead. Please refund it."
DESKS = {
    "repair": Desk(
        "repair_desk.py",
        [
            Scene("A booking", BOOKING),
            Scene("A spent budget", ["Find me an evening visit, whichever day has one."], Budget(steps=3)),
        ],
    ),
    "orders": Desk(
        "order_desk.py",
        [
            Scene("A question, and a small refund", ["Something came dented. Please refund $10.", "The kettle."]),
            Scene("An approval, and a wait for the bank", [DEAD_MACHINE, "Is there any news?"]),
            Scene("Two approvers, past the day's allowance", ["Refund the cooker. My card is 4242 4242 4242 4242."]),
            Scene("A request for a person", ["Refund the toaster too: it never came."]),
        ],
    ),
    "front": Desk(
        "front_desk.py",
        [
            Scene("A transfer, and an event", BOOKING, event="The technician will be 20 minutes late."),
            Scene("A transfer to another desk, and a wait for the bank", [DEAD_MACHINE]),
        ],
    ),
}


def repair() -> Agent[Any, Any]:
    """This, `orders` and `front` can be any command's AGENT: a desk on the demo's model, which keeps its data."""
    return _build("repair")


def orders() -> Agent[Any, Any]:
    return _build("orders")


def front() -> Agent[Any, Any]:
    return _build("front")


def run_demo(name: str, model: str | None, owner: str, *, tour: bool) -> None:
    desk = DESKS[name]
    with _throwaway(name, model) as (agent, _):
        repl = Repl(agent, owner, Part(STAFF, plays_all=True))
        if sys.stdin.isatty() and not tour:
            converse(repl, reader(repl), *desk.tips)
        elif not tour and (first := _first_line()):
            converse(repl, reader(repl, chain([first], sys.stdin)), *desk.tips)
        else:
            _play(repl, desk.tour)


def serve_demo(name: str, model: str | None, owner: str, port: int) -> None:
    from agentloop.cli import web

    with _throwaway(name, model) as (agent, database), paying(agent, database):
        web.serve(agent, web.Parts(STAFF, owner, staff_roles=["finance"], plays_all=True), port, tips=DESKS[name].tips)


@contextmanager
def _throwaway(name: str, model: str | None) -> Iterator[tuple[Agent[Any, Any], Path]]:
    with TemporaryDirectory(prefix="agentloop-demo-") as folder:
        database = Path(folder, "desk.db")
        yield _build(name, model, store="memory://", database=database), database


def _build(name: str, model: str | None = None, **parts: Any) -> Agent[Any, Any]:
    agent: Agent[Any, Any] = load_file(TOOLS / DESKS[name].file).build(demo_model(model), **parts)
    return agent


def _first_line() -> str:
    with suppress(OSError):  # not every kind of input can be polled
        if not select.select([sys.stdin], [], [], INPUT_WAIT)[0]:
            return ""
    return next(filter(str.strip, sys.stdin), "")


def _play(repl: Repl, scenes: Sequence[Scene]) -> None:
    with closing(repl):
        repl.greet()
        for scene in scenes:
            repl.console.print("", Rule(Text(scene.title, "bold"), style="dim", align="left"))
            for message in scene.messages:
                echo(repl, message)
                if repl.question:
                    repl.answer(message)
                else:
                    repl.say(message, scene.budget)
                _play_staff(repl)
            for wait in repl.waits:
                _enter(repl, f'/complete {wait.call} {{"reference": "T-1"}}')
                _play_staff(repl)
            if scene.event:
                _enter(repl, f"/wake {scene.event}")
                _play_staff(repl)
        repl.console.print("\nThat was the tour. In a terminal, `agentloop demo` lets you play every part.")


def _play_staff(repl: Repl) -> None:
    while repl.approval:
        _enter(repl, "y")
    if isinstance(repl.standing, Failed):
        raise click.ClickException("The tour can't go on. To see it without a model, add --model stand-in.")
    if isinstance(repl.standing, HandedOff):
        _enter(repl, "/reply This is Sam from the desk. I will phone you about it today.")
        _enter(repl, "/resolve")


def _enter(repl: Repl, entered: str) -> None:
    echo(repl, entered)
    repl.handle(entered)
