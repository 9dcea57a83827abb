"""Works through a list, several items at once."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def work_through(
    items: Iterable[T], do: Callable[[T], Awaitable[None]], concurrency: int, on_cancel: Callable[[], object]
) -> None:
    """`on_cancel` is called before the items under way are stopped, as a write in flight may take long to end."""
    waiting = deque(items)

    async def work() -> None:
        while waiting:
            await do(waiting.popleft())

    workers = [asyncio.create_task(work()) for _ in range(min(concurrency, len(waiting)))]
    try:
        for worker in (await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION))[0]:
            worker.result()
    except asyncio.CancelledError:
        on_cancel()
        raise
    finally:
        waiting.clear()
        for worker in workers:
            worker.cancel()
        await asyncio.wait(workers)
