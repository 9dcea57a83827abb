import json
import runpy
from datetime import date
from pathlib import Path

import pytest

from agentloop import Done, HandedOff, InvalidInput
from agentloop.evals import evaluate, read_cases
from agentloop.providers.schemas import compile_schemas
from agentloop.testing import ScriptedModel

EXAMPLES = Path(__file__).parents[2] / "examples"
NOT_PRINTED = {"raw": None, "status": "not_printed", "value": None}
ILLEGIBLE = {"raw": "1#.~5", "status": "illegible", "value": None}


@pytest.fixture(scope="module")
def reading():
    """Gives the example's agent, on a model that answers with these receipts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANTHROPIC_API_KEY", "unused")
        patch.delenv("RECEIPTS_MODEL", raising=False)
        build = runpy.run_path(str(EXAMPLES / "receipts.py"))["build"]

    def reading(*answers):
        model = ScriptedModel(list(map(json.dumps, answers)))
        return build(model, store="memory://"), model

    return reading


def cents(value):
    return {"raw": f"{value / 100:.2f}", "status": "read", "value": value}


def receipt(**changes):
    return {
        "schema_version": 1,
        "merchant": "HARBOR DELI",
        "issued": {"raw": "Mar 14, 2025", "status": "read", "value": "2025-03-14"},
        "currency": "USD",
        "items": [{"name": "Rye loaf", "amount": cents(450)}, {"name": "Tomato soup", "amount": cents(625)}],
        "tax": NOT_PRINTED,
        "tax_included": False,
        "tip": NOT_PRINTED,
        "total": cents(1075),
    } | changes


async def test_a_clean_receipt_is_read_and_keeps_the_id_that_the_server_gave_it(reading):
    agent, model = reading(receipt(id="00000000-0000-0000-0000-000000000001"), receipt())

    found = (await agent.run("...", conversation="c")).output

    assert (found.total.value, found.issued.value, found.issued.raw) == (1075, date(2025, 3, 14), "Mar 14, 2025")
    assert "id: is not in the schema" in model.requests[1].texts[-1]
    assert (await agent.status("c")).output.id == found.id
    assert all(compile_schemas(agent.setup.prefix, vendor).output.strict for vendor in ("anthropic", "openai"))


@pytest.mark.parametrize(
    ("changes", "ends"),
    [
        ({"issued": NOT_PRINTED}, Done),
        ({"issued": ILLEGIBLE}, Done),
        ({"total": NOT_PRINTED}, Done),
        ({"total": ILLEGIBLE}, HandedOff),
        ({"tax": NOT_PRINTED}, Done),
        ({"tax": ILLEGIBLE}, HandedOff),
    ],
)
async def test_not_printed_is_told_from_illegible_and_an_illegible_amount_goes_to_a_person(reading, changes, ends):
    [(field, written)] = changes.items()

    outcome = await reading(receipt(**changes))[0].run("...")

    assert type(outcome) is ends
    assert getattr(outcome.output if ends is Done else outcome.draft, field).model_dump() == written


async def test_a_guess_at_an_illegible_value_is_sent_back(reading):
    agent, model = reading(receipt(issued=ILLEGIBLE | {"value": "2025-03-14"}), receipt(issued=ILLEGIBLE))

    assert (await agent.run("...")).output.issued.value is None
    assert "Do not guess" in model.requests[1].texts[-1]


async def test_amounts_that_add_up_but_are_not_those_printed_go_to_a_person(reading):
    tenfold = {"raw": "$1,004.50", "status": "read", "value": 1004500}

    outcome = await reading(receipt(items=[{"name": "Oven", "amount": tenfold}], total=tenfold))[0].run("...")

    assert "$1,004.50 was read as 1004500" in outcome.briefing.why


async def test_tax_is_added_unless_the_prices_include_it(reading):
    on_top, within = (
        receipt(tax=cents(80), tip=cents(200), total=cents(1355)),
        receipt(tax=cents(80), tax_included=True),
    )
    agent, _ = reading(on_top, within)

    assert [(await agent.run("...")).output.total.value for _ in range(2)] == [1355, 1075]


async def test_a_total_that_does_not_add_up_goes_to_a_person_and_never_back_to_the_model(reading):
    agent, model = reading(receipt(total=cents(1675)), receipt())  # asked again, it would make the figures fit

    handoff = await agent.run("...", conversation="c")
    assert "add up to 1075, but the total is 1675" in handoff.briefing.why
    assert [item.conversation for item in await agent.inbox()] == ["c"]
    with pytest.raises(InvalidInput, match=r"total\.value"):
        await agent.resolve("c", output=receipt(total=cents(1675) | {"value": 16.75}), by="ops")
    done = await agent.resolve("c", output=handoff.draft, by="ops")

    assert (done.output.total.value, done.output.id) == (1675, handoff.draft.id)
    assert len(model.requests) == 1
    assert await agent.inbox() == []


async def test_the_case_file_fits_the_agent_and_tells_an_honest_reading_from_a_mended_one(reading):
    agent, _ = reading(receipt(), receipt(total=cents(1675)), receipt())
    cases = {case.id: case for case in read_cases(EXAMPLES / "receipts.jsonl", agent)}
    chosen = [cases["clean"], cases["total-mismatch"], cases["total-mismatch"]]

    report = await evaluate(agent, chosen, concurrency=1)

    assert [result.passed for result in report.results] == [True, True, False]
