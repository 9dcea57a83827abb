"""The wires that the fake vendor speaks. To add one, subclass `Wire` and name it here."""

from agentloop.testing.wires.anthropic import Messages
from agentloop.testing.wires.base import Wire
from agentloop.testing.wires.chat import Chat
from agentloop.testing.wires.gemini import GenerateContent
from agentloop.testing.wires.responses import Responses

BY_NAME: dict[str, Wire] = {
    "anthropic": Messages(),
    "openai": Responses(),
    "openai-chat": Chat(),
    "gemini": GenerateContent(),
}
WIRES = tuple(BY_NAME)
