"""A module for each group of commands. `--help` lists them in this order."""

from agentloop.cli.commands import chatting, deciding, looking, measuring, reporting, serving, upkeep, working

COMMANDS = [
    *chatting.COMMANDS,
    *serving.COMMANDS,
    *measuring.COMMANDS,
    *looking.COMMANDS,
    *deciding.COMMANDS,
    *reporting.COMMANDS,
    *upkeep.COMMANDS,
    *working.COMMANDS,
]
