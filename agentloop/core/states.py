"""The names of the states and moves. `machine` has the table."""

from enum import StrEnum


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


RESTING = frozenset((State.AWAITING_APPROVAL, State.HANDED_OFF, State.DONE, State.FAILED))
