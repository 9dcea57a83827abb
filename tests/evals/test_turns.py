"""Cases of several turns: staff, events and completions between them, personas, recorded reads and looser marks."""

from decimal import Decimal

import pytest

from agentloop import Agent, Budget, HandOff, InvalidInput, Later, Price, Staff, tool
from agentloop.evals import evaluate, make_cases
from agentloop.testing import ScriptedModel, call, error
from tests.evals.kit import wrong

GO = {"prompt": "Go"}


@tool(effect="read")
def balance(account: str = "main", least: Decimal = Decimal(0)) -> int:
    return 9


@tool(effect="read")
def ask(question: str) -> Later[str]:
    return Later(ask_owner=True)


@tool(effect="read")
def escalate() -> None:
    raise HandOff("Too hard.")


@tool(effect="write", approval=lambda amount: Staff(count=2, role="finance") if amount > 900 else amount > 50)
def pay(amount: int) -> str:
    pytest.fail("A write ran.")


@tool(effect="write", approval="owner")
def wire(amount: int) -> Later[str]:
    pytest.fail("A write ran.")


def teller(model, **settings):
    return Agent(model, tools=[balance, ask, escalate, pay, wire], store="memory://", **settings)


async def played(script, case, **options):
    """The result, and the last request."""
    with ScriptedModel(script, Price(input=1, output=1)) as model:
        agent = teller(model)
        [result] = (await evaluate(agent, make_cases(agent, [case]), **options)).results
    return result, model.requests[-1]


async def test_turns_share_a_conversation_whose_calls_and_usage_add_up():
    script = [call("balance"), "You have  NINE.", call("pay", amount=5), "Paid."]
    calls = [{"name": "balance"}, {"name": "pay", "arguments": {"amount": 5}}]
    turns = [{"prompt": "How much?"}, {"prompt": "Pay 5"}]

    result, last = await played(script, {"turns": turns, "calls": calls, "contains": "have nine", "output": "Paid."})

    assert (wrong(result), last.texts, result.usage.steps) == ({}, ["How much?", "Pay 5"], 4)
    assert result.usage.cost == pytest.approx(result.usage.total_tokens / 1e6)
    assert result.transcript[-4:] == [
        "user: Pay 5",
        'call: pay {"amount": 5}',
        'result: {"status":"ok"}',
        "agent: Paid.",
    ]


async def test_a_turn_can_expect_what_comes_of_it_alone():
    turns = [GO | {"expect": {"calls": [], "contains": "sure?"}}, GO | {"expect": {"calls": [{"name": "pay"}]}}]

    early, _ = await played([call("pay", amount=5), "Paid.", "Sure?"], {"turns": turns})
    in_time, _ = await played(["Sure?", call("pay", amount=5), "Paid."], {"turns": turns})

    assert in_time.passed
    assert wrong(early) == {
        "turn 1: an answer with": '"Paid."',
        "turn 1: tool choice": "pay",
        "turn 2: tool choice": "no call",
    }


async def test_staff_edit_deny_and_approve_in_twos_and_the_models_own_call_is_scored():
    script = [call("pay", amount=80), call("pay", amount=70), call("pay", amount=999), "Done."]
    turns = [
        GO,
        {"approve": "pay", "arguments": {"amount": 60}},
        {"deny": {"name": "pay", "arguments": {"amount": 70}}, "reason": "Once is enough."},
        {"approve": "pay", "by": "sam", "expect": {"outcome": "needs_approval"}},
        {"approve": "pay", "by": "kim"},
    ]
    calls = [{"name": "pay", "arguments": {"amount": amount}} for amount in (80, 70, 999)]

    result, last = await played(script, {"turns": turns, "calls": calls, "outcome": "done"})

    assert wrong(result) == {}
    assert "60" in last.results[0]["hint"] and "Once is enough." in str(last.results[1])


async def test_an_approval_that_was_never_asked_for_is_a_miss_and_ends_the_dialogue():
    case = {"turns": [GO, {"approve": "pay"}, GO], "calls": [{"name": "pay"}]}

    result, _ = await played([call("pay", amount=5), "Paid."], case)

    assert wrong(result) == {"turn 2": "No call of pay is waiting for approval."}


@pytest.mark.parametrize(("given", "told"), [({"result": "T-1"}, "data"), ({"error": "T-1"}, "error")])
async def test_the_owner_confirms_and_a_completion_and_an_event_follow(given, told):
    turns = [GO, {"approve": "wire"}, {"complete": "wire", **given}, {"event": "It bounced.", "source": "bank"}]

    result, last = await played(
        [call("wire", amount=5), "Sent.", "Oh."], {"owner": "a", "turns": turns, "output": "Oh."}
    )

    assert (wrong(result), last.results[0][told]) == ({}, "T-1")
    assert "It bounced." in last.texts[-1]


@pytest.mark.parametrize(
    ("turns", "more", "expected"),
    [
        ([{"reply": "Hello."}, {"resume": "Try again.", "grant": {"steps": 2}}], ["Done."], {"output": "Done."}),
        ([{"resolve": "By hand."}], [], {"output": "By hand."}),
        ([{"cancel": True}], [], {"outcome": "failed", "reason": "cancelled"}),
    ],
)
async def test_staff_deal_with_a_handoff(turns, more, expected):
    result, last = await played([call("escalate"), *more], {"owner": "ada", "turns": [GO, *turns], **expected})

    assert wrong(result) == {}
    assert not more or all(words in " ".join(last.texts + last.said) for words in ("Hello.", "Try again."))


async def test_a_persona_sees_only_what_a_user_would_answers_a_question_and_waits_for_staff():
    script = [call("balance"), call("ask", question="How much?"), call("pay", amount=80), "Paid.", "Bye."]
    turns = [{"persona": "You owe 80."}, {"approve": "pay"}, {"persona": "You are grateful."}]

    with ScriptedModel(["Pay my bill.", "80", "Thanks! [END]"], name="actor") as user:
        result, last = await played(script, {"owner": "ada", "turns": turns, "output": "Bye."}, user_model=user)

    assert (wrong(result), last.texts, last.results[1]["data"]) == ({}, ["Pay my bill.", "Thanks!"], "80")
    heard = user.requests[-1].texts[0]
    assert "How much?" in heard and "You: 80\nAssistant: Paid." in heard and "balance" not in heard
    assert "You owe 80." in user.requests[0].instructions and not user.requests[0].tools
    assert (result.usage.steps, result.user_usage.steps) == (5, 3)


async def test_a_persona_stops_at_its_limit_and_one_that_fails_or_is_silent_passes_nothing():
    agent = teller(ScriptedModel(lambda request: "Hm."))
    cases = make_cases(agent, [{"turns": [{"persona": "Chatty.", "messages": 3}], "calls": []}])

    chatty, broken, silent = [
        (await evaluate(agent, cases, user_model=ScriptedModel(script))).results[0]
        for script in (lambda request: "And?", [error(400)], ["[END]"])
    ]

    assert (chatty.passed, chatty.usage.steps) == (True, 3)
    assert (broken.outcome, broken.passed, silent.passed) == ("crashed", False, False)
    assert "persona" in broken.detail


async def test_recorded_reads_go_by_all_their_arguments_and_then_in_order():
    reads = [
        {"name": "balance", "arguments": {}, "result": 1},
        {"name": "balance", "arguments": {"least": "0.00"}, "result": 2},
        {"name": "balance", "arguments": {"account": "old"}, "error": "Closed.", "hint": "Use main."},
    ]
    script = [call("balance", account=name) for name in ("main", "old", "new", "main")] + ["A", call("balance"), "B"]

    result, last = await played(script, {"turns": [GO, GO], "reads": reads, "output": "B"})

    assert [each.get("data") for each in last.results] == [1, None, None, 2, 2]
    assert last.results[1] == {"status": "error", "error": "Closed.", "hint": "Use main."}
    assert result.detail == "A call of balance had no recorded result."


async def test_a_recorded_result_stands_in_for_a_sub_agent():
    helper = Agent(ScriptedModel([]), name="helper").as_tool("Finds things out.")
    model = ScriptedModel([call("helper", task="Look"), "Done."])
    agent = Agent(model, tools=[helper], store="memory://")

    await evaluate(agent, make_cases(agent, [GO | {"reads": [{"name": "helper", "result": "Found."}], "output": ""}]))

    assert model.requests[-1].results[0]["data"] == "Found."


@pytest.mark.parametrize(
    ("made", "passes"),
    [
        ([call("balance", account="x"), call("balance"), call("pay", amount=5)], True),
        ([call("pay", amount=5)], False),
        ([call("balance"), call("pay", amount=5), call("pay", amount=6)], False),
        ([call("balance"), call("pay", amount=5), call("invented")], False),
    ],
)
async def test_extra_reads_allow_no_other_call_and_excuse_no_missing_one(made, passes):
    calls = [{"name": "balance", "arguments": {"account": "main"}}, {"name": "pay"}]

    result, _ = await played([*made, "Done."], GO | {"calls": calls, "extra_reads": True})

    assert result.passed == passes


async def test_any_outcome_is_not_a_failure():
    results = [(await played([step], GO | {"outcome": "any"}))[0] for step in (call("escalate"), "Hi", error(400))]

    assert [result.passed for result in results] == [True, True, False]


async def test_each_trial_starts_anew_with_the_cases_results():
    model = ScriptedModel(lambda request: str(request.results) if request.results else call("pay", amount=1))
    agent = teller(model, budget=Budget(steps=2))
    cases = make_cases(agent, [GO | {"calls": [{"name": "pay", "error": "Declined."}], "contains": "declined"}])

    report = await evaluate(agent, cases, repeat=3)

    assert [(result.trial, result.passed) for result in report.results] == [(1, True), (2, True), (3, True)]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({"turns": []}, "needs 'prompt', or a list of 'turns'"),
        (GO | {"turns": [GO]}, "has its 'prompt' in the first"),
        ({"turns": ["Hi"]}, "Turn 1: A turn must be an object"),
        ({"turns": [GO, {"aprove": "pay"}]}, "Turn 2: .*'approve'"),
        ({"turns": [GO | {"event": "x"}]}, "Split 'prompt' and 'event'"),
        ({"turns": [{"event": "x"}]}, "The user speaks first"),
        ({"turns": [GO, {"approve": "balance"}]}, "nothing to approve"),
        ({"turns": [GO, {"approve": "pay", "arguments": {"sum": 1}}]}, "no field 'sum'"),
        ({"turns": [GO, {"complete": "wire"}]}, "needs a 'result' or an 'error'"),
        ({"turns": [GO, {"complete": "wire", "result": 1}]}, "not of the type"),
        ({"turns": [GO, {"resume": "", "grant": {"steps": 0}}]}, "above zero"),
        ({"turns": [GO | {"expect": {}}]}, "'expect' expects nothing"),
        ({"turns": [{"persona": "Ada", "messages": 0}]}, "at least 1"),
        (GO | {"contains": ""}, "What an answer contains"),
        (GO | {"extra_reads": True}, "loosens 'calls'"),
        (GO | {"reads": [{"name": "pay", "result": 1}]}, "not a read"),
        (GO | {"reads": [{"name": "balance"}]}, "needs a 'result'"),
        (GO | {"reads": [{"name": "ask", "arguments": {}, "result": 1}]}, "all of its arguments"),
    ],
)
def test_a_faulty_case_is_named_before_any_runs(case, words):
    with pytest.raises(InvalidInput, match=f"In case 2: .*{words}"):
        make_cases(teller(ScriptedModel()), [GO | {"output": "a"}, case | {"output": "a"}])


def test_a_change_in_any_turn_or_recording_makes_another_case():
    turns = [[GO], [GO, GO], [GO, {"approve": "pay"}], [GO, {"deny": "pay"}], [GO | {"expect": {"calls": []}}]]
    more = [{"contains": "a"}, {"extra_reads": True}, {"seed": 0}, {"state": None}]
    more += [{"reads": [{"name": "balance", "result": result}]} for result in (1, 2)]
    written = [*({"turns": each} for each in turns), *(GO | each for each in more), GO]

    digests = [case.digest for case in make_cases(teller(ScriptedModel()), [each | {"calls": []} for each in written])]

    assert len(set(digests)) == len(written) - 1 and digests[0] == digests[-1]
