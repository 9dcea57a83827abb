"""One turn of a dialogue, as a case writes it: what the user, staff or another system does next."""

from pathlib import Path
from typing import Any, NamedTuple

from agentloop.agent import Config
from agentloop.core.budget import LIMIT_NAMES, Budget
from agentloop.core.errors import ConfigError, InvalidInput, suggest
from agentloop.core.inputs import identifier, words
from agentloop.evals.expected import EXPECTED_KEYS, MARKS, Expected, WantedCall, has_marks, read_call, read_expected
from agentloop.evals.keys import checked
from agentloop.toolkit.files import File

# Each verb's own kind of value, and then its options. Those go to the agent's verb, under the same names.
VERBS: dict[str, dict[str, Any]] = {
    "prompt": {"prompt": str, "files": list, "roles": list},
    "persona": {"persona": str, "messages": int},
    "approve": {"approve": str | dict, "by": str, "roles": list, "arguments": dict},
    "deny": {"deny": str | dict, "by": str, "reason": str},
    "complete": {"complete": str | dict, "result": object, "error": str},
    "event": {"event": str, "source": str, "roles": list, "untrusted": bool},
    "reply": {"reply": str, "by": str},
    "resume": {"resume": str, "by": str, "grant": dict},
    "resolve": {"resolve": object, "by": str},
    "cancel": {"cancel": bool, "by": str},
}


class Turn(NamedTuple):
    verb: str
    subject: Any  # text; or the call that is decided or completed, as a `WantedCall` or by its id
    options: dict[str, Any]
    expected: Expected | None = None


def read_turn(written: Any, config: Config, folder: Path) -> Turn:
    """Files are looked for in `folder`."""
    if not isinstance(written, dict):
        raise InvalidInput('A turn must be an object, such as {"prompt": ...}.')
    if len(verbs := [key for key in written if key in VERBS]) != 1:
        advice = f"Split {' and '.join(map(repr, verbs))}." if verbs else suggest(str(next(iter(written), "")), VERBS)
        raise InvalidInput(f"A turn does one thing, such as 'prompt' or 'approve'. {advice}")
    [verb] = verbs
    keys = VERBS[verb] | {"expect": dict}
    options = checked(f"A turn of {verb!r}", written, keys, None if verb == "resolve" else verb)
    subject, expect = options.pop(verb), options.pop("expect", None)
    if verb in ("approve", "deny", "complete"):
        subject = _open_call(verb, {"name": subject} if isinstance(subject, str) else subject, options, config)
    elif verb in ("prompt", "persona", "event", "reply"):
        subject = words(f"The {verb}", subject)
    elif verb == "cancel" and not subject:
        raise InvalidInput('Write "cancel": true, or leave the turn out.')
    if expect is not None and not has_marks(expect := checked("'expect'", expect, EXPECTED_KEYS)):
        raise InvalidInput(f"This 'expect' expects nothing. {MARKS}")
    expected = None if expect is None else read_expected(expect, config)
    return Turn(verb, subject, {key: _option(key, value, config, folder) for key, value in options.items()}, expected)


def _open_call(verb: str, written: dict[str, Any], options: dict[str, Any], config: Config) -> WantedCall:
    named = checked(f"The call to {verb}", written, {"name": str, "arguments": dict}, "name")
    call = read_call(named, config)
    if verb == "complete":
        if ("result" in options) == ("error" in options):
            raise InvalidInput("A turn of 'complete' needs a 'result' or an 'error', and not both.")
        if call.can_wait:  # else only its run shows whether it waits
            read_call(named | options, config)
    elif not any(tool.name == call.name and tool.effect == "write" for tool in config.all_tools):
        raise InvalidInput(f"{call.name} is not a write, so there is nothing to {verb}.")
    elif "arguments" in options:
        read_call(named | {"arguments": options["arguments"]}, config)
    return call


def _option(key: str, value: Any, config: Config, folder: Path) -> Any:
    match key:
        case "files":
            value = [File.load(folder / words("A file's path", name)) for name in value]
            config.attach(value)
        case "roles":
            return [identifier("A role", role) for role in value]
        case "by" | "source":
            return identifier(key, value)
        case "messages" if value < 1:
            raise InvalidInput("'messages' must be at least 1.")
        case "grant":
            try:
                return Budget(**checked("A grant", value, dict.fromkeys(LIMIT_NAMES, object)))
            except ConfigError as fault:
                raise InvalidInput(str(fault)) from None
    return value
