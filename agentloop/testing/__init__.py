"""Test an agent with no vendor: write a script, and have a model or a loopback server play it."""

from agentloop.testing.clock import Clock
from agentloop.testing.double import Script
from agentloop.testing.scripted import ScriptedModel
from agentloop.testing.seen import SeenRequest
from agentloop.testing.steps import Step, call, cut_stream, error, hang, raw_call, reply, stream_error
from agentloop.testing.vendor import FakeVendor
from agentloop.testing.wires import WIRES
from agentloop.testing.wires.base import Rejection

__all__ = [
    "WIRES",
    "Clock",
    "FakeVendor",
    "Rejection",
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
