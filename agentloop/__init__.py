"""An agent runtime for backends whose tools move money."""

from typing import TYPE_CHECKING

from agentloop.lazy import exports

if TYPE_CHECKING:
    from agentloop.agent import Agent, Config, Stream, SyncStream
    from agentloop.core.allowances import Allowance
    from agentloop.core.approvers import Staff
    from agentloop.core.budget import UNLIMITED, Budget, Limits, Usage
    from agentloop.core.errors import (
        AgentLoopError,
        ApprovalClosed,
        BudgetExhausted,
        CallbackTimeout,
        ConfigError,
        ConversationBusy,
        ConversationNotFound,
        InvalidInput,
        MessageConflict,
        NoOutput,
        StoreError,
        UnsettledWrite,
        WrongState,
    )
    from agentloop.core.events import (
        Begun,
        CallEvent,
        Discard,
        Event,
        OutcomeEvent,
        PartialArguments,
        PartialOutput,
        ProgressEvent,
        ResultEvent,
        ShownCallEvent,
        StateEvent,
        TextDelta,
        ThinkingDelta,
        TransferEvent,
        WrapUp,
    )
    from agentloop.core.journal import Reason, Status
    from agentloop.core.ledger import InboxCounts, Spending, Summary, WriteRecord
    from agentloop.core.model import Model, Price
    from agentloop.core.outcomes import (
        Approval,
        Briefing,
        Call,
        Done,
        Failed,
        HandedOff,
        NeedsApproval,
        Outcome,
        Preview,
        Wait,
        Waiting,
        Working,
    )
    from agentloop.core.overview import Overview
    from agentloop.core.states import State
    from agentloop.observers.projection import View
    from agentloop.providers import AnthropicModel, GeminiModel, OpenAIChatModel, OpenAIModel
    from agentloop.toolkit.context import Absent, Context, HandOff, Happened, Hook, Later, NeedsInfo, ToolError
    from agentloop.toolkit.files import File
    from agentloop.toolkit.policy import Policy, ToolRules
    from agentloop.toolkit.tools import Tool, tool
else:
    __getattr__, __dir__ = exports(
        __name__,
        *("core.errors", "core.model", "core.budget", "core.states", "core.journal", "core.outcomes", "core.events"),
        *("core.approvers", "core.allowances", "core.ledger", "core.overview", "toolkit.context", "toolkit.files"),
        *("toolkit.tools", "toolkit.policy", "providers", "observers.projection", "agent"),
    )

__all__ = [
    "UNLIMITED",
    "Absent",
    "Agent",
    "AgentLoopError",
    "Allowance",
    "AnthropicModel",
    "Approval",
    "ApprovalClosed",
    "Begun",
    "Briefing",
    "Budget",
    "BudgetExhausted",
    "Call",
    "CallEvent",
    "CallbackTimeout",
    "Config",
    "ConfigError",
    "Context",
    "ConversationBusy",
    "ConversationNotFound",
    "Discard",
    "Done",
    "Event",
    "Failed",
    "File",
    "GeminiModel",
    "HandOff",
    "HandedOff",
    "Happened",
    "Hook",
    "InboxCounts",
    "InvalidInput",
    "Later",
    "Limits",
    "MessageConflict",
    "Model",
    "NeedsApproval",
    "NeedsInfo",
    "NoOutput",
    "OpenAIChatModel",
    "OpenAIModel",
    "Outcome",
    "OutcomeEvent",
    "Overview",
    "PartialArguments",
    "PartialOutput",
    "Policy",
    "Preview",
    "Price",
    "ProgressEvent",
    "Reason",
    "ResultEvent",
    "ShownCallEvent",
    "Spending",
    "Staff",
    "State",
    "StateEvent",
    "Status",
    "StoreError",
    "Stream",
    "Summary",
    "SyncStream",
    "TextDelta",
    "ThinkingDelta",
    "Tool",
    "ToolError",
    "ToolRules",
    "TransferEvent",
    "UnsettledWrite",
    "Usage",
    "View",
    "Wait",
    "Waiting",
    "Working",
    "WrapUp",
    "WriteRecord",
    "WrongState",
    "tool",
]
