import pytest
from pydantic import BaseModel

from agentloop import Agent, Hook, InvalidInput, Later, Policy, ToolRules, tool
from agentloop.evals import Report, read_cases
from agentloop.testing import ScriptedModel, call
from tests.evals.kit import case_file, wrong


class Receipt(BaseModel):
    reference: str


class Company(Hook):
    """Whatever reaches the outside world is in `effects`."""

    def __init__(self):
        self.effects, self.heard = [], []

    def on_result(self, ctx, call):
        self.heard.append(call.name)

    @tool(effect="write")
    def credit(self, cents: int) -> str:
        self.effects.append(cents)
        return "credited"

    @tool(effect="write")
    def send(self, cents: int) -> Receipt | Later[Receipt]:
        self.effects.append(cents)
        return Later()

    @tool(effect="read")
    def ask(self, question: str) -> Later[str | None]:
        return Later(ask_owner=True)

    def agent(self, *steps, name="billing", **settings):
        """It takes the step for the number of results so far, and then answers with their data."""

        def script(seen):
            return [*steps, str([each.get("data") for each in seen.results])][min(len(seen.results), len(steps))]

        settings = {"tools": [self.credit, self.send, self.ask], "on_done": self.effects.append, **settings}
        return Agent(ScriptedModel(script, name=f"{name}-model"), name=name, hooks=[self], **settings)

    def triage(self, *steps, **settings):
        billing = self.agent(None, *steps)
        return self.agent(call("transfer_to_billing"), name="triage", tools=[], transfers=[billing], **settings)


@pytest.fixture
def company():
    return Company()


def named(*names):
    return [{"name": name} for name in names]


async def test_no_write_runs_in_any_agent_that_a_transfer_reaches(score, company):
    ledger = company.agent(None, None, call("credit", cents=1), call("send", cents=2), name="ledger")
    billing = company.agent(None, call("transfer_to_ledger"), transfers=[ledger])
    triage = company.agent(call("transfer_to_billing"), name="triage", transfers=[billing, ledger])
    calls = named("transfer_to_billing", "transfer_to_ledger", "credit", "send")

    report = await score(triage, {"calls": calls, "agent": "ledger", "outcome": "waiting"})

    assert (wrong(report.results[0]), company.effects) == ({}, [])
    assert company.heard == ["transfer_to_billing", "transfer_to_ledger"]


async def test_each_model_is_sent_what_it_would_be_outside_an_eval(score, company):
    triage = company.triage(call("ask", question="Which?"), store="memory://")

    await score(triage, {"outcome": "waiting"})
    await triage.run("Go")

    for agent in (triage, *triage.transfers):
        in_eval, outside = agent.setup.routes[0].model.requests
        assert in_eval == outside


async def test_the_first_agents_policy_still_binds_the_others(score, company):
    triage = company.triage(call("credit", cents=1), policy=Policy(tools={"credit": ToolRules(approval="staff")}))

    assert (await score(triage, {"outcome": "needs_approval", "agent": "billing"})).results[0].passed


async def test_running_writes_runs_another_agents_too_but_never_one_that_waits(score, company):
    triage = company.triage(call("credit", cents=1), call("send", cents=2))
    calls = [*named("credit"), {"name": "send", "result": {"reference": "T-1"}}]

    report = await score(triage, {"calls": calls, "agent": "billing", "outcome": "done"}, run_writes=True)

    assert (wrong(report.results[0]), company.effects) == ({}, [1])
    assert company.heard == ["transfer_to_billing", "credit"]


async def test_a_transfer_is_a_call_unless_the_case_only_says_who_has_the_conversation(score, company):
    cases = {
        "listed": {"calls": named("transfer_to_billing", "credit")},
        "implied": {"calls": named("credit"), "agent": "billing"},
        "unexpected": {"calls": named("credit")},
        "one too few": {"calls": named("transfer_to_billing", "credit", "transfer_to_triage"), "agent": "billing"},
        "elsewhere": {"agent": "triage"},
    }

    report = await score(company.triage(call("credit", cents=1)), *({"id": id} | case for id, case in cases.items()))

    assert {result.id: wrong(result) for result in report.results if not result.passed} == {
        "unexpected": {"tool choice": "transfer_to_billing, credit"},
        "one too few": {"tool choice": "transfer_to_billing, credit"},
        "elsewhere": {"agent": "billing"},
    }


async def test_reads_of_one_name_are_each_understood_as_their_own_agent_has_them(score, company):
    @tool(effect="read", name="find")
    def find_topic(topic: str) -> None: ...

    @tool(effect="read", name="find")
    def find_invoice(number: int) -> None: ...

    billing = company.agent(None, None, call("find", number=7), tools=[find_invoice])
    steps = call("find", topic="bills"), call("transfer_to_billing")
    triage = company.agent(*steps, name="triage", tools=[find_topic], transfers=[billing])
    calls = [{"name": "find", "arguments": each} for each in ({"number": 7}, {"topic": "bills"})]

    assert wrong((await score(triage, {"calls": calls, "agent": "billing"})).results[0]) == {}


async def test_a_run_goes_on_for_as_long_as_the_case_has_results(score, company):
    agent = company.agent(call("ask", question="Which?"), call("send", cents=5))
    ask, send = {"name": "ask", "result": None}, {"name": "send", "result": {"reference": "T-1"}}
    cases = [
        {"calls": named("ask")},
        {"calls": [ask, *named("send")], "outcome": "waiting"},
        {"calls": [send, ask], "owner": "ann", "output": "[None, {'reference': 'T-1'}]"},
        {"calls": [ask]},
    ]

    report = await score(agent, *cases)

    assert [(result.outcome, result.detail, wrong(result)) for result in report.results] == [
        ("waiting", "ask", {}),
        ("waiting", "send", {}),
        ("done", "", {}),
        ("waiting", "send", {"outcome": "waiting", "tool choice": "ask, send"}),
    ]
    assert (report.results[2].usage.steps, company.effects) == (3, [])


async def test_each_question_gets_the_answer_that_is_meant_for_it_and_only_once(score, company):
    agent = company.agent([call("ask", question="Size?"), call("ask", question="Colour?")], None)
    colour = {"name": "ask", "arguments": {"question": "Colour?"}, "result": "blue"}
    size = {"name": "ask", "arguments": {"question": "Size?"}}

    cases = {"calls": [colour, size | {"result": "large"}], "output": "['large', 'blue']"}, {"calls": [colour, size]}
    report = await score(agent, *cases, {"calls": [colour]})

    assert [(each.outcome, each.passed) for each in report.results] == [
        ("done", True),
        ("waiting", True),
        ("waiting", False),
    ]


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        ({"agent": "biling"}, "Did you mean 'billing'?"),
        ({"calls": named("transfer_to_biling")}, "Did you mean 'transfer_to_billing'?"),
        ({"calls": [{"name": "send", "result": {"reference": 1}}]}, "The 'result' of send is not of the type"),
        ({"calls": [{"name": "transfer_to_billing", "result": 1}]}, "is a read"),
        ({"outcome": "waiting", "output": "Sent."}, "has no output"),
    ],
)
def test_a_faulty_case_is_refused_before_any_runs(tmp_path, company, case, fault):
    with pytest.raises(InvalidInput, match="line 1") as raised:
        read_cases(case_file(tmp_path, case), company.triage(store="memory://"))

    assert fault in str(raised.value)


def test_an_agent_or_a_null_result_makes_another_case_and_other_cases_keep_their_digests(tmp_path, company):
    waits = {"outcome": "waiting", "calls": named("ask")}
    plain = {"calls": [{"name": "credit", "arguments": {"cents": 1}, "result": "ok"}]}
    listed = plain, waits, waits | {"agent": "billing"}, waits | {"calls": [{"name": "ask", "result": None}]}

    digests = [case.digest for case in read_cases(case_file(tmp_path, *listed), company.triage(store="memory://"))]

    assert len(set(digests)) == 4
    assert digests[0] == "7cf4eea4a7483a703154039de449995a"  # as saved reports have it


async def test_a_report_names_the_models_of_every_agent(score, company, tmp_path):
    report = await score(company.triage(), {"agent": "billing"})
    (tmp_path / "report.json").write_bytes(report.to_json())

    assert (report.models, report.transfers) == (["triage-model"], {"billing": ["billing-model"]})
    assert Report.load(tmp_path / "report.json") == report
