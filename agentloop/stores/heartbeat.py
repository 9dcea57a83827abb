"""Keeps a store's leases alive from a thread, so that a blocked event loop does not lose them."""

import contextlib
import threading
import time
from collections.abc import Callable

from agentloop.core.errors import StoreError
from agentloop.stores.base import Lease

BATCH = 500


class Heartbeat:
    def __init__(self, renew: Callable[[list[Lease]], None], every: float) -> None:
        self._renew, self._every = renew, every
        self._leases: set[Lease] = set()
        self._lock = threading.Lock()
        self._beating = False

    def add(self, lease: Lease) -> None:
        with self._lock:
            self._leases.add(lease)
            if not self._beating:
                threading.Thread(target=self._beat, name="agentloop-leases", daemon=True).start()
                self._beating = True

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
                # If the store stays down the leases lapse, and their workers learn it at their next commit.
                with contextlib.suppress(StoreError):
                    self._renew(leases[start : start + BATCH])
