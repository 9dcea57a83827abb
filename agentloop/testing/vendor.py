"""A vendor on loopback: it plays a script on any wire, and refuses what the real vendor refuses."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

from pydantic_core import from_json

from agentloop import providers
from agentloop.core.errors import ConfigError, suggest
from agentloop.core.model import Model
from agentloop.testing.double import Double, Script
from agentloop.testing.seen import SeenRequest
from agentloop.testing.server import Answer, encode, encode_event, serve
from agentloop.testing.steps import Error, Move, Say
from agentloop.testing.wires import BY_NAME
from agentloop.testing.wires.base import Rejection, Wire

API_KEY = "fake-key"


class FakeVendor(Double):
    """Use it as a `with` block. Leaving it fails the test on a missing step, an unused step or a rejection."""

    def __init__(self, script: Script = ()) -> None:
        super().__init__(script)
        self.rejections: list[Rejection] = []
        self.counts: list[SeenRequest] = []  # requests to a token-counting endpoint, which take no step
        self._cached: dict[str, float] = {}
        self._running = ExitStack()
        self._url = ""

    @property
    def url(self) -> str:
        """The address for Anthropic's SDK. OpenAI's needs `/v1` after it."""
        if not self._url:
            raise ConfigError("The fake vendor has not started. Use it as `with FakeVendor(script) as vendor:`.")
        return self._url

    @property
    def env(self) -> dict[str, str]:
        """The variables that point the vendors' SDKs here."""
        urls = {wire.url_variable: self.url + wire.url_suffix for wire in BY_NAME.values()}
        return urls | {wire.key_variable: API_KEY for wire in BY_NAME.values()}

    def model(self, wire: str, name: str | None = None, **settings: Any) -> Model:
        """A real agentloop model that talks to this server over `wire`."""
        if wire not in BY_NAME:
            raise ConfigError(f"Unknown wire {wire!r}. {suggest(wire, BY_NAME)}")
        kind: Callable[..., Model] = getattr(providers, providers.WIRES[wire])
        access = {"api_key": API_KEY, "base_url": self.url + BY_NAME[wire].url_suffix}
        return kind(name or BY_NAME[wire].default_model, **access | settings)

    def __enter__(self) -> Self:
        self._url = self._running.enter_context(serve(self._answer))
        return self

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        self._running.close()
        super().__exit__(kind, raised, traceback)

    def _find_problems(self) -> list[str]:
        rejected = [f"The vendor rejected a request ({each.rule}): {each.message}" for each in self.rejections]
        return rejected + super()._find_problems()

    def _answer(self, path: str, content: bytes) -> Answer:
        name = next((name for name, wire in BY_NAME.items() if wire.route(path)), None)
        if name is None:
            return self._reject(BY_NAME["openai"], Rejection("path", f"There is no endpoint at {path}.", 404))
        wire = BY_NAME[name]
        counting = wire.route(path) == "count"
        seen = _read(name, path, content, counting=counting)
        if isinstance(seen, Rejection):
            return self._reject(wire, seen)
        if counting:
            self.counts.append(seen)
            return Answer([encode(wire.count(seen))])
        if seen.input_tokens > wire.context_window(seen.body["model"]):
            self.rejections.append(Rejection("overflow", f"{seen.input_tokens} tokens do not fit the context window."))
            return _fail(wire, Error("overflow"))
        try:
            move = self._play(seen)
        except Exception as failure:  # kept by `_play`, to fail the test; a 400 keeps the client from retrying
            return _fail(wire, Error(400, message=f"The fake vendor's script failed: {failure}"))
        if move.say and move.say.input_tokens is None:
            seen.billed = wire.discount(seen, self._cached)
        return _perform(wire, wire.translate(move), seen)

    def _reject(self, wire: Wire, rejection: Rejection) -> Answer:
        self.rejections.append(rejection)
        return Answer([encode(wire.reject(rejection))], rejection.status)


def _read(wire: str, path: str, content: bytes, *, counting: bool) -> SeenRequest | Rejection:
    try:
        body = BY_NAME[wire].unwrap(path, from_json(content, allow_inf_nan=False))
        if rejection := next(BY_NAME[wire].check(body, counting=counting), None):
            return rejection
        seen = BY_NAME[wire].see(body)
    except (ValueError, LookupError, TypeError, AttributeError) as fault:
        return Rejection("shape", f"The request body is malformed: {fault!r}")
    seen.wire, seen.body = wire, body
    seen.streamed = bool(body.get("stream")) or BY_NAME[wire].route(path) == "stream"
    return seen


def _fail(wire: Wire, error: Error) -> Answer:
    status, body = wire.error(error)
    headers = {} if error.retry_after is None else {"retry-after": f"{error.retry_after:g}"}
    return Answer([encode(body)], status, headers=headers)


def _perform(wire: Wire, move: Move, seen: SeenRequest) -> Answer:
    if move.say is None:
        return _fail(wire, move.ending) if isinstance(move.ending, Error) else Answer(hangs=True)
    chunks = (_streamed if seen.streamed else _plain)(wire, move.say, move.ending, seen)
    content_type = "text/event-stream" if seen.streamed else "application/json"
    return Answer(chunks, content_type=content_type, delay=move.say.delay, hangs=move.ending == "hang")


def _streamed(wire: Wire, say: Say, ending: str | Error, seen: SeenRequest) -> list[bytes]:
    events, closing = wire.stream(say, seen)
    if isinstance(ending, Error):
        events.append(wire.error_in_200(ending, say, seen))
    elif ending == "finish":
        events += closing
    return [encode_event(event) for event in events]


def _plain(wire: Wire, say: Say, ending: str | Error, seen: SeenRequest) -> list[bytes]:
    if isinstance(ending, Error):
        return [encode(wire.error_in_200(ending, say, seen))]
    body = encode(wire.whole(say, seen))
    return [body if ending == "finish" else body[: len(body) // 2]]
