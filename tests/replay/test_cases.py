import json
from pathlib import Path

import pytest
from rich.console import Console

from agentloop import Allowance, Budget, File, InvalidInput, Policy
from agentloop.cli.loader import load_file
from agentloop.cli.replay_view import report_page
from agentloop.evals import evaluate, read_cases
from agentloop.replay import replay
from agentloop.testing import ScriptedModel, call
from tests.replay.kit import LOOK, Shop, refund
from tests.replay.test_histories import ask, send


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cases.jsonl"


async def passes(agent, path, *script):
    agent = agent.derive(model=ScriptedModel(script))
    return [result.passed for result in (await evaluate(agent, read_cases(path, agent))).results]


async def test_a_whole_dialogue_becomes_a_case_that_passes_until_a_write_changes(path):
    script = [
        LOOK,
        call("ask", question="Which?"),
        [refund(1), refund(2)],
        call("send", cents=5),
        "Sent.",
        LOOK,
        "Yes.",
    ]
    shop = Shop()
    agent = shop.agent(*script, options={"approval": True}, tools=[send, ask])
    asked = await agent.run("Refund", conversation="c", owner="ann", files=[File(b"GIF89a", "../a.gif")])
    first, second = (await agent.complete("c", asked.waits[0].call, result="A1", owner="ann")).approvals
    await agent.deny("c", second.id, by="sam", reason="Too much.")
    waiting = await agent.approve("c", first.id, by="kim", arguments={"number": "A1", "amount": 3})
    await agent.complete("c", waiting.waits[0].call, result="T-1", source="bank")
    await agent.reply("c", "It is paid.", by="sam")
    await agent.wake("c", "Delivered.", source="carrier")
    report, ran = await replay(agent, recorded_model=True, save_cases=path), list(shop.ran)
    assert (report.saved, report.results[0].unsaved) == (1, "")
    assert await passes(agent, path, *script) == [True]
    assert await passes(agent, path, *script[:3], call("send", cents=6), *script[4:]) == [False]
    assert shop.ran == ran


async def test_a_case_expects_what_the_replay_did_up_to_its_divergence(path):
    shop = Shop()
    await shop.record(LOOK, refund(70, reason="Dented"), "Done.")
    await replay(shop.agent(LOOK, refund(35, reason="Half")), save_cases=path, ignore=["refund.reason"])
    assert await passes(shop.agent(), path, refund(35), "Done.") == [True]
    assert await passes(shop.agent(), path, refund(70), "Done.") == [False]


async def test_the_policy_redacts_all_of_a_case(path):
    shop, mail, card = Shop(), "ann@example.com", "4242 4242 4242 4242"
    agent = shop.agent(call("order", number=mail), refund(reason=card), f"Bye, {mail}", options={"approval": True})
    history = [{"role": "user", "content": mail}]
    asked = await agent.run(f"{card} K-77", conversation=mail, owner=mail, history=history)
    await agent.deny(mail, asked.approvals[0].id, by="samantha", reason=f"Ask {mail}")
    await shop.agent("A picture.").run("Look", conversation="file", files=[File(b"GIF89a")])
    policy = Policy(redact=["email"], redact_input=["card"], redact_patterns=[r"K-\d+"])
    report = await replay(agent.derive(policy=policy), recorded_model=True, save_cases=path)
    assert [bool(each.unsaved) for each in report.results] == [True, False]
    assert [each for each in ("example.com", "4242", "K-77", "samantha") if each in path.read_text()] == []
    assert json.loads(path.read_text())["turns"][0]["prompt"] == "[card] [redacted]"
    assert (list(path.parent.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o600)


async def test_a_file_keeps_its_cases_and_one_of_another_kind_is_refused(path):
    shop, old = Shop(), '\ufeff{"id": "a", "prompt": "Mine", "calls": []}\r\n\r\n{"prompt": "Hi", "calls": []}'.encode()
    for name in "ab":
        await shop.record(LOOK, conversation=name, budget=Budget(steps=1))
    path.write_bytes(old)
    for saved in (1, 0):
        report = await replay(shop.agent(), recorded_model=True, save_cases=path)
        assert (report.saved, [each.conversation for each in report.results if each.unsaved]) == (saved, ["a"])
    assert path.read_bytes().startswith(old) and len(read_cases(path, shop.agent())) == 3
    path.write_text("print('my agent')")
    for unfit in (path, path.parent / "missing/cases.jsonl"):
        with pytest.raises(InvalidInput):
            await replay(shop.agent(), save_cases=unfit)
    assert path.read_text() == "print('my agent')"


async def test_the_order_desks_cases_pass_though_its_refunds_have_been_made_since(path):
    build = load_file(Path(__file__).parents[2] / "tools/order_desk.py").build
    for order, amount in (("A-1001", 39.9), ("A-1002", 249), ("A-1003", 45), ("A-1004", 2000)):
        script = [call("order_status"), call("refund_order", order_id=order, amount=amount, reason="Dented."), "Bye."]
        agent = build(ScriptedModel(script), store="memory://", database=path.with_name("desk.db"))
        outcome = await agent.run("Refund it.", conversation="c", owner="demo")
        for approval in getattr(outcome, "approvals", ()):
            await agent.approve("c", approval.id, by="sam")
        cases = path.with_stem(order)
        assert (await replay(agent, recorded_model=True, save_cases=cases)).saved
        assert await passes(agent, cases, *script) == [True], order
    assert await passes(agent, cases, "No.") == [False]


@pytest.mark.parametrize("later", [[], ["You are welcome."]])
async def test_a_case_catches_a_lowered_threshold_even_if_the_user_speaks_again(path, later):
    def limited(limit, *script):
        return Shop().agent(*script, options={"approval": lambda amount: amount > limit})

    script = [refund(70), "Done.", *later]
    agent = limited(100, *script)
    for words in ["Refund", *["Thanks"] * len(later)]:
        await agent.run(words, conversation="c")
    assert (await replay(agent, recorded_model=True, save_cases=path)).results[0].case_notes == []
    assert [await passes(limited(limit), path, *script) for limit in (100, 50)] == [[True], [False]]


async def test_an_approval_that_reads_deps_keeps_its_recorded_answer_and_the_report_says_so(path):
    shop, script = Shop(), [refund(70), "Done."]

    def limited(limit):
        options = {"approval": lambda ctx, amount: amount > limit or bool(ctx.deps)}
        return shop.agent(*script, options=options, load_deps=lambda owner: shop.ran)

    await limited(100).run("Refund", conversation="c")
    (note,) = (await replay(limited(100), recorded_model=True, save_cases=path)).results[0].case_notes
    assert "refund reads deps" in note
    assert [await passes(limited(limit), path, *script) for limit in (100, 50)] == [[True], [False]]


@pytest.mark.parametrize("invalid", [refund("lots"), call("no_such_tool")])
async def test_a_case_with_an_invalid_call_passes_until_a_write_is_made(path, invalid):
    shop = Shop()
    await shop.record(invalid, "I can't.")
    await replay(shop.agent(), recorded_model=True, save_cases=path)
    scripts = [invalid, "I can't."], ["I can't."], [refund(), "Done."]
    assert [await passes(shop.agent(), path, *script) for script in scripts] == [[True], [True], [False]]


async def test_the_report_tells_of_cases_cut_short_or_already_saved_and_of_allowances(path):
    async def page(agent):
        console = Console(width=200, record=True)
        console.print(report_page(await replay(agent, recorded_model=True, save_cases=path), path))
        return console.export_text()

    agent = Shop().agent("Hello.", refund(70), policy=Policy(allowances=[Allowance("refund.amount", 50)]))
    for words in ("Hi", "Refund"):
        await agent.run(words, conversation="c")
    first = await page(agent)
    assert "c: Cut short before" in first and "Allowances were checked only within each conversation" in first
    assert "c: The file already has this case" in await page(agent)
