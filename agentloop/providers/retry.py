"""How long to wait before another attempt at a model. The SDKs' own retries are off."""

from tenacity import RetryCallState, Retrying, wait_exponential, wait_random

BACKOFF = wait_exponential(multiplier=0.25, max=8) + wait_random(0, 0.25)


def backoff(attempts: int) -> float:
    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = attempts
    return BACKOFF(state)
