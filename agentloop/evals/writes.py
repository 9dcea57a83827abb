"""A case's `writes`: how each call of a write went when it was recorded, whatever today's data would make of it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from agentloop.agent import Config
from agentloop.core.budget import UNLIMITED
from agentloop.evals.keys import checked, one_of
from agentloop.evals.sandbox import stand_in, watched
from agentloop.toolkit.context import Context, HandOff, Later, NeedsInfo, ToolError
from agentloop.toolkit.jobs import Job, within
from agentloop.toolkit.tools import Tool

_FAILURES = {"error": str, "hint": str, "handoff": str}
_KEYS = {"name": str, "result": object, "refused": bool, "approval": bool, **_FAILURES}


def read_write(written: Any, config: Config) -> dict[str, Any]:
    data = checked("A recorded write", written, _KEYS, "name")
    one_of("write", data["name"], [tool.name for tool in config.all_tools if tool.effect == "write"])
    return data


def as_recorded(tool: Tool[..., Any], writes: Sequence[dict[str, Any]]) -> Tool[..., Any]:
    """Its calls get the entries in order. Its own check is not run, as the recorded write may have been made since."""
    unused = iter(writes)
    given: dict[str, dict[str, Any]] = defaultdict(lambda: next(unused, {"approval": True}))  # by call

    async def check(ctx: Context[Any]) -> None:
        if given[ctx.call].get("refused"):
            _fail(given[ctx.call])

    async def approval(_agentloop_context: Context[Any], **values: Any) -> Any:
        own, looks = tool.callbacks["approval"], list[bool]()
        ctx = watched(_agentloop_context, lambda: looks.append(True))
        ended = await within(UNLIMITED, Job(own.function, **own.keywords(ctx, values)))
        was_asked = bool(given[ctx.call].get("approval"))
        # Today's deps may hold the recorded write, so they can't show that it needs an approval that it did not need.
        return was_asked if looks and (ended.error or not was_asked) else ended.get()

    def answer(ctx: Context[Any], _: object) -> Any:
        if (write := given[ctx.call]).keys() & _FAILURES:
            _fail(write)
        return Later() if tool.signature.promises and "result" not in write else write.get("result")

    asks = approval if callable(tool.approval) else tool.approval
    return stand_in(replace(tool, check=check, describe=None, approval=asks), answer)


def _fail(write: dict[str, Any]) -> NoReturn:
    if "handoff" in write:
        raise HandOff(write["handoff"])
    if "error" not in write and "hint" in write:
        raise NeedsInfo(write["hint"])
    raise ToolError(write.get("error", "This call is not allowed."), hint=write.get("hint", ""))
