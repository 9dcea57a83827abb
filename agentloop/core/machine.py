"""The loop as one table.

A run is always in exactly one state, and only a row of `TABLE` moves it. Nothing else names a move. The rest of the
kernel records what has happened: a reply, a result, an answer, a reason to stop. When that leaves nothing to do in the
present state, `choose` gives the first row that leaves it and whose guards all hold.

Each move is a journal entry. Replay checks it against the table and asks no guard, so a deploy can't change the past.

A run *works* in five states: the model replies, its calls are noted, checked, run, and answered. It *rests* in
five, where it waits for a person or the outside world, or is over. It passes through `transferring` on its way to
another agent, and through `budget_exceeded` on its way to a person.

The journal is committed only at rest and in the three `INTERRUPTIBLE` states. So that is where whoever picks up a
run finds it, after a crash or on a new message.
"""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

from agentloop.core.effects import Checked, Facts
from agentloop.core.journal import Answered, Moved, Resumed, Status, Stopped
from agentloop.core.rules import CALLED_OFF, FAILURES, SPENT, Rules
from agentloop.core.run import Run
from agentloop.core.states import Move, State

Guard = Callable[[Run, Rules, Facts], bool]


def has_stopped(run: Run, rules: Rules, facts: Facts) -> bool:
    return isinstance(run.cause, Stopped)


def is_over_budget(run: Run, rules: Rules, facts: Facts) -> bool:
    return isinstance(run.cause, Stopped) and run.cause.reason in SPENT


def is_called_off(run: Run, rules: Rules, facts: Facts) -> bool:
    return isinstance(run.cause, Stopped) and run.cause.reason in CALLED_OFF


def needs_person(run: Run, rules: Rules, facts: Facts) -> bool:
    """Every stop does, but for one that was asked for, and a model's failure that the user will see and can retry."""
    if not isinstance(run.cause, Stopped) or run.cause.reason in CALLED_OFF:
        return False
    if run.cause.reason not in FAILURES or run.cause.reason in rules.hand_off_on:
        return True
    return rules.staffed and (run.has_written or run.is_unwatched)


def has_answer(run: Run, rules: Rules, facts: Facts) -> bool:
    return isinstance(run.cause, Answered)


def is_resumed(run: Run, rules: Rules, facts: Facts) -> bool:
    return isinstance(run.cause, Resumed)


def has_calls(run: Run, rules: Rules, facts: Facts) -> bool:
    return bool(run.batch)


def all_have_results(run: Run, rules: Rules, facts: Facts) -> bool:
    return not run.pending


def has_waits(run: Run, rules: Rules, facts: Facts) -> bool:
    return bool(run.waits)


def waits_no_longer(run: Run, rules: Rules, facts: Facts) -> bool:
    return not run.waits


def has_transfer(run: Run, rules: Rules, facts: Facts) -> bool:
    return run.transfer is not None


def is_cleared(run: Run, rules: Rules, facts: Facts) -> bool:
    """The next calls have just passed their checks, and nobody has yet to approve them."""
    checked = facts.finding.calls if isinstance(facts.finding, Checked) else ()
    return bool(checked) and checked[0].call.status is Status.PENDING and not checked[0].call.awaits_approval


def can_go_on(run: Run, rules: Rules, facts: Facts) -> bool:
    """The next call waits no longer, or an approval has lapsed."""
    has_lapsed = any(each.has_expired(facts.now) or rules.is_outdated(each) for each in run.open_approvals)
    return has_lapsed or not run.pending or not run.pending[0].awaits_approval


class Row(NamedTuple):
    sources: tuple[State, ...]
    guards: tuple[Guard, ...]
    move: Move
    target: State


S, M = State, Move
INTERRUPTIBLE = (S.GENERATING, S.VALIDATING, S.EXECUTING)
OPEN = (*INTERRUPTIBLE, S.TRANSFERRING, S.RETURNING_RESULTS, S.AWAITING_APPROVAL, S.WAITING)
AT_CALLS = (S.VALIDATING, S.EXECUTING)

# fmt: off
TABLE = (
    Row(INTERRUPTIBLE,             (is_over_budget,),        M.EXCEED,         S.BUDGET_EXCEEDED),
    Row((S.BUDGET_EXCEEDED,),      (),                       M.HAND_OFF,       S.HANDED_OFF),
    # Even a finished run is handed off when a write's late result contradicts the record.
    Row((*OPEN, S.DONE, S.FAILED), (needs_person,),          M.HAND_OFF,       S.HANDED_OFF),
    Row(OPEN,                      (has_stopped,),           M.FAIL,           S.FAILED),
    Row((S.GENERATING,),           (has_answer,),            M.ANSWER,         S.DONE),
    Row((S.GENERATING,),           (has_calls,),             M.REQUEST_TOOLS,  S.TOOL_REQUESTED),
    Row((S.GENERATING,),           (),                       M.REGENERATE,     S.GENERATING),
    Row((S.TOOL_REQUESTED,),       (),                       M.VALIDATE,       S.VALIDATING),
    Row(AT_CALLS,                  (has_waits,),             M.WAIT,           S.WAITING),
    Row(AT_CALLS,          (all_have_results, has_transfer), M.TRANSFER,       S.TRANSFERRING),
    Row(AT_CALLS,                  (all_have_results,),      M.RETURN_RESULTS, S.RETURNING_RESULTS),
    Row((S.VALIDATING,),           (is_cleared,),            M.EXECUTE,        S.EXECUTING),
    Row((S.VALIDATING,),           (),                       M.ASK_APPROVAL,   S.AWAITING_APPROVAL),
    Row((S.EXECUTING,),            (),                       M.VALIDATE,       S.VALIDATING),
    Row((S.TRANSFERRING,),         (),                       M.RETURN_RESULTS, S.RETURNING_RESULTS),
    Row((S.RETURNING_RESULTS,),    (),                       M.GENERATE,       S.GENERATING),
    Row((S.AWAITING_APPROVAL,),    (can_go_on,),             M.VALIDATE,       S.VALIDATING),
    Row((S.WAITING,),              (waits_no_longer,),       M.VALIDATE,       S.VALIDATING),
    Row((S.HANDED_OFF,),           (is_resumed, has_calls),  M.RESUME_CALLS,   S.VALIDATING),
    Row((S.HANDED_OFF, S.FAILED),  (is_resumed,),            M.RESUME,         S.GENERATING),
    Row((S.HANDED_OFF,),           (has_answer,),            M.RESOLVE,        S.DONE),
    Row((S.HANDED_OFF,),           (is_called_off,),         M.FAIL,           S.FAILED),
)
# fmt: on

TARGETS = {(source, row.move): row.target for row in TABLE for source in row.sources}
GUARDS = {
    state: tuple(dict.fromkeys(guard for row in TABLE if state in row.sources for guard in row.guards))
    for state in State
}


def choose(run: Run, rules: Rules, facts: Facts) -> Moved | None:
    """The run's next move, or None if it stays at rest."""
    move = _first_row(run.state, *[guard(run, rules, facts) for guard in GUARDS[run.state]])
    return Moved(move, facts.seconds) if move else None


@cache
def _first_row(state: State, *verdicts: bool) -> Move | None:
    """The choice depends on nothing but the guards' verdicts, so the machine is asked once for each combination."""
    from transitions import Machine

    model = SimpleNamespace(**{guard.__name__: held for guard, held in zip(GUARDS[state], verdicts, strict=True)})
    machine = Machine(model, states=State, initial=state, auto_transitions=False)
    for row in TABLE:
        machine.add_transition("step", list(row.sources), row.target, [guard.__name__ for guard in row.guards])
    return next(move for source, move, to in edges() if (source, to) == (state, model.state)) if model.step() else None


def edges() -> list[tuple[State, Move, State]]:
    return [(source, move, target) for (source, move), target in TARGETS.items()]


def diagram(*, brief: bool = False) -> str:
    """The table as a Mermaid state diagram. A brief one draws each way of stopping from one state only."""
    arrows = [
        f"    {source} --> {row.target}: {row.move} [{', '.join(guard.__name__ for guard in row.guards)}]"
        for row in TABLE
        for source in row.sources[: 1 if brief and row.move in (M.EXCEED, M.HAND_OFF, M.FAIL) else None]
    ]
    return "\n".join(["stateDiagram-v2", f"    [*] --> {S.GENERATING}", *(each.removesuffix(" []") for each in arrows)])
