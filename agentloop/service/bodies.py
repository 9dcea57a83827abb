"""What requests may say. A key that is not named here is an error."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from agentloop.core.inputs import MAX_ID

VISIBLE = r"[^\s\x00\x1c-\x1f\x85]"  # not what Python strips as blank, nor a NUL


def _whole(value: Any) -> Any:
    """In JSON, 2.0 is an integer too."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _zoned(value: Any) -> datetime:
    with suppress(TypeError, ValueError):
        if (at := datetime.fromisoformat(value)).tzinfo:
            return at
    raise PydanticCustomError("time", "Send a time with its zone, such as 2030-01-31T09:00:00Z")


Time: TypeAlias = Annotated[datetime, BeforeValidator(_zoned)]
Words: TypeAlias = Annotated[str, Field(min_length=1, pattern=VISIBLE)]
Count: TypeAlias = Annotated[int, Field(gt=0, le=10**9), BeforeValidator(_whole)]
Amount: TypeAlias = Annotated[float, Field(gt=0, le=10**9)]
Seen: TypeAlias = Annotated[
    Annotated[int, Field(ge=0), BeforeValidator(_whole)] | None,
    Field(description="How many of the customer's messages you have read. If there are more, the answer is 409."),
]


class Nothing(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Say(Nothing):
    text: Words


class Reply(Say):
    message_id: Words | None = Field(None, max_length=MAX_ID, description="A repeat of it stores nothing more.")


class Deny(Nothing):
    reason: str = Field("", description="The model is told this, and may pass it on.")


class DenyAsStaff(Deny):
    note: str = Field("", description="For staff alone.")


class Edit(Nothing):
    arguments: dict[str, Any] | None = Field(None, description="Replaces all of the call's arguments.")


class Approve(Edit):
    note: str = Field("", description="For staff alone.")
    seen: Seen = None


class Grant(Nothing):
    """What to add to the run's limits. `cost` is in US dollars."""

    steps: Count | None = None
    seconds: Amount | None = None
    tokens: Count | None = None
    cost: Amount | None = None


class Resume(Nothing):
    handoff: str | None = Field(description="The case's `handoff`, as you saw it. It is null for an abandoned run.")
    grant: Grant | None = None
    note: str = Field("", description="For the model. The customer does not see it.")


class Resolve(Nothing):
    handoff: str = Field(description="The case's `handoff`, as you saw it.")
    output: Any = Field(None, description="The answer. Left out, a text agent's is the last reply.")
    seen: Seen = None


class Settle(Nothing):
    happened: bool
    result: Any = Field(None, description="What the tool would have returned.")


class Complete(Nothing):
    """Either `result` or `error`."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1})

    result: Any = Field(None, description="Of the type that the tool declares in `Later[...]`.")
    error: Words | None = Field(None, description="Says that nothing took effect. The model is told this.")

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        # An empty body must not pass for a result of null, which could never be taken back.
        if ("result" not in self.model_fields_set) if self.error is None else (self.result is not None):
            raise PydanticCustomError("either", "Send either result or error")
        return self


class Event(Nothing):
    text: Words = Field(description="For the model and staff. The customer does not see it.")
    event_id: Words = Field(max_length=MAX_ID, description="Each of a sender's ids counts once in a conversation.")
    roles: list[str] = Field([], description="Of the run that it starts. The sender must have them all.")
    untrusted: bool = Field(False, description="Outsiders wrote the text, so from now on writes need approval.")
    at: Time | None = Field(None, description="When to deliver it, with a time zone.")


class Claim(Nothing):
    release: bool = False
    take_over: bool = Field(True, description="If false, a case that a colleague has is a 409 that names them.")


class Cancel(Nothing):
    run: str = Field(description="The case's `run`, as you saw it.")
