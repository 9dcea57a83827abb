"""A module for each group of commands. `--help` lists them in this order."""

from agentloop.cli.commands import chatting, deciding, looking, measuring, upkeep, working

COMMANDS = [
    *chatting.COMMANDS,
    *measuring.COMMANDS,
    *looking.COMMANDS,
    *deciding.COMMANDS,
    *upkeep.COMMANDS,
    *working.COMMANDS,
]
