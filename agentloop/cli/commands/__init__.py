"""A module for each group of commands. `--help` lists them in this order."""

from agentloop.cli.commands.chatting import chat, demo
from agentloop.cli.commands.deciding import approve, cancel, deny, reply, resolve, resume, settle
from agentloop.cli.commands.looking import inbox, show
from agentloop.cli.commands.measuring import check, eval_
from agentloop.cli.commands.owners import delete_owner, export_owner
from agentloop.cli.commands.querying import conversations, overview, spending, writes
from agentloop.cli.commands.replaying import replay, versions
from agentloop.cli.commands.reporting import complete, wake
from agentloop.cli.commands.serving import serve, worker
from agentloop.cli.commands.upkeep import migrate, prune, sweep

COMMANDS = [
    *(demo, chat, serve, check, eval_, replay, versions),
    *(inbox, show, conversations, spending, writes, overview),
    *(approve, deny, resume, settle, reply, resolve, cancel, complete, wake),
    *(export_owner, delete_owner, sweep, prune, migrate, worker),
]
