"""Commands that judge an agent: its definitions, and its answers."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from agentloop.cli import options
from agentloop.cli.loader import opened
from agentloop.core.errors import InvalidInput
from agentloop.providers.schemas import SUBSETS

BELOW_THRESHOLD, INTERRUPTED = 3, 130
LINE_SECONDS = 30  # between lines of progress in a log
FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@options.agent
@click.option("--vendor", "vendors", type=click.Choice(list(SUBSETS)), multiple=True, help="Only this one; repeatable.")
@options.as_json
def check(target: str, vendors: tuple[str, ...], as_json: bool) -> None:
    """Review the schemas, with no request and no API key."""
    from agentloop.cli.review import review

    with opened(target, needs_key=False) as agent:
        found = review(agent.setup, vendors or list(SUBSETS))
    if as_json:
        options.print_json(found)
    else:
        from agentloop.cli.review_view import review_page
        from agentloop.cli.views import console

        console().print(review_page(found))


def parse_share(text: str) -> float:
    try:
        if 0 <= (share := float(text.removesuffix("%") + "e-2" * text.endswith("%"))) <= 1:
            return share
    except ValueError:
        pass
    raise click.BadParameter("Give a share of the cases, such as 0.9 or 90%.")


@click.command("eval")
@options.agent
@click.argument("cases", type=FILE)
@click.option(
    "--threshold", type=parse_share, default="100%", show_default=True, metavar="SHARE", help="How many must pass."
)
@click.option("--repeat", type=click.IntRange(1, 100), default=1, metavar="K", help="Trials of each case, for pass^k.")
@click.option(
    "--concurrency", type=click.IntRange(1), default=4, show_default=True, metavar="N", help="Trials at once."
)
@click.option("--user-model", metavar="PROVIDER:NAME", help="Plays the personas, in place of the agent's own model.")
@click.option("--save", type=FILE, help="Write the report to this file, as JSON.")
@click.option("--compare", type=FILE, help="Show what has changed since this saved report.")
@click.option("--run-writes", is_flag=True, help="Really run the write tools, except those that return Later.")
@options.as_json
def eval_(
    target: str, cases: Path, threshold: float, save: Path | None, compare: Path | None, as_json: bool, **settings: Any
) -> None:
    """Score the agent on a JSON Lines file of cases.

    The model and the read tools are real. Writes only seem to succeed, and the agent's store is not used.
    Exits with 3 if fewer trials pass than --threshold. Ctrl-C shows and saves those that have finished.
    """
    from agentloop.background import blocking
    from agentloop.cli import eval_view, views
    from agentloop.cli.progress import progress
    from agentloop.evals import Report, evaluate, read_cases
    from agentloop.evals.reports import Result

    earlier = Report.load(compare) if compare else None
    if save:
        _check_destination(save, cases)
    reports: list[Report] = []
    with suppress(KeyboardInterrupt), opened(target) as agent, progress("Finished", LINE_SECONDS) as on_progress:
        listed, done, missed = read_cases(cases, agent), 0, 0
        on_progress(0, total := len(listed) * settings["repeat"])

        def count(result: Result) -> None:
            nonlocal done, missed
            done, missed = done + 1, missed + (not result.passed)
            on_progress(done, total, f"{missed} missed" if missed else "")

        reports.append(blocking(evaluate)(agent, listed, on_result=count, on_interrupt=reports.append, **settings))
    if not reports:
        raise click.exceptions.Exit(INTERRUPTED)
    [report] = reports
    try:
        if save and report.unfinished and save.is_file():  # a part must not take the place of a whole report
            save = _partial(save)
            click.echo(f"The finished trials are saved in {save}.", err=True)
        if save:
            save.write_bytes(report.to_json())
    finally:  # it is paid for, so it is shown even if the disk is full
        if as_json:
            click.echo(report.to_json(earlier), nl=False)
        else:
            views.console().print(eval_view.report_page(report, earlier, threshold))
    if report.unfinished:
        raise click.exceptions.Exit(INTERRUPTED)
    if report.summary.passed.rate < threshold:
        raise click.exceptions.Exit(BELOW_THRESHOLD)


def _partial(save: Path) -> Path:
    return save.with_name(f"{save.stem}.partial{save.suffix}")


def _check_destination(save: Path, cases: Path) -> None:
    """Before anything is spent."""
    from agentloop.evals.reports import Report, can_write

    if save.resolve() == cases.resolve():
        raise click.UsageError("--save would overwrite the cases. Name another file.")
    for each in (save, _partial(save)):
        try:
            if each.is_file() and each.stat().st_size:
                Report.load(each)
        except InvalidInput:
            raise click.UsageError(
                f"--save would overwrite {each}, which is not a report. Name another file."
            ) from None
    if not can_write(save):
        raise click.UsageError(f"Can't save to {save}. Name a file in a folder that exists and can be written.")
