"""What requests may say. A key that is not named here is an error."""

from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from agentloop.core.inputs import MAX_PAGE

VISIBLE = r"[^\s\x00\x1c-\x1f\x85]"  # not what Python strips as blank, nor a NUL


def _whole(value: Any) -> Any:
    """In JSON, 2.0 is an integer too."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Words: TypeAlias = Annotated[str, Field(min_length=1, pattern=VISIBLE)]
Count: TypeAlias = Annotated[int, Field(gt=0, le=10**9), BeforeValidator(_whole)]
Amount: TypeAlias = Annotated[float, Field(gt=0, le=10**9)]


class Nothing(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Say(Nothing):
    text: Words


class Deny(Nothing):
    reason: str = Field("", description="The model is told this, and may pass it on.")


class DenyAsStaff(Deny):
    note: str = Field("", description="For staff alone.")


class Approve(Nothing):
    arguments: dict[str, Any] | None = Field(None, description="Replaces all of the call's arguments.")
    note: str = Field("", description="For staff alone.")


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


class Settle(Nothing):
    happened: bool
    result: Any = Field(None, description="What the tool would have returned.")


class Claim(Nothing):
    release: bool = False


class Cancel(Nothing):
    run: str = Field(description="The case's `run`, as you saw it.")


class Paging(BaseModel):
    limit: int = Field(100, ge=1, le=MAX_PAGE)
    after: str = Field("", pattern=r"^([0-9]+\.[0-9]+:[\s\S]+)?$", description="The `next` of the page before.")
