"""Whose approval a write can need."""

from dataclasses import dataclass
from typing import NamedTuple

from agentloop.core.errors import ConfigError
from agentloop.core.journal import Approver


@dataclass(frozen=True, slots=True)
class Staff:
    """For `approval=`: this many different people, each of whom has the role."""

    count: int = 1
    role: str | None = None

    def __post_init__(self) -> None:
        if type(self.count) is not int or self.count < 1:
            raise ConfigError(f"Staff(count={self.count!r}) must be a whole number above zero.")
        if self.role is not None and not (isinstance(self.role, str) and self.role.strip()):
            raise ConfigError(f"Staff(role={self.role!r}) must be the name of one role.")


class Need(NamedTuple):
    approver: Approver
    people: int = 1
    role: str | None = None

    @classmethod
    def of(cls, declared: object) -> "Need":
        """It fails closed: whatever is not understood asks staff."""
        if isinstance(declared, Staff):
            return cls("staff", declared.count, declared.role)
        return cls("owner" if isinstance(declared, str) and declared == "owner" else "staff")

    def meets(self, other: "Need") -> bool:
        return self.approver == other.approver and self.people >= other.people and other.role in (None, self.role)
