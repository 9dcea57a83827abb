"""Who is asking, and reading a conversation on their behalf."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConversationNotFound, InvalidInput
from agentloop.core.journal import Entry, decode
from agentloop.core.run import Run
from agentloop.core.text import clean
from agentloop.engine import folds
from agentloop.engine.setup import Setup
from agentloop.stores.base import Key

T = TypeVar("T")
MAX_ID = 200


def identifier(name: str, value: object) -> str:
    """Ids are refused rather than cleaned: two different ones must never become the same."""
    if not isinstance(value, str) or not value.strip() or len(value) > MAX_ID or clean(value) != value:
        shown = repr(value[:40]) if isinstance(value, str) else f"a {type(value).__name__}"
        raise InvalidInput(f"{name} must be a string of 1 to {MAX_ID} characters, without NULs, not {shown}.")
    return value


@dataclass(frozen=True, slots=True)
class Access:
    conversation: str
    owner: str | None = None
    by: str | None = None  # a member of staff
    may_begin: bool = False

    def __post_init__(self) -> None:
        identifier("conversation", self.conversation)
        if self.conversation in (".", ".."):
            raise InvalidInput(
                f"conversation can't be {self.conversation!r}, which no URL could name. Choose another id."
            )
        for name, value in (("owner", self.owner), ("by", self.by)):
            if value is not None:
                identifier(name, value)

    @classmethod
    def staff(cls, conversation: str, by: str) -> "Access":
        return cls(conversation, by=identifier("by", by))

    @property
    def is_owner(self) -> bool:
        return self.owner is not None and self.by is None

    def check(self, conversation: Conversation) -> None:
        if not conversation.exists and self.may_begin:
            return
        is_staff = self.by is not None and self.owner is None
        # The same words either way, so that nobody learns which ids exist.
        if not conversation.exists or not (is_staff or self.owner == conversation.owner):
            raise ConversationNotFound(
                f"No conversation {self.conversation!r} was found. "
                "Pass the owner= that it began with or, for staff, by=."
            )


class Snapshot(NamedTuple):
    conversation: Conversation
    entries: list[Entry]
    held: bool


async def read(setup: Setup, conversation: str) -> Snapshot:
    """Takes no lease, so it never waits for a worker."""
    commits, held, _ = await setup.store.read(Key(setup.name, conversation))
    folded, entries = Conversation(conversation), []
    async for commit in folds.in_slices(commits):
        entries += (added := decode([commit]))
        folded.replay(added)
    return Snapshot(folded, entries, held)


async def read_as(setup: Setup, access: Access) -> Snapshot:
    snapshot = await read(setup, access.conversation)
    access.check(snapshot.conversation)
    return snapshot


class Seen(NamedTuple):
    """How the latest run stood when the caller asked, which may be well before the lease is free."""

    run: Run
    held: bool


async def see(setup: Setup, access: Access) -> Seen:
    return await glance(setup, access, lambda conversation, held: Seen(copy(conversation.run), held))


async def admit(setup: Setup, access: Access) -> None:
    """Raises `ConversationNotFound` for a stranger."""
    await glance(setup, access, lambda *_: None)


async def glance(setup: Setup, access: Access, look: Callable[[Conversation, bool], T]) -> T:
    """Like `read_as`, but it reads only what is new. The fold is only lent to `look`, and changes afterwards."""
    key = Key(setup.name, access.conversation)
    known = folds.take(setup, key)
    # The last known commit is read again, which shows that the store still has it.
    commits, held, journal = await setup.store.read(key, known.length - 1 if known else 0)
    if known is None:
        folded, length = Conversation(access.conversation), len(commits)
    elif commits and journal == known.journal:
        folded, length, commits = known.conversation, known.length + len(commits) - 1, commits[1:]
    else:
        return await glance(setup, access, look)
    await folds.catch_up(folded, commits)
    try:
        access.check(folded)
        return look(folded, held)
    finally:
        folds.keep(setup, folded, journal, length)
