"""What the model is shown of a conversation. It is a part of the fold, and only the fold changes it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from agentloop.core import compaction
from agentloop.core.text import note
from agentloop.core.turns import Reply, Results, Stop, Text, Tokens, Turn


class Anchor(NamedTuple):
    """The vendor's own count of the first `turns` turns, from which later requests are sized."""

    origin: str
    turns: int
    tokens: int
    least: int  # what it should have counted, if that is more: so small cuts add up. 0 if that is not known


@dataclass(slots=True, eq=False)
class Transcript:
    turns: list[Turn] = field(default_factory=list)
    held: list[Turn] = field(default_factory=list)  # nothing may come between calls and their results
    accepted: int = 0  # how many of the turns a vendor has answered
    refused: int = 0  # how many there were when it last refused
    is_compacted: bool = False  # since the last reply, in this run
    stale: int = 0  # signed reasoning in this many turns is no longer valid
    prefix: str | None = None
    anchor: Anchor | None = None
    edition: int = 0  # goes up whenever the turns change in any way but by growing

    @property
    def model_spoke_last(self) -> bool:
        """Current models refuse a history that ends with their own words, unless they had paused."""
        last = self.turns[-1]
        return last.role == "assistant" if isinstance(last, Text) else isinstance(last, Reply) and last.stop is Stop.END

    @property
    def has_new_files(self) -> bool:
        return any(map(compaction.has_files, self.turns[self.accepted :]))

    def ends_with(self, words: str) -> bool:
        return self.turns[-1] == Text("user", note(words))

    def add_results(self, results: Results) -> None:
        self.turns += [results, *self.held]
        self.held = []

    def add_reply(self, reply: Reply, tokens: Tokens, least: int, *, is_summary: bool) -> None:
        """Cut, refused and empty replies are left out."""
        self.accepted, self.is_compacted = self.accepted if reply.stop is Stop.REFUSAL else len(self.turns), False
        if not (tokens.estimated or reply.server_bytes):
            self.anchor = Anchor(reply.origin, len(self.turns), tokens.input, least)
        has_text = bool(reply.text.strip())
        if is_summary:  # some servers call tools even when told not to, and those calls never run
            self.turns += [Text("assistant", reply.text)] if has_text and reply.stop is Stop.END else []
        elif (has_text or reply.calls) if reply.stop is Stop.END else (reply.stop is Stop.PAUSE and not reply.calls):
            self.turns.append(reply)

    def use_prefix(self, prefix: str) -> None:
        if prefix != self.prefix:  # signed reasoning is bound to the instructions and tools that it was made under
            self.prefix, self.anchor = prefix, None
            self.drop_reasoning()

    def drop_reasoning(self) -> None:
        self.stale, self.edition = len(self.turns), self.edition + 1

    def rewrite(self, turns: list[Turn]) -> None:
        self.accepted, self.refused = max(self.accepted - len(self.turns) + len(turns), 0), 0
        self.turns, self.anchor, self.is_compacted = turns, None, True
        self.drop_reasoning()

    def withhold_refused(self, spoken: list[Text] | None) -> None:
        """What a vendor has refused would make it refuse each later message too."""
        for index in range(self.accepted, self.refused):
            self.turns[index] = compaction.withheld(self.turns[index], spoken)
            self.anchor, self.edition = None, self.edition + 1
        self.refused = 0

    def drop_new_files(self, request: list[Text]) -> None:
        for index in range(self.accepted, len(self.turns)):
            turn = self.turns[index]
            lighter = self.turns[index] = compaction.without_files(turn, "because the model refused the request")
            if isinstance(lighter, Text):
                request[:] = [lighter if each is turn else each for each in request]
        self.edition += 1
