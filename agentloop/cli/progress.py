"""How far a long job has come, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

LINE_SECONDS = 2.0  # between lines, where there is no terminal to draw a bar on


@contextmanager
def progress(doing: str, line_seconds: float | None = None) -> Iterator[Callable[..., None]]:
    """Gives `on_progress(done, total, trouble="")`, whose total may be None. A quick job leaves nothing behind."""
    has_bar, last_line = sys.stderr.isatty(), time.monotonic()
    columns = TextColumn(doing), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    console = Console(stderr=True, markup=False)
    bar = Progress(*columns, TextColumn("{task.description}", "red"), console=console, transient=True)
    task = bar.add_task("", total=None)

    def on_progress(done: int, total: int | None, trouble: str = "") -> None:
        nonlocal last_line
        if has_bar:
            bar.update(task, completed=done, total=total, description=trouble)
        elif time.monotonic() - last_line >= (line_seconds or LINE_SECONDS):
            last_line = time.monotonic()
            count = f"{done:,} of {total:,}" if total else f"{done:,}"
            print(f"{doing}: {count}, {trouble}" if trouble else f"{doing}: {count}", file=sys.stderr, flush=True)

    with bar if has_bar else nullcontext():
        yield on_progress
