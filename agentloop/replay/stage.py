"""The store and the clock of one conversation's replay."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any

from agentloop.agent import Config
from agentloop.core import ledger
from agentloop.core.allowances import SPENDING, Meter, Room
from agentloop.core.codec import decode, encode
from agentloop.core.conversation import Conversation
from agentloop.core.effects import Facts
from agentloop.core.journal import Entry
from agentloop.core.rules import Rules
from agentloop.core.views import Attention
from agentloop.stores import MemoryStore
from agentloop.stores.base import Key, Lease

_NONE = Decimal(0)


class Halt(Exception):
    """Ends the verb that is being played, as a crash would."""


class Stage(MemoryStore):
    """It shows each commit to `watch`. Once halted it takes no more, so the run can neither ask nor write again."""

    def __init__(self, key: Key, watch: Callable[[list[Entry]], None]) -> None:
        super().__init__()
        self.key, self._watch = key, watch
        self.now = 0.0  # as the recording has it
        self.is_halted = False
        self.is_still = False  # until the next commit, so that a sweep finds nothing expired
        self.full: dict[Meter, Decimal] = {}  # the allowances that other conversations had used up
        self.conversation = self._own = Conversation(key.conversation, key.agent)  # of whoever wrote last
        self._lease = Lease(key, lambda signal: None)

    def time(self) -> float:
        return 0.0 if self.is_still else self.now

    def monotonic(self) -> float:
        return time.monotonic()

    async def append(self, lease: Lease, commit: bytes, attention: Attention, **options: Any) -> None:
        posting = options["posting"]
        self.conversation, self.is_still = posting.conversation, False
        # A write races no other here, so only a request has to claim its room.
        options["posting"] = posting._replace(
            claims=[each for each in posting.claims if each.meter.measure in SPENDING]
        )
        if not self.is_halted:
            await super().append(lease, commit, attention, **options)
        self._watch(decode([commit]))  # also one that is lost, as its reply has been paid for
        if self.is_halted:
            raise Halt

    async def totals(self, agent: str, owner: str | None, meters: Sequence[Meter]) -> list[ledger.Total]:
        """Those of writes are summed here, since making the ledger's tables would take as long as a short replay."""
        if any(meter.measure in SPENDING for meter in meters):
            return await super().totals(agent, owner, meters)
        return [ledger.Total(max(self._written(meter), self.full.get(meter, _NONE)), _NONE) for meter in meters]

    def _written(self, meter: Meter) -> Decimal:
        writes = (call for call in self.conversation.writes if call.status in ledger.COUNTED)
        within = (call for call in writes if meter.start <= call.intents[0].at < meter.end)
        return sum((ledger.amount_of(meter.measure, call.name, call.in_full) or _NONE for call in within), _NONE)

    async def record(self, config: Config, decide: Callable[[Conversation, Rules, Facts], Iterable[Entry]]) -> None:
        """Add what the kernel decides, with nothing run. A verb would check a result that is redacted by now."""
        own, lease = self._own, self._lease
        self.conversation = own.replay(decode(await self.acquire(lease) or ()))
        # With no room in the allowances, a message ends no handoff that it did not end then.
        facts = Facts(self.now, own.run.seconds, config.new_id, room=Room(0, math.inf))
        posting, entries = ledger.Posting(own, [], []), []
        for entry in decide(own, config.of(own.agent).rules, facts):
            entry.at = self.now
            ledger.note(posting, entry)
            own.add(entry, self.now)
            entries.append(entry)
        await super().append(
            lease, encode(entries), config.attention(own), durable=False, release=True, posting=posting
        )
