"""How far a long job has come, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

LINE_SECONDS = 2.0  # between lines, where there is no terminal to draw a bar on

OnProgress = Callable[[int, int | None], None]


@contextmanager
def progress(doing: str) -> Iterator[OnProgress]:
    """Gives `on_progress(done, total)`, whose total may be None. A quick job leaves nothing behind."""
    if not sys.stderr.isatty():
        yield _lines(doing)
        return
    columns = TextColumn(doing), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _lines(doing: str) -> OnProgress:
    last = time.monotonic()

    def tell(done: int, total: int | None) -> None:
        nonlocal last
        if time.monotonic() - last >= LINE_SECONDS:
            last = time.monotonic()
            print(f"{doing}: {done:,}" + (f" of {total:,}" if total else ""), file=sys.stderr, flush=True)

    return tell
