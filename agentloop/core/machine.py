"""The loop as one table.

A run is always in exactly one state, and only a row of `TABLE` moves it. Each move is a journal entry, so
replaying a journal fires the same rows in the same order, and a journal that breaks the table does not load.

A run *works* in five states: the model replies, its calls are noted, checked, run, and answered. It *rests* in
four, where it waits for a person or is over. `budget_exceeded` lies between: the run is only passing through.

The journal is never committed in `tool_requested`, `returning_results` or `budget_exceeded`. So whoever picks up
a run, after a crash or on a new message, finds it at rest or in one of the three `INTERRUPTIBLE` states.
"""

from enum import StrEnum
from typing import Any, Protocol

import transitions


class State(StrEnum):
    GENERATING = "generating"
    TOOL_REQUESTED = "tool_requested"
    VALIDATING = "validating"
    EXECUTING = "executing"
    RETURNING_RESULTS = "returning_results"
    AWAITING_APPROVAL = "awaiting_approval"
    BUDGET_EXCEEDED = "budget_exceeded"
    HANDED_OFF = "handed_off"
    DONE = "done"
    FAILED = "failed"


class Move(StrEnum):
    REQUEST_TOOLS = "request_tools"
    REGENERATE = "regenerate"
    ANSWER = "answer"
    VALIDATE = "validate"
    EXECUTE = "execute"
    ASK_APPROVAL = "ask_approval"
    RETURN_RESULTS = "return_results"
    GENERATE = "generate"
    EXCEED = "exceed"
    HAND_OFF = "hand_off"
    RESUME = "resume"
    RESUME_CALLS = "resume_calls"
    RESOLVE = "resolve"
    FAIL = "fail"


S = State
INTERRUPTIBLE = (S.GENERATING, S.VALIDATING, S.EXECUTING)
RESTING = (S.AWAITING_APPROVAL, S.HANDED_OFF, S.DONE, S.FAILED)

# move: (the states that it leaves, the state that it enters)
TABLE: dict[Move, tuple[tuple[State, ...], State]] = {
    Move.REQUEST_TOOLS: ((S.GENERATING,), S.TOOL_REQUESTED),
    Move.REGENERATE: ((S.GENERATING,), S.GENERATING),
    Move.ANSWER: ((S.GENERATING,), S.DONE),
    Move.VALIDATE: ((S.TOOL_REQUESTED, S.EXECUTING, S.AWAITING_APPROVAL), S.VALIDATING),
    Move.EXECUTE: ((S.VALIDATING,), S.EXECUTING),
    Move.ASK_APPROVAL: ((S.VALIDATING,), S.AWAITING_APPROVAL),
    Move.RETURN_RESULTS: ((S.VALIDATING, S.EXECUTING), S.RETURNING_RESULTS),
    Move.GENERATE: ((S.RETURNING_RESULTS,), S.GENERATING),
    Move.EXCEED: (INTERRUPTIBLE, S.BUDGET_EXCEEDED),
    # Even a finished run is handed off when a write's late result contradicts the record.
    Move.HAND_OFF: (
        (S.BUDGET_EXCEEDED, *INTERRUPTIBLE, S.RETURNING_RESULTS, S.AWAITING_APPROVAL, S.DONE, S.FAILED),
        S.HANDED_OFF,
    ),
    Move.RESUME: ((S.HANDED_OFF, S.FAILED), S.GENERATING),
    Move.RESUME_CALLS: ((S.HANDED_OFF,), S.VALIDATING),
    Move.RESOLVE: ((S.HANDED_OFF,), S.DONE),
    Move.FAIL: ((*INTERRUPTIBLE, S.RETURNING_RESULTS, S.AWAITING_APPROVAL, S.HANDED_OFF), S.FAILED),
}


_STATES: dict[object, State] = {state.value: state for state in State}


class _Row(transitions.Transition):
    """No row has conditions or callbacks, so there is nothing to look up, or to log, but the next state."""

    def execute(self, event_data: transitions.EventData) -> bool:
        event_data.model.state = _STATES[self.dest]  # type: ignore[attr-defined]
        return True


class _Machine(transitions.Machine):
    transition_cls = _Row

    def get_model_state(self, model: Any) -> transitions.State:
        return self.states[model.state]


# Runs are not registered with the machine, so one serves the whole process and holds no state.
_machine = _Machine(
    model=None,
    states=[state.value for state in State],
    initial=State.GENERATING.value,
    transitions=[
        {"trigger": move, "source": list(map(str, sources)), "dest": str(target)}
        for move, (sources, target) in TABLE.items()
    ],
    auto_transitions=False,
)


class HasState(Protocol):
    state: State


def fire(run: HasState, move: Move) -> None:
    """Change the run's state. Raises `transitions.MachineError` if the table has no such row."""
    _machine.events[move].trigger(run)


def edges() -> list[tuple[State, Move, State]]:
    return [(source, move, target) for move, (sources, target) in TABLE.items() for source in sources]


def diagram(*, brief: bool = False) -> str:
    """The table as a Mermaid state diagram. A brief one draws each way of stopping from one state only."""
    stops = (Move.EXCEED, Move.HAND_OFF, Move.FAIL) if brief else ()
    rows = [
        f"    {source} --> {target}: {move}"
        for source, move, target in edges()
        if move not in stops or source is TABLE[move][0][0]
    ]
    return "\n".join(["stateDiagram-v2", f"    [*] --> {State.GENERATING}", *rows])
