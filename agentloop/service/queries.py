"""What query strings may say. A filter that is misspelt is an error, as it would otherwise widen the answer."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from agentloop.core.inputs import MAX_ID, MAX_PAGE
from agentloop.core.ledger import Kind
from agentloop.ledger_verbs import LONGEST_SEARCH
from agentloop.observers.projection import Stage
from agentloop.service.bodies import Time, Words

Id: TypeAlias = Annotated[Words, Field(max_length=MAX_ID)]


class _Query(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def filters(self, *others: str) -> dict[str, Any]:
        """What was given, but for `others`."""
        return {name: value for name, value in self if value and name not in others}


class _Page(_Query):
    limit: int = Field(100, ge=1, le=MAX_PAGE)
    after: str = Field("", pattern=r"^(-?[0-9]+\.[0-9]+:[\s\S]+)?$", description="The `next` of the page before.")


class Inbox(_Page):
    kind: Kind | None = None
    claimed_by: Id | Literal[""] | None = Field(None, description="Who has taken the case. Blank is nobody.")
    unread: bool = Field(False, description="Only those whose customer has written, and has had no answer.")


class Period(_Query):
    since: Time | None = Field(None, description="From this time on. It needs a time zone.")
    until: Time | None = Field(None, description="Before this time. It needs a time zone.")


class Conversations(_Page):
    state: Stage | None = None
    since: Time | None = Field(None, description="Only those that have changed since. It needs a time zone.")
    text: str = Field("", max_length=LONGEST_SEARCH, description="Finds each one's id and `request`.")


class Cases(_Page):
    state: Stage | Literal["open", "closed"] | None = Field(None, description="`closed` is done or failed.")
    since: Time | None = Field(None, description="Only those that have changed since. It needs a time zone.")
    owner: Id | None = None
    count: bool = Field(False, description="Also give the `total` of all pages.")
    text: str = Field("", max_length=LONGEST_SEARCH, description="Finds ids, owners, messages and writes' arguments.")


class Spending(Period):
    limit: int = Field(100, ge=1, le=MAX_PAGE)
    after: str = Field("", pattern=r"^((-?[0-9]{1,30}:){2}[\s\S]*)?$", description="The `next` of the page before.")
    group: Literal["owner", "model", "day"] = "owner"


class AllWrites(Period):
    owner: Id | None = None
    tool: Id | None = None


class Writes(_Page, AllWrites):
    pass
