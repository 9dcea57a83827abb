"""With `workers=`, a verb records what was asked, then follows the journal while another process does the work."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConversationBusy
from agentloop.core.events import Discard, TextDelta, events_of
from agentloop.core.journal import Answered, Entry, Replied, Said
from agentloop.core.outcomes import Working
from agentloop.core.turns import Stop
from agentloop.core.views import view
from agentloop.engine.access import Access
from agentloop.engine.following import follow
from agentloop.engine.jobs import finite
from agentloop.engine.serving import current_sink, serve
from agentloop.engine.setup import Setup, Workers
from agentloop.engine.worker import Sink, Worker


async def dispatch(
    setup: Setup, workers: Workers, access: Access, verb: Callable[[Worker], Awaitable[Any]], patience: float
) -> Any:
    async def record(worker: Worker) -> tuple[Any, str, int]:
        # First, and under the lease: so nothing is ever recorded that no worker will come for.
        await workers.wake(setup.name, access.conversation)
        if worker.conversation.exists and worker.run.is_working and not worker.run.interrupted:
            return None, worker.run.id, 0  # it is queued: wait for it, as for a run that holds the lease
        result = await verb(worker)
        return result, worker.run.id, worker.lease.length + bool(worker.uncommitted)

    while True:
        result, run, length = await serve(setup, access, record, patience)
        if result is None:
            await _rest(setup, access, run, patience, "Nothing was recorded: try again.")
        elif isinstance(result, Working):
            sink = current_sink.get()
            advice = "It is stored, and will be carried on. Call `resume` for the outcome."
            return await _rest(
                setup, access, run, patience, advice, sink and _relay(sink, length, setup.checks_answers)
            )
        else:
            return result


async def _rest(
    setup: Setup,
    access: Access,
    run_id: str,
    patience: float,
    advice: str,
    on_entry: Callable[[Conversation, Entry, int], None] | None = None,
) -> Any:
    """The outcome with which the run next comes to rest."""
    try:
        async with aclosing(follow(setup, access, on_entry)) as snapshots, asyncio.timeout(None) as alarm:
            async for folded, _, held in snapshots:
                run = next(run for run in reversed(folded.runs) if run.id == run_id)
                if not run.is_working:
                    return view(folded, run, setup.output.load, held=held)
                # While a worker has it, the run's own deadline bounds the wait.
                alarm.reschedule(None if held else finite(asyncio.get_running_loop().time() + patience))
    except TimeoutError:
        raise ConversationBusy(f"No worker has taken up conversation {access.conversation!r}. {advice}") from None


def _relay(sink: Sink, start: int, holds_back: bool) -> Callable[[Conversation, Entry, int], None]:
    """The journal has no deltas, so each reply's text comes whole."""

    def relay(conversation: Conversation, entry: Entry, position: int) -> None:
        if position < start:
            return
        if isinstance(entry, Replied) and entry.reply.text and entry.reply.stop in (Stop.END, Stop.PAUSE):
            if not holds_back or entry.reply.calls:
                sink(TextDelta(entry.reply.text))
        elif isinstance(entry, Answered) and holds_back:
            sink(TextDelta(entry.output))
        elif (isinstance(entry, Said) and entry.role == "repair") or getattr(entry, "draft", None) is not None:
            sink(Discard())
        for event in events_of(conversation, entry):
            sink(event)

    return relay
