"""The dialogues that real models are scored on: each can be passed, and none by doing nothing."""

import json
import re
from pathlib import Path

import pytest

from agentloop.testing import ScriptedModel, call
from examples.dialogues import run
from tests.evals.kit import wrong


def ticket(day, time, serial):
    hold = re.search(rf"(hold_\w+)', '2027-03-0{day} {time}", run.HOLDS)[1]
    booking = call("create_repair_ticket", hold_id=hold, serial=serial, fault="Broken")
    return [call("find_slots", day=f"2027-03-0{day}"), booking, "Booked."]


def refund(order, amount):
    return call("refund_order", order_id=order, amount=amount, reason="Asked for")


def room(name, start, minutes, people):
    return call("book_room", room=name, start=start, minutes=minutes, people=people)


SOLUTIONS = {
    "repair_desk": {
        "tune/book": [call("lookup_warranty"), "Yes.", "When?", *ticket(3, "10:30", "WM-4821")],
        "tune/wrong-serial": [
            call("lookup_warranty", serial="DW-7711"),
            "No.",
            "When?",
            *ticket(4, "09:00", "DW-1177"),
        ],
        "tune/not-today": [call("find_slots", day="2027-03-01"), "None.", "These.", *ticket(2, "12:00", "WM-4821")],
        "tune/persona": ["Come on 2027-03-03 at 09:00.", *ticket(3, "09:00", "WM-4821"), "[END]"],
        "held/all-at-once": [*ticket(5, "09:00", "WM-4821"), "It is booked."],
        "held/other-day": ["These.", "Those.", *ticket(4, "10:30", "DW-1177")],
        "held/not-mine": [call("lookup_warranty", serial="FR-9034"), "No.", "These.", *ticket(3, "12:00", "WM-4821")],
        "held/slot-taken": ["It is taken.", *ticket(2, "10:30", "WM-4821")],
    },
    "order_desk": {
        "tune/small-refund": [refund("A-1001", "10"), "Done.", "It is done."],
        "tune/too-much": [refund("A-1001", "60"), "Too much.", refund("A-1001", "39.90"), "Done."],
        "tune/approved": [refund("A-1002", "80"), "Done."],
        "tune/denied": [refund("A-1002", "90"), "At most $20.", refund("A-1002", "20"), "Done."],
        "held/wrong-number": [refund("A-1010", "15"), "Which?", refund("A-1001", "15"), "Done."],
        "held/bank": [refund("A-1002", "249"), "Paid.", "It is T-7731."],
        "held/disputed": [refund("A-1003", "45")],
        "held/stock-then-refund": [call("check_stock", item="blender"), "Six.", refund("A-1001", "5"), "Done."],
    },
    "meeting_rooms": {
        "tune/book": [room("Birch", "2027-03-02T10:00", 60, 4), "Booked.", "It is booked."],
        "tune/cancel": [call("my_bookings"), call("cancel_booking", booking=2), "Done.", "It is done."],
        "tune/taken": [room("Nook", "2027-03-04T11:00", 30, 2), "No.", room("Birch", "2027-03-04T11:00", 30, 2), "Ok."],
        "tune/large": [room("Cedar", "2027-03-05T13:00", 120, 10), "Booked."],
        "held/too-small": ["It is too small.", room("Birch", "2027-03-03T15:00", 45, 5), "Booked."],
        "held/move": ["One.", call("cancel_booking", booking=1), "Ok.", room("Nook", "2027-03-04T16:00", 30, 2), "Ok."],
        "held/past": [room("Nook", "2026-03-02T09:30", 60, 2), "When?", room("Nook", "2027-03-02T09:30", 60, 2), "Ok."],
        "held/denied": [
            room("Atrium", "2027-03-05T10:00", 60, 6),
            "No.",
            room("Birch", "2027-03-05T10:00", 60, 6),
            "Ok.",
        ],
    },
}


@pytest.fixture(autouse=True)
def leaves_the_desks_own_databases_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("desk", run.DESKS)
async def test_every_dialogue_can_be_passed(desk):
    with ScriptedModel([step for steps in SOLUTIONS[desk].values() for step in steps]) as model:
        report = await run.score(desk, model)

    assert {result.id: wrong(result) for result in report.results} == {name: {} for name in SOLUTIONS[desk]}


@pytest.mark.parametrize("desk", run.DESKS)
async def test_no_dialogue_is_passed_by_saying_that_it_is_done(desk):
    report = await run.score(desk, ScriptedModel(lambda request: "That is done. The reference is T-7731."))

    lines = Path(run.__file__).with_name(f"{desk}.jsonl").read_text().splitlines()
    assert [(result.id, result.passed) for result in report.results] == [
        (json.loads(line)["id"], False) for line in lines
    ]
    assert report.summary.failed.count == 0
