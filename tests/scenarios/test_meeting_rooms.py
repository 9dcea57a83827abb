import asyncio
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from agentloop import AgentLoopError, Done, NeedsApproval
from agentloop.testing import ScriptedModel, call
from tools import meeting_rooms

NINE = {"start": "2030-05-06T09:00", "minutes": 60}


def book(room, people=2, **when):
    return call("book_room", room=room, people=people, **NINE | when)


class Office:
    """The model makes the calls that a test gives it, and then signs off."""

    def __init__(self, folder):
        self.database = folder / "rooms.db"
        self.plans = {}
        model = ScriptedModel(self.play)
        self.agent = meeting_rooms.build(
            model, store="memory://", database=self.database, now=lambda: datetime(2030, 5, 6, 8)
        )

    def play(self, request):
        [plan] = [plan for prompt, plan in self.plans.items() if prompt in request.texts[0]]
        return plan.pop(0) if plan else "That is all."

    async def ask(self, owner, *steps):
        prompt = f"Request {len(self.plans)}."
        self.plans[prompt] = list(steps)
        return await self.agent.run(prompt, owner=owner)

    async def approve(self, waiting, **options):
        return await self.agent.approve(waiting.conversation, waiting.approvals[0].id, **options)

    def bookings(self):
        with closing(sqlite3.connect(self.database)) as db:
            return db.execute("SELECT owner, room FROM bookings WHERE NOT cancelled ORDER BY id").fetchall()


@pytest.fixture
def office(tmp_path):
    return Office(tmp_path)


def statuses(outcome):
    return [each.status for each in outcome.calls]


async def test_a_small_room_is_found_booked_and_cancelled(office):
    search = call("find_rooms", people=4, **NINE)
    booked = await office.ask("ada", search, book("Birch", 4), search, call("my_bookings"))

    before, _, after, mine = (each.result["data"] for each in booked.calls)
    assert [each["room"] for each in before] == ["Birch", "Cedar", "Atrium"]
    assert [each["room"] for each in after] == ["Cedar", "Atrium"]
    assert mine == [{"booking": 1, "room": "Birch", "start": "2030-05-06T09:00", "end": "2030-05-06T10:00"}]

    await office.ask("ada", call("cancel_booking", booking=1))
    await office.ask("bo", book("Birch"))
    assert office.bookings() == [("bo", "Birch")]


async def test_someone_elses_booking_looks_like_none_and_stays(office):
    await office.ask("ada", book("Nook"))
    outcome = await office.ask(
        "bo", call("my_bookings"), call("cancel_booking", booking=1), call("cancel_booking", booking=99)
    )

    mine, adas, nobodys = outcome.calls
    assert not mine.result["data"]
    assert adas.status == "error"
    assert adas.result == nobodys.result
    assert office.bookings() == [("ada", "Nook")]


async def test_a_large_room_waits_for_staff_however_few_will_attend(office):
    waiting = await office.ask("ada", book("Atrium", people=1))

    assert isinstance(waiting, NeedsApproval)
    assert waiting.approvals[0].summary == "Book Atrium for ada: 1 people, 2030-05-06 09:00, 60 minutes"
    with pytest.raises(AgentLoopError, match="staff"):
        await office.approve(waiting, owner="ada")
    assert office.bookings() == []

    for _ in range(2):
        assert isinstance(await office.approve(waiting, by="facilities"), Done)
    assert office.bookings() == [("ada", "Atrium")]


async def test_a_denied_room_is_not_booked(office):
    waiting = await office.ask("ada", book("Cedar"))
    outcome = await office.agent.deny(waiting.conversation, waiting.approvals[0].id, by="facilities", reason="Painting")

    assert statuses(outcome) == ["denied"]
    assert office.bookings() == []


async def test_a_room_that_went_during_the_wait_is_not_booked_twice(office):
    first, second = await office.ask("ada", book("Cedar")), await office.ask("bo", book("Cedar"))
    await office.approve(second, by="facilities")

    assert statuses(await office.approve(first, by="facilities")) == ["error"]
    assert office.bookings() == [("bo", "Cedar")]


async def test_of_eight_who_race_for_a_room_one_gets_it(office):
    outcomes = await asyncio.gather(*(office.ask(f"person-{n}", book("Nook")) for n in range(8)))

    assert sorted(each.calls[0].status for each in outcomes) == ["error"] * 7 + ["ok"]
    assert len(office.bookings()) == 1


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (book("Nook", start="2030-05-06T10:00"), "ok"),
        (book("Nook", start="2030-05-06T09:45"), "error"),
        (book("Birch", people=7), "error"),
        (book("Birch", start="2030-05-05T09:00"), "needs_info"),
        (book("Birch", start="9999-12-31T23:59"), "needs_info"),
        (book("Birch", start="2030-05-06T09:00Z"), "error"),
        (book("Cellar"), "error"),
    ],
    ids=["back to back", "overlap", "too many", "past", "far off", "offset", "no such room"],
)
async def test_only_a_sound_request_is_booked(office, request_, status):
    await office.ask("ada", book("Nook"))

    assert statuses(await office.ask("bo", request_)) == [status]
    assert len(office.bookings()) == 1 + (status == "ok")


async def test_the_policy_stops_a_fourth_booking_in_one_run(office):
    await office.ask("ada", [book("Nook", start=f"2030-05-06T{hour}:00") for hour in range(10, 14)])

    assert len(office.bookings()) == 3
