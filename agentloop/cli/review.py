"""What `agentloop check` finds: how each vendor takes each schema, and what the definitions cost."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from agentloop.agent import Config
from agentloop.cli.advice import Advice, advise
from agentloop.cli.safeguards import advise_on_policy, safeguards
from agentloop.core.model import Schema, ToolSpec
from agentloop.core.sizing import size_of_text
from agentloop.providers.codec import dumps
from agentloop.providers.schemas import SUBSETS, Compiled, compile_schemas

OUTPUT = "(output)"  # which no tool can be named


@dataclass(frozen=True)
class Definition:
    strict: bool
    why_not: str
    local: tuple[str, ...]  # constraints that the vendor is only told in words
    tokens: int


@dataclass(frozen=True)
class Vendor:
    has_strict_mode: bool
    definitions: dict[str, Definition]
    tokens: int
    has_tool_search: bool


@dataclass(frozen=True)
class Review:
    agent: str
    models: dict[str, str | None]  # each with the vendor whose schema rules it follows
    vendors: dict[str, Vendor]
    deferred: dict[str, int]  # the tokens of each, once it is found
    safeguards: list[tuple[str, str]]  # each subject, with a rule that binds it
    advice: list[Advice]
    transfers: list["Review"]  # of the first agent: each other one that a transfer can reach


def review(config: Config, vendors: Iterable[str]) -> Review:
    prefix, vendors = config.prefix, list(vendors)
    vague = "It has no description=, so no model is told when to transfer to it. Say what it deals with."
    is_target = bool(config.first or config.transfers)  # the first agent is offered for a transfer back
    advice = [*advise(prefix, OUTPUT), *advise_on_policy(config)]
    return Review(
        config.agent,
        {route.model.name: getattr(route.model, "quirks", {}).get("schemas") for route in config.routes},
        {vendor: _vendor(config, vendor) for vendor in vendors},
        {spec.name: _tokens(spec.schema, spec) for spec in prefix.deferred},
        safeguards(config),
        advice + [Advice("(agent)", "description", vague)] * (is_target and not config.description),
        [] if config.first else [review(member, vendors) for member in config.team.values()],
    )


def _vendor(config: Config, vendor: str) -> Vendor:
    prefix, searches = config.prefix, _has_tool_search(config, vendor)
    prefix = replace(prefix, tools=prefix.tools + (() if searches else prefix.search), deferred=(), search=())
    schemas = compile_schemas(prefix, vendor)
    definitions = {spec.name: _definition(schemas.tools[spec.name], spec) for spec in prefix.tools}
    if schemas.output:
        definitions[OUTPUT] = _definition(schemas.output, None)
    return Vendor(bool(SUBSETS[vendor].wires), definitions, sum(each.tokens for each in definitions.values()), searches)


def _has_tool_search(config: Config, vendor: str) -> bool:
    """As the agent's own model has it, or else as the vendor's current models do."""
    for route in config.routes:
        if (quirks := getattr(route.model, "quirks", {})).get("schemas") == vendor:
            return bool(quirks["tool_search"] and getattr(route.model, "tool_search", None))
    return vendor in ("anthropic", "openai")


def _definition(compiled: Compiled, spec: ToolSpec | None) -> Definition:
    return Definition(compiled.strict, compiled.why_not, compiled.local, _tokens(compiled.schema, spec))


def _tokens(schema: Schema, spec: ToolSpec | None) -> int:
    words = [spec.name, spec.description, *map(dict, spec.examples)] if spec else []
    return size_of_text(dumps([*words, schema]).decode(), frame=0).estimate
