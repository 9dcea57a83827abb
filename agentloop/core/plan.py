"""What to do next: a pure function of the conversation, the agent's rules and the facts.

Each working state has a function. It gives the next step, or None when there is nothing left to do there, and then the
table chooses a move. The first thing in a function that applies is what happens, so read each from the top.
"""

from collections.abc import Callable
from itertools import takewhile

from agentloop.core import approvals, requests, results
from agentloop.core import effects as e
from agentloop.core import journal as j
from agentloop.core.budget import LEAST_OUTPUT, WRITABLE_SHARE
from agentloop.core.conversation import Conversation
from agentloop.core.effects import Facts, Signal, Step
from agentloop.core.journal import Reason, Status
from agentloop.core.machine import choose
from agentloop.core.repeats import LOOP_LIMIT, LOOP_WARNING, idempotency_key, repeat_of, same_steps
from agentloop.core.rules import REPAIRS, TOOK_EFFECT, Rules
from agentloop.core.run import Run
from agentloop.core.states import State
from agentloop.core.stops import exceed, stop, stop_for_unknown
from agentloop.core.text import clean, json_or_text
from agentloop.core.turns import Stop, Tokens

KEY_SECONDS = 3600  # how long a backend is trusted to remember an idempotency key
_ENDS = j.Stopped, j.Answered
LOOP_NOTE = "These calls keep giving the same results. Try another way, or ask the user."


def plan(conversation: Conversation, rules: Rules, facts: Facts) -> Step:
    run = conversation.run
    work = WORK.get(run.state)
    if work is None or run.interrupted or (facts.gives_way and work in (validating, transferring, returning_results)):
        return e.REST
    # Once a run has stopped or has its answer, only a move is left.
    if not isinstance(run.cause, _ENDS) and (step := work(conversation, rules, facts)):
        return step
    moved = choose(run, rules, facts)
    assert moved, f"The table has no way out of {run.state}."
    # A reply has been paid for, so it is stored before any of its calls is looked at.
    return e.Commit([moved]) if run.state is State.TOOL_REQUESTED else [moved]


def halt(run: Run, rules: Rules, facts: Facts) -> Step | None:
    """What a signal or the deadline calls for, if either has come."""
    if facts.signal is None:
        return exceed(run, facts, Reason.TIME) if facts.seconds >= run.limits.seconds else None
    if facts.signal in (Signal.PAUSED, Signal.LEASE_LOST):
        return e.REST  # with no mark in the journal, so that any sweep carries it on
    if run.unsettled:
        return give_up_on_write(run, rules, facts)
    if facts.signal is Signal.CANCELLED:
        return results.call_off(run, rules, facts, Reason.CANCELLED)
    return [j.Interrupted(facts.seconds)]


def give_up_on_write(run: Run, rules: Rules, facts: Facts) -> Step:
    return (
        results.cancel_unknown(run, rules, facts) if facts.signal is Signal.CANCELLED else stop_for_unknown(run, facts)
    )


def generating(conversation: Conversation, rules: Rules, facts: Facts) -> Step | None:
    run = conversation.run
    if run.reply and facts.finding is not e.HALTED:
        return judge_reply(run, rules, facts)
    halting = halt(run, rules, facts)
    if run.asking:
        return [j.Broke("The request was interrupted.", Tokens(), None)] if halting else e.Send(run.asking)
    if halting:
        return halting
    if run.agent != rules.agent:  # a deploy has removed the agent that had it
        return e.Transfer(rules.agent)
    if run.needs_context and rules.has_context:
        return e.AddContext(run.agent)
    if conversation.transcript.model_spoke_last:
        return [j.Said("note", "Carry on with the user's request.")]
    return requests.prepare(conversation, rules, facts)


def judge_reply(run: Run, rules: Rules, facts: Facts) -> Step | None:
    """None if the reply's calls are to run, or the model is to be asked again."""
    assert run.asked and run.reply
    asked, reply = run.asked, run.reply
    if run.is_sent_back:
        why = f"The model's reply was still faulty after {REPAIRS} repairs. {run.notes[-1]}"
        return stop(run, facts, Reason.INVALID_OUTPUT, why) if run.faults > REPAIRS else None
    if asked.wrap_up:
        return requests.out_of_room(run, rules, facts, asked, reply.tokens.output if reply.tokens else 0)
    match reply.stop:
        case Stop.END if reply.calls:
            return None
        case Stop.END if run.choice.mode == "required":
            return [j.Said("repair", run.choice.in_words)]
        case Stop.END if not reply.text.strip():
            return [j.Said("repair", "Your reply was empty. Answer the user, or call a tool.")]
        case Stop.END:
            return e.CheckAnswer(reply.text)
        case Stop.PAUSE if not reply.calls:
            return None
        case Stop.MALFORMED:
            fault = f"Your reply did not fit its schema, and nothing was run. {reply.detail[:1000]}"
            return [j.Said("repair", clean(fault))]
        case Stop.LENGTH if asked.short_of:
            needs = requests.limit_needed(run, rules, facts, asked, output=asked.max_tokens + LEAST_OUTPUT)
            return None if run.limits.wrap_up else exceed(run, facts, asked.short_of, needs, "cut the reply short")
        case Stop.LENGTH if run.cuts == 1 and requests.usual_cap(run, rules.models[asked.route]) > asked.max_tokens:
            return None
        case Stop.LENGTH:
            return stop(run, facts, Reason.TRUNCATED, f"The reply did not fit in {asked.max_tokens:,} output tokens.")
        case Stop.CONTEXT if run.cuts == 1:
            return None
        case Stop.CONTEXT:
            return stop(run, facts, Reason.TRUNCATED, "The reply did not fit in the model's context window.")
        case Stop.REFUSAL:
            return stop(run, facts, Reason.REFUSAL, f"The model refused: {reply.detail}")
    why = f"The reply ended for a reason that is not known to be safe: {reply.detail}"
    return stop(run, facts, Reason.MODEL_ERROR, why)


def validating(conversation: Conversation, rules: Rules, facts: Facts) -> Step | None:
    """Calls go in the model's order: neighbouring reads together, and a write alone."""
    run, found = conversation.run, facts.finding
    if run.waits:
        return results.skip_spoiled(run, rules) or None
    if step := halt(run, rules, facts) or results.skip_spoiled(run, rules) or approvals.expire_one(run, rules, facts):
        return step
    if not (pending := run.pending):
        return None
    call = pending[0]
    if call.agent != rules.agent and not call.approvals:  # so that agent's policy can't be asked
        return results.skip(
            [call], rules, "The agent that made this call has gone. Make it again if it is still needed."
        )
    known = found.calls[0] if isinstance(found, (e.Checked, e.Described)) and found.calls else found
    write = known if isinstance(known, e.ValidatedCall) and known.call is call else None
    if not rules.is_write(call):
        if write:
            return None
        reads = list(takewhile(lambda each: not rules.runs_alone(each), pending)) or [call]
        return e.CheckReads(reads if rules.parallel_calls else reads[:1])
    if call.name not in rules.tools and any(each.is_live for each in call.approvals):
        return None if call.awaits_approval else approvals.ask_again(call, rules, facts)  # another process may have it
    if write is None:
        return e.Validate(call)
    repeat = None if rules.tools[call.name].repeatable else repeat_of(conversation, call)
    if repeat and not repeat.needs_approval:
        return results.repeated(call, repeat)
    if found is write:
        return e.CheckWrite(write)
    if approvals.unasked(write, repeat, rules):
        if isinstance(found, e.Described):
            return approvals.ask(conversation, rules, facts, found.calls, repeat)
        return e.Describe(write, [each for each in pending[1:] if rules.is_write(each)])
    if not call.awaits_approval and run.is_in_last_tenth(facts.seconds):
        needs = (facts.seconds + 0.1) / WRITABLE_SHARE
        return exceed(run, facts, Reason.TIME, needs, f"leaves too little time to start {call.name}")
    return None


def executing(conversation: Conversation, rules: Rules, facts: Facts) -> Step | None:
    """After a crash no call is validated: reconcile the open write, or validate again."""
    run, found = conversation.run, facts.finding
    match found:
        case None:
            pass
        case e.Checked(calls) if not rules.is_write(calls[0].call):
            return halt(run, rules, facts) or e.RunReads(calls)
        case e.Checked([write]) if write.call.status is Status.PENDING:
            return start_write(conversation, rules, facts, write, tries=0)
        case e.Tried(call) | e.Reconciled(call) if not call.is_unsettled:
            return e.ShowResult(call)
        case e.Tried(call, j.Finished() as answer) if answer.status in TOOK_EFFECT or len(call.intents) == 1:
            return e.Commit([answer])  # a second try that fails says nothing about the first
        case e.Tried(call, _, is_running) if is_running or len(call.intents) > 1:
            is_late = is_running and facts.signal is None and facts.seconds >= run.limits.seconds
            return exceed(run, facts, Reason.TIME) if is_late else give_up_on_write(run, rules, facts)
        case e.Reconciled(_, j.Finished() as answer):
            return e.Commit([answer])
        case e.Reconciled(call, _, e.ValidatedCall() as write, 1) if call.intents[1:] or may_retry(run, rules, facts):
            return start_write(conversation, rules, facts, write, tries=1)
        case e.Reconciled():
            return give_up_on_write(run, rules, facts)
        case e.Checked() | e.HALTED:
            return halt(run, rules, facts)
    if run.unsettled:
        return e.Reconcile(run.unsettled[0])
    return (run.waits and results.skip_spoiled(run, rules)) or None


def start_write(conversation: Conversation, rules: Rules, facts: Facts, write: e.ValidatedCall, tries: int) -> Step:
    """Its intent is on disk before it starts."""
    run, call = conversation.run, write.call
    halting = halt(run, rules, facts)
    if len(call.intents) == tries:
        tool, key = rules.tools[call.name], call.intents[0].key if tries else idempotency_key(conversation, call)
        intended = j.Intended(call.id, key, tool.idempotent, tool.reconcilable, write.in_full)
        if not tries and call.name in rules.allowances:
            return halting or e.ReserveWrite(intended, write)
        return halting or e.Commit([intended])
    # A caller who has left, or a shutdown, lets it go ahead, since its intent is stored.
    if facts.signal in (Signal.CANCELLED, Signal.LEASE_LOST) or facts.seconds >= run.limits.seconds:
        assert halting
        return halting if tries else results.skip(run.pending, rules, "The run was stopped just before this call.")
    return e.RunWrite(write, call.intents[0].key)


def may_retry(run: Run, rules: Rules, facts: Facts) -> bool:
    """Both today's tool and the one that ran must be idempotent: the old code may not have sent the key at all."""
    (call,) = run.unsettled
    is_fresh = facts.now - call.intents[0].at < KEY_SECONDS and not run.is_in_last_tenth(facts.seconds)
    return is_fresh and call.intents[0].idempotent and rules.tools[call.name].idempotent


def transferring(conversation: Conversation, rules: Rules, facts: Facts) -> Step | None:
    return e.Transfer(conversation.run.transfer[1]) if conversation.run.transfer else None


def returning_results(conversation: Conversation, rules: Rules, facts: Facts) -> Step | None:
    run = conversation.run
    if asker := run.wants_person:
        return stop(run, facts, Reason.REQUESTED, asker.handoff or "", say=asker.say)
    if run.faults > REPAIRS:
        fault = next(json_or_text(call.result)["error"] for call in run.returned[-1] if call.source == "arguments")
        why = f"The model's calls were still faulty after {REPAIRS} repairs. {fault}"
        return stop(run, facts, Reason.INVALID_OUTPUT, why)
    if (times := same_steps(run, rules.is_poll)) >= LOOP_LIMIT:
        why = f"The model made the same calls, with the same results, {times} times in a row."
        return stop(run, facts, Reason.LOOP, why)
    is_owed_a_warning = times == LOOP_WARNING and not conversation.transcript.ends_with(LOOP_NOTE)
    return [j.Said("note", LOOP_NOTE)] if is_owed_a_warning else None


WORK: dict[State, Callable[[Conversation, Rules, Facts], Step | None]] = {
    State.GENERATING: generating,
    State.TOOL_REQUESTED: lambda *_: None,
    State.VALIDATING: validating,
    State.EXECUTING: executing,
    State.TRANSFERRING: transferring,
    State.RETURNING_RESULTS: returning_results,
    State.BUDGET_EXCEEDED: lambda *_: None,
}
