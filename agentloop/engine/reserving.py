"""Before each attempt: what the budget can still pay for."""

from typing import NamedTuple

from agentloop.core.budget import (
    DEFAULT_OUTPUT,
    LEAST_OUTPUT,
    UNLIMITED,
    WRITABLE_SHARE,
    output_room,
    reservation,
    worst_cost,
)
from agentloop.core.journal import Reason, Said
from agentloop.core.model import Choice, Request
from agentloop.core.sizing import FRAME, Size, size_of_turns
from agentloop.core.text import note
from agentloop.core.turns import Reply, Text
from agentloop.engine.worker import Worker

WRAP_UP = (
    "The budget is nearly spent, and a person will take over. Call no tool. "
    "Sum up briefly what was asked, what has been done and what remains."
)
FULL_SHARE = 0.95  # of the window
NOTES_ROOM = 150  # tokens for the notes that a wrap-up or a resume adds


class Allowance(NamedTuple):
    input: int  # as counted or estimated
    cap: int  # for the output; 0 if the budget can't pay for a step
    short_of: Reason | None  # the limit that lowered the cap, or that calls for a wrap-up
    wrap_up: bool = False


def usual_cap(worker: Worker) -> int:
    model = worker.route.model
    cap = (model.max_tokens or DEFAULT_OUTPUT) * (2 if worker.run.cuts else 1)
    return min(cap, model.output_limit or cap)


def request_for(worker: Worker, cap: int, *, wrap_up: bool = False) -> Request:
    setup, conversation = worker.setup, worker.conversation
    choice = Choice("none") if wrap_up else worker.run.choice
    turns, stale, memo = conversation.turns, conversation.stale, conversation.memo
    if conversation.prefix != setup.prefix_digest:  # a count comes before the journal learns of a deploy
        stale, memo = len(turns), {}
    request = Request(setup.prefix, turns, cap, choice, setup.parallel_calls, stale, memo=memo)
    request.expects = "words" if wrap_up else "answer" if _answered_in_words(worker) else "anything"
    return request


def _answered_in_words(worker: Worker) -> bool:
    """Whether the reply under repair lacked only its format. A model that has used no tool gets one more chance to."""
    run = worker.run
    if run.faults < (1 if run.calls else 2) or run.choice.mode == "required":
        return False
    reply = worker.conversation.turns[-2]
    return isinstance(reply, Reply) and not reply.calls and "{" not in reply.text


async def reserve(worker: Worker, size: Size, out_of: Reason | None) -> Allowance:
    """`out_of` names a limit that is already known to leave room for a wrap-up at most."""
    limits, steps_left = worker.run.limits, worker.run.limits.steps - worker.run.usage.steps
    if steps_left < 1:
        return Allowance(0, 0, out_of or Reason.STEPS)
    if limits.wrap_up and not out_of:
        out_of = Reason.STEPS if steps_left == 1 else Reason.TIME if worker.in_last_tenth else None
    if not out_of:
        allowance = await _fit(worker, size, wrap_up=False)
        if allowance.cap or not limits.wrap_up:
            return allowance
        out_of = allowance.short_of
    if worker.conversation.turns[-1] != Text("user", note(WRAP_UP)):
        worker.record(Said("wrap_up", WRAP_UP))
    return (await _fit(worker, input_size(worker), wrap_up=True))._replace(short_of=out_of, wrap_up=True)


def limit_needed(worker: Worker, reason: Reason, input_tokens: int, output_tokens: int) -> float:
    """The limit at which the run could take one more step of that size."""
    run, pricing = worker.run, worker.route.pricing
    needed = reservation(input_tokens + NOTES_ROOM, output_tokens, keep_wrap_up=run.limits.wrap_up)
    if reason is Reason.COST and pricing:
        return (run.usage.cost or 0) + worst_cost(*needed, pricing(input_tokens))
    if reason is Reason.TIME:
        return worker.seconds / WRITABLE_SHARE
    return run.usage.total_tokens + sum(needed) if reason is Reason.TOKENS else 0


async def count_input(worker: Worker, *, wrap_up: bool = False) -> int | None:
    """By the vendor, who calls that an estimate too."""
    counted = await worker.bounded(worker.route.model.count_tokens(request_for(worker, LEAST_OUTPUT, wrap_up=wrap_up)))
    return counted and counted + counted // 100 + 8


async def _fit(worker: Worker, size: Size, *, wrap_up: bool) -> Allowance:
    wanted = usual_cap(worker)
    keep = worker.run.limits.wrap_up and not wrap_up
    # Some servers refuse a request whose input and cap together pass the window.
    free = FULL_SHARE * worker.window - size.estimate
    if min(_room(worker, size.bound, keep)) >= (cap := min(wanted, free)) and cap >= min(wanted, worker.window / 5):
        return Allowance(size.estimate, int(cap), None)
    input_tokens = await count_input(worker, wrap_up=wrap_up) or size.estimate
    wanted = int(min(wanted, max(FULL_SHARE * worker.window - input_tokens, LEAST_OUTPUT)))
    by_tokens, by_cost = _room(worker, input_tokens, keep)
    cap = int(max(min(by_tokens, by_cost, wanted), 0))
    if cap == wanted:
        return Allowance(input_tokens, cap, None)
    return Allowance(
        input_tokens, cap if cap >= LEAST_OUTPUT else 0, Reason.COST if by_cost < by_tokens else Reason.TOKENS
    )


def _room(worker: Worker, input_tokens: int, keep_wrap_up: bool) -> tuple[float, float]:
    left, pricing = worker.left, worker.route.pricing
    input_tokens += NOTES_ROOM if keep_wrap_up else 0
    price = pricing(input_tokens) if pricing and left.cost != UNLIMITED else None
    return output_room(left, input_tokens, price, keep_wrap_up=keep_wrap_up)


def input_size(worker: Worker) -> Size:
    setup, conversation, anchor = worker.setup, worker.conversation, worker.conversation.anchor
    if anchor and anchor.origin == worker.route.model.origin and conversation.prefix == setup.prefix_digest:
        return size_of_turns(conversation.turns[anchor.turns :], Size(anchor.tokens + FRAME, anchor.tokens))
    return size_of_turns(conversation.turns, setup.prefix_size)
