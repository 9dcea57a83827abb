"""Commands that set an agent as it is today against what it has been and done."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from agentloop.cli import options
from agentloop.cli.commands import querying
from agentloop.cli.commands.measuring import FILE, INTERRUPTED
from agentloop.cli.loader import opened

DIVERGED = 3
BILLED = "The model is asked again, and billed. Each run keeps its budget, but none caps the whole. Ctrl-C stops it."


@click.command()
@options.agent
@click.argument("conversations", nargs=-1, metavar="[CONVERSATION]...")
@querying.owner
@querying.state
@querying.since
@querying.text
@click.option("--limit", type=click.IntRange(1), metavar="N", help="How many, latest first.  [default: 100]")
@click.option("--all", "everything", is_flag=True, help="All that pass the filters.")
@click.option("--recorded-model", is_flag=True, help="Play the stored replies too, with no key and no cost.")
@click.option("--ignore", multiple=True, metavar="TOOL.ARGUMENT", help="Free text that may differ; repeatable.")
@click.option("--allow-unjudged", is_flag=True, help="Pass though an approval function needs today's deps.")
@click.option("--save-cases", type=FILE, help="Add each conversation to this file of eval cases.")
@click.option("--concurrency", type=click.IntRange(1), default=4, show_default=True, metavar="N", help="At once.")
@options.as_json
def replay(
    target: str,
    conversations: tuple[str, ...],
    limit: int | None,
    everything: bool,
    save_cases: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Play stored conversations to the agent as it is today.

    No tool runs, and the store is only read. The model is billed, unless --recorded-model.
    Exits with 3 if a conversation would go otherwise, and with 1 if one could not be replayed or judged.
    """
    from agentloop.cli.progress import progress
    from agentloop.replay import Report, replay_sync

    if limit and everything:
        raise click.UsageError("Give --limit or --all, and not both.")
    if conversations and (limit or everything or any(settings[each] for each in ("owner", "state", "since", "text"))):
        raise click.UsageError("Name conversations or give filters, and not both.")
    reports: list[Report] = []
    is_billed = not settings["recorded_model"]
    with suppress(KeyboardInterrupt), opened(target, needs_key=is_billed) as agent, progress("Replayed") as advance:

        def on_progress(done: int, total: int) -> None:
            if is_billed and not done:
                click.echo(f"Replaying {total:,}. {BILLED}", err=True)
            advance(done, total)

        settings |= {"limit": None if everything else limit or querying.PAGE, "save_cases": save_cases}
        settings |= {"on_progress": on_progress, "on_interrupt": reports.append}
        reports.append(replay_sync(agent, conversations or None, **settings))
    if not reports:
        raise click.exceptions.Exit(INTERRUPTED)
    report = reports[0]
    if as_json:
        options.print_json({"passed": report.passed, **vars(report)})
    else:
        from agentloop.cli import replay_view, views

        views.console().print(replay_view.report_page(report, save_cases))
    if not (conversations or limit or everything) and report.chosen == querying.PAGE:
        click.echo(f"These were the latest {querying.PAGE}. For more: --limit N, or --all", err=True)
    if len(report.results) < report.chosen:
        raise click.exceptions.Exit(INTERRUPTED)
    if not report.passed or any(each.unsaved for each in report.results):
        raise click.exceptions.Exit(DIVERGED if report.diverged else 1)


@click.command()
@options.agent
@click.argument("conversation", required=False)
@options.as_json
def versions(target: str, conversation: str | None, as_json: bool) -> None:
    """Show the instructions and tools that the agent has had, or that one conversation had."""
    from agentloop.background import blocking
    from agentloop.cli import replay_view, views
    from agentloop.replay import versions

    with opened(target, needs_key=False) as agent:
        found = blocking(versions)(agent, conversation)
    if as_json:
        options.print_json([each._asdict() for each in found])
    else:
        views.console().print(replay_view.versions_page(found))
