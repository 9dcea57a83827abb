"""What callers hand to the verbs, checked before anything is stored."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from agentloop.core.budget import Limits
from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConversationNotFound, InvalidInput
from agentloop.core.journal import Approver
from agentloop.core.rules import LAST_MOMENT
from agentloop.core.run import Run
from agentloop.core.states import State
from agentloop.core.text import clean, digest
from agentloop.core.turns import Attachment, Text

MAX_ID = 200
OPENING = Text("user", "(The conversation begins.)")  # vendors want the user to speak first
MAX_TEXT = 1_000_000
MAX_PAGE = 1000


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
    source: str | None = None  # a system that reports a result or an event
    roles: tuple[str, ...] = ()  # of an approver

    def __post_init__(self) -> None:
        identifier("conversation", self.conversation)
        if self.conversation in (".", ".."):
            raise InvalidInput(
                f"conversation can't be {self.conversation!r}, which no URL could name. Choose another id."
            )
        for name, value in (("owner", self.owner), ("by", self.by), ("source", self.source)):
            if value is not None:
                identifier(name, value)

    @classmethod
    def staff(cls, conversation: str, by: str) -> "Access":
        return cls(conversation, by=identifier("by", by))

    @property
    def is_owner(self) -> bool:
        return self.owner is not None and self.by is None

    def may_cancel(self, run: Run, *, staffed: bool) -> bool:
        """A handoff that staff have is not the owner's to call off."""
        return not (staffed and self.is_owner and run.state is State.HANDED_OFF)

    def check_approver(self, approver: Approver, owner: str | None) -> None:
        if approver != "owner" and self.by is None:
            raise InvalidInput("This approval is for staff to decide. Name who does with by=.")
        if approver != "owner" and self.by == owner:
            raise InvalidInput("This approval is for staff to decide, and not for the conversation's own owner.")
        if approver == "owner" and self.by is not None and self.owner is None:
            raise InvalidInput("This approval is for the conversation's owner to decide. Pass owner=, not by=.")

    def check_role(self, role: str | None) -> None:
        if role is not None and role not in self.roles:
            raise InvalidInput(f"This approval is for someone with the role {role!r}. Pass the approver's roles=.")

    def note(self, note: str | None) -> str:
        if note and self.is_owner:
            raise InvalidInput("note= is for staff, with by=. The owner's words are a message: send them with `run`.")
        return words("note", note) if note else ""

    def check(self, conversation: Conversation) -> None:
        if not conversation.exists and self.may_begin:
            return
        is_staff = (self.by or self.source) is not None and self.owner is None
        # The same words either way, so that nobody learns which ids exist.
        if not conversation.exists or not (is_staff or self.owner == conversation.owner):
            raise ConversationNotFound(
                f"No conversation {self.conversation!r} was found. "
                "Pass the owner= that it began with or, for staff, by=. To `complete`, a system passes source=."
            )


@dataclass(frozen=True, slots=True)
class Message:
    text: str
    files: tuple[Attachment, ...]
    id: str | None
    owner: str | None
    roles: tuple[str, ...]
    deps: Any
    limits: Limits
    tool_choice: Any  # as it was given: which tools it may name depends on who has the conversation
    history: tuple[Text, ...]


def words(name: str, text: object) -> str:
    """Text from a caller, made fit to store."""
    if not isinstance(text, str):
        raise InvalidInput(f"{name} must be a string, not a {type(text).__name__}.")
    if len(text) > MAX_TEXT:
        raise InvalidInput(f"{name} has {len(text):,} characters, and the limit is {MAX_TEXT:,}. Send less.")
    if not text.strip():
        raise InvalidInput(f"{name} is blank. Send some text.")
    return clean(text)


def mark_of(text: str) -> str:
    """Tells one text from another, and is too short for the text to be worked out from it."""
    return digest(text)[:4]


def receipt(conversation: str, message_id: str, mark: str) -> str:
    """What is kept of a message or an event once its conversation has been deleted."""
    return digest(conversation, message_id, mark)


def role_names(roles: Iterable[str]) -> tuple[str, ...]:
    if isinstance(roles, str):
        raise InvalidInput(f"roles= takes a list. Write roles=[{roles!r}].")
    return tuple(identifier("A role", role) for role in roles)


def timestamp(at: object) -> float:
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise InvalidInput("at= takes a datetime with a time zone, such as datetime.now(UTC) + timedelta(days=1).")
    return min(at.timestamp(), LAST_MOMENT)


def earlier_turns(history: Sequence[Mapping[str, str]]) -> tuple[Text, ...]:
    turns = []
    for index, message in enumerate(history or ()):
        role = message.get("role") if isinstance(message, Mapping) else None
        if role != "user" and role != "assistant":
            raise InvalidInput(f'history[{index}] must be {{"role": "user" or "assistant", "content": text}}.')
        text = words(f"history[{index}]['content']", message.get("content"))
        turns.append(Text("user" if role == "user" else "assistant", text))
    return (OPENING, *turns) if turns and turns[0].role == "assistant" else tuple(turns)
