"""The results that the loop gives to calls that don't run."""

from collections.abc import Iterable
from dataclasses import replace

from pydantic_core import to_json

from agentloop.core.effects import Facts
from agentloop.core.journal import Decided, Entry, Finished, Reason, Said, Source, Status, Stopped
from agentloop.core.repeats import Repeat
from agentloop.core.rules import Rules
from agentloop.core.run import CallRecord, Run
from agentloop.core.stops import UNKNOWN, stop, stop_for_unknown
from agentloop.core.text import envelope, json_or_text

ABSENT = envelope(
    Status.ERROR, error="This call broke off and did not take effect.", hint="Call it again if it is still needed."
)
STILL_OPEN = envelope(
    Status.WAITING, hint="This call has started, and is still open. Its result will come as an event. Do not repeat it."
)
CANCELLED = "The request in hand has been cancelled. Do not carry it out, or try its calls again, unless asked anew."
_WENT_WRONG = (Status.ERROR, Status.NEEDS_INFO, Status.UNKNOWN)


def finish(call: CallRecord, finished: Finished) -> list[Entry]:
    """A call that has its result needs no approval."""
    return [*(Decided(each.asked.approval, "withdrawn") for each in call.approvals if not each.decided), finished]


def refuse(
    call: CallRecord, rules: Rules, source: Source, error: str, hint: str = "", status: Status = Status.ERROR
) -> list[Entry]:
    result = envelope(status, error=rules.words(call.name, error), hint=rules.words(call.name, hint))
    return finish(call, Finished(call.id, status, with_edit(result, call, rules), source))


def edit_notice(call: CallRecord) -> str:
    return f" The approver changed the arguments to {call.arguments}." if call.was_edited else ""


def with_edit(result: str, call: CallRecord, rules: Rules) -> str:
    """A result that has no data. Whatever became of a call, the model must know that it was no longer its own."""
    if not call.was_edited:
        return result
    told = json_or_text(result)
    return to_json(told | {"hint": rules.words(call.name, told.get("hint", "") + edit_notice(call)).strip()}).decode()


def skip(calls: Iterable[CallRecord], rules: Rules, why: str) -> list[Entry]:
    words = f"Skipped. {why}", "It had no effect."
    return [entry for call in calls for entry in refuse(call, rules, "loop", *words, Status.SKIPPED)]


def skip_spoiled(run: Run, rules: Rules) -> list[Entry]:
    """Skip the next call that was planned on top of one that has not gone as planned."""
    causes = [call for call in run.batch if call.stops_writes]
    if not (causes or run.transfer):
        return []
    if any(each.wants_person for each in causes) and (reads := [call for call in run.waits if not call.intents]):
        return skip(reads, rules, "A person was asked for before its result had come.")
    for call in run.pending:
        is_write = rules.is_write(call)
        if run.transfer and rules.is_transfer(call):
            return skip([call], rules, "The same reply has made a transfer already.")
        asker = next((each for each in causes if each.wants_person and each.number < call.number), None)
        # A failure further on counts too: in a batch of format 1, all reads ran first.
        failures = (each for each in causes if each.number < call.number or each.status in _WENT_WRONG)
        if not call.intents and (cause := asker or (next(failures, None) if rules.runs_alone(call) else None)):
            why = f"Skipped, because {cause.name[:64]} in the same reply ended as {cause.status}."
            hint = "It had no effect. Call it again if it is still needed."
            return refuse(call, rules, "handoff" if asker and is_write else "loop", why, hint, Status.SKIPPED)
    return []


def unfinished(run: Run) -> list[CallRecord]:
    """What is skipped if the run ends now. A waiting write can't be called back, so it stays open."""
    transfer = run.transfer and run.transfer[0]
    reads = [call for call in run.waits if not call.intents]
    return [call for call in run.batch if call.status is Status.PENDING or call in reads or call is transfer]


def expired(call: CallRecord) -> Finished:
    if call.intents:
        return Finished(call.id, Status.UNKNOWN, UNKNOWN, "loop")
    why = "The user did not answer in time." if call.asks_owner else "Its result did not come in time."
    return Finished(call.id, Status.ERROR, envelope(Status.ERROR, error=why), "loop")


def call_off(run: Run, rules: Rules, facts: Facts, reason: Reason, why: str = "", by: str | None = None) -> list[Entry]:
    # A new message leaves every result that is on its way to come as an event.
    dropped = [call for call in unfinished(run) if reason is Reason.CANCELLED or call.status is not Status.WAITING]
    skipped = skip(dropped, rules, f"Not run: the request was {reason}.")
    # With no call to skip, nothing else would tell the model, and a later event could set it going again.
    told = [Said("note", CANCELLED)] if reason is Reason.CANCELLED and not why and not run.is_cancelled else []
    return [*skipped, *told, *stop(run, facts, reason, why or "The run was cancelled.", by=by)]


def cancel_unknown(run: Run, rules: Rules, facts: Facts) -> list[Entry]:
    """A person must first say what became of the open write. Nothing else runs, and then the run ends."""
    *unknown, stopped = stop_for_unknown(run, facts)
    assert isinstance(stopped, Stopped)
    skipped = skip((call for call in run.pending if not call.intents), rules, "Not run: the request was cancelled.")
    name, why = run.open_stop or stopped.id, f"{stopped.message} The run was cancelled."  # an open case stays the same
    return [*unknown, *skipped, Said("note", CANCELLED), replace(stopped, id=name, message=why, is_cancelled=True)]


def repeated(call: CallRecord, repeat: Repeat) -> list[Entry]:
    if repeat.first.status is Status.WAITING:
        why = "Not started again: this very call has started already, and is still open."
        hint = "Its result will come as an event."
        if repeat.since:
            why = f"Not started: a call that may be the same is still open, though {repeat.since[0]}."
            hint += " If this is another write, tell the user that it has not been made, and make it again after that."
        result = envelope(Status.REPEATED, error=why, hint=hint)
        return finish(call, Finished(call.id, Status.REPEATED, result, "loop", overtaken=repeat.first.id))
    hint = (
        f"Since then {', and '.join(repeat.since[-10:])}, so that result may no longer hold. "
        "If this really must be done again, make the same call once more, and a person will be asked to approve it."
    )
    result = envelope(
        Status.REPEATED,
        data=to_json(json_or_text(repeat.first.result).get("data")).decode(),
        error="Not run again: this very call has already taken effect. The data is its first result.",
        hint=hint if repeat.since else "",
    )
    overtaken = repeat.first.id if repeat.since else None
    return finish(call, Finished(call.id, Status.REPEATED, result, "loop", overtaken=overtaken))
