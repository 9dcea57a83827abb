"""What a replay found."""

from dataclasses import dataclass, field
from typing import Literal

from agentloop.core.budget import Usage


@dataclass(frozen=True)
class Divergence:
    kind: Literal["write", "approval", "other"]  # another write or none; an approval skipped or weakened; the rest
    what: str
    when: str  # the last thing that came from outside
    before: str
    after: str


@dataclass(frozen=True)
class Rewording:
    when: str
    before: str
    after: str


@dataclass
class Result:
    conversation: str
    divergence: Divergence | None = None
    error: str = ""  # why it could not be replayed
    unjudged: list[str] = field(default_factory=list)  # approvals that rest on today's data
    reworded: list[Rewording] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)  # the model of each version that it had, by digest
    # These two cover the same steps: those before any divergence.
    before: Usage = field(default_factory=Usage)
    after: Usage = field(default_factory=Usage)
    spent: Usage = field(default_factory=Usage)  # by the whole replay
    unsaved: str = ""  # why no case was saved for it
    case_notes: list[str] = field(default_factory=list)  # what its case leaves out, or that the file already had it


@dataclass(frozen=True)
class Change:
    """From a recorded version to today's."""

    digest: str
    conversations: int
    lines: list[str]


@dataclass(frozen=True)
class Report:
    agent: str
    recorded_model: bool
    chosen: int  # more than the results, if it was stopped
    results: list[Result]
    changes: list[Change]
    before: Usage
    after: Usage
    spent: Usage
    saved: int = 0  # cases
    allow_unjudged: bool = False
    has_allowances: bool = False

    @property
    def diverged(self) -> list[Result]:
        """Writes come first, then approvals."""
        kinds = ("write", "approval", "other")
        return [each for kind in kinds for each in self.results if each.divergence and each.divergence.kind == kind]

    @property
    def errors(self) -> list[Result]:
        return [each for each in self.results if each.error]

    @property
    def unjudged(self) -> list[Result]:
        """Those that would have passed, but for an approval that rests on today's data."""
        return [each for each in self.results if each.unjudged and not each.divergence and not each.error]

    @property
    def passed(self) -> bool:
        is_judged = self.allow_unjudged or not self.unjudged
        return len(self.results) == self.chosen and not self.diverged and not self.errors and is_judged
