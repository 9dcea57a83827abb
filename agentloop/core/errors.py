"""Exceptions for the caller's mistakes and for a broken store. How a run ends is a value, never one of these.

AgentLoopError
├── ConfigError           an agent, tool, model, budget or policy that is set up wrongly
├── InvalidInput          an argument of a verb that can't be used
│   ├── MessageConflict
│   └── BudgetExhausted
├── WrongState            a verb that does not fit where the conversation stands
│   ├── ApprovalClosed
│   ├── UnsettledWrite
│   └── NoOutput
├── ConversationNotFound
├── ConversationBusy
├── CallbackTimeout
└── StoreError
"""

from collections.abc import Iterable
from difflib import get_close_matches


class AgentLoopError(Exception):
    """The base of every error that agentloop raises."""


class ConfigError(AgentLoopError, ValueError):
    """An agent, tool, model, budget or policy is set up wrongly."""


class InvalidInput(AgentLoopError, ValueError):
    """An argument of a verb can't be used. Nothing was recorded."""


class MessageConflict(InvalidInput):
    """A `message_id` or an `event_id` was used before, with other text."""


class BudgetExhausted(InvalidInput):
    """The run can't be resumed without a larger grant."""


class WrongState(AgentLoopError):
    """The verb does not fit where the conversation stands."""


class ApprovalClosed(WrongState):
    """The approval was decided otherwise, has expired or was withdrawn."""


class UnsettledWrite(WrongState):
    """A write's outcome is unknown, and a person must `settle` it first."""


class NoOutput(WrongState):
    """`.output` was read from an outcome that has none."""


class ConversationNotFound(AgentLoopError, LookupError):
    """There is no such conversation, or it is someone else's."""


class ConversationBusy(AgentLoopError):
    """Another worker holds the conversation."""


class CallbackTimeout(AgentLoopError, TimeoutError):
    """`load_deps`, `context` or a message hook used up the time budget. Nothing was recorded."""


class StoreError(AgentLoopError):
    """The store can't be opened, read or written."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that points from a misspelt word to the right one."""
    choices = sorted(known)
    if close := get_close_matches(word, choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices[:20])}." if choices else "There are none."
