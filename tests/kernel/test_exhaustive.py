"""The kernel keeps its promises in every world within a bound, and the search notices when it does not."""

import inspect
import os
import textwrap

import pytest

from agentloop.core import approvals, decisions, machine, plan, repeats, requests, results, stops
from tests.kernel.search import Broken, explore, replies

# The most calls in a reply, and how many disturbances there may be. CI's are cut into parts that run side by side.
BOUNDS = [(3, 0, 0, 1), (1, 1, 0, 1)]
if os.environ.get("CI"):
    BOUNDS = [(calls, disturbances, part, 8) for calls, disturbances in ((3, 1), (1, 2)) for part in range(8)]


@pytest.mark.parametrize(("calls", "disturbances", "part", "parts"), BOUNDS)
def test_every_promise_holds_in_every_state(calls, disturbances, part, parts):
    states = explore(replies(calls)[part::parts], disturbances)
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
        "e.Commit([j.Intended(",
        "list([j.Intended(",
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
        "results.skip_spoiled(run, rules) or ",
        "",
        "broken pay",
        0,
        "failure",
    ),
    "a request outlives a halt": (plan.generating, "if halting else e.Send", "if False else e.Send", "look", 1, "halt"),
    "a cancel buries a write": (plan.halt, "if run.unsettled:", "if False:", "pay", 2, "doubled|forgotten|dropped"),
    "a step too many": (requests._reserve, "run.limits.steps - run.usage.steps", "1", "pay wire", 0, "step"),
    "the cap is not lowered": (requests._fit, "min(room(size.bound)) >= cap", "cap", "look", 1, "overspend"),
    "an absent write gets a new key": (repeats.idempotency_key, '("reconcile", "settle")', "()", "pay", 1, "new key"),
    "a new message lifts the guard": (repeats.repeat_of, "run.state is State.DONE", "True", "pay", 2, "doubled"),
    "a repeat needs no approval": (approvals.unasked, "if repeat and not needed", "if False", "pay wire", 0, "doubled"),
    "a deploy keeps an approval": (
        approvals._covers,
        "not rules.is_outdated(approval)",
        "True",
        "book refund",
        1,
        "Outdated",
    ),
    "a started write looks pending": (stops.stop, "*unknown, ", "", "pay", 1, "not started"),
    "a cancel leaves calls open": (results.call_off, "*skipped, ", "", "book", 1, "forgotten"),
    "a cancel is forgotten": (decisions.reopen, "if run.is_cancelled:", "if False:", "pay", 2, "cancel had returned"),
    "a late answer tells nobody": (decisions.accept_late, "if contradicts:", "if False:", "pay", 1, "in silence"),
    "a handoff can't be resumed": (decisions.reopen, "if run.unsettled or", "if True or", "transfer", 0, "did nothing"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(monkeypatch, fault):
    function, old, new, calls, disturbances, promise = FAULTS[fault]
    plant(monkeypatch, function, old, new)
    with pytest.raises(Broken, match=promise):
        explore([tuple(calls.split())], disturbances)


@pytest.mark.parametrize("verdict", [True, False])
@pytest.mark.parametrize("guard", sorted({guard.__name__ for row in machine.TABLE for guard in row.guards}))
def test_every_guard_is_needed(monkeypatch, guard, verdict):
    stuck = (lambda *_: True) if verdict else (lambda *_: False)
    monkeypatch.setattr(getattr(machine, guard), "__code__", stuck.__code__)
    with pytest.raises(Broken):
        explore([("pay",), ("book",), ("transfer",)], 1)
        explore([("transfer",)], 2)


def test_a_failure_prints_the_shortest_way_to_it(monkeypatch):
    plant(monkeypatch, *FAULTS["no intent is stored"][:3])
    with pytest.raises(Broken) as broken:
        explore(replies(1), 1)
    steps = [line.partition(". ")[2] for line in str(broken.value).splitlines()[1:]]
    assert steps == ["a message", "commit", "Send calls pay", "commit", "Validate pay", "CheckWrite", "RunWrite pay"]
