"""`MCPServer`: turns a server's tools into ordinary ones."""

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

from agentloop import background
from agentloop.core.errors import ConfigError, WrongState, suggest
from agentloop.core.journal import Approver
from agentloop.threads import PerProcess
from agentloop.toolkit.context import Context
from agentloop.toolkit.mcp import addresses
from agentloop.toolkit.mcp.offers import local_names, schema_fault
from agentloop.toolkit.tools import Options, Tool, tool

if TYPE_CHECKING:
    from agentloop.toolkit.mcp.listing import Listed

_OUTSIDE_A_RUN: Context[Any] = Context(None)


class MCPServer:
    """A command to run over stdio, as a list, or the URL of a streamable HTTP server. It is safe to share."""

    def __init__(
        self,
        server: str | Sequence[addresses.Path],
        /,
        *,
        env: Mapping[str, str] | None = None,
        cwd: addresses.Path | None = None,
        headers: Mapping[str, str] | None = None,
        connect_timeout: float = 30,
        untrusted: bool = False,
    ) -> None:
        if find_spec("mcp") is None or find_spec("mcp_types") is None:
            raise ConfigError("MCP servers need version 2 of the MCP SDK. Run: pip install 'agentloop[mcp]'")
        from agentloop.toolkit.mcp.connections import Link

        address = (
            addresses.url(server, headers or {})
            if isinstance(server, str)
            else addresses.command(server, env or {}, cwd)
        )
        if (env or cwd) if isinstance(server, str) else headers:
            raise ConfigError("env= and cwd= are for a command, and headers= is for a URL.")
        _check_seconds("connect_timeout", connect_timeout)
        if not isinstance(untrusted, bool):
            raise ConfigError("untrusted= takes True or False here. To name single tools, pass it to tools().")
        self._label, self._connect_timeout, self._is_untrusted = address.label, connect_timeout, untrusted
        self._link = link = PerProcess(lambda: Link(address, connect_timeout))
        weakref.finalize(self, lambda: background.submit(link.get().close())).atexit = False

    def __repr__(self) -> str:
        return f"MCPServer({self._label!r})"

    def tools(
        self,
        *,
        only: Collection[str] | None = None,
        exclude: Collection[str] = (),
        reads: Collection[str] = (),
        trust_hints: bool = False,
        trust_errors: bool | Collection[str] = False,
        untrusted: bool | Collection[str] = False,
        prefix: str = "",
        approval: bool | Approver | Callable[..., Any] = False,
        timeout: float | None = None,
        options: Mapping[str, Options] | None = None,
    ) -> list[Tool[..., Any]]:
        """Connect, blocking until that is done, and give the tools in order of name. Name them as the server does.

        Args:
            only: The tools to take; by default, all.
            exclude: The tools to leave.
            reads: The tools that are harmless to repeat. The others are writes.
            trust_hints: Also take as reads the tools that the server marks as read-only.
            trust_errors: The writes, or True for all, whose error results mean that nothing took effect.
            untrusted: The tools, or True for all, whose results outsiders wrote. Later writes then need approval.
            prefix: Put before each name.
            approval: For every write.
            timeout: Seconds to wait for each answer. A write goes on after that, and its late answer is recorded.
            options: For single tools, any options of `tool`. They override the above.
        """
        listed, options = self._listed(), options or {}
        only = list(listed) if only is None else only
        trusted, untrusted = _named(trust_errors, listed), _named(untrusted, listed)
        self._check_names(
            listed, only=only, exclude=exclude, reads=reads, trust_errors=trusted, untrusted=untrusted, options=options
        )
        chosen = [each for name, each in listed.items() if name in only and name not in exclude]
        self._check_usable(chosen, options)
        names, tools = local_names(listed, prefix), []
        for each in chosen:
            is_write = not (each.name in reads or (trust_hints and each.claims_to_read))
            settings: dict[str, Any] = {"name": names[each.name], "approval": is_write and approval, "timeout": timeout}
            if self._is_untrusted or each.name in untrusted:
                settings["untrusted"] = True
            tools.append(self._tool(each, is_write, each.name in trusted, {**settings, **options.get(each.name, {})}))
        return tools

    def close(self) -> None:
        """Disconnect, and end the server's process. A later call connects again."""
        background.clean_up(self._link.get().close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _listed(self) -> dict[str, "Listed"]:
        if background.is_here():
            raise WrongState("tools() would block the event loop that it needs. Call it through `asyncio.to_thread`.")
        connection = background.wait(self._link.get().connection())
        if connection.failure:
            raise ConfigError(f"Can't connect to {self}. {connection.failure}")
        return connection.tools

    def _tool(self, listed: "Listed", is_write: bool, trusts_errors: bool, settings: dict[str, Any]) -> Tool[..., Any]:
        from agentloop.toolkit.mcp.calls import Caller

        if (timeout := settings["timeout"]) is not None:
            _check_seconds("timeout", timeout)
        caller = Caller(listed.name, is_write, trusts_errors, timeout, self._connect_timeout)

        # The context has a name that no server would give to an argument.
        async def call(_agentloop_context: Context[Any] = _OUTSIDE_A_RUN, **arguments: Any) -> Any:
            return await caller.call(self._link.get(), _agentloop_context, arguments)

        settings = {"description": listed.description, "schema": listed.schema, **settings, "timeout": caller.longest}
        return tool(call, effect="write" if is_write else "read", **settings)

    def _check_names(self, known: Collection[str], **given: Collection[str]) -> None:
        for option, names in given.items():
            if isinstance(names, str) or not isinstance(names, Collection):
                raise ConfigError(f"{option}= takes a list of tool names.")
            for name in names:
                if name not in known:
                    raise ConfigError(f"{option}= names {name!r}, which {self} lacks. {suggest(str(name), known)}")

    def _check_usable(self, chosen: list["Listed"], options: Mapping[str, Options]) -> None:
        faults = {
            each.name: fault
            for each in chosen
            if (fault := each.fault or schema_fault(options.get(each.name, {}).get("schema", each.schema)))
        }
        if faults:
            lines = "".join(f"\n  {name!r}: {fault}" for name, fault in faults.items())
            raise ConfigError(
                f"{self} has tools that can't be used:{lines}\n"
                f"Pass exclude={list(faults)!r}, or replace a schema through options=."
            )


def _named(choice: bool | Collection[str], known: Collection[str]) -> Collection[str]:
    return (list(known) if choice else ()) if isinstance(choice, bool) else choice


def _check_seconds(option: str, seconds: float) -> None:
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise ConfigError(f"{option}= needs a number of seconds above zero.")
