"""The one layer that retries a model request. The SDKs' own retries are off."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential, wait_random

from agentloop.core.model import Fault, ModelFailure

T = TypeVar("T")
ATTEMPTS = 4
BACKOFF = wait_exponential(multiplier=0.25, max=8) + wait_random(0, 0.25)


async def retry(
    attempt: Callable[[], Awaitable[T]],
    failure: ModelFailure,
    *,
    seconds_left: Callable[[], float],
    sleep: Callable[[float], Awaitable[None]],
) -> T:
    """Carry on after a first attempt that ended in `failure`. Most requests never need this set up."""
    failures = [failure]

    def is_worth_retrying(error: BaseException) -> bool:
        if not isinstance(error, ModelFailure) or (error.retry_after or 0) >= seconds_left():
            return False
        if error.fault is Fault.STALE_REASONING:  # the reasoning has been dropped, which helps once or never
            return sum(each.fault is Fault.STALE_REASONING for each in failures) == 1
        return error.fault in (Fault.TRANSIENT, Fault.OVERFLOW)  # each overflow narrows the next request

    def wait(state: RetryCallState) -> float:
        return max(BACKOFF(state), failures[-1].retry_after or 0) if failures[-1].fault is Fault.TRANSIENT else 0

    retrying = AsyncRetrying(
        retry=retry_if_exception(is_worth_retrying),
        stop=lambda state: state.attempt_number >= ATTEMPTS,
        wait=wait,
        sleep=sleep,
        reraise=True,
    )
    async for turn in retrying:
        with turn:
            if turn.retry_state.attempt_number == 1:
                raise failure
            try:
                return await attempt()
            except ModelFailure as error:
                failures.append(error)
                raise
    raise AssertionError("tenacity returns or raises")
