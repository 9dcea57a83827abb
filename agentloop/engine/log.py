"""Events for the application's logs. They hold ids, names and figures: never prompts, arguments or keys."""

import logging
import sys
import traceback
from typing import Any

_standard = logging.getLogger("agentloop")
_standard.addHandler(logging.NullHandler())


def logger(**bound: Any) -> Any | None:
    """structlog as the application set it up; failing that, the standard library's; None if nobody listens."""
    if "structlog" in sys.modules and sys.modules["structlog"].is_configured():
        return sys.modules["structlog"].get_logger("agentloop").bind(**bound)
    # structlog's own default would print.
    return _through_standard(bound) if _standard.isEnabledFor(logging.INFO) else None


def log_error(event: str, error: BaseException, **fields: Any) -> None:
    # As text, because some renderers print the local variables of an `exc_info`.
    log = logger() or _through_standard({})
    log.error(event, **fields, exception="".join(traceback.format_exception(error)))


def _through_standard(bound: dict[str, Any]) -> Any:
    import structlog

    processors: list[Any] = [
        structlog.stdlib.filter_by_level,
        structlog.processors.KeyValueRenderer(key_order=["event"]),
    ]
    return structlog.stdlib.BoundLogger(_standard, processors, bound)
