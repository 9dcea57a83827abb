"""The versions of an agent's instructions and tools, and what differs between two of them."""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import aclosing
from difflib import unified_diff
from typing import Any

from agentloop.agent import Agent, Config
from agentloop.core.journal import Asked
from agentloop.replay.reports import Change, Result
from agentloop.replay.source import Source
from agentloop.stores.versions import Version, definition


async def versions(agent: Agent[Any, Any], conversation: str | None = None) -> list[Version]:
    """Oldest first, with those of the agents that it transfers to. Given a conversation, those that it had."""
    async with aclosing(Source(agent)) as source:
        found = await source.versions()
        if conversation is None:
            return found
        await source.check([conversation])
        had = dict.fromkeys((e.prefix, e.model) for e in await source.entries(conversation) if isinstance(e, Asked))
    named = (each._replace(models=tuple(model for digest, model in had if digest == each.digest)) for each in found)
    return [each for each in named if each.models]


def changes(config: Config, stored: Iterable[Version], results: Iterable[Result]) -> list[Change]:
    """From each version and model that the conversations had, to today's."""
    known = {each.digest: each.definition for each in stored}
    same = {member.rules.prefix: member for member in config.members}
    found = []
    for (digest, model), count in Counter(pair for each in results for pair in each.versions.items()).most_common():
        member = same.get(digest) or config.of(known.get(digest, {}).get("agent", ""))
        if digest in known:
            lines = differences(known[digest], definition(member.agent, member.prefix, member.rules.tools))
        else:
            lines = [] if digest in same else ["The store has no record of this version's instructions and tools."]
        if model not in (models := [route.model.name for route in member.routes]):
            lines.insert(0, f"model: {model} -> {models[0]}")
        found += [Change(digest, count, lines)] if lines else []
    return found


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    lines = _diff("instructions", old["instructions"], new["instructions"])
    lines += _diff("output", old["output"], new["output"])
    for name in old["tools"] | new["tools"]:
        if name not in old["tools"] or name not in new["tools"]:
            lines.append(f"tool {name}: {'added' if name in new['tools'] else 'removed'}")
        else:
            for part, value in new["tools"][name].items():
                lines += _diff(f"tool {name}, {part}", old["tools"][name].get(part), value)
    return lines


def _diff(what: str, old: Any, new: Any) -> list[str]:
    if old == new:
        return []
    before, after = [(each if isinstance(each, str) else json.dumps(each, indent=1)).split("\n") for each in (old, new)]
    changed = list(unified_diff(before, after, n=0 if isinstance(new, str) else 1, lineterm=""))[2:]
    return [f"{what}:", *(f"{line[0]} {line[1:]}" for line in changed if not line.startswith("@@"))]
