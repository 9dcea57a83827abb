"""Turns as the parts of Gemini's contents, with each signature on the part that it came with."""

from collections.abc import Iterator, Sequence

from agentloop.core.model import Request
from agentloop.core.turns import Attachment, Reply, Result, Stop
from agentloop.providers.codec import Json, loads
from agentloop.providers.requests.history import Call, Replay

# Google's stand-in for the signature of a call that this model did not make.
NO_SIGNATURE = "skip_thought_signature_validator"

_ESCAPE = "tool."  # no tool's own name has a dot


def wire_name(name: str) -> str:
    """A function's name must start with a letter or an underscore."""
    return name if name[0].isalpha() or name[0] == "_" else _ESCAPE + name


def own_name(name: object) -> str:
    return str(name or "").removeprefix(_ESCAPE)


def parts_of(candidate: Json) -> list[Json]:
    return (candidate.get("content") or {}).get("parts") or []


def paused(request: Request, origin: str) -> Json:
    """The candidate that this request continues, if any. Its token holds only for the very same request."""
    last = request.turns[-1]
    if isinstance(last, Reply) and (last.stop, last.origin) == (Stop.PAUSE, origin):
        return loads(last.raw) if request.stale < len(request.turns) else {}
    return {}


def replayed_thoughts(request: Request, origin: str) -> int:
    """The tokens of the thinking that the request's signatures stand for."""
    replies = (turn for turn in request.turns[request.stale :] if isinstance(turn, Reply) and turn.origin == origin)
    return sum(loads(reply.raw)["thoughtsTokenCount"] for reply in replies if reply.stop is Stop.END)


def file_parts(files: Sequence[Attachment]) -> list[Json]:
    return [{"inlineData": {"mimeType": file.media_type, "data": file.data}} for file in files]


def reply_parts(replay: Replay) -> list[Json]:
    if not (replay.text or replay.calls):  # as is a paused reply, whose parts the one that completes it holds
        return []
    if replay.raw is not None and not replay.stale:
        return list(_replayed(replay))
    calls: list[Json] = [{"functionCall": _call(call)} for call in replay.calls]
    for first in calls[:1]:
        first |= {"thoughtSignature": NO_SIGNATURE}
    return [{"text": replay.text}, *calls] if replay.text else calls


def result_part(call: Call, result: Result) -> Json:
    # As text: in an object, Google would round long numbers, and take any "$ref" for a reference to a file.
    response = {"error" if result.is_error else "output": result.content}
    files = {"parts": file_parts(result.files)} if result.files else {}
    return {"functionResponse": {"id": call.id, "name": wire_name(call.name), "response": response, **files}}


def _replayed(replay: Replay) -> Iterator[Json]:
    calls = iter(replay.calls)
    for part in parts_of(replay.raw):
        if "functionCall" in part:
            if (kept := next(calls, None)) is None:  # a call that was sent twice counts once
                continue
            call = _call(kept)
            is_voided = "thoughtSignature" in part and call["name"] != part["functionCall"].get("name")  # by mending
            yield part | {"functionCall": call} | ({"thoughtSignature": NO_SIGNATURE} if is_voided else {})
        elif any(value for key, value in part.items() if key != "thought"):
            yield {"text": ""} | part if part.keys() <= {"thought", "thoughtSignature"} else part


def _call(call: Call) -> Json:
    return {"id": call.id, "name": wire_name(call.name), "args": loads(call.arguments)}
