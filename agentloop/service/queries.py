"""What query strings may say. A filter that is misspelt is an error, as it would otherwise widen the answer."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from agentloop.core.inputs import MAX_ID, MAX_PAGE
from agentloop.ledger_verbs import LONGEST_SEARCH
from agentloop.observers.projection import Stage
from agentloop.service.bodies import Time, Words

Id: TypeAlias = Annotated[Words, Field(max_length=MAX_ID)]


class _Query(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def filters(self) -> dict[str, Any]:
        return {name: value for name, value in self if value}


class _Page(_Query):
    limit: int = Field(100, ge=1, le=MAX_PAGE)
    after: str = Field("", pattern=r"^(-?[0-9]+\.[0-9]+:[\s\S]+)?$", description="The `next` of the page before.")


class _Period(_Query):
    since: Time | None = Field(None, description="From this time on. It needs a time zone.")
    until: Time | None = Field(None, description="Before this time. It needs a time zone.")


class Conversations(_Page):
    state: Stage | None = None
    since: Time | None = Field(None, description="Only those that have changed since. It needs a time zone.")
    text: str = Field("", max_length=LONGEST_SEARCH, description="Finds each one's id and `request`.")


class Cases(Conversations):
    owner: Id | None = None
    text: str = Field("", max_length=LONGEST_SEARCH, description="Finds ids, owners, messages and writes' arguments.")


class Spending(_Period):
    group: Literal["owner", "model", "day"] = "owner"


class Writes(_Page, _Period):
    owner: Id | None = None
    tool: Id | None = None
