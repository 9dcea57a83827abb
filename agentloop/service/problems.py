"""Errors as HTTP gives them: a status, a code for programs, and words that show nothing of the inside."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus

from starlette.exceptions import HTTPException

from agentloop.core import errors
from agentloop.observers.log import log_error
from agentloop.toolkit.context import NeedsInfo, ToolError

LOOK_AGAIN = "Look at the conversation again to see where it stands."
AGAIN = "Try again shortly."
KEY_REUSED = (
    "This message was sent before with other content, or before its conversation was deleted, so nothing was run. "
    "Send it as a new message."
)

# The first row that fits applies.
KNOWN: list[tuple[type[Exception], int, str, str]] = [
    (errors.MessageConflict, 409, "key_reused", KEY_REUSED),
    (errors.BudgetExhausted, 409, "budget_exhausted", "Grant at least that much."),
    (errors.ApprovalClosed, 409, "approval_closed", "The approval is no longer open."),
    (errors.UnsettledWrite, 409, "unsettled_write", "Settle that call first or, if it waits, have it completed."),
    (errors.WrongState, 409, "wrong_state", LOOK_AGAIN),
    (errors.ConversationNotFound, 404, "not_found", "There is no such conversation."),
    (errors.ConversationBusy, 503, "busy", f"The conversation is busy. {AGAIN}"),
    (errors.InvalidInput, 422, "refused", "The request was refused, and nothing was recorded."),
    (ToolError, 422, "refused", "The message was refused, and was not stored."),
    (NeedsInfo, 422, "refused", "The message was refused, and was not stored."),
]


class Problem(Exception):
    def __init__(self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.body = status, {"error": code, "message": message}
        self.headers = {**({"retry-after": "1"} if status in (429, 503) else {}), **(headers or {})}


def restarting() -> Problem:
    return Problem(503, "restarting", f"The service is restarting, and will carry on what it had begun. {AGAIN}")


def was_stored(error: BaseException) -> bool:
    """Whether `complete` or `wake` failed only afterwards, in carrying the run on."""
    return any("has been stored" in note for note in getattr(error, "__notes__", ()))


@contextmanager
def explaining() -> Iterator[None]:
    """Why a result or an event is refused concerns only what its sender sent, so the sender is told."""
    try:
        yield
    except (errors.InvalidInput, errors.WrongState) as error:
        if was_stored(error):
            raise
        if isinstance(error, errors.MessageConflict):
            raise Problem(409, "key_reused", "This event_id was used for other text. Use a new one.") from None
        status, code = (409, "wrong_state") if isinstance(error, errors.WrongState) else (422, "refused")
        raise Problem(status, code, str(error)) from None


def problem_of(error: BaseException, *, for_staff: bool = False) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, HTTPException):  # from the router, or from `authenticate`
        code = next((status.name.lower() for status in HTTPStatus if status == error.status_code), "refused")
        return Problem(error.status_code, code, str(error.detail), error.headers)
    for kind, status, code, words in KNOWN:
        if isinstance(error, kind):
            return Problem(status, code, _with_cause(error, status, words) if for_staff else words)
    log_error("request_failed", error)
    return Problem(503, "unavailable", f"The service can't do this now. {AGAIN}")


def _with_cause(error: BaseException, status: int, words: str) -> str:
    """A conflict's first sentence says what is wrong. The rest of it is advice for Python callers."""
    if status == 409 and not isinstance(error, errors.MessageConflict):
        return f"{str(error).partition('. ')[0].rstrip('.')}. {words}"
    return str(error) if status == 422 else words
