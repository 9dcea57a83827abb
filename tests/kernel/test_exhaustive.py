"""The kernel keeps its promises in every world within a bound, and the search notices when it does not."""

import inspect
import os
import textwrap

import pytest

from agentloop.core import (
    approvals,
    arrivals,
    claims,
    decisions,
    machine,
    plan,
    repeats,
    requests,
    results,
    stops,
    views,
)
from tests.kernel.search import Broken, explore, replies

AT_ONCE = [names for names in replies(3) if not {"track", "ask", "send", "transfer"} & set(names)]
# The model's first replies, how many disturbances there may be, and into how many parts that run side by side.
BOUNDS = {"two calls, undisturbed": (replies(2), 0, 1), "one call, disturbed once": (replies(1), 1, 2)}
BOUNDS |= {"allowances, disturbed once": ([("give",)], 1, 1), "two approvers, disturbed once": ([("loan",)], 1, 1)}
if os.environ.get("CI"):
    BOUNDS = {
        "allowances, disturbed twice": ([("give",)], 2, 1),
        "two approvers, disturbed twice": ([("loan",)], 2, 1),
        "allowances and two approvers, disturbed once": ([("give", "give"), ("give", "loan")], 1, 1),
        "three calls, undisturbed": (replies(3), 0, 2),
        "three calls that neither wait nor transfer, disturbed once": (AT_ONCE, 1, 12),
        "two calls, disturbed once": (replies(2), 1, 4),
        "one call, disturbed twice": (replies(1), 2, 6),
        "a transfer and a write that waits, disturbed twice": ([("transfer", "send")], 2, 1),
    }


@pytest.mark.parametrize(("bound", "part"), [(name, part) for name in BOUNDS for part in range(BOUNDS[name][2])])
def test_every_promise_holds_in_every_state(bound, part):
    first_replies, disturbances, parts = BOUNDS[bound]
    states = explore(first_replies[part::parts], disturbances)
    print(f"{states:,} states")
    assert states > 1000


def plant(monkeypatch, function, old, new):
    """Changes the function itself, so that every module that has imported it runs the fault."""
    source, scope = textwrap.dedent(inspect.getsource(function)), {}
    assert source.count(old) == 1, f"{function.__name__} has changed, so this fault must be planted anew."
    exec(source.replace(old, new), function.__globals__, scope)
    monkeypatch.setattr(function, "__code__", scope[function.__name__].__code__)


FAULTS = {
    "no intent is stored": (
        plan.start_write,
        "e.Commit([intended])",
        "[intended]",
        "pay",
        0,
        "before its intent",
    ),
    "a cancel is overlooked": (plan.start_write, "Signal.CANCELLED", "Signal.PAUSED", "pay", 1, "after a cancel"),
    "any write is tried again": (plan.may_retry, "return is_fresh and", "return True or", "pay", 1, "ran twice"),
    "a key is trusted for ever": (plan.may_retry, "< KEY_SECONDS", "< 1e9", "wire", 2, "too long"),
    "a repeat runs": (plan.validating, "if rules.tools[call.name].repeatable", "if True", "pay", 0, "doubled"),
    "nobody is asked": (plan.validating, "approvals.unasked(write, repeat, rules)", "False", "book", 0, "not approved"),
    "a write starts late": (plan.validating, "run.is_in_last_tenth(facts.seconds)", "False", "pay", 1, "Too late"),
    "a failure stops nothing": (
        plan.validating,
        "results.skip_spoiled(run, rules) or approvals",
        "approvals",
        "broken pay",
        0,
        "failure",
    ),
    "a request outlives a halt": (plan.generating, "if halting else e.Send", "if False else e.Send", "look", 1, "halt"),
    "a cancel buries a write": (plan.halt, "if run.unsettled:", "if False:", "pay", 2, "doubled|forgotten|dropped"),
    "a step too many": (requests._reserve, "run.limits.steps - run.usage.steps", "1", "pay wire", 0, "step"),
    "the cap is not lowered": (requests._fit, "min(room(size.bound)) >= cap", "cap", "look", 1, "overspend"),
    "an absent write gets a new key": (repeats.idempotency_key, '("reconcile", "settle")', "()", "pay", 1, "new key"),
    "a new message lifts the guard": (
        repeats._is_guarded,
        "run.state is State.DONE for run in since",
        "run.is_over for run in since",
        "pay",
        2,
        "doubled",
    ),
    "a repeat needs no approval": (
        approvals.unasked,
        "if repeat and not write.approvers",
        "if False",
        "pay wire",
        0,
        "doubled",
    ),
    "a deploy keeps an approval": (
        approvals._covers,
        "rules.is_outdated(approval)",
        "False",
        "book refund",
        1,
        "Outdated",
    ),
    "a started write looks pending": (stops.stop, "*unknown, ", "", "pay", 1, "not started"),
    "a cancel leaves calls open": (results.call_off, "*skipped, ", "", "book", 1, "forgotten"),
    "a cancel is forgotten": (decisions.reopen, "if run.is_cancelled:", "if False:", "pay", 2, "cancel had returned"),
    "a late answer tells nobody": (arrivals._correct, "if contradicts:", "if False:", "pay", 1, "in silence"),
    "a handoff can't be resumed": (decisions.reopen, "if run.unsettled or", "if True or", "escalate", 0, "did nothing"),
    "an open write starts again": (repeats.repeat_of, "each.status is Status.WAITING", "False", "send", 1, "is open"),
    "an event's run forgets": (
        repeats._is_guarded,
        "run.looks_back for run in unanswered",
        "()",
        "pay",
        1,
        "doubled",
    ),
    "a wait never expires": (views.work_due, "if call.wait]", "if False]", "send", 0, "never come due"),
    "an expiry tells nobody": (
        decisions.keep_time,
        "if any(call.intents",
        "if any(False",
        "send",
        1,
        "forgotten|unknown",
    ),
    "an event is left lying": (views.work_due, "if conversation.unseen_events and", "if False and", "look", 1, "lost"),
    "a completion counts twice": (arrivals.complete, "if call.completion:", "if False:", "send", 0, "counted twice"),
    "a write is not reserved": (
        plan.start_write,
        "not tries and call.name in rules.allowances",
        "False",
        "give",
        1,
        "not reserved",
    ),
    "a grown excess runs": (
        claims.to_write,
        "EXACT.add(each.most, beyond)",
        "each.most + 9 * beyond",
        "give",
        1,
        "excess",
    ),
    "a request is not held back": (claims.to_spend, "whole <= granted", "True", "give", 0, "pass the allowance"),
    "one person is enough": (decisions.decide, "< approval.asked.count", "< 0", "loan", 0, "end|Too few"),
    "an edit needs no second person": (approvals.unasked, " and not each.is_short", "", "loan", 1, "Too few"),
    "a transfer is lost": (plan.transferring, "if conversation.run.transfer", "if False", "transfer", 0, "wrong agent"),
    "a transfer outlives its run": (results.unfinished, " or call is transfer", "", "transfer book", 1, "wrong agent"),
}


@pytest.mark.parametrize(
    "fault", [pytest.param(name, marks=[pytest.mark.slow] * (row[4] > 1)) for name, row in FAULTS.items()]
)
def test_a_planted_fault_is_caught(monkeypatch, fault):
    function, old, new, calls, disturbances, promise = FAULTS[fault]
    plant(monkeypatch, function, old, new)
    with pytest.raises(Broken, match=promise):
        explore([tuple(calls.split())], disturbances)


@pytest.mark.slow
@pytest.mark.parametrize("verdict", [True, False])
@pytest.mark.parametrize("guard", sorted({guard.__name__ for row in machine.TABLE for guard in row.guards}))
def test_every_guard_is_needed(monkeypatch, guard, verdict):
    stuck = (lambda *_: True) if verdict else (lambda *_: False)
    monkeypatch.setattr(getattr(machine, guard), "__code__", stuck.__code__)
    with pytest.raises(Broken):
        explore([("pay",), ("book",), ("escalate",), ("send",), ("transfer",)], 1)
        explore([("escalate",)], 2)


def test_a_failure_prints_the_shortest_way_to_it(monkeypatch):
    plant(monkeypatch, *FAULTS["no intent is stored"][:3])
    with pytest.raises(Broken) as broken:
        explore(replies(1), 1)
    steps = [line.partition(". ")[2] for line in str(broken.value).splitlines()[1:]]
    assert steps == ["a message", "commit", "Send calls pay", "commit", "Validate pay", "CheckWrite", "RunWrite pay"]
