"""A conversation at the terminal, in which you are the user and, when the run asks for one, the member of staff."""

import sys
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from secrets import token_hex
from typing import Any

from rich.text import Text

from agentloop import Agent, Approval, Budget, Call, ConversationNotFound, Done, HandedOff, InvalidInput, NeedsApproval
from agentloop.agent import SyncStream
from agentloop.cli import views
from agentloop.cli.app import explain
from agentloop.cli.lists import timeline
from agentloop.cli.options import parse_arguments, parse_json, parse_output
from agentloop.cli.turn import Turn
from agentloop.core.budget import LIMIT_NAMES
from agentloop.core.errors import suggest
from agentloop.core.outcomes import Standing

# Each is a method of `Repl`: what it takes, and what it does.
COMMANDS = {
    "approve": ("", "run the write that is shown"),
    "edit": ("JSON", "change some of its arguments, and run it"),
    "deny": ("[REASON]", "refuse it"),
    "reply": ("TEXT", "answer the user yourself"),
    "grant": ("[steps=N ...]", "add to the budget, or double it, and carry on"),
    "resume": ("[NOTE]", "carry on"),
    "resolve": ("[ANSWER]", "end the handoff without the model"),
    "settle": ("yes|no [JSON]", "say whether the unknown write took effect"),
    "say": ("TEXT", "speak as the user, whatever the prompt"),
    "cancel": ("", "end the open run"),
    "show": ("", "show the timeline"),
    "new": ("", "begin another conversation"),
    "help": ("", "list the commands"),
    "quit": ("", "leave; so does Ctrl-D"),
}
ANSWERS = {"y": "/approve", "yes": "/approve", "n": "/deny", "no": "/deny"}


class Repl:
    def __init__(
        self,
        agent: Agent[Any, Any],
        owner: str | None,
        by: str,
        roles: Iterable[str] = (),
        conversation: str | None = None,
    ) -> None:
        self.agent, self.owner, self.by, self.roles = agent, owner, by, roles
        self.conversation = conversation or _new_id()
        self.console = views.console()
        self.standing: Standing | None = None
        self.is_over = False
        self._shown: Approval | None = None

    @property
    def approval(self) -> Approval | None:
        return next(iter(self.standing.approvals), None) if isinstance(self.standing, NeedsApproval) else None

    @property
    def _unknown(self) -> Call | None:
        return next(iter(self.standing.briefing.unknown), None) if isinstance(self.standing, HandedOff) else None

    @property
    def prompt(self) -> tuple[str, str]:
        """Who is asked to speak, and in which colour."""
        if self.approval:
            return "approve? [y/n]", "yellow"
        return ("staff", "magenta") if isinstance(self.standing, HandedOff) else ("you", "green")

    def greet(self, *tips: str) -> None:
        config = self.agent.setup
        facts = [
            ("model", ", then ".join(route.model.name for route in config.routes)),
            ("tools", ", ".join(config.tools) or "none"),
        ]
        facts += [("id", self.conversation), *(("" if index else "try", tip) for index, tip in enumerate(tips))]
        table = views.rows(((Text(label, "dim"), views.line(fact)) for label, fact in facts), gap=2)
        self.console.print(views.box(f"agentloop · {self.agent.name}", "cyan", table))
        self._look_again()
        if self.standing:
            self.console.print(timeline(self.agent.history_sync(self.conversation, owner=self.owner)))
            self._announce()

    def catch_up(self) -> None:
        """Another process may have changed which approval is next. Nobody is asked about one that they haven't seen."""
        if self.approval and self.approval != self._shown:
            self._announce()

    def handle(self, entered: str) -> None:
        """Act on one line. Where a person is asked to decide, other words are never taken for a decision."""
        entered = ANSWERS.get(entered.lower(), entered) if self.approval else entered
        if entered.startswith("/"):
            name, *rest = entered.split(maxsplit=1)
            if name[1:] not in COMMANDS:
                raise InvalidInput(f"There is no command {name!r}. {suggest(name, [f'/{each}' for each in COMMANDS])}")
            if rest and not COMMANDS[name[1:]][0]:
                raise InvalidInput(f"{name} takes nothing after it.")
            getattr(self, name[1:])(*rest)
        elif self.approval or isinstance(self.standing, HandedOff):
            self.console.print(views.marked("!", "yellow", "The run waits for you. Choose one of these:"))
            self.help(*self._choices(), "say")
        else:
            self.say(entered)

    def say(self, text: str = "", budget: Budget | None = None) -> None:
        where: dict[str, Any] = {"conversation": self.conversation, "owner": self.owner, "roles": self.roles}
        self._play(self.agent.stream_sync(text, budget=budget, **where), is_new=True)

    def approve(self, arguments: dict[str, Any] | None = None) -> None:
        approval, who = self._decision()
        self._play(self.agent.stream_approve_sync(self.conversation, approval.id, arguments=arguments, **who))

    def edit(self, changes: str = "") -> None:
        self.approve(self._decision()[0].arguments | parse_arguments(changes))

    def deny(self, reason: str = "") -> None:
        approval, who = self._decision()
        self._play(self.agent.stream_deny_sync(self.conversation, approval.id, reason=reason, **who))

    def reply(self, text: str = "") -> None:
        self.standing = self.agent.reply_sync(self.conversation, text, by=self.by)
        self._confirm("The reply is on record, and the model will see it.")

    def grant(self, amounts: str = "") -> None:
        if not isinstance(self.standing, HandedOff):
            raise InvalidInput("There is no handoff to grant more to.")
        doubled = {name: getattr(self.standing.limits, name) for name in LIMIT_NAMES}
        self.resume(grant=Budget(**(dict(map(_amount, amounts.split())) or doubled)))

    def resume(self, note: str | None = None, grant: Budget | None = None) -> None:
        self._play(self.agent.stream_resume_sync(self.conversation, grant=grant, note=note, by=self.by))

    def resolve(self, output: str | None = None) -> None:
        if self._unknown:
            raise InvalidInput(f"First /settle whether {self._unknown.name} took effect.")
        self.standing = self.agent.resolve_sync(self.conversation, output=parse_output(self.agent, output), by=self.by)
        self._confirm("Resolved. The next message goes to the model again.")

    def settle(self, finding: str = "") -> None:
        word, _, result = finding.partition(" ")
        if not (unknown := self._unknown):
            raise InvalidInput("There is no unknown write to settle.")
        if word not in ("yes", "no"):
            raise InvalidInput(f"Did {unknown.name} take effect? Find out, then /settle yes or /settle no.")
        data = parse_json(result) if result else None
        self.standing = self.agent.settle_sync(
            self.conversation, unknown.id, happened=word == "yes", result=data, by=self.by
        )
        self._confirm(f"On record: {unknown.name} {'took' if word == 'yes' else 'did not take'} effect.")
        self.help(*self._choices())

    def cancel(self) -> None:
        self.standing = self.agent.cancel_sync(self.conversation, by=self.by)
        self.console.print(views.verdict(self.standing))

    def show(self) -> None:
        self.console.print(timeline(self.agent.history_sync(self.conversation, owner=self.owner)))
        self._look_again()
        self._announce()

    def new(self) -> None:
        self.conversation, self.standing = _new_id(), None
        self._confirm(f"A new conversation: {self.conversation}")

    def help(self, *names: str) -> None:
        listed = (
            (Text.assemble((f"/{name} ", "cyan"), (COMMANDS[name][0], "dim")), COMMANDS[name][1])
            for name in names or COMMANDS
        )
        self.console.print(views.marked(" ", "", views.rows(listed, gap=2)))

    def quit(self) -> None:
        self.is_over = True

    def close(self) -> None:
        self.agent.aclose_sync()

    def _play(self, stream: SyncStream[Any], *, is_new: bool = False) -> None:
        try:
            self.standing = Turn(self.console, () if is_new or not self.standing else self.standing.path).play(stream)
        except KeyboardInterrupt:
            self.console.print(views.marked("■", "yellow", "Stopped. The conversation is kept: go on, or /resume."))
            self._look_again()
            if self.standing and self.standing.state == "executing":
                self.console.print(views.marked(" ", "", "A write that has started is left to finish. See /show."))
            if not isinstance(self.standing, HandedOff | NeedsApproval):
                return
        except Exception:
            with suppress(Exception):  # the first error is the one to tell
                self._look_again()
            raise
        self._announce()

    def _look_again(self) -> None:
        with suppress(ConversationNotFound):
            self.standing = self.agent.status_sync(self.conversation, owner=self.owner)

    def _announce(self) -> None:
        """Of several approvals, only the one that the next answer decides is shown."""
        if not (standing := self.standing):
            return
        self._shown = self.approval
        self.console.print(views.footer(standing.path, standing.usage, standing.limits))
        if not isinstance(standing, Done):
            self.console.print(views.approval_box(self.approval) if self.approval else views.verdict(standing))
        if choices := self._choices():
            self.help(*choices)

    def _choices(self) -> tuple[str, ...]:
        if not isinstance(self.standing, HandedOff):
            return ("approve", "edit", "deny") if self.approval else ()
        if self._unknown:
            return "settle", "reply"
        return "reply", "grant" if self.standing.reason in ("time", *LIMIT_NAMES) else "resume", "resolve"

    def _decision(self) -> tuple[Approval, dict[str, Any]]:
        if not (approval := self.approval):
            raise InvalidInput("Nothing waits for approval.")
        return approval, {"owner": self.owner} if approval.approver == "owner" else {"by": self.by}

    def _confirm(self, words: str) -> None:
        self.console.print(views.marked("✓", "green", views.line(words)))


def converse(repl: Repl, read: Callable[[], str | None], *tips: str) -> None:
    """An error costs only its line. With no terminal, where nobody could correct it, it ends the command."""
    with closing(repl):
        repl.greet(*tips)
        while not repl.is_over and (entered := read()) is not None:
            try:
                repl.handle(entered)
            except KeyboardInterrupt:
                repl.console.print()
            except Exception as error:
                if not sys.stdin.isatty():
                    raise
                repl.console.print(views.marked("✗", "red", views.line(explain(error), "red")))
            repl.catch_up()


def _new_id() -> str:
    return f"chat-{token_hex(4)}"


def _amount(pair: str) -> tuple[str, Any]:
    name, _, figure = pair.partition("=")
    with suppress(ValueError):
        if name in LIMIT_NAMES:
            return name, float(figure)
    raise InvalidInput(f"Can't read {pair!r}. Write, say, /grant steps=3 seconds=20 tokens=10000 cost=0.5")
