"""Keeps a store's leases alive from a thread, so that a blocked event loop does not lose them."""

import contextlib
import threading
import time
from collections.abc import Callable

from agentloop.stores.base import Lease
from agentloop.stores.deadlines import no_thread

BATCH = 500


class Heartbeat:
    def __init__(self, renew: Callable[[list[Lease]], None], every: float) -> None:
        self._renew, self._every = renew, every
        self._leases: set[Lease] = set()
        self._lock = threading.Lock()
        self._beating = False

    def add(self, lease: Lease) -> None:
        with self._lock:
            if not self._beating:
                try:
                    threading.Thread(target=self._beat, name="agentloop-leases", daemon=True).start()
                except RuntimeError as error:
                    raise no_thread(error) from error
                self._beating = True
            self._leases.add(lease)

    def discard(self, lease: Lease) -> None:
        with self._lock:
            self._leases.discard(lease)

    def leases(self) -> list[Lease]:
        with self._lock:
            return list(self._leases)

    def _beat(self) -> None:
        while True:
            time.sleep(self._every)
            with self._lock:
                self._leases = {lease for lease in self._leases if not lease.loop.is_closed()}
                leases = list(self._leases)
                if not leases:
                    self._beating = False
                    return
            for start in range(0, len(leases), BATCH):
                # No error may end the thread. If they go on, the workers meet them at their next commit.
                with contextlib.suppress(Exception):
                    self._renew(leases[start : start + BATCH])
