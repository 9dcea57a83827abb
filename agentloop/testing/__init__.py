"""Test an agent with no vendor: write a script, and have a model or a loopback server play it."""

from agentloop.testing.double import Script
from agentloop.testing.scripted import ScriptedModel
from agentloop.testing.seen import SeenRequest
from agentloop.testing.steps import Step, call, cut_stream, error, hang, raw_call, reply, stream_error

__all__ = [
    "Script",
    "ScriptedModel",
    "SeenRequest",
    "Step",
    "call",
    "cut_stream",
    "error",
    "hang",
    "raw_call",
    "reply",
    "stream_error",
]
