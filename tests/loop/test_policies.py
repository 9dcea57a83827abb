import pytest

from agentloop import Agent, Budget, ConfigError, Done, Policy, ToolRules
from agentloop.testing import ScriptedModel, call
from tests.loop.kit import ledger, look, scripted, statuses

FILE = """# Büro
hand_off_on = ["refusal"]
redact = ["email"]
redact_patterns = ['AB-\\d+']

[budget]
steps = 6
seconds = inf

[tools.pay]
roles = ["billing"]
approval_above = { amount = 99.5 }
"""


def load(tmp_path, content):
    (path := tmp_path / "policy.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Policy.load(path)


@pytest.mark.parametrize(
    "saved", [FILE, "\ufeff" + FILE, FILE.replace("\n", "\r\n"), "\ufeff" + FILE.replace("\n", "\r\n")]
)
def test_a_file_says_the_same_as_code_however_it_was_saved(tmp_path, saved):
    assert load(tmp_path, saved) == Policy(
        budget=Budget(steps=6, seconds=float("inf")),
        hand_off_on=["refusal"],
        redact=["email"],
        redact_patterns=[r"AB-\d+"],
        tools={"pay": ToolRules(roles=["billing"], approval_above={"amount": 99.5})},
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("redakt = []", "'redakt'. Did you mean 'redact'"),
        ("\n", "The file is empty"),
        ("self = 1", "unknown key 'self'"),
        ("[budget]\nstep = 3", "budget: unknown key 'step'. Did you mean 'steps'"),
        ("[budget]\nsteps = 0", "above zero"),
        ("[budget]\nwrap_up = 'no'", "wrap_up"),
        ("[tools.pay]\naproval = 'staff'", "tools.pay: unknown key 'aproval'. Did you mean 'approval'"),
        ("[tools.pay]\napproval = false", "'staff' or 'owner'"),
        ("[tools.pay]\nroles = 'billing'", "tools.pay: roles: Input should be a valid list"),
        ("redact = ['e-mail']", "'email'"),
        ("redact_patterns = ['(']", "regular expression"),
        ("\n[budget", "end of document"),
        (FILE.encode("utf-16"), "Save it as UTF-8"),
        (FILE.encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_faulty_file_names_itself_and_the_cause(tmp_path, content, message):
    with pytest.raises(ConfigError, match=r"policy\.toml") as refused:
        load(tmp_path, content)

    assert message in str(refused.value)


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ({"pey": {}}, "Did you mean 'pay'"),
        ({"pay": {"approval_above": {"amout": 1}}}, "Did you mean 'amount'"),
        ({"look": {"approval": "staff"}}, "a read"),
    ],
)
def test_a_rule_that_would_protect_nothing_is_an_error(tools, message):
    with pytest.raises(ConfigError, match=message):
        Agent(ScriptedModel(), tools=[look, ledger()[0]], policy=Policy(tools=tools), store="memory://")


@pytest.mark.parametrize(("roles", "paid_then"), [([], []), (["support"], []), (["support", "billing"], [5])])
async def test_a_tool_can_be_kept_to_some_roles(roles, paid_then):
    pay, paid = ledger()
    policy = Policy(tools={"pay": ToolRules(roles=["billing"])})
    with scripted(call("pay", amount=5), "ok", tools=[pay], policy=policy) as (agent, _):
        await agent.run("Pay", roles=roles)

    assert paid == paid_then


async def test_calls_per_run_are_counted_within_a_reply_and_across_replies():
    looks = [call("look", item=item) for item in "abcd"]
    policy = Policy(tools={"look": ToolRules(max_calls=2)})
    with scripted(call("look"), looks[:3], looks[3], "ok", looks[0], "ok", policy=policy) as (agent, _):
        assert statuses(await agent.run("Go", conversation="c")) == ["error", "ok", "ok", "error", "error"]
        assert statuses(await agent.run("Again", conversation="c")) == ["ok"]


@pytest.mark.parametrize(("amount", "asks"), [(100, False), (101, True), (-101, True)])
async def test_approval_above_a_figure(amount, asks):
    pay, paid = ledger()
    model = ScriptedModel([call("pay", amount=amount), "ok"])
    policy = Policy(tools={"pay": ToolRules(approval_above={"amount": 100})})
    outcome = await Agent(model, tools=[pay], policy=policy, store="memory://").run("Pay")

    assert (isinstance(outcome, Done), paid) == ((False, []) if asks else (True, [amount]))


async def test_a_policy_cannot_loosen_what_the_code_declares():
    pay, _ = ledger(approval=True)
    policy = Policy(tools={"pay": ToolRules(approval="owner", approval_above={"amount": 100})})
    with scripted(call("pay", amount=1), call("pay", amount=500), tools=[pay], policy=policy) as (agent, _):
        assert [each.approver for each in (await agent.run("Pay")).approvals] == ["staff"]
        assert [each.approver for each in (await agent.run("Pay")).approvals] == ["staff", "owner"]
