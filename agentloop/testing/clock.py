"""A clock that a test can move on."""

import time
from datetime import timedelta


class Clock:
    """Pass it as `Agent(clock=)`. It runs as the real one does, and is ahead by all that it has skipped."""

    def __init__(self) -> None:
        self._skipped = 0.0

    def skip(self, **span: float) -> None:
        """Takes the keywords of `timedelta`, such as `hours=25`."""
        self._skipped += timedelta(**span).total_seconds()

    def time(self) -> float:
        return time.time() + self._skipped

    def monotonic(self) -> float:
        return time.monotonic() + self._skipped
