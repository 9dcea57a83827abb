"""What the loop needs from a store: journals that only their lease holder can add to."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from secrets import token_hex
from typing import NamedTuple, Protocol, TypeAlias, TypeVar, runtime_checkable

from agentloop.core.effects import Signal as Signal
from agentloop.core.errors import ConversationBusy
from agentloop.core.ledger import Heading, Meter, Posting, Total
from agentloop.core.views import Attention
from agentloop.stores.dialects import Transaction
from agentloop.stores.figures import Field

T = TypeVar("T")
Report: TypeAlias = Callable[[int, int], Awaitable[None]]  # is told how many are done, and of how many


class Key(NamedTuple):
    agent: str
    conversation: str


class Place(NamedTuple):
    """In the inbox."""

    since: float
    conversation: str


@dataclass(slots=True, eq=False)
class Lease:
    """One worker's hold on one conversation. The store keeps `journal`, `length` and `safe_until` up to date."""

    key: Key
    signal: Callable[[Signal], None]  # safe to call from any thread
    journal: str = ""  # tells this journal from a deleted one with the same key
    length: int = 0  # in commits
    inherits_cancel: bool = False  # the worker before was told to cancel, but had died
    attention: Attention | None = None  # as last stored under this lease
    heading: Heading | None = None  # likewise
    safe_until: float = math.inf  # on the monotonic clock: after that it may have lapsed
    receive: Callable[[bytes], None] = lambda _: None  # a letter from `post`; safe to call from any thread
    token: str = field(default_factory=lambda: token_hex(12))
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)  # its worker's


class Stored(NamedTuple):
    commits: list[bytes]
    held: bool
    journal: str = ""


class Mark(NamedTuple):
    """Enough to tell that a conversation has changed."""

    journal: str
    length: int
    held: bool


NO_JOURNAL = Mark("", 0, False)


class LeaseLost(ConversationBusy):
    def __init__(self, key: Key) -> None:
        super().__init__(
            f"This worker lost its lease on conversation {key.conversation!r}, and another may have taken over. "
            "Call `resume` for the outcome."
        )


@runtime_checkable
class Store(Protocol):
    """Every method raises `StoreError` if the store is broken. One store may serve many event loops."""

    async def read(self, key: Key, start: int = 0) -> Stored:
        """The commits from that position on. There are none if there is no journal."""

    async def marks(self, agent: str, conversations: list[str]) -> dict[str, Mark]:
        """Of those that have a journal."""

    async def acquire(self, lease: Lease) -> list[bytes] | None:
        """Take the lease and keep it alive until released; None if another worker has it.

        Returns the commits after `lease.length` if `lease.journal` still names this journal, and else all of them.
        """

    async def append(
        self, lease: Lease, commit: bytes, attention: Attention, *, durable: bool, release: bool, posting: Posting
    ) -> None:
        """Add a commit and its posting, or raise `LeaseLost` or `NoRoom`. A durable one survives a power cut."""

    async def release(self, lease: Lease) -> None:
        """Give the lease up, if it is still held."""

    async def erase(self, lease: Lease, receipts: Sequence[str], kept: frozenset[Field] = frozenset()) -> None:
        """Delete the journal and the lease, and the ledger's text. Figures, `kept` fields and receipts stay."""

    async def has_receipt(self, agent: str, receipt: str) -> bool:
        """Whether a conversation that has been erased took the message that this stands for."""

    async def totals(self, agent: str, owner: str | None, meters: Sequence[Meter]) -> list[Total]:
        """As they stand."""

    async def ledger(self, agent: str, work: Callable[[Transaction], T], *, writes: bool = False) -> T:
        """Run `work` on the ledger's tables, once they have all of the agent's conversations. It may be run again."""

    async def expire(self, agent: str, now: float) -> None:
        """Drop the totals, and the aliases of deleted owners, whose periods have ended."""

    async def fill_ledger(self, agent: str, report: Report | None = None, *, again: bool = False) -> None:
        """Enter the journals that the ledger lacks or, `again`, all of them."""

    async def scrub(self) -> None:
        """Remove what the store's own files still hold of deleted rows, as far as that can be done."""

    async def cancel(self, key: Key) -> None:
        """Signal the worker that holds the conversation, in whatever process."""

    async def post(self, key: Key, letter: bytes) -> None:
        """Hand a letter to that worker, if there is one. It may be lost or come twice, and never outlasts the lease."""

    async def waiting(self, agent: str, after: Place, limit: int) -> list[Place]:
        """The conversations in the inbox, in order."""

    async def due(self, agent: str, now: float) -> list[str]:
        """The conversations that no worker holds and that are due a sweep."""

    async def idle(self, agent: str, before: float) -> list[str]:
        """The conversations outside the inbox, with nothing due, that were last added to before then."""

    async def aclose(self) -> None:
        """Close connections. The store opens them again if it is used again."""
