"""The `agentloop` command. A command imports what is heavy only when it runs."""

from agentloop.cli.app import main
from agentloop.cli.commands import COMMANDS

__all__ = ["main"]

for command in COMMANDS:
    main.add_command(command)
