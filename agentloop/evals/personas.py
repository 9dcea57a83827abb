"""A user who is played by a second model, and the dialogue as lines of text, for that model and for a report."""

from collections.abc import Iterator, Sequence
from typing import Any

from agentloop.agent import Agent
from agentloop.core import journal as j
from agentloop.core.budget import Budget, Limits, Usage
from agentloop.core.conversation import Conversation
from agentloop.core.errors import NoOutput
from agentloop.core.model import Model
from agentloop.core.outcomes import Done, HandedOff, Waiting
from agentloop.core.text import json_or_text
from agentloop.evals.dialogue import Dialogue, OutOfStep
from agentloop.evals.turns import Turn

END, MESSAGES = "[END]", 8
INSTRUCTIONS = f"""You play a customer who is writing to a company's assistant. You are never the assistant.
Write only your next message, in one or two sentences. Make up no facts: you know only what is said below.
Once you have what you came for, or it has been refused, write only {END}.

Who you are, and what you want:
"""
_FIRST, _NEXT = "Write your first message.", f"If your request has been dealt with, write only {END}. If not, reply."


async def impersonate(turn: Turn, dialogue: Dialogue, model: Model, spent: list[Usage]) -> None:
    """Until the user has finished, or the conversation waits for someone else. Adds to `spent` as it goes."""
    seconds = max(dialogue.agent.setup.limits(None).seconds, Limits().seconds)
    user: Agent[Any, str] = Agent(
        model, instructions=INSTRUCTIONS + turn.subject, budget=Budget(seconds=seconds), store="memory://"
    )
    for number in range(turn.options.get("messages", MESSAGES)):
        outcome = dialogue.outcome
        questions = [wait.call for wait in outcome.waits if wait.ask_owner] if isinstance(outcome, Waiting) else []
        if number and not (questions or isinstance(outcome, Done)):
            return
        heard = _lines(await dialogue.entries(), dialogue.folded) if outcome else ()
        so_far = "".join(f"{_SPEAKERS[who]}: {text}\n" for who, text in heard if who in _SPEAKERS)
        said = await user.run(f"Assistant: How can I help?\n{so_far}\n{_NEXT if outcome else _FIRST}")
        spent.append(said.usage)
        if not isinstance(said, Done):
            why = said.briefing.why if isinstance(said, HandedOff) else getattr(said, "message", "")
            raise NoOutput(f"The persona's model gave no message. {why}")
        text, end, _ = said.output.partition(END)
        if text := text.strip().removeprefix("You:").strip():
            answer = Turn("complete", questions[0], {"result": text}) if questions else Turn("prompt", text, {})
            await dialogue.play(answer)
        elif outcome is None:
            raise OutOfStep("The persona ended the dialogue before it had begun.")
        if end or not text:
            return


def transcript(entries: Sequence[j.Entry], conversation: Conversation) -> list[str]:
    return [f"{who}: {text}" for who, text in _lines(entries, conversation)]


_SPEAKERS = {"user": "You", "agent": "Assistant", "question": "Assistant", "staff": "A member of staff"}


def _lines(entries: Sequence[j.Entry], conversation: Conversation) -> Iterator[tuple[str, str]]:
    """The user sees only those of `_SPEAKERS`."""
    for entry in entries:
        match entry:
            case j.Said(role="user" | "staff" | "repair" | "note"):
                yield entry.role, entry.text
            case j.Woken():
                yield "event", entry.text
            case j.Replied():
                yield from (("call", f"{call.name} {call.arguments}") for call in entry.reply.calls)
            case j.Decided(verdict="approved" | "denied"):
                yield entry.verdict, entry.tool
            case j.Finished(ask_owner=True):
                yield "question", conversation.calls[entry.call].arguments
            case j.Finished(source="complete", status=j.Status.OK) if conversation.calls[entry.call].asks_owner:
                yield "user", str(json_or_text(entry.result).get("data"))
            case j.Finished():
                yield "result", entry.result
            case j.Answered(output=text) | j.Stopped(say=text) if text:
                yield "agent", text
