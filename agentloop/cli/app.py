"""The root command, where any error becomes one line."""

import io
import logging
import sys
import traceback
from typing import Any

import click

from agentloop.cli.safe import safe_line, safe_text
from agentloop.core.errors import AgentLoopError


def explain(error: BaseException) -> str:
    """One safe line. An error from the user's own code is given with its type and place."""
    if isinstance(error, click.ClickException):
        words = error.format_message()
    elif isinstance(error, AgentLoopError):
        words = str(error)
    else:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if isinstance(error, SyntaxError) else f" ({place.filename}, line {place.lineno})"
        words = f"{type(error).__name__}: {error}{where}. For the traceback, run `agentloop --debug ...`."
    notes = getattr(error, "__notes__", ())  # such as that a result was stored all the same
    return safe_line(" ".join(" ".join([words, *notes]).split()))


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if ctx.params["debug"]:
                click.echo(safe_text(traceback.format_exc()), err=True)
            is_usage = isinstance(error, click.UsageError)
            click.echo(f"Error: {explain(error)}", err=True)
            ctx.exit(2 if is_usage else 1)


class _SafeLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(safe_line(self.format(record)), file=sys.stderr)


@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--debug", is_flag=True, help="Show tracebacks, and the library's log.")
@click.version_option(package_name="agentloop")
def main(debug: bool) -> None:
    """Talk to an agent, and deal with what waits for a person.

    AGENT is FILE.py:NAME or MODULE:NAME. To see it all work, run `agentloop demo`.
    """
    sys.stdin = sys.stdin or io.StringIO()  # None if it was closed
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    if debug:
        log = logging.getLogger("agentloop")
        log.setLevel(logging.DEBUG)
        log.addHandler(_SafeLog())
