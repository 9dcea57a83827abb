"""What must hold wherever the world goes. These judge by entries and by the backend's own record."""

from itertools import pairwise

from agentloop.core.turns import Reply, Results, Text
from agentloop.core.views import attention

PASSING = ("tool_requested", "transferring", "returning_results", "budget_exceeded")
BUDGETS = ("steps", "time", "tokens", "cost", "allowance")
FAILURES = ("model_error", "truncated", "invalid_output")


def stored(world, conversation, entries, start):
    """At each commit, whose new entries begin at `start`."""
    run, state = conversation.run, conversation.run.state
    assert state not in PASSING, f"A commit in {state}."
    assert run.usage.steps <= run.limits.steps, "The steps were exceeded."
    assert run.usage.total_tokens <= run.limits.tokens, "The tokens were exceeded."
    for call in (call for each in conversation.runs if each.is_over for call in each.calls):
        is_with_staff = call in run.unsettled and state == "handed_off"
        assert call.status not in ("pending", "unknown") or is_with_staff, "A call was forgotten."
    _nothing_is_left_waiting(conversation, entries)
    if state == "done":
        assert run.answered, "A run is done with no answer."
    elif state == "failed":
        was_asked = run.stopped.reason in ("cancelled", "superseded")
        assert was_asked or run.stopped.reason in FAILURES, "A run failed that needs a person."
        assert was_asked or all(call.status != "ok" for call in run.writes), "A run failed after a write."
        assert was_asked or not run.started.for_events, "An event's run failed with nobody to see it."
    elif state == "handed_off":
        assert run.stopped, "A handoff has no reason."
        assert run.stopped.reason not in ("cancelled", "superseded"), "A run that was called off was handed off."
        is_unwatched = run.writes or run.follows_write or run.started.for_events or any(c.wait for c in run.calls)
        assert is_unwatched or run.stopped.reason != "model_error", "A failure was handed off."
        assert all(call.status != "pending" for call in run.writes), "A started write is shown as not started."
    elif state == "awaiting_approval":
        assert run.pending and run.pending[0].awaits_approval, "A run waits for an approval that nobody is asked for."
    assert state == "handed_off" or all(call.status != "unknown" for call in run.calls), (
        "An unknown write, and no person."
    )
    if state == "waiting":
        assert any(call.wait for call in run.batch), "A run waits for nothing."
    elif not run.is_over and (not run.interrupted or run.writes):
        assert attention(conversation).since is not None, "An open run is in no inbox."
    for before, entry in pairwise(entries[max(start - 1, 0) :]):
        if entry.kind == "moved":
            is_spent = before.kind == "stopped" and before.reason in BUDGETS
            assert is_spent == (entry.move == "exceed"), "A budget was spent without `exceed`, or the other way."
            assert entry.move not in ("resume", "resume_calls") or before.kind == "resumed", "Nobody resumed it."
        if entry.kind == "transferred" or getattr(entry, "move", "") == "transfer":
            chosen = [call for call in conversation.calls.values() if call.name == "transfer"]
            assert chosen, "A transfer that no call made."
        if entry.kind == "finished" and entry.status == "skipped":
            assert world.was_disturbed or _follows_failure(conversation, entry.call), "A call was dropped."


def _nothing_is_left_waiting(conversation, entries):
    """Whatever has a time is due a sweep by then, and an event is never left with nobody to see to it."""
    since, _, due = attention(conversation)
    times, left_open, is_unseen = {}, set(), False
    for entry in entries:
        if entry.kind == "finished":
            is_unseen |= bool(times.get(entry.call)) and entry.source == "complete" and entry.call in left_open
            times[entry.call] = entry.expires
        elif entry.kind in ("woken", "rung"):
            times[entry.id] = getattr(entry, "due", None)
            is_unseen |= not times[entry.id]
        elif entry.kind == "moved" and entry.move in ("fail", "resolve"):
            left_open = set(times)
        elif entry.kind == "replied" or (entry.kind == "started" and entry.for_events):
            is_unseen = False
    assert all(due is not None and due <= each for each in times.values() if each) or conversation.run.is_working, (
        "A wait or an event would never come due."
    )
    is_in_hand = since is not None or due == 0 or conversation.run.state == "waiting"
    assert is_in_hand or not is_unseen, "An event was lost."


def sent(worker, conversation, rules, facts, asked, entries):
    run, turns = conversation.run, conversation.transcript.turns
    assert any(entries[number] == asked for number in worker.journal[: worker.stored][-2:]), "An unstored request."
    assert facts.seconds < run.limits.seconds and facts.signal is None, "A request was sent after a halt."
    assert run.usage.total_tokens + asked.input + asked.max_tokens <= run.limits.tokens, "A request could overspend."
    assert run.usage.steps < run.limits.steps, "A step too many."
    assert isinstance(turns[-1], Results) or (isinstance(turns[-1], Text) and turns[-1].role == "user"), "Not its turn."
    is_early = any(call.status == "waiting" and call.source == "tool" for call in run.calls)
    assert not is_early or {"done", "failed"} & set(run.path), "The run did not wait for a result."
    shown = str(turns)
    for call in conversation.calls.values():
        assert not call.completion or call.result in shown, "The model was not shown a completion."
    transfers = sum(call.name == "transfer" and call.status == "ok" for call in conversation.calls.values())
    assert worker.is_deployed or rules.agent == ("triage", "billing")[transfers % 2], "The wrong agent was asked."
    assert run.agent == rules.agent, "Another agent took over in silence."
    for turn, after in pairwise(turns):
        calls = len(turn.calls) if isinstance(turn, Reply) else 0
        results = after.results if isinstance(after, Results) else ()
        assert calls == len(results) and all(each.content for each in results), "A call is not paired."


def intended(worker, step, entries):
    last = entries[worker.journal[: worker.stored][-1]]
    assert (last.kind, getattr(last, "key", None)) == ("intended", step.key), (
        "A write began before its intent was stored."
    )


def started(world, conversation, facts, start, approvers):
    run, call, entries = conversation.run, conversation.calls[start.call], world.entries()
    assert facts.signal not in ("cancelled", "lease_lost"), "A write began after a cancel, or without the lease."
    assert world.cancelled != len(conversation.runs), "A write began after cancel had returned."
    assert facts.seconds < run.limits.seconds, "A write began after the deadline."
    assert all(each.seconds < 0.9 * run.limits.seconds for each in entries[-2:] if each.kind == "moved"), "Too late."
    earlier = [each for each in run.batch if each.number < call.number]
    assert all(each.status in ("ok", "repeated") for each in earlier), "A write began out of turn, or after a failure."

    given = _given(entries, call.id, call.arguments)
    for need in approvers.get(call.name, ()):
        people = [_people(entries, each) for each in given if each.approver == need.approver]
        assert people, "A write was not approved."
        assert max(map(len, people)) >= need.people, "Too few people approved."
    assert call.intents[1:] or not world.is_deployed or all(each.fingerprint == "v2" for each in given), "Outdated."

    tries = [each for each in world.starts if each.call == start.call]
    assert not tries or (call.name == "wire" and [each.key for each in tries] == [start.key]), "A call ran twice."
    assert not tries or facts.now - call.intents[0].at < 3600, "A key was trusted for too long."
    if call.name in ("tip", "give") or tries or any(each.repeats for each in given):
        return
    for other in world.starts:
        if other.write == start.write:
            assert conversation.calls[other.call].status != "waiting", "A write that is open was started again."
        is_guarded = other.answers == start.answers or run.started.for_events
        if other.write == start.write and is_guarded and not other.has_failed:
            assert other.key == start.key, "A write was doubled, under a new key."
            assert conversation.calls[other.call].status != "ok", "A write that had taken effect was sent again."


def reserved(world, conversation, entry, most_gifts, most_tokens):
    """Just after a request or a write has been reserved."""
    entries = world.entries()
    if entry.kind == "asked":
        billed = [each.tokens for each in entries if each.kind in ("replied", "broke")]
        total = world.elsewhere[1] + sum(each.input + each.output for each in billed) + entry.input + entry.max_tokens
        granted = sum(each.beyond[0] for each in entries if each.kind == "resumed")
        assert total <= most_tokens + granted, "A request could pass the allowance."
        return
    total = world.elsewhere[0] + sum(
        call.name == "give" and call.status not in ("error", "skipped") for call in conversation.writes
    )
    approved = [
        int(each.excess[0][1])
        for each in _given(entries, entry.call, conversation.calls[entry.call].arguments)
        if each.excess
    ]
    assert total <= most_gifts + max(approved, default=0), (
        "A write passed the allowance, or the excess that was approved."
    )


def _people(entries, asked):
    """Who has approved these very arguments."""
    arguments, people, shown = None, {}, {}
    for entry in entries:
        if entry.kind == "approval_asked" and entry.call == asked.call:
            shown[entry.approval] = entry.arguments
        elif getattr(entry, "approval", None) in shown and getattr(entry, "verdict", "approved") == "approved":
            arguments = getattr(entry, "arguments", None) or shown[entry.approval]
            people.setdefault(arguments, set()).add(entry.by)
    return people[arguments]


def believed(world, conversation, start, is_ok):
    """After a late answer."""
    call, took = conversation.calls[start.call], ("ok", "waiting")
    assert (call.status in took) == is_ok or (call.intents[1:] and not is_ok), "A late answer was not recorded."
    before = [each for each in world.entries() if each.kind == "finished" and each.call == call.id][-2:-1]
    if before and before[0].status in ("ok", "error") and (before[0].status == "ok") != (call.status in took):
        is_news = world.entries()[-1].kind in ("stopped", "moved") or call.source not in ("late", "complete")
        assert not is_news or call.intents[1:] or conversation.run.state == "handed_off", "Nobody was told."
        assert is_news or call.intents[1:], "A contradiction was recorded in silence."


def _given(entries, call, arguments):
    """The approvals that stand for these arguments."""
    asked, given = {}, {}
    for entry in entries:
        if entry.kind == "approval_asked" and entry.call == call:
            asked[entry.approval] = entry
        elif entry.kind == "decided" and entry.approval in asked:
            given.pop(entry.approval, None)
            if entry.verdict == "approved" and (entry.arguments or asked[entry.approval].arguments) == arguments:
                given[entry.approval] = asked[entry.approval]
        elif entry.kind == "said" and entry.role == "user" and not _has_begun(entries, call, entry):
            given = {name: each for name, each in given.items() if each.approver != "owner"}
    return list(given.values())


def _has_begun(entries, call, before):
    at = max(index for index, entry in enumerate(entries) if entry is before)
    return any(entry.kind == "intended" and entry.call == call for entry in entries[:at])


def _follows_failure(conversation, name):
    call = conversation.calls[name]
    batch = next(each for each in (*conversation.run.returned, conversation.run.batch, [call]) if call in each)
    earlier = [each for each in batch if each.number < call.number]
    return (
        len(batch) == 1
        or any(each.status not in ("ok", "repeated") or each.stops_writes for each in earlier)
        or (call.name == "transfer" and any(each.name == "transfer" for each in earlier))
        or (call.wait and any(each.wants_person for each in batch))
    )
