"""Rules for an agent that are kept apart from its code, and can only tighten what the code declares."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, fields
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, InstanceOf, ValidationError, model_validator

from agentloop.core.allowances import SPENDING, Allowance
from agentloop.core.approvers import Need, Staff
from agentloop.core.budget import Budget
from agentloop.core.errors import ConfigError, suggest
from agentloop.core.journal import Approver
from agentloop.core.model import Schema
from agentloop.core.run import CallRecord, Run
from agentloop.core.schemas import resolve
from agentloop.toolkit.redaction import Kind, Redactor
from agentloop.toolkit.results import as_words
from agentloop.toolkit.tools import Tool

Count = Annotated[int, Field(gt=0, strict=True)]


def _known_keys(data: Any, known: list[str]) -> Any:
    for key in data if isinstance(data, Mapping) else ():
        if key not in known:
            raise ValueError(f"unknown key {key!r}. {suggest(str(key), known)}")
    return data


def _built(kind: Any) -> BeforeValidator:
    """From a table of a policy file."""

    def build(data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        _known_keys(data, [field.name for field in fields(kind)])
        if missing := [field.name for field in fields(kind) if field.default is MISSING and field.name not in data]:
            raise ValueError(f"{missing[0]} is missing")
        return kind(**data)

    return BeforeValidator(build)


class _Rules(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    if not TYPE_CHECKING:  # so that editors still see the fields

        def __init__(self, /, **rules: Any) -> None:
            try:
                super().__init__(**rules)
            except ValidationError as error:
                faults = (
                    f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}".lstrip(": ")
                    for fault in error.errors()
                )
                raise ConfigError("; ".join(faults)) from None

    @model_validator(mode="before")
    @classmethod
    def _no_unknown_keys(cls, data: Any) -> Any:
        return _known_keys(data, list(cls.model_fields))


class ToolRules(_Rules):
    roles: list[str] | None = None  # the user needs one of them
    approval: Annotated[Approver | InstanceOf[Staff] | None, _built(Staff)] = None
    # Asks only when one of these arguments is above its figure; of staff, unless `approval` says otherwise.
    approval_above: dict[str, Annotated[Decimal, Field(allow_inf_nan=False)]] = {}
    max_calls: Annotated[int, Field(ge=0, strict=True)] | None = None  # in one run
    max_result_chars: Count | None = None
    # Who approves it once the model has seen text that outsiders wrote.
    after_untrusted: Annotated[Approver | Literal["nobody"] | InstanceOf[Staff] | None, _built(Staff)] = None

    def approver(self, arguments: Mapping[str, Any]) -> Approver | Staff | None:
        if not self.approval_above:
            return self.approval
        exempt = all(_is_within(arguments.get(name), limit) for name, limit in self.approval_above.items())
        return None if exempt else self.approval or "staff"


def _is_within(amount: Any, limit: Decimal) -> bool:
    """What can't be compared (a None that means "all of it") is not. A negative amount moves money too."""
    if isinstance(amount, bool) or not isinstance(amount, int | float | Decimal):
        return False
    exact = Decimal(repr(float(amount))) if isinstance(amount, float) else Decimal(amount)
    return exact.is_finite() and exact.copy_abs() <= limit


class Policy(_Rules):
    budget: Annotated[Budget | None, _built(Budget)] = None
    tools: dict[str, ToolRules] = {}
    max_result_chars: Count = 20_000
    redact: list[Kind] = []
    redact_input: list[Kind] = []
    allowances: list[Annotated[InstanceOf[Allowance], _built(Allowance)]] = []
    redact_patterns: list[re.Pattern[str]] = []
    hand_off_on: list[Literal["refusal", "truncated", "invalid_output", "model_error"]] = []
    approval_hours: Annotated[float, Field(gt=0, strict=True)] = 24

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        import tomllib

        try:
            text = Path(path).read_text(encoding="utf-8-sig")
            if not text.strip():  # as a failed save leaves it, which would lift every rule
                raise ConfigError("The file is empty. Restore it or, to have no rules, put a comment in it.")
            return cls(**tomllib.loads(text))
        except UnicodeDecodeError:
            raise ConfigError(f"The policy {path} is not UTF-8 text. Save it as UTF-8.") from None
        except OSError as error:
            raise ConfigError(f"Can't read the policy {path}: {error.strerror}.") from None
        except (tomllib.TOMLDecodeError, ConfigError) as error:
            raise ConfigError(f"In the policy {path}: {error}") from None

    @cached_property
    def redactor(self) -> Redactor:
        return Redactor(self.redact, self.redact_patterns)

    @cached_property
    def input_redactor(self) -> Redactor:
        return Redactor(self.redact_input, ())

    def after_untrusted(self) -> dict[str, tuple[Need, ...]]:
        named = {
            tool: [each.after_untrusted for each in self.rules_for(tool) if each.after_untrusted] for tool in self.tools
        }
        return {tool: tuple(Need.of(each) for each in who if each != "nobody") for tool, who in named.items() if who}

    def within(self, outer: "Policy", roles: Iterable[str]) -> "Policy":
        """For a sub-agent: what its parent hides or refuses, it does too."""
        refused = {name: ToolRules(roles=[]) for name in outer.tools if not outer.allows(name, roles)}
        tighter = {
            "tools": self.tools | refused,
            "allowances": [],  # they bind what its parent lends it
            "redact": self.redact + outer.redact,
            "redact_patterns": self.redact_patterns + outer.redact_patterns,
        }
        return Policy.model_construct(None, **{name: getattr(self, name) for name in Policy.model_fields} | tighter)

    def under(self, outer: Sequence["Policy"]) -> "Policy":
        """For an agent that others transfer to: all of their policies bind. The last is the first agent's."""
        parts, joint = (self, *outer), dict[str, Any]()
        for name in ("redact", "redact_input", "redact_patterns", "hand_off_on", "allowances"):
            joint[name] = list(dict.fromkeys(item for each in parts for item in getattr(each, name)))
        for name in ("max_result_chars", "approval_hours"):
            if stated := [getattr(each, name) for each in parts if name in each.model_fields_set]:
                joint[name] = min(stated)
        tools = {name: rules for each in parts for name, rules in each.tools.items()}
        return _Joint.model_construct(None, parts=parts, budget=outer[-1].budget, tools=tools, **joint)

    def rules_for(self, tool: str) -> list[ToolRules]:
        return [self.tools[tool]] if tool in self.tools else []

    def allows(self, tool: str, roles: Iterable[str]) -> bool:
        return all(each.roles is None or not set(each.roles).isdisjoint(roles) for each in self.rules_for(tool))

    def objection(self, run: Run, call: CallRecord) -> str | None:
        """In words for the model."""
        if call.name not in self.tools:
            return None
        if not self.allows(call.name, run.started.roles):
            return "This user may not use this tool."
        if caps := [each.max_calls for each in self.rules_for(call.name) if each.max_calls is not None]:
            # Those that ran, or are about to.
            earlier = (each for each in run.calls if each.number < call.number and each.name == call.name)
            count = sum(
                each.source == "tool" or bool(each.intents or each.wait) or each.status == "pending" for each in earlier
            )
            if count >= min(caps):
                return f"This tool may be used at most {min(caps)} time(s) for one request."
        return None

    def words(self, tool: str, text: str) -> str:
        """An error or a hint in one of the tool's results."""
        return text and as_words(text.strip(), self.redactor, max(self.result_limit(tool), 2000))

    def result_limit(self, tool: str) -> int:
        return (tool in self.tools and self.tools[tool].max_result_chars) or self.max_result_chars

    def check_against(self, tools: Mapping[str, Tool[..., Any]]) -> None:
        """A rule that names nothing would protect nothing."""
        writes = [name for name, tool in tools.items() if tool.effect == "write"]
        for measure in (each.measure for each in self.allowances if each.measure not in SPENDING):
            name, *path = measure.split(".")
            if name not in writes:
                advice = suggest(name, [*writes, *SPENDING])
                raise ConfigError(f"An allowance names {name!r}, which is not one of the agent's writes. {advice}")
            _check_path(name, path, tools[name].signature.shape.schema)
        for name, rules in self.tools.items():
            if name not in tools:
                raise ConfigError(f"The policy names a tool {name!r} that the agent lacks. {suggest(name, tools)}")
            if (rules.approval or rules.approval_above or rules.after_untrusted) and tools[name].effect == "read":
                raise ConfigError(f'The policy wants approval for {name!r}, a read. Make it effect="write".')
            for argument in rules.approval_above:
                if argument not in (known := tools[name].signature.names):
                    raise ConfigError(
                        f"The policy names an argument {argument!r} that {name!r} lacks. {suggest(argument, known)}"
                    )


def _check_path(tool: str, path: list[str], root: Schema) -> None:
    schemas = [root]
    for key in path:
        options = [each for schema in schemas for each in schema.get("anyOf", [schema])]
        options = [resolve(each["$ref"], root) if "$ref" in each else each for each in options]
        members = [member for each in options for member in each.get("properties", {}).items()]
        if not (schemas := [schema for name, schema in members if name == key]):
            raise ConfigError(
                f"An allowance names an argument {key!r} that {tool!r} lacks. {suggest(key, dict(members))}"
            )


class _Joint(Policy):
    parts: tuple[Policy, ...] = ()

    def rules_for(self, tool: str) -> list[ToolRules]:
        return [rules for each in self.parts for rules in each.rules_for(tool)]

    def result_limit(self, tool: str) -> int:
        stating = (
            each
            for each in self.parts
            if "max_result_chars" in each.model_fields_set or any(r.max_result_chars for r in each.rules_for(tool))
        )
        return min((each.result_limit(tool) for each in stating), default=self.max_result_chars)
