import asyncio
import json
import os
import sys
from datetime import datetime, timedelta

import pytest

from agentloop import Done, HandedOff
from agentloop.testing import call
from tools import repair_desk

TOMORROW = datetime.now().date() + timedelta(days=1)
FIND = call("find_slots", day=TOMORROW)


class Clock:
    def __init__(self):
        self.now = datetime.combine(TOMORROW - timedelta(days=1), datetime.min.time())

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def desk(stage, clock):
    stage.open(repair_desk.build, clock=clock)
    return stage


def book(hold_id, serial="WM-4821"):
    return call("create_repair_ticket", hold_id=hold_id, serial=serial, fault="It leaks.")


def book_the_first_slot(request):
    return book(request.results[-1]["data"][0]["hold_id"])


def first_hold(outcome):
    return outcome.calls[-1].result["data"][0]["hold_id"]


def statuses(outcome):
    return [each.status for each in outcome.calls]


def tickets(desk):
    return desk.rows("SELECT slot, serial FROM tickets")


async def test_ada_books_a_visit_for_her_washer(desk):
    desk.model_will([call("lookup_warranty", serial="wm-4821"), FIND], "It is covered. Is 09:00 good?")
    offer = await desk.says("My washer leaks. Can you come tomorrow?")

    assert offer.calls[0].result["data"][0]["covered"] is True
    assert "The customer is Ada" in desk.vendor.requests[0].texts[0]
    assert tickets(desk) == []

    desk.model_will(book_the_first_slot, "Booked.")
    booked = await desk.says("Yes, please.")

    assert booked.output == "Booked."
    assert tickets(desk) == [(f"{TOMORROW} 09:00", "WM-4821")]


async def test_bos_serial_number_tells_ada_no_more_than_a_made_up_one(desk):
    desk.model_will([call("lookup_warranty", serial="FR-9034"), call("lookup_warranty", serial="XX-0000"), FIND])
    desk.model_will(lambda request: book(request.results[-1]["data"][0]["hold_id"], "FR-9034"), "It is not yours.")

    outcome = await desk.says("Book a visit for FR-9034.")

    bos, made_up, _, booking = outcome.calls
    assert bos.result == made_up.result == booking.result
    assert bos.status == "error"
    assert "fridge" not in json.dumps(desk.vendor.requests[-1].body)
    assert tickets(desk) == []


async def test_a_booking_before_any_slot_is_held_sends_the_model_to_find_one(desk):
    desk.model_will(book("hold_guessed"), FIND, book_the_first_slot, "Booked.")

    outcome = await desk.says("Just book the earliest visit for WM-4821.")

    assert statuses(outcome) == ["needs_info", "ok", "ok"]
    assert "Call find_slots" in desk.vendor.requests[1].results[0]["hint"]
    assert len(tickets(desk)) == 1


async def test_ada_dawdles_so_her_hold_expires_and_bo_is_offered_her_slot(desk, clock):
    desk.model_will(FIND, "Is 09:00 good?")
    hers = first_hold(await desk.says("Can you come tomorrow?"))

    clock.now += timedelta(minutes=11)
    desk.model_will(book(hers), "That hold has expired.")
    assert statuses(await desk.says("Yes.")) == ["needs_info"]

    desk.model_will(FIND, "Is 09:00 good?")
    his = first_hold(await desk.says("Can you come tomorrow?", owner="bo"))

    desk.model_will(book(his), FIND, book_the_first_slot, "Booked, but later in the day.")
    assert statuses(await desk.says("Try again.")) == ["needs_info", "ok", "ok"]
    assert tickets(desk) == [(f"{TOMORROW} 13:30", "WM-4821")]


async def test_a_search_with_no_end_stops_at_six_steps(desk):
    desk.model_will(*[call("find_slots", day=TOMORROW + timedelta(days)) for days in range(6)])

    outcome = await desk.says("Find me an evening, whenever.")

    assert (outcome.reason, len(outcome.briefing.done)) == ("steps", 6)
    assert (outcome.limits.steps, outcome.limits.seconds, outcome.limits.tokens) == (6, 30, 60_000)


RESUME = """
import sys
from agentloop import Budget
from tools.repair_desk import build

model, store, database, streamed = sys.argv[1:]
agent = build(model, store=store, database=database)
given = dict(grant=Budget(steps=2), note="She wants the earliest, for WM-4821.", by="sam")
if streamed == "True":
    print(list(agent.stream_resume_sync("demo", **given))[-1].outcome.output)
else:
    print(agent.resume_sync("demo", **given).output)
"""


@pytest.mark.slow
async def test_a_vague_request_loops_until_it_is_handed_off_and_a_new_process_finishes_it(stage, pytestconfig):
    store = f"sqlite:///{stage.folder}/runs.db"
    stage.open(repair_desk.build, store)
    stage.model_will(FIND, FIND, FIND, FIND)

    stuck = await stage.says("Something is making a noise. Sort it out.")

    assert isinstance(stuck, HandedOff) and stuck.reason == "loop"
    assert [item.briefing.request for item in await stage.agent.inbox()] == [
        "Something is making a noise. Sort it out."
    ]

    stage.model_will(book_the_first_slot, "Booked.")
    model = f"{stage.wire}:{stage.vendor.requests[0].body['model']}"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", RESUME, model, store, stage.database, str(stage.streamed)),
        cwd=pytestconfig.rootpath,
        env=os.environ | stage.vendor.env,
        stdout=asyncio.subprocess.PIPE,
    )

    assert (await process.communicate())[0] == b"Booked.\n"
    assert "She wants the earliest" in stage.vendor.requests[-1].texts[-1]
    assert isinstance(await stage.agent.status("demo", owner="demo"), Done)
    assert await stage.agent.inbox() == []
    assert tickets(stage) == [(f"{TOMORROW} 09:00", "WM-4821")]
