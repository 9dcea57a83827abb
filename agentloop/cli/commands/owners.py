"""Commands for all that is stored of one person."""

import json
import os
import sys
from pathlib import Path

import click

from agentloop.cli import options
from agentloop.cli.loader import opened
from agentloop.cli.safe import safe_line

owner = click.argument("owner")


@click.command()
@options.agent
@owner
@click.option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write a new file that only you can read."
)
@options.by
@click.option("--json", is_flag=True, expose_value=False, help="Print JSON, as it does anyway.")
def export_owner(target: str, owner: str, output: Path | None, by: str) -> None:
    """Give all that is stored of one person, as JSON."""
    from agentloop.cli.progress import progress

    if output and (os.path.lexists(output) or not output.parent.is_dir()):
        raise click.UsageError(f"--output needs a new file in a folder that exists, and {output} is not one.")
    with opened(target, needs_key=False) as agent, progress("Exporting") as on_progress:
        data = agent.export_owner_sync(owner, by=by, on_progress=on_progress)
    if output is None:
        options.print_json(data)
        return
    with open(output, "x", encoding="ascii", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        print(json.dumps(data, indent=2), file=file)
    click.echo(f"Wrote {safe_line(str(output))}.")


@click.command()
@options.agent
@owner
@click.option("--yes", is_flag=True, help="Do not ask first.")
@options.by
@options.as_json
def delete_owner(target: str, owner: str, yes: bool, by: str, as_json: bool) -> None:
    """Erase all that is stored of one person. Totals stay."""
    from agentloop.cli.progress import progress

    if not (yes or sys.stdin.isatty()):
        raise click.UsageError("This can't be undone, and there is no terminal to ask on. Add --yes.")
    with opened(target, needs_key=False) as agent:
        question = f"Erase all that {agent.name} has stored of {owner!r}? This can't be undone."
        if not yes:
            click.confirm(safe_line(question), abort=True, err=True)
        with progress("Erasing") as on_progress:
            erased = agent.delete_owner_sync(owner, by=by, on_progress=on_progress)
    options.print_list("Erased", erased, as_json)
