"""A user's message: whether it has come before, what the hooks make of it, and the run that it begins."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from agentloop.core import decisions
from agentloop.core import journal as j
from agentloop.core.errors import InvalidInput, MessageConflict
from agentloop.core.inputs import Message, mark_of, receipt, words
from agentloop.core.text import clean
from agentloop.engine.config import Clock
from agentloop.engine.loop import advance
from agentloop.engine.reservations import room
from agentloop.engine.session import Session
from agentloop.engine.verbs.continuing import join, load_deps, prepare
from agentloop.toolkit import deps as scoped
from agentloop.toolkit.context import Context, HandOff
from agentloop.toolkit.jobs import Ended, within


async def receive(session: Session, message: Message) -> Any:
    config, conversation = session.config, session.conversation
    sent = message.text
    if config.input_redactors:
        history = tuple(replace(turn, text=config.redacted(turn.text)) for turn in message.history)
        message = replace(message, text=config.redacted(sent), history=history)
    if message.id is not None and message.id in conversation.messages:
        first, run = conversation.messages[message.id]
        is_same = first.original == mark_of(message.text) if first.original else first.text in (sent, message.text)
        if not is_same or [file.id for file in first.files] != [file.id for file in message.files]:
            raise MessageConflict(
                f"message_id {message.id!r} was used for other text or files. Give each message its own id."
            )
        return await join(session, run, message.deps, None)
    for text in dict.fromkeys((sent, message.text)):  # it may have been taken before any redaction
        if message.id and await config.store.has_receipt(
            config.name, receipt(conversation.id, message.id, mark_of(text))
        ):
            raise MessageConflict(
                f"Message {message.id!r} was taken before its conversation was deleted, so nothing ran."
            )
    if conversation.exists and message.history:
        raise InvalidInput("history= can only begin a conversation, and this one has begun. Leave it out.")
    began = config.clock.monotonic()
    choice, limits = config.choice(message.tool_choice), message.limits.within(config.caps)
    await load_deps(session, message.deps, message.owner, limits.seconds)
    said, handoff = await _admit(session, message, began + limits.seconds)
    spent = config.clock.monotonic() - began
    if not conversation.exists:
        session.record(j.Opened(message.owner, message.history))
    elif session.run.is_working and session.run.unsettled:
        await prepare(session, session.deps)
        session.record_each(decisions.carry_on(conversation, config.rules, session.facts()))
        await advance(session, gives_way=True)  # only as far as the open write: the rest is no longer wanted
    elif session.run.lacks_allowance:
        session.room = await room(session, config.rules.spending)
    started = j.Started(config.new_id("run"), limits, message.roles, session.deps is not None, choice)
    opening = config.opening(started, said)
    session.record_each(decisions.receive(conversation, config.rules, session.facts(), opening, handoff))
    if session.run.started is started:
        await advance(session, spent=spent)
    return session.outcome()


async def _admit(session: Session, message: Message, deadline: float) -> tuple[j.Said, decisions.Handoff | None]:
    """The message as it will be stored, and why a hook wants a person for it. Errors here leave no record."""
    config, text, handoff = session.config, message.text, None
    ctx = Context(session.deps, message.owner, session.conversation.id, message.roles, message.limits)
    call = partial(_call, config.clock, deadline, ctx)
    try:
        for hook in config.methods["on_message"]:
            if error := (ended := await call(hook, text)).objection(InvalidInput("A hook refused this message.")):
                raise error
            text = config.redacted(words("A hook's text", ended.value)) if isinstance(ended.value, str) else text
    except HandOff as request:
        handoff = decisions.Handoff(str(request), config.policy.words("", request.say))
    texts = [(await call(each)).get() for each in config.contexts]
    context = clean("\n".join(str(each) for each in texts if each))
    original = mark_of(message.text) if message.id and text != message.text else ""
    return j.Said("user", text, None, context, message.id, message.files, original=original), handoff


async def _call(clock: Clock, deadline: float, ctx: Context[Any], function: Callable[..., Any], *args: Any) -> Ended:
    job = scoped.start(function, ctx, lambda ctx: ((ctx, *args), {}))
    return await within(deadline - clock.monotonic(), job, getattr(function, "__qualname__", "A callback"))
