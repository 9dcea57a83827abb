"""The names of a run's states, moves and reasons to stop, and of a call's statuses. `machine` has the table."""

from enum import StrEnum


class State(StrEnum):
    GENERATING = "generating"
    TOOL_REQUESTED = "tool_requested"
    VALIDATING = "validating"
    EXECUTING = "executing"
    TRANSFERRING = "transferring"
    RETURNING_RESULTS = "returning_results"
    AWAITING_APPROVAL = "awaiting_approval"
    WAITING = "waiting"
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
    WAIT = "wait"
    TRANSFER = "transfer"
    RETURN_RESULTS = "return_results"
    GENERATE = "generate"
    EXCEED = "exceed"
    HAND_OFF = "hand_off"
    RESUME = "resume"
    RESUME_CALLS = "resume_calls"
    RESOLVE = "resolve"
    FAIL = "fail"


class Status(StrEnum):
    """Of a call."""

    OK = "ok"
    ERROR = "error"
    NEEDS_INFO = "needs_info"
    REPEATED = "repeated"
    SKIPPED = "skipped"
    DENIED = "denied"
    PENDING = "pending"
    WAITING = "waiting"
    UNKNOWN = "unknown"


class Reason(StrEnum):
    """Why a run was handed off, or failed."""

    STEPS = "steps"
    TIME = "time"
    TOKENS = "tokens"
    COST = "cost"
    ALLOWANCE = "allowance"
    LOOP = "loop"
    UNKNOWN_WRITE = "unknown_write"
    APPROVAL_EXPIRED = "approval_expired"
    REQUESTED = "requested"
    REFUSAL = "refusal"
    TRUNCATED = "truncated"
    INVALID_OUTPUT = "invalid_output"
    MODEL_ERROR = "model_error"
    CANCELLED = "cancelled"
    SUPERSEDED = "superseded"


RESTING = frozenset((State.AWAITING_APPROVAL, State.WAITING, State.HANDED_OFF, State.DONE, State.FAILED))
