"""The member of staff whom you play in the REPL."""

from dataclasses import dataclass
from itertools import count
from typing import Any

from agentloop import Approval, InvalidInput


@dataclass
class Part:
    name: str
    roles: tuple[str, ...] = ()
    plays_all: bool = False  # in the demo, where nobody else could give a second approval

    def deciding(self, approval: Approval, *, approves: bool) -> dict[str, Any]:
        """The `by` and `roles` for this decision."""
        name, roles = self.name, self.roles
        if self.plays_all:
            roles = (approval.role,) if approval.role else ()
            others = (f"colleague {number}" for number in count(1))
            while approves and name in approval.approved_by:
                name = next(others)
        if approval.role and approval.role not in roles:
            raise InvalidInput(f"This needs the role {approval.role}. If you have it: /as {name} {approval.role}")
        if approves and name in approval.approved_by:
            raise InvalidInput(f"{name} has approved already. The next person first enters /as NAME [ROLE ...].")
        return {"by": name, "roles": roles}
