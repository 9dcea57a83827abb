"""Events for the application's logs. They hold ids, names and figures: never prompts, arguments or keys."""

import logging
import sys
import traceback
from collections.abc import Container
from contextlib import suppress
from typing import Any

from agentloop.core import journal as j
from agentloop.core.conversation import Conversation
from agentloop.observers import muted

_standard = logging.getLogger("agentloop")
_standard.addHandler(logging.NullHandler())
_INFO_KINDS = frozenset[type]({j.Replied, j.Broke, j.Finished, j.Stopped, j.Woken, j.Transferred})
_DEBUG_KINDS = _INFO_KINDS | {j.Moved}


class RunLog:
    def __init__(self, log: Any) -> None:
        self._log = log
        self.kinds = _DEBUG_KINDS
        with suppress(AttributeError):  # not every kind of logger knows its level
            if not type(log).is_enabled_for(log, logging.DEBUG):
                self.kinds = _INFO_KINDS

    @classmethod
    def open(cls, agent: str, conversation: str) -> "RunLog | None":
        log = None if muted.get() else _logger(agent=agent, conversation=conversation)
        return None if log is None else cls(log)

    def write(self, entry: j.Entry, conversation: Conversation, tools: Container[str]) -> None:
        log, run = self._log, conversation.run
        match entry:
            case j.Replied() | j.Broke():
                stop = str(entry.reply.stop) if isinstance(entry, j.Replied) else "broke"
                billed = {"input_tokens": entry.tokens.input, "output_tokens": entry.tokens.output}
                log.info("model_request", run=run.id, model=run.asked.model if run.asked else "", stop=stop, **billed)
            case j.Finished():
                tool = entry.tool if entry.tool in tools else None  # else it is just something that the model wrote
                log.info("call", run=run.id, call=entry.call, tool=tool, status=str(entry.status))
            case j.Moved():
                log.debug("transition", run=run.id, move=str(entry.move), state=str(run.state))
            case j.Woken():
                log.info("event", run=run.id, id=entry.id, source=entry.source)
            case j.Transferred():
                log.info("transferred", run=run.id, to=entry.agent)
            case j.Stopped():
                log.info("stopped", run=run.id, reason=str(entry.reason))


def _logger(**bound: Any) -> Any | None:
    """structlog as the application set it up; failing that, the standard library's; None if nobody listens."""
    if "structlog" in sys.modules and sys.modules["structlog"].is_configured():
        return sys.modules["structlog"].get_logger("agentloop").bind(**bound)
    # structlog's own default would print.
    return _through_standard(bound) if _standard.isEnabledFor(logging.INFO) else None


def log_error(event: str, error: BaseException, **fields: Any) -> None:
    # As text, because some renderers print the local variables of an `exc_info`.
    log = _logger() or _through_standard({})
    log.error(event, **fields, exception="".join(traceback.format_exception(error)))


def _through_standard(bound: dict[str, Any]) -> Any:
    import structlog

    processors: list[Any] = [
        structlog.stdlib.filter_by_level,
        structlog.processors.KeyValueRenderer(key_order=["event"]),
    ]
    return structlog.stdlib.BoundLogger(_standard, processors, bound)
