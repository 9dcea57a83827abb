"""Which model the sample desks use."""

import os
from importlib.util import find_spec

from agentloop.core.model import Model

STAND_IN = "stand-in"
BY_KEY = {
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-5-6",
    "ANTHROPIC_AUTH_TOKEN": "anthropic:claude-sonnet-5-6",
    "OPENAI_API_KEY": "openai:gpt-5.4-mini",
}
BY_KEY_WITH_EXTRA = dict.fromkeys(("GOOGLE_API_KEY", "GEMINI_API_KEY"), "gemini:gemini-4-hydrogen")


def demo_model(choice: str | None = None) -> str | Model:
    """`choice`, else AGENTLOOP_DEMO_MODEL, else a vendor whose key is set, else the stand-in."""
    usable = BY_KEY | BY_KEY_WITH_EXTRA if find_spec("google") and find_spec("google.genai") else BY_KEY
    keyed = (model for variable, model in usable.items() if os.environ.get(variable, "").strip())
    choice = choice or os.environ.get("AGENTLOOP_DEMO_MODEL") or next(keyed, STAND_IN)
    if choice != STAND_IN:
        return choice
    from agentloop.cli.stand_ins import stand_in

    return stand_in()
