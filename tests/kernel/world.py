"""The world around the kernel, with no I/O: a store, workers, a model, a backend and people.

The table, the plan, the fold and the verbs' decisions are the real ones. This file only plays what the engine would
meet: `options` lists everything that can happen next. What costs nothing is the ordinary course of things. The rest
are disturbances, of which a search allows only so many.
"""

import math
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import count
from typing import NamedTuple

from agentloop.core import arrivals, claims, decisions, ledger, requests
from agentloop.core import effects as e
from agentloop.core import journal as j
from agentloop.core import plan as planning
from agentloop.core.allowances import Allowance, Room
from agentloop.core.approvers import Need
from agentloop.core.budget import Budget, Limits
from agentloop.core.conversation import Conversation
from agentloop.core.errors import AgentLoopError, WrongState
from agentloop.core.model import Choice, Fault
from agentloop.core.results import ABSENT, STILL_OPEN, finish, refuse
from agentloop.core.rules import ModelTraits, Rules, ToolTraits
from agentloop.core.run import CallRecord
from agentloop.core.sizing import Size
from agentloop.core.states import State
from agentloop.core.turns import Reply, Stop, Tokens, ToolCall
from tests.kernel import promises

# One tool of each kind. Two calls of one tool are the same call, unless an approver edits one.
READS = ("look", "broken", "escalate", "track", "ask")  # the last two wait: for a carrier, and for the owner
TOOLS = {
    **{name: ToolTraits(False, False, False, False, "v1") for name in READS},
    "pay": ToolTraits(True, False, False, False, "v1"),
    "wire": ToolTraits(True, False, True, True, "v1"),  # idempotent, and can be reconciled
    "tip": ToolTraits(True, True, False, False, "v1"),  # repeatable
    "refund": ToolTraits(True, False, False, False, "v1"),
    "book": ToolTraits(True, False, False, False, "v1"),
    "send": ToolTraits(True, False, False, False, "v1"),  # waits for the bank
    "transfer": ToolTraits(False, False, False, False, "v1", is_transfer=True),
}
KINDS = list(TOOLS)
# Only a first reply that names one of these has them, and one that names "give" has allowances too.
TOOLS |= {"give": ToolTraits(True, True, False, False, "v1"), "loan": ToolTraits(True, False, False, False, "v1")}
APPROVERS = {"refund": (Need("staff"),), "book": (Need("owner"),), "loan": (Need("staff", 2),)}
GIFTS, TOKENS = Allowance("give", 1), Allowance("tokens", 2800)
CAPPED = {"spending": (TOKENS,), "allowances": {"give": (GIFTS,)}}
MODEL = ModelTraits("model", "origin", 1000, None, math.inf, None)
RULES = Rules("triage", TOOLS, (MODEL,), "prefix", Size(100, 100), True, True, (), 24, lambda tool, text: text)
DEPLOYED = RULES._replace(tools={name: each._replace(fingerprint="v2") for name, each in TOOLS.items()})
BILLING = RULES._replace(agent="billing", prefix="other", has_context=True)  # which the deploy removes
LIMITS, GRANT = Limits(steps=2, seconds=100, tokens=3600), Budget(steps=1, seconds=100, tokens=20_000)
OK, NO = '{"status":"ok"}', '{"status":"error","error":"No."}'

_numbers: dict[str, int] = {}
_entries: list[j.Entry] = []


class Worker(NamedTuple):
    journal: tuple[int, ...]  # as it sees it, with what it has yet to commit
    stored: int  # how much of that it has committed
    seconds: float
    signal: e.Signal | None = None
    finding: object = None
    has_message: bool = False  # to receive, once the open write has been dealt with
    is_deployed: bool = False
    room: Room = Room()


class Start(NamedTuple):
    """A write that the backend was sent."""

    call: str
    write: tuple[str, str]
    key: str
    is_flying: bool = False  # its answer is still to come
    has_failed: bool = False  # cleanly
    is_completed: bool = False  # the bank's webhook has come
    answers: int = 0  # how many runs had been answered by then


class Frozen(NamedTuple):
    disturbances: int  # that may still happen
    journal: tuple[int, ...] = ()
    worker: Worker | None = None  # who holds the lease
    starts: tuple[Start, ...] = ()
    now: float = 0.0
    cancelled: int = -1  # the run for which `cancel` has returned
    is_deployed: bool = False
    elsewhere: tuple[int, int] = (0, 0)  # the gifts and tokens that other conversations have used
    reserved: str = ""  # the call that last was


class Option(NamedTuple):
    label: str
    act: object
    cost: int = 0


class World:
    """A `Frozen` world, thawed so that something can happen in it."""

    def __init__(self, frozen, first_replies, was_disturbed):
        vars(self).update(frozen._asdict())
        self.first_replies, self.was_disturbed, self._folds = first_replies, was_disturbed, {}
        self.is_capped = "give" in first_replies[0]

    def freeze(self):
        return Frozen(*(getattr(self, name) for name in Frozen._fields))

    def fold(self, journal):
        """The fold of a worker's journal is kept, and grows with it."""
        if journal not in self._folds:
            self._folds[journal] = Conversation("c", "triage").replay(_entries[number] for number in journal)
        return self._folds[journal]

    def entries(self):
        return [_entries[number] for number in self.journal]

    def options(self):
        found = self._of_worker() if self.worker else self._of_people()
        return [each for each in found if each.cost <= self.disturbances]

    def take(self, option):
        self.disturbances -= option.cost
        option.act()

    # A worker

    def _facts(self, worker):
        conversation = self.fold(worker.journal)
        finding, made = _thaw(worker.finding, conversation.calls), count()

        def new_id(prefix):
            return f"{prefix}_{len(worker.journal)}_{next(made)}"

        facts = e.Facts(
            self.now, worker.seconds, new_id, worker.signal, finding, gives_way=worker.has_message, room=worker.room
        )
        rules = DEPLOYED if worker.is_deployed else BILLING if conversation.agent == "billing" else RULES
        return conversation, rules._replace(**CAPPED) if self.is_capped else rules, facts

    def _total(self, allowance, worker):
        """As a store would have it, from the real ledger's changes."""
        changes = ledger.replay(Conversation("c", "triage"), (_entries[each] for each in worker.journal)).changes
        if allowance is GIFTS:
            gifts = sum(each.counts for each in changes if type(each) is ledger.Write and each.tool == "give")
            return ledger.Total(Decimal(self.elsewhere[0] + gifts), Decimal(0))
        spends = [each for each in changes if type(each) is ledger.Spend]
        assert not sum(each.held_tokens for each in spends) or self.fold(worker.journal).run.asking, "A hold leaked."
        return ledger.Total(Decimal(self.elsewhere[1] + sum(each.tokens for each in spends)), Decimal(0))

    def _reserve(self, step):
        worker = self.worker
        run, is_write = self.fold(worker.journal).run, type(step) is e.ReserveWrite
        total = self._total(GIFTS if is_write else TOKENS, worker)
        if is_write:
            (claim,) = claims.to_write(step.write.call, "{}", [GIFTS], self.now)
        else:
            (claim,) = claims.to_spend(run, [TOKENS], [step.asked], self.now)
        if total.used <= claim.most:
            finding = _freeze(e.Checked((step.write,)) if is_write else step.sized)
            self.worker = worker._replace(finding=finding, room=Room())
            self._commit(e.Commit([step[0]]))
            if self.worker:
                self.reserved = step.write.call.id if is_write else ""
                promises.reserved(self, self.fold(self.journal), step[0], GIFTS.limit, TOKENS.limit)
        elif is_write:
            self.worker = worker._replace(finding=None)
        else:
            room = claims.room(run, [TOKENS], [total])
            assert not claims.fits([step.asked], room), "It would wait, though nobody holds anything."
            self.worker = worker._replace(finding=_freeze(step.sized), room=room)

    def _elsewhere(self, journal):
        """Another conversation takes what is left, or has an excess approved."""
        if self.is_capped and journal:
            gifts, tokens = self.elsewhere
            left = TOKENS.limit - int(self._total(TOKENS, Worker(journal, 0, 0.0)).used)
            yield Option("a gift elsewhere", partial(setattr, self, "elsewhere", (gifts + 1, tokens)), 1)
            if left > 0 and not self.fold(journal).run.asking:
                yield Option("tokens go elsewhere", partial(setattr, self, "elsewhere", (gifts, tokens + left)), 1)

    def _record(self, worker, entries):
        journal = worker.journal
        conversation = self.fold(journal)
        del self._folds[journal]
        for entry in entries:
            conversation.add(entry, self.now)
            if (number := _numbers.setdefault(repr(entry), len(_entries))) == len(_entries):
                _entries.append(entry)
            journal += (number,)
        self._folds[journal] = conversation
        assert len(journal) < 250, "The run goes on for ever."
        return worker._replace(journal=journal)

    def _next(self, worker):
        """Its next step that takes time, during which the world can change."""
        while type(step := planning.plan(*self._facts(worker))) is list:
            worker = self._record(worker, step)
        return worker, step

    def _of_worker(self):
        """The clock and the signals change during the step that has just ended, so before the next is planned."""
        before = self.worker
        worker, step = self._next(before)

        def then(act, *arguments):
            self.worker = worker
            act(*arguments)

        if step is e.REST or type(step) is e.Commit:
            yield Option("commit", partial(then, self._commit, step))
            yield Option("the commit is lost", partial(then, self._lose_commit), 1)
        elif type(step) in (e.ReserveRequest, e.ReserveWrite):
            yield Option(type(step).__name__, partial(then, self._reserve, step))
            yield Option("the commit is lost", partial(then, self._lose_commit), 1)
        else:
            for label, cost, outcome in self._outcomes(worker, step):
                yield Option(
                    f"{type(step).__name__} {label}".strip(), partial(then, self._perform, step, outcome), cost
                )
        if not self.disturbances:
            return
        yield from self._elsewhere(self.journal)
        yield Option("crash", partial(setattr, self, "worker", None), 1)
        if type(step) is e.RunWrite:
            yield Option("the lease is lost", partial(then, self._lose_lease, step), 1)
        limit = self.fold(worker.journal).run.limits.seconds
        changes = {f"{share:.0%} of the time has gone": {"seconds": share * limit} for share in (0.95, 1)}
        changes = {label: change for label, change in changes.items() if change["seconds"] > worker.seconds}
        changes |= {} if worker.signal else {f"signal: {signal}": {"signal": signal} for signal in e.Signal}
        for label, change in changes.items():
            yield Option(label, partial(setattr, self, "worker", before._replace(**change)), 1)

    def _commit(self, step):
        worker = self.worker
        if step is e.REST and worker.has_message and worker.signal is not e.Signal.LEASE_LOST:
            self.worker = self._receive(worker._replace(has_message=False, finding=None))
            return
        if worker.signal is e.Signal.LEASE_LOST:
            self._lose_commit()
            return
        worker = self._record(worker, () if step is e.REST else step.entries)
        if len(worker.journal) > worker.stored:
            self.journal = worker.journal
            promises.stored(self, self.fold(self.journal), self.entries(), worker.stored)
        self.worker = None if step is e.REST else worker._replace(stored=len(self.journal))
        if step is e.REST and worker.signal is e.Signal.CANCELLED:
            self._verb(self._cancel)  # the verb that sent the signal was waiting for the lease

    def _lose_commit(self):
        self._keep_answer(self.worker)
        self.worker = None

    def _keep_answer(self, worker):
        """The answer of a write that could not be stored is delivered later."""
        if type(tried := self._facts(worker)[2].finding) is e.Tried and tried.answer and not tried.is_running:
            last = max(at for at, start in enumerate(self.starts) if start.call == tried.call.id)
            self._change_start(last, is_flying=True)

    def _change_start(self, at, **change):
        self.starts = (*self.starts[:at], self.starts[at]._replace(**change), *self.starts[at + 1 :])

    def _lose_lease(self, step):
        """Another worker may take over, while this one sends its write at any later time, and answers late.

        At any other step, a worker that has lost its lease can only fail to commit, which is a lost commit.
        """
        promises.intended(self.worker, step, _entries)
        self.worker, self.starts = None, (*self.starts, self._start(step)._replace(is_flying=True))

    def _start(self, step):
        call = step.write.call
        answers = sum(entry.kind == "answered" for entry in self.entries())
        return Start(call.id, (call.name, call.arguments), step.key, answers=answers)

    def _perform(self, step, outcome):
        conversation, rules, facts = self._facts(self.worker)
        if type(step) is e.Send:
            promises.sent(self.worker, conversation, rules, facts, step.asked, _entries)
        elif type(step) is e.RunWrite:
            promises.intended(self.worker, step, _entries)
            assert step.write.call.name != "give" or self.reserved == step.write.call.id, "A write was not reserved."
            promises.started(self, conversation, facts, start := self._start(step), APPROVERS)
            self.starts += (start,)
        entries, finding = outcome()
        if type(step) is e.RunWrite:
            has_failed = finding.answer is not None and finding.answer.status is j.Status.ERROR
            self._change_start(len(self.starts) - 1, is_flying=finding.is_running, has_failed=has_failed)
        frozen = _freeze(finding)
        self.worker = self._record(self.worker, entries)._replace(finding=frozen)

    def _outcomes(self, worker, step):
        """Each way in which an effect can end: a label, its cost, and a function that gives entries and a finding."""
        conversation, rules, facts = self._facts(worker)

        def ends(label, entries=(), finding=None, cost=0):
            return label, cost, lambda: (entries, finding)

        def result(call, is_ok, source="tool", **more):
            return j.Finished(call.id, j.Status.OK if is_ok else j.Status.ERROR, OK if is_ok else NO, source, **more)

        def read(call):
            if call.name in ("track", "ask"):
                return _waiting(call.id, self.now, ask_owner=call.name == "ask")
            if call.name == "transfer":
                return result(call, True, transfer="billing" if rules.agent == "triage" else "triage")
            return result(call, call.name == "look", handoff="A person, please." if call.name == "escalate" else None)

        is_halted = facts.signal or facts.seconds >= conversation.run.limits.seconds
        if is_halted and type(step) in (e.CheckAnswer, e.Reconcile, e.ShowResult):
            yield ends("is cut short", finding=e.HALTED)
        match step:
            case e.Pause(route):
                yield ends("", finding=e.Sized(route))
            case e.GiveUp():
                yield ends("", finding=e.Sized(None))
            case e.Compact(route):
                yield ends("", finding=e.Sized(route, True))
            case e.Count(route):
                yield ends("", finding=e.Sized(route, True, len(conversation.transcript.turns)))
            case e.Send(asked):
                yield from self._replies(conversation, asked)
            case e.CheckAnswer(text):
                yield ends("", [j.Answered(text)])
            case e.CheckReads(calls):
                faults = [refuse(call, rules, "arguments", "Bad.") for call in calls if call.name == "broken"]
                passed = tuple(e.ValidatedCall(call, ()) for call in calls if call.name != "broken")
                yield ends("", [entry for fault in faults for entry in fault], e.Checked(passed))
            case e.RunReads(reads):
                yield ends("", [read(call) for call, *_ in reads])
            case e.AddContext():
                yield ends("", [j.Said("context", "It is Monday.")])
            case e.Transfer(agent):
                agent = "triage" if worker.is_deployed else agent
                yield ends(agent, [j.Transferred(agent, conversation.run.limits, Choice())])
            case e.Validate(call):
                yield ends(call.name, _pins([call]), _validated(call))
            case e.CheckWrite(write):
                over = (
                    claims.excess("give", "{}", [GIFTS], [self._total(GIFTS, worker)])
                    if write.call.name == "give"
                    else ()
                )
                yield ends("", finding=e.Checked((_validated(write.call, checked=True)._replace(excess=over),)))
                yield ends("refuses", finish(write.call, result(write.call, False, "check")), cost=1)
            case e.Describe(write, later):
                later = [call for call in later if call.name in APPROVERS or call.approvals]
                yield ends("", _pins(later), e.Described((write, *(_validated(c, checked=True) for c in later))))
            case e.RunWrite(write):
                call = write.call
                answer = _waiting(call.id, self.now) if call.name == "send" else result(call, True)
                yield ends(call.name, finding=e.Tried(call, answer))
                yield ends(f"{call.name} fails cleanly", finding=e.Tried(call, result(call, False)), cost=1)
                yield ends(f"{call.name} loses its answer", finding=e.Tried(call, None), cost=1)
                yield ends(f"{call.name} is still running", finding=e.Tried(call, None, True), cost=1)
            case e.Reconcile(call):
                answers = {"is unsure": None}
                if call.name == "wire":  # it may be wrong
                    answers |= {
                        "finds it": result(call, True, "reconcile"),
                        "does not": result(call, False, "reconcile"),
                    }
                for label, answer in answers.items():
                    yield ends(label, finding=e.Reconciled(call, answer, _validated(call), len(call.intents)))
            case e.ShowResult():
                yield ends("")

    def _replies(self, conversation, asked):
        """Each is billed all that it may be."""
        billed = Tokens(asked.input, asked.max_tokens)

        def says(text="", names=(), stop=Stop.END):
            reply = Reply("origin", stop, text, tuple(ToolCall(name, "{}") for name in names), tokens=billed)
            return [requests.replied(conversation, reply, billed, None)], None

        batches = [entry.reply.calls for entry in self.entries() if entry.kind == "replied" and entry.reply.calls]
        if not batches:
            for names in self.first_replies:
                yield f"calls {', '.join(names)}", 0, partial(says, names=names)
            return
        yield "answers", 0, partial(says, "Done.")
        if len(batches) == 1 or (len(batches) == 2 and any(call.is_overtaken for call in conversation.writes)):
            yield "makes the same calls again", 0, partial(says, names=[call.name for call in batches[0]])
        yield "says nothing", 1, says
        yield "is cut", 1, partial(says, "Do", stop=Stop.LENGTH)
        for fault in (Fault.TRANSIENT, Fault.UNAVAILABLE):
            yield f"is {fault}", 1, lambda fault=fault: ([j.Broke("Down.", billed, None, fault)], None)

    # People, and the sweep

    def _verb(self, decide, *, goes_on=True, must_change=False):
        """`decide` takes what the kernel does, and gives entries."""
        seconds = self.fold(self.journal).run.seconds if self.journal else 0.0
        worker = Worker(self.journal, len(self.journal), seconds, is_deployed=self.is_deployed)
        worker = self._record(worker, decide(*self._facts(worker)))
        self.worker = worker._replace(seconds=self.fold(worker.journal).run.seconds)  # it may be a new run's
        assert len(self.worker.journal) > len(self.journal) or not must_change, "The verb did nothing."
        if not goes_on or not self.fold(self.worker.journal).run.is_working:
            self._commit(e.REST)

    def _cancel(self, conversation, rules, facts):
        run = conversation.run
        was_refused = run.state is State.DONE or (run.is_over and run.stopped.reason == "superseded")
        yield from decisions.cancel(conversation, rules, facts)
        assert run.is_over or (run.state is State.HANDED_OFF and run.unsettled), "Cancel left the run open."
        self.cancelled = self.cancelled if was_refused else len(conversation.runs)

    def _message(self):
        run = self.fold(self.journal).run if self.journal else None
        if run and run.is_working and run.unsettled:
            self._verb(decisions.carry_on)
            self.worker = self.worker._replace(has_message=True)
        else:
            self.worker = self._receive(Worker(self.journal, len(self.journal), 0.0, is_deployed=self.is_deployed))

    def _receive(self, worker):
        if self.is_capped and worker.journal and (run := self.fold(worker.journal).run).lacks_allowance:
            worker = worker._replace(room=claims.room(run, [TOKENS], [self._total(TOKENS, worker)]))
        _, rules, facts = self._facts(worker)
        self.cancelled = -1  # a new message may ask for anything
        opening = [j.Started(facts.new_id("run"), LIMITS, (), False, Choice()), j.Said("user", "Go.")]
        worker = self._record(worker, [] if worker.journal else [j.Opened("ann")])
        worker = self._record(worker, decisions.receive(self.fold(worker.journal), rules, facts, opening))
        return worker._replace(seconds=self.fold(worker.journal).run.seconds)

    def _of_people(self):
        if not self.journal:
            yield Option("a message", self._message)
            return
        conversation, _, facts = self._facts(Worker(self.journal, 0, 0.0))
        run = conversation.run

        def verb(label, decide, cost=0, **options):
            return Option(label, partial(self._verb, decide, **options), cost)

        for at, start in enumerate(self.starts):
            for is_ok in ([False] if start.has_failed else [True, False]) if start.is_flying else ():
                yield Option(f"late: {start.call} {'worked' if is_ok else 'failed'}", partial(self._late, at, is_ok))
            if start.write[0] == "send" and not (start.has_failed or start.is_completed):
                yield Option(f"complete {start.call}", partial(self._complete, start.call, True, at))
                yield Option(f"the bank refuses {start.call}", partial(self._complete, start.call, False, at), 1)
        for call in (each for each in conversation.calls.values() if each.name in ("track", "ask")):
            if not call.completion and (call.wait or run.is_working):
                cost = call.status is not j.Status.WAITING
                yield Option(f"complete {call.id}", partial(self._complete, call.id, True), cost)
        yield verb("an event", partial(_wake, None), 1, goes_on=False)
        yield verb("an event for tomorrow", partial(_wake, self.now + 86_400), 1, goes_on=False)
        if arrivals.is_due(conversation, facts):
            yield verb("sweep", _sweep, must_change=True)
        elif run.state is State.WAITING:
            yield verb("resume", _resume_while_waiting, cost=1)
        elif run.is_working:
            yield verb("resume", decisions.carry_on)
        elif run.state is State.AWAITING_APPROVAL:
            yield verb("resume", _resume_while_waiting, cost=1)
        elif run.unsettled:
            for status in (j.Status.OK, j.Status.ERROR):  # staff may be wrong
                settled = j.Finished(run.unsettled[0].id, status, OK if status == "ok" else ABSENT, "settle", "ops")
                yield verb(f"settle as {status}", partial(_settle, settled), must_change=True)
        elif (
            run.state is not State.DONE
            and run.stopped.reason != "superseded"
            and not (run.is_over and run.is_cancelled)
        ):
            yield verb("resume", _reopen, cost=run.state is State.FAILED, must_change=True)
        for approval in run.open_approvals if run.state is State.AWAITING_APPROVAL or self.disturbances else ():
            if not approval.has_expired(self.now):
                asked, cost = approval.asked, run.state is not State.AWAITING_APPROVAL
                for by in ("ann", "bob")[: asked.count]:
                    yield verb(f"approve {asked.call} as {by}", partial(_decide, asked, "approved", by=by), cost)
                yield verb(f"deny {asked.call}", partial(_decide, asked, "denied"), 1)
                yield verb(f"edit {asked.call}", partial(_decide, asked, "approved", edit='{"n":1}'), 1)
        yield Option("a new message", self._message, 1)
        yield from self._elsewhere(self.journal)
        if not run.is_over or (
            run.state is State.FAILED and run.stopped.reason != "superseded" and not run.is_cancelled
        ):
            yield verb("cancel", self._cancel, 1, goes_on=False)
        if run.state is State.HANDED_OFF and not run.unsettled:
            yield verb("resolve", _resolve, 1)
        if any(due > self.now for due in conversation.timers.values()):
            yield Option("tomorrow comes", partial(setattr, self, "now", self.now + 90_000))
        elif run.open_approvals or conversation.waits or (run.unsettled and run.is_working):
            yield Option("a day passes", partial(setattr, self, "now", self.now + 90_000), 1)
        is_affected = any(call.approvals for call in run.pending) or run.transfer or run.agent == "billing"
        if is_affected and not self.is_deployed:
            yield Option("a deploy changes the tools", partial(setattr, self, "is_deployed", True), 1)

    def _late(self, at, is_ok):
        start = self.starts[at]
        self._change_start(at, is_flying=False, has_failed=not is_ok)
        late = j.Finished(start.call, j.Status.OK if is_ok else j.Status.ERROR, OK if is_ok else NO, "late")
        if is_ok and start.write[0] == "send":
            late = replace(_waiting(start.call, self.now), source="late")
        self._verb(lambda *kernel: arrivals.accept_late(*kernel, start.key, late), goes_on=False)
        if start.is_completed:
            self._change_start(at, has_failed=start.has_failed)
        else:
            promises.believed(self, self.fold(self.journal), start, is_ok)

    def _complete(self, name, is_ok, at=None):
        """It is stored before the run goes on, which is then the same as a sweep."""
        status, result = (j.Status.OK, f'{{"status":"ok","data":"{name}"}}') if is_ok else (j.Status.ERROR, NO)
        finished = j.Finished(name, status, result, "complete", "bank", completion=(result,))
        try:
            self._verb(lambda *kernel: arrivals.complete(*kernel, replace(finished)), goes_on=False)
        except WrongState:
            call = Conversation("c", "triage").replay(self.entries()).calls[name]
            assert at is None and (call.status != "waiting" or call.has_expired(self.now)), "A completion was refused."
            return
        kernel = self._facts(Worker(self.journal, 0, 0.0))
        assert not list(arrivals.complete(*kernel, finished)), "A completion counted twice."
        if at is not None:
            self._change_start(at, is_completed=True, has_failed=not is_ok)
            promises.believed(self, kernel[0], self.starts[at], is_ok)


def _waiting(call, now, ask_owner=False):
    return j.Finished(call, j.Status.WAITING, STILL_OPEN, "tool", expires=now + 86_400, ask_owner=ask_owner)


def _wake(due, conversation, rules, facts):
    woken = j.Woken(facts.new_id("event"), "It has been delivered.", "carrier", due=due)
    yield from arrivals.wake(conversation, woken)
    assert not list(arrivals.wake(conversation, woken)), "An event counted twice."


def _sweep(conversation, rules, facts):
    def opening(roles):
        return [j.Started(facts.new_id("run"), LIMITS, roles, False, Choice(), for_events=True)]

    yield from arrivals.stop_or_expire(conversation, rules, facts)
    yield from arrivals.go_on(conversation, rules, facts, opening)


def _resume_while_waiting(conversation, rules, facts):
    for entry in decisions.carry_on(conversation, rules, facts):
        assert rules.tools is DEPLOYED.tools and conversation.run.open_approvals, "A run that only waits was moved."
        yield entry


def _settle(finished, conversation, rules, facts):
    return decisions.settle(conversation.calls[finished.call], replace(finished), has_result=False)


def _reopen(conversation, rules, facts):
    yield from decisions.reopen(conversation, rules, facts, GRANT, "ops")
    assert conversation.run.state is not State.HANDED_OFF, "Resume did nothing."


def _resolve(conversation, rules, facts):
    yield from decisions.resolve(conversation.run, rules, facts, "By hand.", "ops", is_typed=False, notify=False)
    assert conversation.run.state is State.DONE, "Resolve left the run open."


def _decide(asked, verdict, conversation, rules, facts, edit=None, by="ann"):
    call = conversation.calls[asked.call]
    decided = j.Decided(asked.approval, verdict, by, arguments=edit, pinned=edit or "")
    try:
        yield from decisions.decide(conversation, rules, facts, decided, edit and _pin(call, edit))
    except AgentLoopError as error:
        raise AssertionError(f"An open approval could not be decided: {error}") from None


def _pin(call, arguments):
    return j.Pinned(call.id, (j.Form(call.name + arguments, {}, {}),) * 2, "")


def _pins(calls):
    return [_pin(call, call.arguments) for call in calls if not call.identity]


def _validated(call, checked=False):
    return e.ValidatedCall(call, (), call.arguments, APPROVERS.get(call.name, ()) if checked else ())


def _freeze(finding):
    """With its types, which tuples ignore when they are compared, and with its calls named by id."""
    if type(finding) is CallRecord:
        return CallRecord, finding.id
    if type(finding) is j.Finished:
        return _finished, finding.call, finding.status, finding.result, finding.source, finding.expires
    return (type(finding), *map(_freeze, finding)) if isinstance(finding, tuple) else finding


def _finished(call, status, result, source, expires):
    return j.Finished(call, status, result, source, expires=expires)


def _thaw(frozen, calls):
    if type(frozen) is not tuple:
        return frozen
    kind, *members = frozen
    if kind is CallRecord:
        return calls[members[0]]
    members = [_thaw(member, calls) for member in members]
    return tuple(members) if kind is tuple else kind(*members)
