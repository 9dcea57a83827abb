"""A module for each group of commands. `--help` lists them in this order."""

from agentloop.cli.commands import (
    chatting,
    deciding,
    looking,
    measuring,
    owners,
    querying,
    replaying,
    reporting,
    serving,
    upkeep,
    working,
)

COMMANDS = [
    *chatting.COMMANDS,
    *serving.COMMANDS,
    *measuring.COMMANDS,
    *replaying.COMMANDS,
    *looking.COMMANDS,
    *querying.COMMANDS,
    *deciding.COMMANDS,
    *reporting.COMMANDS,
    *owners.COMMANDS,
    *upkeep.COMMANDS,
    *working.COMMANDS,
]
