"""When a lease in a SQL store has lapsed.

`lease_until` is on the database's wall clock, which can be stepped either way. So that clock only makes a lease
suspect. It passes to another worker once that worker has also seen it go unrenewed, by its own monotonic clock.
"""

import time
from functools import lru_cache

# A row's token is its holder's 24 characters, a slash and the length of the lease. Older rows give no length.
_SECONDS = "COALESCE(CAST(NULLIF(SUBSTR(token, 26), '') AS DOUBLE PRECISION), 60)"
# An end that is further off than the lease is long means that the clock has gone back.
LIVE = f"lease_until - NOW() BETWEEN 0 AND {_SECONDS} + 1"
WATCH_SECONDS = 3


def row_token(token: str, lease_seconds: float) -> str:
    return f"{token}/{float(lease_seconds)}"


def has_lapsed(token: str, until: float) -> bool:
    """For a lease that is not `LIVE`. The first call starts the watch, which is long enough for several renewals."""
    seconds = float(token.partition("/")[2] or "inf")
    return time.monotonic() - _first_seen(token, until) >= min(seconds / 2, WATCH_SECONDS)


@lru_cache(maxsize=10_000)
def _first_seen(token: str, until: float) -> float:
    return time.monotonic()
