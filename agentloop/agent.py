"""The verbs that users call."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from secrets import token_hex
from typing import Any, Generic, TypeAlias

from typing_extensions import TypeForm, TypeVar

from agentloop.core.budget import Budget
from agentloop.core.conversation import Conversation
from agentloop.core.errors import ApprovalClosed, ConfigError, ConversationBusy, InvalidInput, WrongState
from agentloop.core.journal import Decided, Entry
from agentloop.core.model import Model
from agentloop.core.outcomes import Approval, HandedOff, NeedsApproval, Outcome, Working
from agentloop.core.text import digest
from agentloop.core.views import view
from agentloop.engine import carrying, decisions, upkeep
from agentloop.engine.access import Access, glance, identifier, read_as, see
from agentloop.engine.blocking import blocking, blocking_stream
from agentloop.engine.dispatching import dispatch
from agentloop.engine.messages import Message, earlier_turns, receive, words
from agentloop.engine.serving import drain, serve
from agentloop.engine.setup import Setup, ToolChoice, Workers, index_hooks, index_tools, listed
from agentloop.engine.streams import streamed
from agentloop.engine.subagents import as_tool
from agentloop.engine.worker import Worker
from agentloop.providers import resolve_model
from agentloop.providers.fallback import Route
from agentloop.stores import Store, open_store
from agentloop.toolkit.context import Context, Hook
from agentloop.toolkit.files import File
from agentloop.toolkit.outputs import output_of
from agentloop.toolkit.policy import Policy
from agentloop.toolkit.tools import Tool

DepsT = TypeVar("DepsT", default=Any)
OutputT = TypeVar("OutputT", default=str)
LoadDeps: TypeAlias = (
    Callable[[Any], Awaitable[DepsT]]
    | Callable[[Any], AsyncIterator[DepsT]]
    | Callable[[Any], Iterator[DepsT]]
    | Callable[[Any], DepsT]
)


def _staff_note(note: str | None, owner: str | None, by: str | None) -> str:
    if note and owner is not None and by is None:
        raise InvalidInput("note= is for staff, with by=. The owner's words are a message: send them with `run`.")
    return words("note", note) if note else ""


class Agent(Generic[DepsT, OutputT]):
    """A model with its tools, budget and store. It holds no state of any run, and is safe to share.

    On a conversation that has an owner, each verb needs that `owner=`, or `by=`, which names a member of staff.
    """

    def __init__(
        self,
        model: str | Model | Sequence[str | Model],
        *,
        name: str = "agent",
        instructions: str = "",
        tools: Iterable[Tool[..., Any]] = (),
        deferred_tools: Iterable[Tool[..., Any]] = (),
        output: TypeForm[OutputT] = str,  # type: ignore[assignment]
        check_output: Callable[[Context[DepsT], OutputT], object] | None = None,
        budget: Budget | None = None,
        policy: Policy | None = None,
        store: str | Store | None = None,
        load_deps: LoadDeps[DepsT] | None = None,
        context: Callable[[Context[DepsT]], str | Awaitable[str]] | None = None,
        hooks: Iterable[Hook] = (),
        on_handoff: Callable[[HandedOff], object] | None = None,
        on_approval: Callable[[Approval], object] | None = None,
        tool_choice: ToolChoice = "auto",
        parallel_calls: bool = True,
        staffed: bool = True,
        workers: Workers | None = None,
    ) -> None:
        if not isinstance(policy, Policy | None):
            raise ConfigError("policy= takes a Policy. For a file, pass Policy.load(path).")
        if not isinstance(instructions, str):
            raise ConfigError("instructions= takes fixed text. For text that changes, pass a function as context=.")
        functions = {"load_deps": load_deps, "context": context, "check_output": check_output}
        for setting, function in (functions | {"on_handoff": on_handoff, "on_approval": on_approval}).items():
            if function is not None and not callable(function):
                raise ConfigError(f"{setting}= takes a function, not a {type(function).__name__}.")
        models: Sequence[Any] = model if isinstance(model, list | tuple) else [model]
        deferred, methods = listed(deferred_tools), index_hooks(hooks)
        methods["on_answer"][:0] = [check_output] if check_output else []
        self.store_was_chosen = store is not None or bool(os.environ.get("AGENTLOOP_STORE"))
        self.setup = Setup(
            name=identifier("name", name),
            routes=[Route.to(resolve_model(each)) for each in models],
            instructions=instructions,
            tools=index_tools(listed(tools) + deferred),
            deferred=deferred,
            output=output_of(output),
            budget=budget,
            policy=policy or Policy(),
            store=open_store(store),
            load_deps=load_deps,
            context=context,
            hooks=methods,
            on_handoff=on_handoff,
            on_approval=on_approval,
            tool_choice=tool_choice,
            parallel_calls=parallel_calls,
            staffed=staffed,
            workers=workers,
        )

    @property
    def name(self) -> str:
        return self.setup.name

    def as_tool(self, description: str, *, name: str | None = None) -> Tool[..., Any]:
        """This agent as a read tool for another, whose budget it spends. It may hold only read tools."""
        return as_tool(self.setup, name or self.name, description)

    async def run(
        self,
        prompt: str,
        *,
        files: Iterable[File] = (),
        conversation: str | None = None,
        owner: str | None = None,
        roles: Iterable[str] = (),
        deps: DepsT | None = None,
        budget: Budget | None = None,
        message_id: str | None = None,
        tool_choice: ToolChoice | None = None,
        history: Sequence[Mapping[str, str]] = (),
    ) -> Outcome[OutputT]:
        """Answer a message. A repeated `message_id` joins the first run, and starts no second."""
        setup = self.setup
        if isinstance(roles, str):
            raise InvalidInput(f"roles= takes a list. Write roles=[{roles!r}].")
        message = Message(
            words("The prompt", prompt),
            setup.attach(list(files) if isinstance(files, Iterable) else [files]),
            None if message_id is None else identifier("message_id", message_id),
            None if owner is None else identifier("owner", owner),
            tuple(identifier("A role", role) for role in roles),
            deps,
            setup.limits(budget),
            setup.choice(tool_choice),
            earlier_turns(history),
        )
        if conversation is None:
            conversation = f"c_{token_hex(12) if message_id is None else digest(owner, message_id)[:24]}"
        access = Access(conversation, owner, may_begin=True)
        return await self._carry(access, lambda worker: receive(worker, message), message.limits.seconds)

    async def approve(
        self,
        conversation: str,
        approval_id: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        note: str = "",
        owner: str | None = None,
        by: str | None = None,
        deps: DepsT | None = None,
    ) -> Outcome[OutputT]:
        """Allow a write, with other `arguments` if given, and carry on once the run can. `note` is for staff."""
        decision = Decided(approval_id, "approved", by or owner, note=_staff_note(note, owner, by))
        return await self._decide(Access(conversation, owner, by), decision, arguments, deps)

    async def deny(
        self,
        conversation: str,
        approval_id: str,
        *,
        reason: str = "",
        note: str = "",
        owner: str | None = None,
        by: str | None = None,
        deps: DepsT | None = None,
    ) -> Outcome[OutputT]:
        """Refuse a write, and those after it in the same reply. The model is told `reason`; `note` is for staff."""
        reason = words("reason", reason) if reason else ""
        decision = Decided(approval_id, "denied", by or owner, reason, _staff_note(note, owner, by))
        return await self._decide(Access(conversation, owner, by), decision, None, deps)

    async def resume(
        self,
        conversation: str,
        *,
        grant: Budget | None = None,
        note: str | None = None,
        handoff: str | None = None,
        owner: str | None = None,
        by: str | None = None,
        deps: DepsT | None = None,
    ) -> Outcome[OutputT]:
        """Carry on after a handoff, failure, interruption or crash. `grant` is added to the budget, once a stop.

        Given the id of the `handoff` that was seen, this and `resolve` raise `WrongState` unless it is still open.
        """
        if not isinstance(grant, Budget | None):
            raise InvalidInput("grant= takes a Budget, such as Budget(steps=5).")
        access, text = Access(conversation, owner, by), _staff_note(note, owner, by)
        seen = await see(self.setup, access)
        decisions.expect(seen.run, handoff)
        return await self._carry(access, lambda worker: carrying.resume(worker, seen.run, grant, text, deps, access))

    async def settle(
        self, conversation: str, call_id: str, *, happened: bool, result: Any = None, by: str
    ) -> Outcome[OutputT] | Working:
        """Record what became of a write whose outcome is unknown. The run stays where it is."""
        if not isinstance(happened, bool):
            raise InvalidInput("happened= must be True or False.")
        access = Access.staff(conversation, by)
        return await self._record(access, lambda worker: decisions.settle(worker, call_id, happened, result, by))

    async def reply(self, conversation: str, text: str, *, by: str) -> Outcome[OutputT] | Working:
        """Record a person's answer to the user. The model sees it when it next runs."""
        text = words("The reply", text)
        return await self._record(Access.staff(conversation, by), lambda worker: decisions.reply(worker, text, by))

    async def resolve(
        self, conversation: str, *, output: OutputT | None = None, handoff: str | None = None, by: str
    ) -> Outcome[OutputT]:
        """End a handoff without the model."""
        access = Access.staff(conversation, by)
        return await self._record(access, lambda worker: decisions.resolve(worker, output, handoff, by))

    async def claim(self, conversation: str, *, by: str, release: bool = False) -> Outcome[OutputT] | Working:
        """Show colleagues, as `claimed_by`, who is dealing with what waits for a person. It locks nobody out."""
        return await self._record(Access.staff(conversation, by), lambda worker: decisions.claim(worker, by, release))

    async def cancel(
        self, conversation: str, *, run: str | None = None, owner: str | None = None, by: str | None = None
    ) -> Outcome[OutputT]:
        """End the open run, or only the one named, in whatever process. A write in flight is first left to finish."""
        access = Access(conversation, owner, by)
        seen = await see(self.setup, access)
        if run not in (None, seen.run.id):
            raise WrongState("That is not the latest run, so nothing was changed.")
        if run is not None and seen.run.is_over:  # whoever holds the conversation is at work on the next run
            seen = seen._replace(held=False)
        async with decisions.signalling(self.setup, seen, access):
            return await self._record(access, lambda worker: decisions.cancel(worker, seen, access))

    async def status(
        self, conversation: str, *, owner: str | None = None, by: str | None = None
    ) -> Outcome[OutputT] | Working:
        """The outcome of the latest run or, while it has none, where it stands."""

        def look(folded: Conversation, held: bool) -> Outcome[OutputT] | Working:
            return view(folded, folded.run, self.setup.output.load, held=self.setup.is_tended(folded, held=held))

        return await glance(self.setup, Access(conversation, owner, by), look)

    async def history(self, conversation: str, *, owner: str | None = None, by: str | None = None) -> list[Entry]:
        """The whole journal, oldest entry first. It is for staff and for code: it holds every call and result."""
        access = Access(conversation, owner, by)
        entries = (await read_as(self.setup, access)).entries
        return [replace(each, note="") if access.is_owner and isinstance(each, Decided) else each for each in entries]

    async def delete(self, conversation: str, *, owner: str | None = None, by: str | None = None) -> None:
        """Erase a conversation for good."""
        await serve(self.setup, Access(conversation, owner, by), decisions.erase)

    async def inbox(self, *, limit: int = 100, after: str | None = None) -> list[HandedOff | NeedsApproval | Working]:
        """What waits for a person, oldest first. For the next page, pass the last item's `cursor` as `after`."""
        return await upkeep.inbox(self.setup, limit, after)

    async def sweep(self, *, on_error: upkeep.OnError | None = None) -> list[Outcome[OutputT]]:
        """Recover runs whose worker died, expire approvals and repeat notifications that failed."""
        return await upkeep.sweep(self.setup, on_error)

    async def prune(self, older_than: timedelta, *, on_error: upkeep.OnError | None = None) -> list[str]:
        """Erase the conversations that have been idle for that long, except those in the inbox. Returns their ids."""
        return await upkeep.prune(self.setup, older_than, on_error)

    async def aclose(self) -> None:
        """Wait up to ten seconds for writes and notifications in flight, then close connections."""
        await drain(self.setup)
        for route in self.setup.routes:
            await route.model.aclose()
        await self.setup.store.aclose()

    async def _record(self, access: Access, verb: Callable[[Worker], Awaitable[Any]]) -> Outcome[OutputT]:
        outcome: Outcome[OutputT] = await serve(self.setup, access, verb)
        return outcome

    async def _carry(
        self, access: Access, verb: Callable[[Worker], Awaitable[Any]], patience: float | None = None
    ) -> Outcome[OutputT]:
        """For the verbs that may advance a run."""
        setup = self.setup
        patience = setup.limits(None).seconds if patience is None else patience
        outcome: Outcome[OutputT] | ApprovalClosed | Working = await (
            dispatch(setup, setup.workers, access, verb, patience)
            if setup.workers
            else serve(setup, access, verb, patience)
        )
        if isinstance(outcome, Working):
            raise ConversationBusy(
                "This process is shutting down. The run is stored: `sweep` or `resume` carries it on."
            )
        if isinstance(outcome, ApprovalClosed):  # returned, not raised, so that its withdrawal is committed
            raise outcome
        return outcome

    async def _decide(
        self, access: Access, decision: Decided, arguments: Mapping[str, Any] | None, deps: DepsT | None
    ) -> Outcome[OutputT]:
        return await self._carry(access, lambda worker: decisions.decide(worker, access, decision, arguments, deps))

    stream = streamed(run)
    stream_approve = streamed(approve)
    stream_deny = streamed(deny)
    stream_resume = streamed(resume)

    run_sync = blocking(run)
    approve_sync = blocking(approve)
    deny_sync = blocking(deny)
    resume_sync = blocking(resume)
    settle_sync = blocking(settle)
    reply_sync = blocking(reply)
    resolve_sync = blocking(resolve)
    claim_sync = blocking(claim)
    cancel_sync = blocking(cancel)
    status_sync = blocking(status)
    history_sync = blocking(history)
    delete_sync = blocking(delete)
    inbox_sync = blocking(inbox)
    sweep_sync = blocking(sweep)
    prune_sync = blocking(prune)
    aclose_sync = blocking(aclose)
    stream_sync = blocking_stream(stream)
    stream_approve_sync = blocking_stream(stream_approve)
    stream_deny_sync = blocking_stream(stream_deny)
    stream_resume_sync = blocking_stream(stream_resume)
