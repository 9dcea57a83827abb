"""A user's message: what it does to the run before it, and the run that it starts."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from secrets import token_hex
from typing import Any

from agentloop.core.budget import Limits
from agentloop.core.errors import InvalidInput, MessageConflict
from agentloop.core.journal import Decided, Opened, Reason, Resumed, Said, Started
from agentloop.core.machine import State
from agentloop.core.model import Choice
from agentloop.core.text import clean
from agentloop.core.turns import Attachment, Text
from agentloop.engine import deps
from agentloop.engine.approvals import close, expire
from agentloop.engine.carrying import carry_on, find_deps, prepare
from agentloop.engine.driver import advance
from agentloop.engine.endings import fail, hand_off
from agentloop.engine.generating import instruction_for
from agentloop.engine.jobs import Ended, within
from agentloop.engine.sending import charge_lost_request
from agentloop.engine.worker import Worker
from agentloop.toolkit.context import Context, HandOff

MAX_TEXT = 1_000_000
MOST_UNSEEN, MOST_UNSEEN_TEXT, MOST_UNSEEN_FILES = 200, 200_000, 20


@dataclass(frozen=True, slots=True)
class Message:
    text: str
    files: tuple[Attachment, ...]
    id: str | None
    owner: str | None
    roles: tuple[str, ...]
    deps: Any
    limits: Limits
    choice: Choice
    history: tuple[Text, ...]


def words(name: str, text: object) -> str:
    """Text from a caller, made fit to store."""
    if not isinstance(text, str):
        raise InvalidInput(f"{name} must be a string, not a {type(text).__name__}.")
    if len(text) > MAX_TEXT:
        raise InvalidInput(f"{name} has {len(text):,} characters, and the limit is {MAX_TEXT:,}. Send less.")
    if not text.strip():
        raise InvalidInput(f"{name} is blank. Send some text.")
    return clean(text)


def earlier_turns(history: Sequence[Mapping[str, str]]) -> tuple[Text, ...]:
    turns = []
    for index, message in enumerate(history or ()):
        role = message.get("role") if isinstance(message, Mapping) else None
        if role != "user" and role != "assistant":
            raise InvalidInput(f'history[{index}] must be {{"role": "user" or "assistant", "content": text}}.')
        text = words(f"history[{index}]['content']", message.get("content"))
        turns.append(Text("user" if role == "user" else "assistant", text))
    # Vendors want the user to speak first.
    greeting = [Text("user", "(The conversation begins.)")] if turns and turns[0].role == "assistant" else []
    return (*greeting, *turns)


async def receive(worker: Worker, message: Message) -> Any:
    conversation = worker.conversation
    if message.id is not None and message.id in conversation.messages:
        return await _rejoin(worker, message, message.id)
    if conversation.exists and message.history:
        raise InvalidInput("history= can only begin a conversation, and this one has begun. Leave it out.")
    began = time.monotonic()
    worker.deps = await find_deps(worker, message.deps, message.owner, message.limits.seconds)
    said, wants_person = await _admit(worker, message, began + message.limits.seconds)
    admission = time.monotonic() - began
    if not conversation.exists:
        worker.record(Opened(message.owner, message.history))
    elif not worker.run.is_over and not await _make_way(worker):
        _refuse_a_pile([*worker.run.unseen, said])
        worker.record(said)
        if wants_person is not None and worker.run.state is not State.HANDED_OFF:
            hand_off(worker, Reason.REQUESTED, wants_person)
        return worker.outcome()
    worker.record(
        Started(f"run_{token_hex(10)}", message.limits, message.roles, worker.deps is not None, message.choice)
    )
    worker.record(said)
    if message.choice != Choice() and not all(route.model.enforces(message.choice) for route in worker.setup.routes):
        worker.record(Said("note", instruction_for(message.choice)))
    if wants_person is not None:
        hand_off(worker, Reason.REQUESTED, wants_person)
    await advance(worker, spent=admission)
    return worker.outcome()


def _refuse_a_pile(unseen: list[Said]) -> None:
    """All of it will be in the model's next request, word for word."""
    characters, files = sum(len(said.text) for said in unseen), sum(len(said.files) for said in unseen)
    if len(unseen) > MOST_UNSEEN or characters > MOST_UNSEEN_TEXT or files > MOST_UNSEEN_FILES:
        raise InvalidInput(
            f"A conversation that waits for a person takes at most {MOST_UNSEEN} messages, {MOST_UNSEEN_TEXT:,} "
            f"characters and {MOST_UNSEEN_FILES} files. This message was not stored: send it once it has gone on."
        )


async def _rejoin(worker: Worker, message: Message, message_id: str) -> Any:
    first, run = worker.conversation.messages[message_id]
    if first.text != message.text or [file.id for file in first.files] != [file.id for file in message.files]:
        raise MessageConflict(
            f"message_id {message_id!r} was used for other text or files. Give each message its own id."
        )
    if run.is_working:
        await prepare(worker, message.deps)
        await carry_on(worker, by=None)
    return worker.outcome(run)


async def _admit(worker: Worker, message: Message, deadline: float) -> tuple[Said, str | None]:
    """The message as it will be stored, and why a hook wants a person for it. Errors here leave no record."""
    setup = worker.setup
    ctx = Context(worker.deps, message.owner, worker.conversation.id, message.roles, message.limits)
    wants_person = None

    async def call(function: Callable[..., Any], *args: Any) -> Ended:
        job = deps.start(function, ctx, lambda ctx: ((ctx, *args), {}))
        return await within(deadline - time.monotonic(), job, getattr(function, "__qualname__", "A callback"))

    try:
        for hook in setup.hooks["on_message"]:
            if error := (await call(hook, message.text)).objection(InvalidInput("A hook refused this message.")):
                raise error
    except HandOff as request:
        wants_person = str(request)
    context = (await call(setup.context)).get() if setup.context else ""
    return Said("user", message.text, None, clean(str(context or "")), message.id, message.files), wants_person


async def _make_way(worker: Worker) -> bool:
    """End the open run if a new message may. If not, the conversation is a person's and the message is only stored."""
    run = worker.run
    if run.is_working and run.unsettled:
        await prepare(worker, worker.deps)
        worker.record(Resumed(run.limits, None))
        # Only as far as the open write: what had not started is no longer wanted.
        await advance(worker, while_=lambda: bool(run.unsettled) or run.state is State.BUDGET_EXCEEDED)
        if run.is_over or worker.paused:
            return run.is_over
    expire(worker)
    # Also during a handoff: whoever resumes it must not act on a "yes" that this message may take back.
    owners = (a for call in run.pending for a in call.approvals if a.is_live and a.asked.approver == "owner")
    if approval := next(owners, None):
        close(worker, Decided(approval.asked.approval, "withdrawn"), "Skipped. The user sent a new message instead.")
    if run.state is State.HANDED_OFF:
        is_unknown = run.unsettled or (run.stopped and run.stopped.reason is Reason.UNKNOWN_WRITE)
        if worker.setup.staffed or is_unknown:
            return False
    elif run.state is State.AWAITING_APPROVAL and run.open_approvals:
        return False
    charge_lost_request(worker)
    fail(worker, Reason.SUPERSEDED, "A new message took this run's place.")
    return True
