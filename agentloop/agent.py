"""The verbs that users call."""

import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from secrets import token_hex
from typing import Any, Generic, TypeAlias

from typing_extensions import TypeForm, TypeVar

from agentloop.background import blocking
from agentloop.core.budget import Budget
from agentloop.core.conversation import Conversation
from agentloop.core.errors import ConfigError, InvalidInput, WrongState
from agentloop.core.inputs import Access, Message, earlier_turns, identifier, role_names, timestamp, words
from agentloop.core.journal import Decided, Entry, Said, Woken
from agentloop.core.ledger import InboxCounts, Kind
from agentloop.core.model import Model
from agentloop.core.outcomes import Approval, Done, HandedOff, NeedsApproval, Outcome, Preview, Working
from agentloop.core.text import digest
from agentloop.engine import maintenance, reader, remote, tasks, verbs
from agentloop.engine.config import Clock, ToolChoice, Workers
from agentloop.engine.config import Config as Config
from agentloop.engine.leases import keeping_place, signalling
from agentloop.engine.session import Session
from agentloop.engine.streams import Stream as Stream
from agentloop.engine.streams import SyncStream as SyncStream
from agentloop.engine.streams import blocking_stream, streamed
from agentloop.engine.subagents import as_tool
from agentloop.engine.tasks import serve
from agentloop.ledger_verbs import LedgerVerbs, OnProgress, reporter
from agentloop.observers.projection import View
from agentloop.providers import resolve_model
from agentloop.providers.fallback import Route
from agentloop.stores import Store, open_store
from agentloop.toolkit.context import Context, Hook
from agentloop.toolkit.files import File
from agentloop.toolkit.offers import index_hooks, offer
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


class Agent(LedgerVerbs, Generic[DepsT, OutputT]):
    """A model with its tools, budget and store. It holds no state of any run, and is safe to share.

    On a conversation that has an owner, each verb needs that `owner=`, or `by=`, which names a member of staff.
    """

    def __init__(
        self,
        model: str | Model | Sequence[str | Model],
        *,
        name: str = "agent",
        description: str = "",
        instructions: str = "",
        tools: Iterable[Tool[..., Any]] = (),
        deferred_tools: Iterable[Tool[..., Any]] = (),
        transfers: Iterable["Agent[Any, Any]"] = (),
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
        on_done: Callable[[Done[OutputT]], object] | None = None,
        tool_choice: ToolChoice = "auto",
        parallel_calls: bool = True,
        staffed: bool = True,
        workers: Workers | None = None,
        clock: Clock = time,
    ) -> None:
        if not isinstance(policy, Policy | None):
            raise ConfigError("policy= takes a Policy. For a file, pass Policy.load(path).")
        if not isinstance(instructions, str):
            raise ConfigError("instructions= takes fixed text. For text that changes, pass a function as context=.")
        if not isinstance(description, str):
            raise ConfigError("description= takes text.")
        self.transfers = tuple(transfers) if isinstance(transfers, Iterable) else (None,)
        if not all(isinstance(each, Agent) for each in self.transfers):
            raise ConfigError("transfers= takes a list of agents.")
        if check_output is not None and not callable(check_output):
            raise ConfigError(f"check_output= takes a function, not a {type(check_output).__name__}.")
        models: Sequence[Any] = model if isinstance(model, list | tuple) else [model]
        hooks = hooks if isinstance(hooks, Hook) else tuple(hooks)
        methods, kind, policy = index_hooks(hooks), output_of(output), policy or Policy()
        methods["on_answer"][:0] = [check_output] if check_output else []
        targets = tuple(each.setup for each in self.transfers)
        named, prefix = offer(
            instructions, tools, deferred_tools, kind, policy, [(t.name, t.description) for t in targets]
        )
        self.store_was_chosen = store is not None or bool(os.environ.get("AGENTLOOP_STORE"))
        config = Config(
            name=identifier("name", name),
            agent=name,
            description=description,
            transfers=targets,
            routes=[Route.to(resolve_model(each)) for each in models],
            tools=named,
            prefix=prefix,
            output=kind,
            budget=budget,
            policy=policy,
            store=open_store(store),
            load_deps=load_deps,
            context=context,
            hooks=tuple(hooks),
            methods=methods,
            on_handoff=on_handoff,
            on_approval=on_approval,
            on_done=on_done,
            tool_choice=tool_choice,
            parallel_calls=parallel_calls,
            staffed=staffed,
            workers=workers,
            clock=clock,
        ).validated()
        self.setup: Config = config
        kept = "name description budget policy store load_deps context hooks on_handoff on_approval on_done tool_choice"
        self._settings: dict[str, Any] = {
            **{
                setting: getattr(config, setting)
                for setting in (*kept.split(), "parallel_calls", "staffed", "workers", "clock")
            },
            "model": [route.model for route in config.routes],
            "instructions": instructions,
            "tools": [named[spec.name] for spec in prefix.tools if not named[spec.name].transfer],
            "transfers": self.transfers,
            "deferred_tools": [named[spec.name] for spec in prefix.deferred],
            "output": output,
            "check_output": check_output,
        }

    @property
    def name(self) -> str:
        return self.setup.name

    @property
    def _store(self) -> Store:
        return self.setup.store

    @property
    def _standing(self) -> tuple[Policy, float]:
        return self.setup.policy, self.setup.clock.time()

    def derive(self, **settings: Any) -> "Agent[DepsT, OutputT]":
        """Another agent with the same settings, but for these. It shares this one's models and store."""
        return Agent(**(self._settings | settings))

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
        config = self.setup
        message = Message(
            words("The prompt", prompt),
            config.attach(list(files) if isinstance(files, Iterable) else [files]),
            None if message_id is None else identifier("message_id", message_id),
            None if owner is None else identifier("owner", owner),
            role_names(roles),
            deps,
            config.limits(budget),
            tool_choice,
            earlier_turns(history),
        )
        if conversation is None:
            conversation = f"c_{token_hex(12) if message_id is None else digest(owner, message_id)[:24]}"
        access = Access(conversation, owner, may_begin=True)
        return await self._carry(access, lambda session: verbs.receive(session, message), message.limits.seconds)

    async def approve(
        self,
        conversation: str,
        approval_id: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        note: str = "",
        owner: str | None = None,
        by: str | None = None,
        roles: Iterable[str] = (),
        deps: DepsT | None = None,
    ) -> Outcome[OutputT]:
        """Allow a write, with other `arguments` if given, and carry on once the run can. `note` is for staff.

        `roles` are the approver's own, for an approval that asks for one.
        """
        access = Access(conversation, owner, by, roles=role_names(roles))
        decision = Decided(identifier("approval_id", approval_id), "approved", by or owner, note=access.note(note))
        return await self._decide(access, decision, arguments, deps)

    async def deny(
        self,
        conversation: str,
        approval_id: str,
        *,
        reason: str = "",
        note: str = "",
        owner: str | None = None,
        by: str | None = None,
        roles: Iterable[str] = (),
        deps: DepsT | None = None,
    ) -> Outcome[OutputT]:
        """Refuse a write, and those after it in the same reply. The model is told `reason`; `note` is for staff."""
        access = Access(conversation, owner, by, roles=role_names(roles))
        reason = words("reason", reason) if reason else ""
        decision = Decided(identifier("approval_id", approval_id), "denied", by or owner, reason, access.note(note))
        return await self._decide(access, decision, None, deps)

    async def preview(
        self,
        conversation: str,
        approval_id: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        by: str,
        deps: DepsT | None = None,
    ) -> Preview:
        """Describe and check a write that waits for approval, as things stand now. Nothing is recorded."""
        access, approval_id = Access.staff(conversation, by), identifier("approval_id", approval_id)
        return await serve(self.setup, access, lambda session: verbs.preview(session, approval_id, arguments, deps))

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
        access = Access(conversation, owner, by)
        text, (seen, _) = access.note(note), await reader.latest_run(self.setup, access)
        verbs.expect(seen, handoff)
        return await self._carry(access, lambda session: verbs.resume(session, seen, grant, text, deps, access))

    async def complete(
        self,
        conversation: str,
        call: str,
        *,
        result: Any = None,
        error: str | None = None,
        source: str | None = None,
        owner: str | None = None,
        deps: DepsT | None = None,
    ) -> Outcome[OutputT] | Working:
        """Give a call that returned `Later` its result, or an `error` that says nothing took effect, and carry on.

        A system names itself as `source`. The `owner` can complete only a question that was put to them.
        """
        if error is not None and result is not None:
            raise InvalidInput("Pass result= or error=, and not both.")
        access, call = Access(conversation, owner, source=source), identifier("call", call)
        error = None if error is None else words("error", error)
        return await self._arrive(access, lambda session: verbs.complete(session, access, call, result, error, deps))

    async def wake(
        self,
        conversation: str,
        text: str,
        *,
        event_id: str | None = None,
        source: str = "system",
        roles: Iterable[str] = (),
        untrusted: bool = False,
        at: datetime | None = None,
        deps: DepsT | None = None,
    ) -> Outcome[OutputT] | Working:
        """Tell the model that something has happened, now or `at` a later time. An `event_id` counts once."""
        name = self.setup.new_id("event") if event_id is None else identifier("event_id", event_id)
        source, due = identifier("source", source), None if at is None else timestamp(at)
        woken = Woken(name, words("The event", text), source, role_names(roles), bool(untrusted), due)
        return await self._arrive(Access(conversation, source=source), lambda session: verbs.wake(session, woken, deps))

    async def settle(
        self, conversation: str, call_id: str, *, happened: bool, result: Any = None, by: str
    ) -> Outcome[OutputT] | Working:
        """Record what became of a write whose outcome is unknown. The run stays where it is."""
        if not isinstance(happened, bool):
            raise InvalidInput("happened= must be True or False.")
        access, call_id = Access.staff(conversation, by), identifier("call_id", call_id)
        return await self._record(access, lambda session: verbs.settle(session, call_id, happened, result, by))

    async def reply(
        self, conversation: str, text: str, *, by: str, message_id: str | None = None
    ) -> Outcome[OutputT] | Working:
        """Record a person's answer to the user, even while a run works. A repeated `message_id` stores nothing."""
        name = self.setup.new_id("reply") if message_id is None else identifier("message_id", message_id)
        access, said = Access.staff(conversation, by), Said("staff", words("The reply", text), by, message_id=name)
        outcome: Outcome[OutputT] | Working = await remote.reply(self.setup, access, said)
        return outcome

    async def resolve(
        self,
        conversation: str,
        *,
        output: OutputT | None = None,
        handoff: str | None = None,
        seen: int | None = None,
        by: str,
    ) -> Outcome[OutputT]:
        """End a handoff without the model, unless the user has sent more messages than the number `seen`."""
        access = Access.staff(conversation, by)
        outcome = await self._record(access, lambda session: verbs.resolve(session, output, handoff, seen, by))
        await maintenance.follow_up(self.setup, access)
        return outcome

    async def claim(
        self, conversation: str, *, by: str, release: bool = False, take_over: bool = True
    ) -> Outcome[OutputT] | Working:
        """Show colleagues, as `claimed_by`, who is dealing with what waits for a person. It locks nobody out."""
        access = Access.staff(conversation, by)
        return await self._record(access, lambda session: verbs.claim(session, by, release, take_over))

    async def cancel(
        self, conversation: str, *, run: str | None = None, owner: str | None = None, by: str | None = None
    ) -> Outcome[OutputT]:
        """End the open run, or only the one named, in whatever process. A write in flight is first left to finish."""
        access = Access(conversation, owner, by)
        async with keeping_place(self.setup, access):
            seen, is_held = await reader.latest_run(self.setup, access)
            if run not in (None, seen.id):
                raise WrongState("That is not the latest run, so nothing was changed.")
            if run is not None and seen.is_over:  # whoever holds the conversation is at work on the next run
                is_held = False
            async with signalling(self.setup, access, seen, is_held=is_held):
                outcome = await self._record(access, lambda session: verbs.cancel(session, seen, is_held, access))
        await maintenance.follow_up(self.setup, access)
        return outcome

    async def status(
        self, conversation: str, *, owner: str | None = None, by: str | None = None
    ) -> Outcome[OutputT] | Working:
        """The outcome of the latest run or, while it has none, where it stands."""

        def look(folded: Conversation, held: bool) -> Any:
            return self.setup.outcome(folded, folded.run, self.setup.is_tended(folded, held=held))

        outcome: Outcome[OutputT] | Working = await reader.read_cached(
            self.setup, Access(conversation, owner, by), look
        )
        return outcome

    async def history(self, conversation: str, *, owner: str | None = None, by: str | None = None) -> list[Entry]:
        """The whole journal, oldest entry first. It is for staff and for code: it holds every call and result."""
        return await reader.history(self.setup, Access(conversation, owner, by))

    async def read(self, conversation: str, *, owner: str | None = None, by: str | None = None) -> View:
        """The conversation as its owner may see it or, with `by`, as staff may."""
        return await reader.read(self.setup, Access(conversation, owner, by))

    def follow(self, conversation: str, *, owner: str | None = None, by: str | None = None) -> AsyncGenerator[View]:
        """What `read` gives: now, and whenever any process changes it."""
        return reader.views(self.setup, Access(conversation, owner, by))

    async def delete(self, conversation: str, *, owner: str | None = None, by: str | None = None) -> None:
        """Erase a conversation for good."""
        await serve(self.setup, Access(conversation, owner, by), verbs.erase)

    async def delete_owner(self, owner: str, *, by: str, on_progress: OnProgress | None = None) -> list[str]:
        """Erase one person's conversations and id, unless a case or a write is open. Returns the conversations' ids."""
        identifier("by", by)
        return await maintenance.delete_owner(self.setup, identifier("owner", owner), reporter(on_progress))

    async def inbox(
        self,
        *,
        kind: Kind | None = None,
        claimed_by: str | None = None,
        unread: bool = False,
        limit: int = 100,
        after: str | None = None,
    ) -> list[HandedOff | NeedsApproval | Working]:
        """What waits for a person, oldest first. For the next page, pass the last item's `cursor` as `after`.

        `claimed_by=""` gives those that nobody has taken.
        """
        return await maintenance.inbox(self.setup, limit, after, kind, claimed_by, unread)

    async def count_inbox(self) -> InboxCounts:
        """How many items the inbox has: in all, of each kind, with each person, and unread."""
        return await maintenance.count_inbox(self.setup)

    async def sweep(self, *, on_error: maintenance.OnError | None = None) -> list[Outcome[OutputT]]:
        """Recover runs whose worker died, expire approvals and waits, deliver events and repeat notifications."""
        return await maintenance.sweep(self.setup, on_error)

    async def recover(self, conversation: str) -> float | None:
        """Sweep one conversation, once its lease is free. Gives the seconds until it is next due, if it ever is."""
        return await maintenance.recover(self.setup, identifier("conversation", conversation))

    async def prune(self, older_than: timedelta, *, on_error: maintenance.OnError | None = None) -> list[str]:
        """Erase the conversations that have been idle for that long, and wait for nothing. Returns their ids."""
        return await maintenance.prune(self.setup, older_than, on_error)

    def pause(self) -> None:
        """For a shutdown: stop this process's runs once their writes in flight have ended. A sweep carries them on."""
        tasks.pause(self.setup)

    async def drain(self) -> None:
        """Wait up to ten seconds for the runs, writes and notifications that this event loop has in flight."""
        await tasks.drain(self.setup)

    async def aclose(self) -> None:
        """`drain`, then close connections."""
        await self.drain()
        for route in self.setup.all_routes:
            await route.model.aclose()
        await self.setup.store.aclose()

    async def _record(self, access: Access, verb: Callable[[Session], Awaitable[Any]]) -> Outcome[OutputT]:
        outcome: Outcome[OutputT] = await serve(self.setup, access, verb)
        return outcome

    async def _carry(
        self, access: Access, verb: Callable[[Session], Awaitable[Any]], patience: float | None = None
    ) -> Outcome[OutputT]:
        outcome: Outcome[OutputT] = await remote.carry(self.setup, access, verb, patience)
        return outcome

    async def _arrive(self, access: Access, verb: Callable[[Session], Awaitable[Any]]) -> Outcome[OutputT] | Working:
        outcome: Outcome[OutputT] | Working = await remote.arrive(self.setup, access, verb)
        return outcome

    async def _decide(
        self, access: Access, decision: Decided, arguments: Mapping[str, Any] | None, deps: DepsT | None
    ) -> Outcome[OutputT]:
        return await self._carry(access, lambda session: verbs.decide(session, access, decision, arguments, deps))

    stream = streamed(run)
    stream_approve = streamed(approve)
    stream_deny = streamed(deny)
    stream_resume = streamed(resume)
    stream_complete = streamed(complete)
    stream_wake = streamed(wake)

    run_sync = blocking(run)
    approve_sync = blocking(approve)
    preview_sync = blocking(preview)
    deny_sync = blocking(deny)
    resume_sync = blocking(resume)
    complete_sync = blocking(complete)
    wake_sync = blocking(wake)
    settle_sync = blocking(settle)
    reply_sync = blocking(reply)
    resolve_sync = blocking(resolve)
    claim_sync = blocking(claim)
    cancel_sync = blocking(cancel)
    status_sync = blocking(status)
    read_sync = blocking(read)
    history_sync = blocking(history)
    delete_sync = blocking(delete)
    delete_owner_sync = blocking(delete_owner)
    inbox_sync = blocking(inbox)
    count_inbox_sync = blocking(count_inbox)
    sweep_sync = blocking(sweep)
    recover_sync = blocking(recover)
    drain_sync = blocking(drain)
    prune_sync = blocking(prune)
    aclose_sync = blocking(aclose)
    stream_sync = blocking_stream(stream)
    stream_approve_sync = blocking_stream(stream_approve)
    stream_deny_sync = blocking_stream(stream_deny)
    stream_resume_sync = blocking_stream(stream_resume)
    stream_complete_sync = blocking_stream(stream_complete)
    stream_wake_sync = blocking_stream(stream_wake)
