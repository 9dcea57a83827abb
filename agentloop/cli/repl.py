"""A conversation at the terminal, in which you are the user and, when the run asks for one, the member of staff."""

import re
import sys
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from secrets import token_hex
from typing import Any

from rich.text import Text

from agentloop import (
    Agent,
    Approval,
    Budget,
    Call,
    ConversationNotFound,
    Done,
    HandedOff,
    InvalidInput,
    NeedsApproval,
    Wait,
    Waiting,
    Working,
)
from agentloop.agent import SyncStream
from agentloop.cli import views
from agentloop.cli.app import explain
from agentloop.cli.lists import timeline
from agentloop.cli.options import has_unseen_events, parse_arguments, parse_json, parse_output
from agentloop.cli.results import form_of, promised, read_result
from agentloop.cli.staff import Part
from agentloop.cli.turn import Turn
from agentloop.core.budget import LIMIT_NAMES
from agentloop.core.errors import suggest
from agentloop.core.outcomes import Standing

# Each is a method of `Repl`: what it takes, and what it does.
COMMANDS = {
    "approve": ("", "run the write that is shown"),
    "edit": ("JSON", "change some of its arguments, and run it"),
    "deny": ("[REASON]", "refuse it"),
    "as": ("NAME [ROLE ...]", "be that member of staff from now on"),
    "reply": ("TEXT", "answer the user yourself"),
    "grant": ("[steps=N ...]", "add to the budget, or double it, and carry on"),
    "resume": ("[NOTE]", "carry on"),
    "resolve": ("[ANSWER]", "end the handoff without the model"),
    "settle": ("yes|no [JSON]", "say whether the unknown write took effect"),
    "answer": ("TEXT", "answer the question that is shown"),
    "complete": ("[CALL] RESULT", "give a waiting call its result"),
    "fail": ("[CALL] WHY", "say that it failed, and that nothing took effect"),
    "wake": ("TEXT", "tell the model of an event"),
    "say": ("TEXT", "send a message as the user, whatever the prompt"),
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
        staff: Part,
        roles: Iterable[str] = (),
        conversation: str | None = None,
    ) -> None:
        self.agent, self.owner, self.staff, self.roles = agent, owner, staff, roles
        self.conversation = conversation or _new_id()
        self.console = views.console()
        self.standing: Standing | None = None
        self.is_over = False
        self._shown: object = None  # the `_mark` of the standing that is on the screen

    @property
    def by(self) -> str:
        return self.staff.name

    @property
    def approval(self) -> Approval | None:
        return next(iter(self.standing.approvals), None) if isinstance(self.standing, NeedsApproval) else None

    @property
    def question(self) -> Wait | None:
        waits = self.standing.waits if isinstance(self.standing, Waiting) else ()
        return next((wait for wait in waits if wait.ask_owner), None)

    @property
    def waits(self) -> list[Wait]:
        """Those that are not questions."""
        return [wait for wait in self.standing.waits if not wait.ask_owner] if self.standing else []

    @property
    def _unknown(self) -> Call | None:
        return next(iter(self.standing.briefing.unknown), None) if isinstance(self.standing, HandedOff) else None

    @property
    def prompt(self) -> tuple[str, str]:
        """Who is asked to speak, and in which colour."""
        if self.approval:
            return "approve? [y/n]", "yellow"
        if self.question:
            return "answer", "blue"
        return ("staff", "magenta") if isinstance(self.standing, HandedOff) else ("you", "green")

    def greet(self, *tips: str) -> None:
        config = self.agent.setup
        facts = [
            ("model", ", then ".join(route.model.name for route in config.routes)),
            ("tools", ", ".join(name for name, tool in config.tools.items() if not tool.transfer) or "none"),
        ]
        for index, (name, member) in enumerate(config.team.items()):
            models = ", then ".join(route.model.name for route in member.routes)
            facts.append(("" if index else "transfers", name if models == facts[0][1] else f"{name} ({models})"))
        facts += [("id", self.conversation), *(("" if index else "try", tip) for index, tip in enumerate(tips))]
        table = views.rows(((Text(label, "dim"), views.line(fact)) for label, fact in facts), gap=2)
        self.console.print(views.box(f"agentloop · {self.agent.name}", "cyan", table))
        self._look_again()
        if self.standing:
            self.console.print(timeline(self.agent.history_sync(self.conversation, owner=self.owner)))
            self._announce()

    def has_news(self) -> bool:
        """Whether the conversation has come to rest somewhere new, as after an event from another process."""
        with suppress(Exception):  # the next command tells of a store that is down
            latest = self.agent.status_sync(self.conversation, owner=self.owner)
            return not isinstance(latest, Working) and _mark(latest) != self._shown
        return False

    def catch_up(self) -> None:
        """Nobody is asked about an approval or a question that they haven't seen."""
        has_news = self.has_news()
        if has_news:
            self._look_again()
            if isinstance(self.standing, Done):
                self.console.print(views.verdict(self.standing))
            elif isinstance(self.standing, HandedOff) and self.standing.say:
                self.console.print(views.answer(self.standing.say))
        if has_news or ((self.approval or self.question) and _mark(self.standing) != self._shown):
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
            getattr(self, "act_as" if name == "/as" else name[1:])(*rest)
        elif self.approval or isinstance(self.standing, HandedOff):
            self.console.print(views.marked("!", "yellow", "The run waits for you. Choose one of these:"))
            self.help(*self._choices(), "say")
        elif self.question:
            self.answer(entered)
        else:
            self.say(entered)

    def say(self, text: str = "", budget: Budget | None = None) -> None:
        self.catch_up()  # an event's answer would be lost behind this one
        where: dict[str, Any] = {"conversation": self.conversation, "owner": self.owner, "roles": self.roles}
        self._play(self.agent.stream_sync(text, budget=budget, **where), is_new=True)

    def answer(self, text: str = "") -> None:
        if not (question := self.question):
            raise InvalidInput("No question waits for an answer.")
        if not text:
            raise InvalidInput("The answer is blank. Type it after /answer.")
        result = read_result(text, self._promised(question.name), prefers_text=True)
        self._play(self.agent.stream_complete_sync(self.conversation, question.call, result=result, owner=self.owner))

    def complete(self, entered: str = "") -> None:
        call, name, typed = self._waiting_call(entered)
        result = read_result(typed, self._promised(name), prefers_text=False)
        self._arrive(self.agent.stream_complete_sync(self.conversation, call, result=result, source=self.by))

    def fail(self, entered: str = "") -> None:
        call, _, why = self._waiting_call(entered)
        self._arrive(self.agent.stream_complete_sync(self.conversation, call, error=why, source=self.by))

    def wake(self, text: str = "") -> None:
        if not self.standing:
            raise InvalidInput("An event needs a conversation. First send a message.")
        self._arrive(self.agent.stream_wake_sync(self.conversation, text, source=self.by))
        if has_unseen_events(self.agent, self.conversation):
            self._confirm("The event is stored. The model sees it when the run goes on.")

    def approve(self, arguments: dict[str, Any] | None = None) -> None:
        approval, who = self._decision(approves=arguments is None)
        self._play(self.agent.stream_approve_sync(self.conversation, approval.id, arguments=arguments, **who))

    def edit(self, changes: str = "") -> None:
        self.approve(self._decision()[0].arguments | parse_arguments(changes))

    def deny(self, reason: str = "") -> None:
        approval, who = self._decision()
        self._play(self.agent.stream_deny_sync(self.conversation, approval.id, reason=reason, **who))

    def act_as(self, entered: str = "") -> None:
        if not (words := entered.split()):
            raise InvalidInput("Give a name and any roles, such as /as kim finance.")
        self.staff = Part(words[0], tuple(words[1:]))
        self._confirm(f"As staff, you are {self.by}.")

    def reply(self, text: str = "") -> None:
        self.standing = self.agent.reply_sync(self.conversation, text, by=self.by)
        self._confirm("The reply is on record, and the model will see it.")

    def grant(self, amounts: str = "") -> None:
        if not isinstance(self.standing, HandedOff):
            raise InvalidInput("There is no handoff to grant more to.")
        if self.standing.reason == "allowance" and not amounts:
            raise InvalidInput("Say how far it may pass the allowance, such as /grant cost=0.5 or /grant tokens=10000.")
        doubled = {name: getattr(self.standing.limits, name) for name in LIMIT_NAMES}
        self.resume(grant=Budget(**(dict(map(_amount, amounts.split())) or doubled)))

    def resume(self, note: str | None = None, grant: Budget | None = None) -> None:
        self._play(self.agent.stream_resume_sync(self.conversation, grant=grant, note=note, by=self.by))

    def resolve(self, output: str | None = None) -> None:
        if self._unknown:
            raise InvalidInput(f"First /settle whether {self._unknown.name} took effect.")
        self.standing = self.agent.resolve_sync(self.conversation, output=parse_output(self.agent, output), by=self.by)
        self._shown = _mark(self.standing)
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
        self._shown = _mark(self.standing)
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

    def _arrive(self, stream: SyncStream[Any]) -> None:
        self._play(stream, is_new=self.standing is not None and self.standing.state in ("done", "failed"))

    def _play(self, stream: SyncStream[Any], *, is_new: bool = False) -> None:
        path = () if is_new or not self.standing else self.standing.path
        transfers = {tool.name for tool in self.agent.setup.all_tools if tool.transfer}
        try:
            self.standing = Turn(self.console, path, transfers).play(stream)
        except KeyboardInterrupt:
            self.console.print(views.marked("■", "yellow", "Stopped. The conversation is kept: go on, or /resume."))
            self._look_again()
            if self.standing and self.standing.state == "executing":
                self.console.print(views.marked(" ", "", "A write that has started is left to finish. See /show."))
            if not isinstance(self.standing, HandedOff | NeedsApproval | Waiting):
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
        """Of several approvals or questions, only the one that the next answer decides is shown."""
        if not (standing := self.standing):
            return
        self._shown = _mark(standing)
        self.console.print(views.footer_of(standing, has_team=bool(self.agent.transfers)))
        if waits := self.waits:
            self.console.print(
                views.waits_box(waits, {each.name: form_of(self._promised(each.name)) for each in waits})
            )
        if question := self.question:
            self.console.print(views.question_box(question, form_of(self._promised(question.name))))
        elif not isinstance(standing, Done | Waiting):
            self.console.print(views.approval_box(self.approval) if self.approval else views.verdict(standing))
        if choices := self._choices():
            self.help(*choices)

    def _choices(self) -> tuple[str, ...]:
        if self.approval:
            needs_others = (self.approval.count > 1 or self.approval.role) and not self.staff.plays_all
            return ("approve", "edit", "deny", "as") if needs_others else ("approve", "edit", "deny")
        if self.question:
            return ("say",)
        if not isinstance(self.standing, HandedOff):
            return ("complete", "fail", "wake") if self.waits else ()
        if self._unknown:
            return "settle", "reply"
        return "reply", "grant" if self.standing.reason in ("time", "allowance", *LIMIT_NAMES) else "resume", "resolve"

    def _decision(self, *, approves: bool = False) -> tuple[Approval, dict[str, Any]]:
        if not (approval := self.approval):
            raise InvalidInput("Nothing waits for approval.")
        is_owners = approval.approver == "owner"
        return approval, {"owner": self.owner} if is_owners else self.staff.deciding(approval, approves=approves)

    def _waiting_call(self, entered: str) -> tuple[str, str, str]:
        """The call's id and tool, and the rest of the line. The id may be short, or left out if only one call waits."""
        first, _, rest = entered.partition(" ")
        if re.fullmatch(r"call_\d+(_\w+)?", first):
            known = {call.id: call.name for call in self.standing.calls} if self.standing else {}
            known |= {wait.call: wait.name for wait in self.waits}
            call = next((each for each in known if each.startswith(f"{first}_")), first)
            return call, known.get(call, ""), rest.strip()
        if len(waits := self.waits) != 1:
            ids = ", ".join(wait.call for wait in waits)
            raise InvalidInput(
                f"Several calls wait. First name one: {ids}." if waits else "No call waits for a result."
            )
        return waits[0].call, waits[0].name, entered

    def _promised(self, tool: str) -> Any:
        return promised(self.agent.setup.of(self.standing.agent if self.standing else ""), tool)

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


def _mark(standing: Standing | None) -> object:
    """It changes whenever there is something else to show, or to ask."""
    approvals = standing.approvals if isinstance(standing, NeedsApproval) else ()
    return standing and (standing.run, standing.path, approvals[:1], [wait.call for wait in standing.waits])


def _new_id() -> str:
    return f"chat-{token_hex(4)}"


def _amount(pair: str) -> tuple[str, Any]:
    name, _, figure = pair.partition("=")
    with suppress(ValueError):
        if name in LIMIT_NAMES:
            return name, float(figure)
    raise InvalidInput(f"Can't read {pair!r}. Write, say, /grant steps=3 seconds=20 tokens=10000 cost=0.5")
