"""What `agentloop check` says of an agent's policy: the limits that reach across conversations, and gaps in them."""

from collections.abc import Iterator
from typing import Any

from agentloop import Staff
from agentloop.agent import Config
from agentloop.cli.advice import Advice
from agentloop.cli.views import whom
from agentloop.evals.wants import branches

POLICY = "(policy)"


def safeguards(config: Config) -> list[tuple[str, str]]:
    """Each subject, with one rule that binds it."""
    policy = config.policy
    found = [(POLICY, f"The allowance is {each.in_words} ({each.zone}).") for each in policy.allowances]
    if policy.redact_input:
        found.append((POLICY, f"Redacted from messages: {', '.join(policy.redact_input)}."))
    return found + [(name, words) for name in config.tools for words in _on_tool(config, name)]


def advise_on_policy(config: Config) -> Iterator[Advice]:
    policy = config.policy
    if "card" in policy.redact and "card" not in policy.redact_input:
        words = 'Cards are redacted from results, but one that a user types is stored. Add redact_input = ["card"].'
        yield Advice(POLICY, "card_in_message", words)
    for name, tool in config.tools.items():
        paths = [each.measure.split(".")[1:] for each in policy.allowances if each.measure.split(".")[0] == name]
        above = [argument for rules in policy.rules_for(name) for argument in rules.approval_above]
        if above and not paths and (callable(tool.approval) or not tool.approval):
            words = f"Many calls can each stay under approval_above. Add an allowance of {name}.{above[0]}."
            yield Advice(name, "no_allowance", words)
        for path in paths:
            if path and not _is_always_given(path, tool.spec.schema):
                words = (
                    f"An allowance sums {'.'.join(path)}, and a call with no number there goes to staff. Require one."
                )
                yield Advice(name, "optional_amount", words)


def _on_tool(config: Config, name: str) -> Iterator[str]:
    tool = config.tools[name]
    if tool.untrusted:
        yield "Its results are untrusted, so later writes need approval."
    if tool.approval:
        yield "A function chooses who approves it." if callable(tool.approval) else f"It needs {_who(tool.approval)}."
    for rules in config.policy.rules_for(name):
        above = " or ".join(f"{argument} is above {limit:,f}" for argument, limit in rules.approval_above.items())
        if above or rules.approval:
            yield f"It needs {_who(rules.approval)}{f' if {above}' if above else ''}."
        if rules.after_untrusted == "nobody":
            yield "Untrusted text adds no approval to it."
        elif rules.after_untrusted:
            yield f"After untrusted text it needs {_who(rules.after_untrusted)}."


def _who(declared: object) -> str:
    staff = declared if isinstance(declared, Staff) else Staff()
    return f"{whom('owner' if declared == 'owner' else 'staff', staff.count, staff.role)} to approve"


def _is_always_given(path: list[str], root: Any) -> bool:
    """As a number, or as a string, which is how a decimal may come."""
    schemas = branches(root, root)
    for key in path:
        members = [each.get("properties", {}).get(key) for each in schemas]
        for schema, member in zip(schemas, members, strict=True):
            if not isinstance(member, dict) or not (key in schema.get("required", ()) or "default" in member):
                return False
        schemas = [option for member in members for option in branches(member, root)]
    return all(each.get("type") in ("number", "integer", "string") for each in schemas)
