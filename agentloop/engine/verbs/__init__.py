"""What each verb does under its lease. It gathers what `core.decisions` needs, records that, and runs the loop."""

from agentloop.engine.verbs.approving import decide, preview
from agentloop.engine.verbs.cases import cancel, claim, erase, expect, reply, resolve, resume, settle
from agentloop.engine.verbs.messages import receive
from agentloop.engine.verbs.reports import complete, sweep, wake

__all__ = [
    "cancel",
    "claim",
    "complete",
    "decide",
    "erase",
    "expect",
    "preview",
    "receive",
    "reply",
    "resolve",
    "resume",
    "settle",
    "sweep",
    "wake",
]
