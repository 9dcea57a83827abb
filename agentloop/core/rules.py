"""All that the kernel knows of an agent, frozen when the agent is built, and the limits that every agent has."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from agentloop.core.allowances import Allowance
from agentloop.core.approvers import Need
from agentloop.core.journal import Reason, Status
from agentloop.core.model import Price
from agentloop.core.run import ApprovalRecord, CallRecord
from agentloop.core.sizing import Size

REPAIRS = 2  # of faulty replies in a row
MOST_CALLS = 256  # in one reply
LAST_MOMENT = 253_402_000_000.0  # in the year 9999, the last that a datetime holds
LIMIT_OF = {Reason.STEPS: "steps", Reason.TIME: "seconds", Reason.TOKENS: "tokens", Reason.COST: "cost"}
SPENT = (*LIMIT_OF, Reason.ALLOWANCE)
FAILURES = (Reason.REFUSAL, Reason.TRUNCATED, Reason.INVALID_OUTPUT, Reason.MODEL_ERROR)
TOOK_EFFECT = (Status.OK, Status.WAITING)  # of a write, at least in part
CALLED_OFF = (Reason.CANCELLED, Reason.SUPERSEDED)


class ToolTraits(NamedTuple):
    is_write: bool
    repeatable: bool
    idempotent: bool
    reconcilable: bool
    fingerprint: str
    is_transfer: bool = False


class ModelTraits(NamedTuple):
    name: str
    origin: str
    max_tokens: int | None
    output_limit: int | None
    window: float  # infinite where it is not known
    pricing: Callable[[int], Price] | None  # for a request with that much input


class Rules(NamedTuple):
    agent: str
    tools: Mapping[str, ToolTraits]
    models: tuple[ModelTraits, ...]  # in fallback order
    prefix: str  # a digest of the instructions and tools
    prefix_size: Size
    staffed: bool
    parallel_calls: bool
    hand_off_on: tuple[str, ...]
    approval_hours: float
    words: Callable[[str, str], str]  # redacts and cuts a text for a result of the named tool
    has_context: bool = False
    spending: tuple[Allowance, ...] = ()  # of tokens and cost
    allowances: Mapping[str, tuple[Allowance, ...]] = {}  # of each write
    after_untrusted: Mapping[str, tuple[Need, ...]] = {}  # where the policy names a write's approvers, or exempts it

    def is_write(self, call: CallRecord) -> bool:
        """One that was taken for a write stays one, whatever a deploy has done to its tool."""
        tool = self.tools.get(call.name)
        return bool(call.identity or call.approvals) or (tool is not None and tool.is_write)

    def is_transfer(self, call: CallRecord) -> bool:
        tool = self.tools.get(call.name)
        return tool is not None and tool.is_transfer

    def runs_alone(self, call: CallRecord) -> bool:
        """And only if the calls before it have gone as planned."""
        return self.is_write(call) or self.is_transfer(call)

    def is_poll(self, call: CallRecord) -> bool:
        tool = self.tools.get(call.name)
        return tool is not None and tool.repeatable and not tool.is_write

    def is_outdated(self, approval: ApprovalRecord) -> bool:
        tool = self.tools.get(approval.tool)
        return approval.is_void or (tool is not None and tool.fingerprint not in approval.versions)
