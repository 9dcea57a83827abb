"""Before each attempt: which model to ask, whether to make room first, and what the budget can still pay for."""

import math
from dataclasses import replace

from agentloop.core import budget
from agentloop.core import effects as e
from agentloop.core import journal as j
from agentloop.core.allowances import Room
from agentloop.core.budget import LEAST_OUTPUT, UNLIMITED, Limits
from agentloop.core.conversation import Conversation
from agentloop.core.effects import Facts, Step
from agentloop.core.journal import Entry, Reason
from agentloop.core.ledger import NANOS
from agentloop.core.model import Choice, Fault, Prefix, Request
from agentloop.core.rules import MOST_CALLS, ModelTraits, Rules
from agentloop.core.run import Run
from agentloop.core.sizing import FRAME, Size, size_of_turns
from agentloop.core.stops import exceed, stop
from agentloop.core.transcript import Transcript
from agentloop.core.turns import Reply, Stop, Tokens

WRAP_UP = (
    "The budget is nearly spent, and a person will take over. Call no tool. "
    "Sum up briefly what was asked, what has been done and what remains."
)
ATTEMPTS = 4  # on each model
WINDOW_SHARE = 0.7  # past which to compact; the rest is for the reply, and for a step's results
FULL_SHARE = 0.95  # of the window
SMALLEST_GUESS = 8192  # at a window
STEPS_TO_CARRY = 4
NOTES_ROOM = 150  # tokens for the notes that a wrap-up or a resume adds


def prepare(conversation: Conversation, rules: Rules, facts: Facts) -> Step:
    run, transcript = conversation.run, conversation.transcript
    found = facts.finding if isinstance(facts.finding, e.Sized) else None
    if run.is_full and run.asked:  # the vendor says that the window is full, but not how large it is
        route = run.asked.route
        guess = max(input_size(transcript, rules, route).estimate, SMALLEST_GUESS)
        return [j.Narrowed(route, min(window(run, rules, route) / 2, guess))]
    if run.failures and found is None and run.asked:
        route, failures = run.asked.route, run.failures[run.asked.route]
        if _is_worth_retrying(failures, run.limits.seconds - facts.seconds):
            return e.Pause(route, failures[-1], len(failures))
        return e.GiveUp(route, failures[-1])
    chosen = _next_model(run, rules, facts) if found is None or found.model is None else found.model
    if chosen is None:
        return _give_up(conversation, rules, facts)
    size = input_size(transcript, rules, chosen)
    limit = min(window(run, rules, chosen) * WINDOW_SHARE, _affordable(run, rules.models[chosen]))
    # Until the vendor has counted a shorter history there is only an estimate, and that errs high. But what was
    # compacted for one model's window may not fit another's.
    is_compacted = transcript.is_compacted and (run.asked is None or run.asked.route == chosen)
    if size.estimate > limit and not is_compacted and not (found and found.is_compacted):
        return e.Compact(chosen, size.estimate, limit)
    return _reserve(conversation, rules, facts, chosen, size)


def window(run: Run, rules: Rules, route: int) -> float:
    return min(run.windows.get(route, math.inf), rules.models[route].window)


def usual_cap(run: Run, model: ModelTraits) -> int:
    cap = (model.max_tokens or budget.DEFAULT_OUTPUT) * (2 if run.cuts else 1)
    return min(cap, model.output_limit or cap)


def input_size(transcript: Transcript, rules: Rules, route: int) -> Size:
    anchor = transcript.anchor
    if anchor and anchor.origin == rules.models[route].origin and transcript.prefix == rules.prefix:
        return size_of_turns(transcript.turns[anchor.turns :], Size(anchor.tokens + FRAME, anchor.tokens))
    return size_of_turns(transcript.turns, rules.prefix_size)


def reserved(
    rules: Rules, route: int, tokens: int, cap: int, short_of: Reason | None = None, bound: int = 0
) -> j.Asked:
    """`bound` is the most input that it can have, where `tokens` is only an estimate."""
    model = rules.models[route]
    if_lost = model.pricing and budget.cost_of(Tokens(tokens, min(cap, LEAST_OUTPUT)), model.pricing(tokens))
    asked = j.Asked(model.name, rules.prefix, tokens, cap, False, if_lost, route, short_of)
    if rules.spending:
        most = bound or tokens
        asked.holds = (
            most + cap,
            math.ceil(budget.worst_cost(most, cap, model.pricing(most)) * NANOS) if model.pricing else 0,
        )
    return asked


def can_pay(conversation: Conversation, rules: Rules, room: Room) -> bool:
    """Whether the allowances leave enough for a step."""
    tokens, pricing = input_size(conversation.transcript, rules, 0).estimate + NOTES_ROOM, rules.models[0].pricing
    left, price = Limits(tokens=room.tokens, cost=room.cost), pricing(tokens) if pricing else None
    return min(budget.output_room(left, tokens, price, keep_wrap_up=False)) >= LEAST_OUTPUT


def request_for(conversation: Conversation, rules: Rules, prefix: Prefix, cap: int, *, wrap_up: bool) -> Request:
    run, transcript = conversation.run, conversation.transcript
    # A count comes before the journal learns of a deploy.
    stale = transcript.stale if transcript.prefix == rules.prefix else len(transcript.turns)
    choice = Choice("none") if wrap_up else run.choice
    request = Request(prefix, transcript.turns, cap, choice, rules.parallel_calls, stale)
    # The reply under repair may have lacked only its format. A model that has used no tool gets one more chance to.
    if run.faults >= (1 if run.calls else 2) and run.choice.mode != "required":
        reply = transcript.turns[-2]
        if isinstance(reply, Reply) and not reply.calls and "{" not in reply.text:
            request.expects = "answer"
    request.expects = "words" if wrap_up else request.expects
    return request


def replied(conversation: Conversation, reply: Reply, tokens: Tokens, cost: float | None, least: int = 0) -> j.Replied:
    if reply.stop is Stop.END and len(reply.calls) > MOST_CALLS:
        reply = replace(reply, stop=Stop.MALFORMED, detail=f"Make at most {MOST_CALLS} calls in one reply.")
    # A call that the server sent twice, with the same id, is one call.
    numbers: dict[object, int] = {}
    ids, unique = [], conversation.run.id[-10:]  # even if the conversation is deleted, and its id used again
    for position, call in enumerate(reply.calls if reply.stop is Stop.END else ()):
        key = (call.wire_id, call.name, call.arguments) if call.wire_id.strip() else position
        ids.append(f"call_{numbers.setdefault(key, len(conversation.calls) + len(numbers) + 1)}_{unique}")
    return j.Replied(reply, tokens, cost, tuple(ids), least)


def out_of_room(run: Run, rules: Rules, facts: Facts, asked: j.Asked, more_input: int = 0) -> list[Entry]:
    assert asked.short_of
    needs = limit_needed(run, rules, facts, replace(asked, input=asked.input + more_input), LEAST_OUTPUT)
    return exceed(run, facts, asked.short_of, needs, "leaves no room for another step")


def limit_needed(run: Run, rules: Rules, facts: Facts, asked: j.Asked, output: int) -> float:
    """The limit at which the run could take one more step of that size."""
    pricing = rules.models[asked.route].pricing
    needed = budget.reservation(asked.input + NOTES_ROOM, output, keep_wrap_up=run.limits.wrap_up)
    if asked.short_of is Reason.COST and pricing:
        return (run.usage.cost or 0) + budget.worst_cost(*needed, pricing(asked.input))
    if asked.short_of is Reason.TIME:
        return facts.seconds / budget.WRITABLE_SHARE
    return run.usage.total_tokens + sum(needed) if asked.short_of is Reason.TOKENS else 0


def _is_worth_retrying(failures: list[j.Broke], seconds_left: float) -> bool:
    last = failures[-1]
    if len(failures) >= ATTEMPTS or (last.retry_after or 0) >= seconds_left:
        return False
    if last.fault is Fault.STALE_REASONING:  # the reasoning has been dropped, which helps once or never
        return sum(each.fault is Fault.STALE_REASONING for each in failures) == 1
    return last.fault in (Fault.TRANSIENT, Fault.OVERFLOW)  # each overflow narrows the next request


def _next_model(run: Run, rules: Rules, facts: Facts) -> int | None:
    """Those that are down, or have failed in this run, come last: they are still better than none."""
    if len(rules.models) == 1 and not run.failures:
        return 0
    if any(failures[-1].fault is Fault.BLOCKED for failures in run.failures.values()):
        return None  # another model is no way around a vendor's policy
    untried = [route for route in range(len(rules.models)) if route not in run.failures]
    return min(untried, key=lambda route: route in run.failed_routes or facts.is_down(route), default=None)


def _give_up(conversation: Conversation, rules: Rules, facts: Facts) -> list[Entry]:
    run = conversation.run
    if run.asked and run.asked.wrap_up:
        return out_of_room(run, rules, facts, run.asked)
    failures = [each[-1] for each in run.failures.values()]
    fault = failures[-1].fault
    why = failures[-1].error if fault is Fault.BLOCKED else " Then: ".join(each.error for each in failures)
    reason = Reason.REFUSAL if fault is Fault.BLOCKED else Reason.MODEL_ERROR
    # A file that the vendor can't take would fail every later request too.
    if fault in (Fault.PERMANENT, Fault.BLOCKED, Fault.OVERFLOW) and conversation.transcript.has_new_files:
        return [j.FilesDropped(), *stop(run, facts, reason, f"{why} The request's new files will not be sent again.")]
    return stop(run, facts, reason, why)


def _affordable(run: Run, model: ModelTraits) -> float:
    """At a run's start, the input that its budget could carry for some steps. One more share is for their replies."""
    if run.usage.steps:
        return math.inf
    each = budget.worst_cost(1, 0, model.pricing(0)) if model.pricing and run.limits.cost != UNLIMITED else 0
    return min(run.limits.tokens, run.limits.cost / each if each else math.inf) / (STEPS_TO_CARRY + 1)


def _reserve(conversation: Conversation, rules: Rules, facts: Facts, route: int, size: Size) -> Step:
    run, transcript = conversation.run, conversation.transcript
    steps_left = run.limits.steps - run.usage.steps
    if steps_left < 1:
        return out_of_room(run, rules, facts, reserved(rules, route, 0, 0, run.out_of or Reason.STEPS))
    if run.limits.wrap_up and not (run.out_of and transcript.ends_with(WRAP_UP)):
        is_late = run.is_in_last_tenth(facts.seconds)
        if out_of := run.out_of or (Reason.STEPS if steps_left == 1 else Reason.TIME if is_late else None):
            return [j.Said("wrap_up", WRAP_UP, limit=out_of)]
    asked = _fit(run, rules, facts, route, size, len(transcript.turns))
    if isinstance(asked, e.Count):
        return asked
    if run.out_of:
        asked = replace(asked, wrap_up=True, short_of=run.out_of)
    if asked.max_tokens and asked.holds:
        return e.ReserveRequest(asked, facts.finding if isinstance(facts.finding, e.Sized) else e.Sized(route))
    if asked.max_tokens:
        return e.Commit([asked])
    if run.limits.wrap_up and not run.out_of:
        return [j.Said("wrap_up", WRAP_UP, limit=asked.short_of)]
    return out_of_room(run, rules, facts, asked)


def _fit(run: Run, rules: Rules, facts: Facts, route: int, size: Size, turns: int) -> j.Asked | e.Count:
    """The request with the highest output cap that the budget allows. The cap is 0 if it can't pay for a step."""
    model, whole, own = rules.models[route], window(run, rules, route), run.limits.less(run.usage, facts.seconds)
    left = own.beside(facts.room.tokens, facts.room.cost)
    wanted, keeps_wrap_up = usual_cap(run, model), run.limits.wrap_up and not run.out_of

    def room(tokens: int) -> tuple[float, float]:
        tokens += NOTES_ROOM if keeps_wrap_up else 0
        price = model.pricing(tokens) if model.pricing and left.cost != UNLIMITED else None
        return budget.output_room(left, tokens, price, keep_wrap_up=keeps_wrap_up)

    # Some servers refuse a request whose input and cap together pass the window.
    cap = min(wanted, FULL_SHARE * whole - size.estimate)
    if min(room(size.bound)) >= cap >= min(wanted, whole / 5):
        return reserved(rules, route, size.estimate, int(cap), bound=size.bound)
    if not isinstance(facts.finding, e.Sized) or facts.finding.turns != turns:
        return e.Count(route, wrap_up=run.out_of is not None)
    tokens = facts.finding.tokens or size.estimate
    wanted = int(min(wanted, max(FULL_SHARE * whole - tokens, LEAST_OUTPUT)))
    by_tokens, by_cost = room(tokens)
    if (cap := int(max(min(by_tokens, by_cost, wanted), 0))) == wanted:
        return reserved(rules, route, tokens, cap)
    if by_cost < by_tokens:
        short_of = Reason.COST if left.cost == own.cost else Reason.ALLOWANCE
    else:
        short_of = Reason.TOKENS if left.tokens == own.tokens else Reason.ALLOWANCE
    return reserved(rules, route, tokens, cap if cap >= LEAST_OUTPUT else 0, short_of)
