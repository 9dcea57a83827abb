"""Finds the agent that FILE.py:NAME or MODULE:NAME stands for."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from agentloop import providers
from agentloop.cli.options import has_unseen_events
from agentloop.core.errors import ConfigError, suggest

if TYPE_CHECKING:
    from agentloop import Agent


def load_agent(target: str) -> "Agent[Any, Any]":
    """NAME is an agent or a function that returns one, and is `agent` if it is left out."""
    from agentloop import Agent

    source, name = (target, "agent") if target.endswith(".py") or ":" not in target else target.rsplit(":", 1)
    module = load_file(Path(source)) if source.endswith(".py") else _import(source)
    found = getattr(module, name, None)
    agent = found() if inspect.isfunction(found) else found
    if not isinstance(agent, Agent):
        agents = [key for key, value in vars(module).items() if isinstance(value, Agent)]
        raise ConfigError(f"{source} has no Agent named {name!r}. {suggest(name, agents)}")
    return agent


@contextmanager
def opened(target: str, *, needs_key: bool = True) -> Iterator["Agent[Any, Any]"]:
    """The agent, for one command. What its code prints goes to stderr, which keeps stdout for the result."""
    with redirect_stdout(sys.stderr):
        with nullcontext() if needs_key else _placeholder_keys():
            agent = load_agent(target)
        try:
            yield agent
        finally:
            agent.aclose_sync()


@contextmanager
def opened_to_end(target: str, conversation: str) -> Iterator["Agent[Any, Any]"]:
    """For a command that ends a run. It needs a key only if an event would then begin the next one, in this process."""
    with ExitStack() as stack:
        try:
            agent = stack.enter_context(opened(target))
        except ConfigError as error:
            if "API key" not in str(error):
                raise
            agent = stack.enter_context(opened(target, needs_key=False))
            if not agent.setup.workers and has_unseen_events(agent, conversation):
                raise ConfigError(f"Nothing was changed, as an event would go to the model next. {error}") from None
        yield agent


@contextmanager
def _placeholder_keys() -> Iterator[None]:
    """A model wants a key when it is built, even for a command that will never ask it anything."""
    wanted = {getattr(providers, wire).sdk.key_variables for wire in providers.WIRES.values()}
    lacking = {names[0] for names in wanted if not any(os.environ.get(name, "").strip() for name in names)}
    os.environ.update(dict.fromkeys(lacking, "unused"))
    try:
        yield
    finally:
        for name in lacking:
            os.environ.pop(name, None)


def load_file(path: Path) -> ModuleType:
    """Run a file that may import its neighbours and the current folder's packages, but is not `__main__`."""
    # The prefix keeps a file named, say, email.py from replacing that module.
    spec = importlib.util.spec_from_file_location(f"_agentloop_{path.stem}", path.absolute())
    if not (path.is_file() and spec and spec.loader):
        raise ConfigError(f"There is no file {path}. Name an agent as FILE.py:NAME or MODULE:NAME.")
    _look_in(path.absolute().parent, Path.cwd())
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import(name: str) -> ModuleType:
    _look_in(Path.cwd())
    try:
        if all(part.isidentifier() for part in name.split(".")):
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # it is one of the module's own imports that is missing
            raise
    raise ConfigError(f"There is no module {name!r}. Name an agent as FILE.py:NAME or MODULE:NAME.")


def _look_in(*folders: Path) -> None:
    sys.path[:0] = [str(folder) for folder in folders if str(folder) not in sys.path]
