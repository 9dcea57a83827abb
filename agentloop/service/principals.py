"""Who is calling, and how much of the service each may occupy."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from agentloop.core.errors import ConfigError, InvalidInput
from agentloop.core.inputs import identifier
from agentloop.service.problems import Problem


@dataclass(frozen=True, slots=True)
class Principal:
    """`id` owns the conversations that it begins. `roles` go with its runs, and "operator" makes it staff.

    With the role "integration", it is a system that may complete calls and send events. `tenant` is the name of
    the one agent that it can reach, and is needed where a service has a list of them.
    """

    id: str
    roles: Collection[str] = ()
    tenant: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.roles, str):
            raise InvalidInput(f"A principal's roles are a list. Write roles=[{self.roles!r}].")
        identifier("A principal's id", self.id)
        if self.tenant is not None:
            identifier("A principal's tenant", self.tenant)
        object.__setattr__(self, "roles", tuple(identifier("A role", role) for role in self.roles))

    @property
    def is_operator(self) -> bool:
        return "operator" in self.roles

    @property
    def is_integration(self) -> bool:
        return "integration" in self.roles


Authenticate: TypeAlias = Callable[[Request], Principal | Awaitable[Principal | None] | None]


async def identify(authenticate: Authenticate, request: Request) -> Principal:
    is_async = inspect.iscoroutinefunction(authenticate)
    found: Any = authenticate(request) if is_async else await run_in_threadpool(authenticate, request)
    if inspect.isawaitable(found):
        found = await found
    if found is None:
        raise Problem(401, "unauthenticated", "Send valid credentials.", {"www-authenticate": "Bearer"})
    if not isinstance(found, Principal):
        raise ConfigError(f"authenticate must return a Principal or None, not a {type(found).__name__}.")
    return found


class Slots:
    """Anyone may use the first half. The rest is kept for principals who hold less than a fair share.

    Among several tenants, the last quarter is also kept for those that hold less than their part of it.
    """

    def __init__(self, capacity: int, tenants: int) -> None:
        self._capacity, self._share = capacity, max(capacity // 256, 1)
        self._part = max(capacity // (4 * tenants), 1) if tenants > 1 else capacity
        self._held: Counter[tuple[str, str]] = Counter()  # two tenants may both have a "customer-9"
        self._tenants: Counter[str] = Counter()
        self._total = 0

    def take(self, tenant: str, principal: str) -> None:
        if self._held[tenant, principal] >= self._share and 2 * self._total >= self._capacity:
            raise Problem(429, "too_many_requests", "You have too many requests open. Wait for one to end.")
        is_kept_for_others = self._tenants[tenant] >= self._part and 4 * self._total >= 3 * self._capacity
        if self._total >= self._capacity or is_kept_for_others:
            raise Problem(503, "overloaded", "The service is full. Try again shortly.")
        self._held[tenant, principal] += 1
        self._tenants[tenant] += 1
        self._total += 1

    def give_back(self, tenant: str, principal: str) -> None:
        self._held[tenant, principal] -= 1
        self._tenants[tenant] -= 1
        self._total -= 1
        if not self._held[tenant, principal]:
            del self._held[tenant, principal]
