"""A model that plays a script, with no network."""

import asyncio
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import pairwise

from agentloop.core.model import Choice, Fault, Listener, ModelFailure, Price, Request
from agentloop.core.shown import shown
from agentloop.core.turns import Attachment, Reply, Results, Stop, Text, ToolCall, Turn
from agentloop.testing.double import WEB_PAGE, Double, Script, pieces
from agentloop.testing.seen import SeenRequest
from agentloop.testing.steps import Error, Say
from agentloop.toolkit.files import MEDIA_TYPES

NAMED_FAULTS = {
    "quota": Fault.UNAVAILABLE,
    "blocked": Fault.BLOCKED,
    "signature": Fault.STALE_REASONING,
    "overflow": Fault.OVERFLOW,
}


class ScriptedModel(Double):
    """Pass it to `Agent` as the model. As a `with` block, it fails the test if a step is missing or unused."""

    def __init__(
        self,
        script: Script = (),
        price: Price | None = None,
        *,
        name: str = "scripted",
        max_tokens: int | None = None,
        context_window: int | None = None,
    ) -> None:
        super().__init__(script)
        self.name = name
        self.vendor, self.at_list_price = "", True
        self.origin = f"scripted:{name}"
        self.output_limit: int | None = None
        self.context_window = context_window
        self.media_types = frozenset(MEDIA_TYPES)
        self.account: Hashable = object()
        self.max_tokens = max_tokens
        self.price = price

    def enforces(self, choice: Choice) -> bool:
        return True

    async def complete(self, request: Request) -> Reply:
        if not _is_paired(request.turns):
            self._problems.append(f"A history must open with user text and answer every call: {request.turns!r}")
            raise AssertionError(self._problems[-1])
        seen = _see(request)
        move = self._play(seen)
        if move.say:
            await asyncio.sleep(move.say.delay)
            if request.listener:
                await _stream(move.say, request.listener)
        if move.ending == "hang":
            await asyncio.Event().wait()
        if isinstance(move.ending, Error):
            raise _failure(move.ending, began=move.say is not None)
        if move.say is None or move.ending == "cut":
            raise ModelFailure(Fault.TRANSIENT, "The reply ended before its closing event.", began=True)
        return self._reply(move.say, seen)

    async def count_tokens(self, request: Request) -> int | None:
        return _see(request).input_tokens

    async def aclose(self) -> None:
        """There is nothing to close."""

    def _reply(self, say: Say, seen: SeenRequest) -> Reply:
        calls = tuple(
            ToolCall(call.name, call.arguments, f"call_{number}" if call.id is None else call.id)
            for number, call in enumerate(say.calls, len(seen.calls) + 1)
        )
        detail = "" if say.stop is Stop.END else say.stop.value
        tokens, found = seen.billed if say.usage else None, len(WEB_PAGE) * say.server_rounds
        reply = Reply(self.origin, say.stop, say.text, calls, tokens=tokens, detail=detail, server_bytes=found)
        return replace(reply, is_untrusted=True) if say.searches else reply


def _is_paired(turns: Sequence[Turn]) -> bool:
    opens_well = bool(turns) and isinstance(turns[0], Text) and turns[0].role == "user"
    return opens_well and all(
        len(turn.calls if isinstance(turn, Reply) else ()) == len(after.results if isinstance(after, Results) else ())
        for turn, after in pairwise([*turns, None])
    )


def _see(request: Request) -> SeenRequest:
    seen = SeenRequest(
        choice=request.choice,
        parallel=request.parallel,
        max_tokens=request.max_tokens,
        streamed=request.listener is not None,
    )
    seen.add_text("system", request.prefix.instructions)
    seen.add_schema(request.prefix.output)
    for tool in (*request.prefix.tools, *request.prefix.search):
        seen.add_tool(tool.name, tool.description, tool.schema)
    for turn in request.turns:
        match turn:
            case Text():
                seen.add_text(turn.role, turn.text)
                _see_files(seen, turn.files)
            case Reply():
                seen.add_text("assistant", turn.text)
                for call in turn.calls:
                    seen.add_call(call)
            case Results():
                for result in turn.results:
                    seen.add_result(shown(result))
                    _see_files(seen, result.files)
    return seen


def _see_files(seen: SeenRequest, files: Sequence[Attachment]) -> None:
    for file in files:
        seen.add_file(file.media_type, file.data)


async def _stream(say: Say, listener: Listener) -> None:
    for piece in pieces(say.thinking):
        listener.thinking(piece)
        await asyncio.sleep(0)
    for piece in pieces(say.text):
        listener.text(piece)
        await asyncio.sleep(0)
    for index, call in enumerate(say.calls):
        for piece in pieces(call.arguments):
            listener.arguments(index, call.name, piece)
            await asyncio.sleep(0)


def _failure(error: Error, *, began: bool) -> ModelFailure:
    if isinstance(error.status, str):
        fault = NAMED_FAULTS[error.status]
    elif error.status in (401, 402, 403, 404):
        fault = Fault.UNAVAILABLE
    else:
        fault = Fault.TRANSIENT if error.status in (408, 409, 429) or error.status >= 500 else Fault.PERMANENT
    message = error.message or f"Scripted error: {error.status}"
    return ModelFailure(fault, message, retry_after=error.retry_after, began=began, explained=True)
