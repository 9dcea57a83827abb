"""What each verb does under its lease. It gathers what `core.decisions` needs, records that, and runs the loop."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any

from agentloop.core import arrivals, decisions
from agentloop.core import journal as j
from agentloop.core.budget import LIMIT_NAMES, UNLIMITED, Budget
from agentloop.core.conversation import Conversation
from agentloop.core.decisions import Entries
from agentloop.core.effects import ValidatedCall
from agentloop.core.errors import ApprovalClosed, InvalidInput, MessageConflict, UnsettledWrite, WrongState, suggest
from agentloop.core.inputs import Access, Message, mark_of, receipt, words
from agentloop.core.outcomes import Call, Preview
from agentloop.core.results import ABSENT, with_edit
from agentloop.core.run import ApprovalRecord, Run
from agentloop.core.states import State
from agentloop.core.text import clean
from agentloop.core.views import to_notify
from agentloop.engine.calls import objection_to, with_summary
from agentloop.engine.loop import advance
from agentloop.engine.reservations import room
from agentloop.engine.results import completed, settled
from agentloop.engine.session import Session
from agentloop.toolkit import deps as scoped
from agentloop.toolkit.arguments import read_write
from agentloop.toolkit.context import Context, HandOff, NeedsInfo, ToolError
from agentloop.toolkit.edits import as_json, is_current, read_edit
from agentloop.toolkit.jobs import Ended, within
from agentloop.toolkit.shapes import Invalid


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
        return await _join(session, run, message.deps, None)
    for text in (
        dict.fromkeys((sent, message.text)) if message.id else ()
    ):  # it may have been taken before any redaction
        if await config.store.has_receipt(config.name, receipt(conversation.id, message.id or "", mark_of(text))):
            raise MessageConflict(
                f"Message {message.id!r} was taken before its conversation was deleted, so nothing ran."
            )
    if conversation.exists and message.history:
        raise InvalidInput("history= can only begin a conversation, and this one has begun. Leave it out.")
    began, choice, limits = (
        config.clock.monotonic(),
        config.choice(message.tool_choice),
        message.limits.within(config.caps),
    )
    await _load_deps(session, message.deps, message.owner, limits.seconds)
    said, handoff = await _admit(session, message, began + limits.seconds)
    spent = config.clock.monotonic() - began
    if not conversation.exists:
        session.record(j.Opened(message.owner, message.history))
    elif session.run.is_working and session.run.unsettled:
        await _prepare(session, session.deps)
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


async def resume(session: Session, before: Run, grant: Budget | None, note: str, deps: Any, access: Access) -> Any:
    """`before` is how the run stood when the caller asked."""
    run, rules, config = session.run, session.config.rules, session.config
    session.record_each(decisions.keep_time(session.conversation, rules, session.facts()))
    entries: Entries = iter(())
    if not (has_stopped := run.state in (State.HANDED_OFF, State.FAILED)):
        entries = decisions.carry_on(session.conversation, rules, session.facts(), access.by)
    # Whoever raced another resume, or joined a live run, has not seen this stop, so grants nothing for it.
    elif (run.state, run.stopped) == (before.state, before.stopped):
        for cap, name in (
            product((config.policy.budget, *config.caps), LIMIT_NAMES) if grant and access.is_owner else ()
        ):
            if getattr(grant, name) and getattr(run.limits, name) + getattr(grant, name) > (
                getattr(cap, name, 0) or UNLIMITED
            ):
                raise InvalidInput(
                    f"This grant passes the policy's limit on {name}, which only staff may do. Pass by=."
                )
        entries = decisions.reopen(
            session.conversation, rules, session.facts(), grant, access.by, is_staff=not access.is_owner
        )
    said = note and f"A member of staff adds: {note}"
    if await _record_with_deps(session, entries, deps):
        session.record(*([j.Said("note", said, access.by)] if said else []))
        await (advance(session) if has_stopped else _go_on(session))
    elif said and said not in run.notes:
        error = UnsettledWrite if run.unsettled else WrongState
        raise error(f"The run is {run.state} and can't be resumed now, so the note was not stored. See `status`.")
    return session.outcome()


async def decide(
    session: Session, access: Access, decided: j.Decided, arguments: Mapping[str, Any] | None, deps: Any
) -> Any:
    conversation, rules = session.conversation, session.config.rules
    approval = _approval(conversation, decided.approval)
    call, edit = conversation.calls[approval.asked.call], None
    access.check_approver(approval.asked.approver, conversation.owner)
    access.check_role(approval.asked.role if decided.verdict == "approved" else None)
    decided = replace(decided, reason=session.config.redacted(decided.reason)) if access.is_owner else decided
    given = None if arguments is None else as_json(arguments)
    if approval.decided:
        differs = approval.decided.arguments if arguments is None else not is_current(call, given)
        _refuse_another_decision(approval, decided, differs, access)
        return await _join(session, conversation.runs[call.run], deps, access.by)
    decisions.check_open(approval, rules, session.facts(), decided.verdict)
    await _prepare(session, deps)
    is_withdrawn = decided.verdict == "approved" and rules.is_outdated(approval)
    if given is not None and not is_withdrawn and (edit := read_edit(session.config.tools[call.name], call, given)):
        why, error = await _objection(session, edit.write, edit.arguments)
        if error:
            raise InvalidInput(f"These arguments were refused, so nothing was decided. {why}") from error
        decided = replace(decided, arguments=edit.arguments, pinned=edit.write.in_full)
    pin, is_as_given = (edit.pin, edit.is_as_given) if edit else (None, True)
    session.record_each(decisions.decide(conversation, rules, session.facts(), decided, pin, is_as_given))
    await _go_on(session)
    if is_withdrawn:  # returned, not raised, so that its withdrawal is committed
        return ApprovalClosed("The tool has changed, so this approval was withdrawn. See `status` for a new one.")
    return session.outcome()


async def preview(session: Session, approval_id: str, arguments: Mapping[str, Any] | None, deps: Any) -> Preview:
    approval = _approval(session.conversation, approval_id)
    if approval.decided:
        raise ApprovalClosed(f"This approval was already {approval.decided.verdict}.")
    decisions.check_open(approval, session.config.rules, session.facts(), "approved")
    await _prepare(session, deps)
    call = session.conversation.calls[approval.asked.call]
    tool = session.config.tools[call.name]
    try:
        edit = None if arguments is None else read_edit(tool, call, as_json(arguments))
        write = edit.write if edit else read_write(tool, call, tool.signature.shape.read(call.arguments))[0]
    except (InvalidInput, Invalid) as fault:
        return Preview("", str(fault))
    why, _ = await _objection(session, write, edit.arguments if edit else call.arguments)
    return Preview((await with_summary(session, write)).summary, why)


async def complete(session: Session, access: Access, call_id: str, result: Any, error: str | None, deps: Any) -> Any:
    conversation = session.conversation
    if (call := conversation.calls.get(call_id)) is None or (access.is_owner and not call.asks_owner):
        what = "question to its owner" if access.is_owner else "call"
        raise InvalidInput(f"This conversation has no {what} {call_id!r}. See `status` for the calls that wait.")
    is_unfinished = not call.returned and session.run.is_working and not session.is_queued  # as a first try left it
    maker, is_news = session.config.of(call.agent), not call.completion or is_unfinished
    finished = replace(completed(maker, call, result, error), by=access.source or access.owner)
    if (tool := maker.tools.get(call.name)) and tool.untrusted and not conversation.has_untrusted:
        session.record(j.Tainted(call.id))  # its worker died before it could
    session.record_each(arrivals.complete(conversation, session.config.rules, session.facts(), finished))
    await session.commit()  # whatever goes wrong from here on
    with _stored("The result"):
        if is_news and maker.methods["on_result"]:
            await _prepare(session, deps)
            await session.show_to_hooks([call])
        if conversation.runs[call.run].interrupted and conversation.runs[call.run].is_working:
            return await _join(session, session.run, deps, None)
        await _proceed(session, deps)
    return session.outcome(conversation.runs[min(call.ended_in, len(conversation.runs) - 1)])


async def wake(session: Session, woken: j.Woken, deps: Any) -> Any:
    conversation, first = session.conversation, session.first
    is_new = woken.id not in conversation.events
    if is_new and await first.store.has_receipt(first.name, receipt(conversation.id, woken.id, "event")):
        return session.outcome()  # it was taken before the conversation was deleted, and its id used again
    is_due = woken.due is None or woken.due <= session.config.clock.time()
    for config in first.members:  # any of them may have the conversation by then
        woken = replace(woken, text=config.policy.redactor(woken.text), due=None if is_due else woken.due)
    session.record_each(arrivals.wake(conversation, woken))
    if is_due:
        await session.commit()
        with _stored("The event"):
            await _proceed(session, deps)
    return session.outcome(conversation.events[woken.id].run)


async def settle(session: Session, call_id: str, happened: bool, result: Any, by: str) -> Any:
    # A person may type just the start of an id. `complete` takes only the whole, which a new conversation can't share.
    calls = session.conversation.calls.values()
    if (call := next((each for each in calls if call_id in (each.id, f"call_{each.number}")), None)) is None:
        unsettled = [each.id for each in session.run.unsettled]
        raise InvalidInput(f"There is no call {call_id!r} to settle. {suggest(str(call_id), unsettled)}")
    if not happened and result is not None:
        raise InvalidInput("A write that did not happen has no result. Leave result= out.")
    try:
        absent = j.Finished(call.id, j.Status.ERROR, with_edit(ABSENT, call, session.config.rules), "settle")
        finished = settled(session.config.of(call.agent), call, result) if happened else absent
    except Exception as error:
        raise InvalidInput(f"This result can't be stored, so nothing was settled. {error}") from error
    session.record_each(decisions.settle(call, replace(finished, by=by), has_result=result is not None))
    return session.outcome()


async def reply(session: Session, said: j.Said) -> Any:
    session.record_each(decisions.reply(session.conversation, said))
    return session.outcome()


async def claim(session: Session, by: str, release: bool, take_over: bool) -> Any:
    if session.run.is_over:
        raise WrongState(f"There is nothing to claim: the run is {session.run.state}.")
    if not (take_over or release) and session.run.claimed_by not in (None, by):
        raise WrongState(f"{session.run.claimed_by} has taken this case already.")
    if (session.run.claimed_by == by) == release:
        session.record(j.Claimed(by, release))
    return session.outcome()


async def resolve(session: Session, output: Any, handoff: str | None, seen: int | None, by: str) -> Any:
    run, kind = session.run, session.config.output
    expect(run, handoff)
    if run.state is not State.HANDED_OFF:
        raise WrongState(f"There is no handoff to resolve: the run is {run.state}. `cancel` ends an open run.")
    if seen is not None and seen < session.conversation.user_messages:
        raise WrongState("The customer has written again, so nothing was changed. Read their message first.")
    decisions.refuse_if_unsettled(session.conversation)
    stored = None if output is None else kind.store(output, run.stopped.draft if run.stopped else None)
    rules, is_typed, notify = session.config.rules, kind.schema is not None, session.config.on_done is not None
    session.record_each(decisions.resolve(run, rules, session.facts(), stored, by, is_typed=is_typed, notify=notify))
    return session.outcome()


async def cancel(session: Session, seen: Run, was_held: bool, access: Access) -> Any:
    """Of the run that the caller saw or, if a worker was just beginning the next, that one. Never a queued one."""
    runs, rules = session.conversation.runs, session.config.rules
    run, *later = runs[next((index for index, each in enumerate(runs) if each.id == seen.id), -1) :]
    if was_held and later and (seen.is_over or (run.stopped and run.stopped.reason is j.Reason.SUPERSEDED)):
        run = later[0]
    was_working = seen.id == run.id and seen.is_working  # it may have been handed off before its worker had the signal
    if run is session.run and (was_working or access.may_cancel(run, staffed=rules.staffed)):
        session.record_each(decisions.cancel(session.conversation, rules, session.facts(), access.by))
    return session.outcome(run)


async def sweep(session: Session) -> Any:
    """The outcome, if there was anything to do or to tell."""
    conversation, rules, facts = session.conversation, session.config.rules, session.facts()
    if not conversation.exists:
        return None
    if not arrivals.is_due(conversation, facts):
        return session.outcome() if to_notify(conversation, facts.now) else None
    session.record_each(arrivals.stop_or_expire(conversation, rules, facts))
    await _proceed(session, None)
    return session.outcome()


async def erase(session: Session, idle_since: float | None = None) -> bool:
    """Idleness is judged under the lease, as a message may have come since the conversation was listed."""
    conversation = session.conversation
    if idle_since is not None and not (
        conversation.exists
        and conversation.updated < idle_since
        and session.config.attention(conversation) == (None, conversation.run.is_working, None)
    ):
        return False
    decisions.refuse_if_unsettled(conversation)
    for call in (each for each in conversation.waits.values() if each.intents):
        raise UnsettledWrite(f"{call.name} ({call.id}) is still waiting for its result. First `complete` it.")
    run, rules = session.run, session.config.rules
    is_case = run.state is State.HANDED_OFF or any(each.asked.approver == "staff" for each in run.open_approvals)
    if is_case and rules.staffed and session.access and session.access.is_owner:
        raise WrongState("Staff are dealing with this conversation, so it can't be deleted until they have finished.")
    session.record(*decisions.charge_lost(run, rules))  # or what a dead worker held would never be given up
    await session.commit()
    taken = (
        receipt(conversation.id, name, said.original or mark_of(said.text))
        for name, (said, _) in conversation.messages.items()
    )
    events = (receipt(conversation.id, name, "event") for name in conversation.events)
    await session.config.store.erase(session.lease, [*taken, *events], session.first.amounts(integers=True))
    session.holds_lease = conversation.exists = False
    return True


def expect(run: Run, handoff: str | None) -> None:
    if handoff is not None and handoff != run.open_stop:
        raise WrongState("That handoff is no longer open, so nothing was changed. See `status` for what followed.")


async def _load_deps(session: Session, given: Any, owner: str | None, seconds: float) -> None:
    load = session.config.load_deps
    if session.config.workers and given is not None and given is not session.deps:
        raise InvalidInput("deps= can't travel to another process. Give the agent load_deps= instead.")
    session.deps = await scoped.load(load, owner, seconds) if given is None and load else given


async def _prepare(session: Session, deps: Any) -> None:
    """Raise, before anything is recorded, if this process could not carry the run on."""
    run = session.run
    session.config.enforceable(run.limits)
    await _load_deps(session, deps, session.conversation.owner, run.limits.seconds)
    if run.started.has_deps and session.deps is None:
        raise InvalidInput(
            "This run began with deps, which are never stored. Pass deps=, or give the agent load_deps=."
        )


async def _record_with_deps(session: Session, entries: Entries, deps: Any) -> bool:
    """Whether there was anything to record."""
    if (first := next(entries, None)) is None:
        return False
    await _prepare(session, deps)
    session.record(first)
    session.record_each(entries)
    return True


async def _go_on(session: Session) -> None:
    await session.commit()
    await advance(session)


async def _proceed(session: Session, deps: Any) -> None:
    """With the open run, or with a new one for the events that have come."""
    config, conversation = session.config, session.conversation

    def opening(roles: tuple[str, ...]) -> list[j.Entry]:
        has_deps = deps is not None or session.run.started.has_deps
        return config.opening(
            j.Started(config.new_id("run"), config.limits(None), roles, has_deps, config.choice(None), True)
        )

    entries = iter(()) if session.is_queued else arrivals.go_on(conversation, config.rules, session.facts(), opening)
    if config.attention(conversation).since is not None:
        if await _record_with_deps(session, entries, deps):
            await _go_on(session)
        return
    # Stored first: should this process lack its deps, the run is then in the inbox, where a person will find it.
    session.record_each(entries)
    if session.run.is_working and not session.run.interrupted:
        await session.commit()
        await _prepare(session, deps)
        await advance(session)


@contextmanager
def _stored(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"{what} has been stored. To carry the run on, make the same call again.")
        raise


async def _join(session: Session, run: Run, deps: Any, by: str | None) -> Any:
    """A repeat of a message or a decision. Whoever came first may not have got to the end."""
    entries = decisions.carry_on(session.conversation, session.config.rules, session.facts(), by)
    if run.is_working and await _record_with_deps(session, entries, deps):
        await _go_on(session)
    return session.outcome(run)


async def _admit(session: Session, message: Message, deadline: float) -> tuple[j.Said, decisions.Handoff | None]:
    """The message as it will be stored, and why a hook wants a person for it. Errors here leave no record."""
    config, text, handoff = session.config, message.text, None
    ctx = Context(session.deps, message.owner, session.conversation.id, message.roles, message.limits)

    async def call(function: Callable[..., Any], *args: Any) -> Ended:
        job = scoped.start(function, ctx, lambda ctx: ((ctx, *args), {}))
        return await within(deadline - config.clock.monotonic(), job, getattr(function, "__qualname__", "A callback"))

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


def _refuse_another_decision(
    approval: ApprovalRecord, decided: j.Decided, other_arguments: object, access: Access
) -> None:
    earlier = approval.decided
    assert earlier
    has_other_words = decided.reason not in ("", earlier.reason) or decided.note not in ("", earlier.note)
    how = " with other arguments" if other_arguments else ", so these words were not stored" if has_other_words else ""
    if how or earlier.verdict != decided.verdict:
        how = how if earlier.verdict == decided.verdict else ""
        who = f" by {earlier.by}" if earlier.by not in (None, decided.by) and not access.is_owner else ""
        raise ApprovalClosed(f"This approval was already {earlier.verdict}{who}{how}.")


def _approval(conversation: Conversation, name: str) -> ApprovalRecord:
    if name not in conversation.approvals:
        raise InvalidInput(f"This conversation has no approval {name!r}. See `status` for the open ones.")
    return conversation.approvals[name]


async def _objection(session: Session, write: ValidatedCall, arguments: str) -> tuple[str, BaseException | None]:
    """In words for an approver, and as it was raised."""
    if not (error := await objection_to(session, write, replace(Call.of(write.call), arguments_json=arguments))):
        return "", None
    is_meant = isinstance(error, ToolError | NeedsInfo | HandOff)
    tool = session.config.tools[write.call.name]
    why = f"{error} {getattr(error, 'hint', '')}".strip() if is_meant else tool.clean_words(error)
    return why or f"The check raised {type(error).__name__}.", error
