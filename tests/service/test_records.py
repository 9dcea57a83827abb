import csv
import io
import itertools
from decimal import Decimal

from agentloop import Allowance, Policy, Price, tool
from agentloop.service import records
from agentloop.testing import call
from tests.service.kit import problem

LONG_AGO, FAR_OFF = "2001-01-01T00:00:00Z", "2999-01-01T00:00:00+02:00"


def refunding(request):
    return call("refund", cents=4711) if request.last == "text" and "money" in request.texts[-1] else "Fine."


async def approve(desk, conversation):
    approval = (await desk.op.read(f"/cases/{conversation}"))["approvals"][0]["id"]
    await desk.op.post(f"/cases/{conversation}/approvals/{approval}/approve")


async def listed(caller, path, key="conversation", **query):
    """Through every page."""
    found, after = [], ""
    while after is not None:
        page = await caller.read(path, after=after, **query)
        found, after = found + [each[key] for each in page["items"]], page["next"]
    return found


async def test_a_customer_lists_only_their_own_and_their_search_finds_no_writes_arguments(open_desk):
    desk = await open_desk(refunding)
    await desk.ann.say("My money, please", to="a1")
    await approve(desk, "a1")
    await desk.ann.say("More money", to="a2")
    await desk.bob.say("Bob's money", to="b1")

    latest, _ = (await desk.ann.read("/conversations"))["items"]
    assert latest.pop("updated")
    assert latest == {"conversation": "a2", "state": "awaiting_approval", "request": "More money"}
    assert await listed(desk.ann, "/conversations", text="MONEY", limit=1) == ["a2", "a1"]
    assert await listed(desk.ann, "/conversations", state="done") == ["a1"]
    assert await listed(desk.op, "/conversations") == []
    assert problem(await desk.ann.get("/conversations", owner="bob")) == (422, "invalid")

    assert await listed(desk.op, "/cases", text="4711") == ["b1", "a2", "a1"]
    for limit in (1, 2, 100):
        right, wrong = [await desk.ann.read("/conversations", text=guess, limit=limit) for guess in ("4711", "4712")]
        assert right == wrong == {"items": [], "next": None}


async def test_a_customers_search_is_paged_past_what_does_not_match(open_desk, monkeypatch):
    monkeypatch.setattr(records, "MAX_PAGE", 3)
    desk = await open_desk(refunding)
    for number, text in enumerate(["tea", *["no"] * 4, *["tea"] * 3, "no"]):
        await desk.agent.run(text, conversation=f"c{number}", owner="ann")
    for limit in (1, 2, 3):
        assert await listed(desk.ann, "/conversations", text="tea", limit=limit) == ["c7", "c6", "c5", "c0"]


async def test_operators_filter_and_page_conversations_and_writes(open_desk):
    desk = await open_desk(refunding)
    for caller, conversation in ((desk.ann, "a"), (desk.bob, "b")):
        await caller.say("My money", to=conversation)
        await approve(desk, conversation)
    await desk.agent.run("Any money?", conversation="by/code")

    assert await listed(desk.op, "/cases", "owner", limit=2) == [None, "bob", "ann"]
    assert await listed(desk.op, "/cases", state="awaiting_approval", since=LONG_AGO) == ["by/code"]
    assert await listed(desk.op, "/writes", limit=1, until=FAR_OFF) == ["b", "a"]
    assert await listed(desk.op, "/writes", tool="ship") == await listed(desk.op, "/cases", since=FAR_OFF) == []
    [write] = (await desk.op.read("/writes", owner="ann"))["items"]
    assert (write["arguments"], write["status"], write["approvers"]) == ({"cents": 4711}, "ok", ["op"])


async def test_the_inbox_is_filtered_and_cases_are_counted(open_desk):
    desk = await open_desk(refunding)
    for conversation, text in zip("abcd", ["My money", "More money", "Money? money!", "Hello"], strict=True):
        await desk.ann.say(text, to=conversation)
    await desk.op.post("/cases/b/claim")
    await desk.ann.say("Any news?", to="c")

    assert await listed(desk.op, "/inbox", claimed_by="", limit=1) == ["a", "c"]
    assert await listed(desk.op, "/inbox", claimed_by="op", kind="approval") == ["b"]
    assert await listed(desk.op, "/inbox", "unread", unread=True) == ["Any news?"]
    counts = (await desk.op.read("/inbox", kind="handoff"))["counts"]
    assert (counts["total"], counts["claimed"], counts["unclaimed"], counts["unread"]) == (3, {"op": 1}, 2, 1)
    for query, total in ({}, 4), ({"text": "MONEY"}, 3), ({"state": "closed"}, 1), ({"text": "tea"}, 0):
        assert [(await desk.op.read("/cases", count=True, limit=size, **query))["total"] for size in (1, 9)] == [
            total
        ] * 2


async def test_spending_is_paged(open_desk):
    desk = await open_desk(refunding, price=Price(input=1, output=5))
    for number, owner in enumerate(["a:b", "cy", None, "di", "di"]):
        await desk.agent.run("Hello", conversation=f"c{number}", owner=owner)
    for limit in (1, 3, 4):
        assert await listed(desk.op, "/spending", "key", limit=limit) == ["di", None, "a:b", "cy"]


async def test_writes_are_downloaded_through_every_page_and_no_cell_is_a_formula(open_desk, monkeypatch):
    monkeypatch.setattr(records, "MAX_PAGE", 2)
    desk = await open_desk(refunding)
    owners = ["=1+1", 'zoë, "z"', "a\r@b", "x;-2"]
    for number, owner in enumerate(owners):
        await desk.agent.run("My money", conversation=f"c{number}", owner=owner)
        await approve(desk, f"c{number}")

    response = await desk.op.get("/writes.csv")

    assert response.headers["content-type"] == "text/csv; charset=utf-8" and response.content[:3] == b"\xef\xbb\xbf"
    rows = list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))
    assert [row["owner"] for row in reversed(rows)] == ["'=1+1", 'zoë, "z"', "a\r'@b", "x;'-2"]
    assert (rows[0]["arguments"], rows[0]["status"], rows[0]["approvers"]) == ('{"cents": 4711}', "ok", '["op"]')
    for path in ("/writes.csv", "/overview.csv", "/overview"):
        assert problem(await desk.ann.get(path)) == (403, "forbidden")


async def test_money_is_sent_as_an_exact_decimal(open_desk):
    @tool(effect="write")
    def pay(amount: Decimal) -> str:
        """Pay out."""
        return "paid"

    script = [call("pay", amount="12345678901234567.89"), "Paid."]
    policy = Policy(allowances=[Allowance("cost", Decimal("1e2"))])
    desk = await open_desk(script, tools=[pay], price=Price(input=0.001, output=0.001), policy=policy)
    await desk.ann.say()

    [row] = (await desk.op.read("/spending", since=LONG_AGO))["items"]
    assert (row["key"], Decimal(row["cost"])) == ("ann", row["tokens"] * Decimal("1e-9"))
    assert row["cost"].startswith("0.00000")  # with no exponent
    overview = await desk.op.read("/overview")
    assert overview["days"][-1]["cost"] == row["cost"] and overview["allowances"][0]["limit"] == "100"
    assert Decimal(used := overview["allowances"][0]["used"]) == Decimal(row["cost"]) and "E" not in used
    assert (await desk.op.read("/spending", until=LONG_AGO))["items"] == []
    assert await listed(desk.op, "/writes", "arguments") == [{"amount": "12345678901234567.89"}]


async def test_a_filter_that_is_wrong_or_misspelt_is_refused(open_desk):
    desk = await open_desk()
    for path, query in [
        ("/writes", {"onwer": "ann"}),
        ("/writes", {"owner": ""}),
        ("/writes", {"after": "x"}),
        ("/cases", {"state": "lost"}),
        ("/cases", {"limit": 1001}),
        ("/spending", {"group": "tool"}),
        ("/spending", {"since": "2030-01-01"}),
        ("/spending", {"after": "1:x:ann"}),
        ("/inbox", {"kind": "refund"}),
        ("/inbox", {"claimed_by": " "}),
        ("/writes.csv", {"limit": 5}),
    ]:
        response = await desk.op.get(path, **query)
        assert problem(response) == (422, "invalid") and next(iter(query)) in response.text
    assert problem(await desk.op.get("/spending", since=FAR_OFF, until=LONG_AGO)) == (422, "refused")
    for edge in ("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00"):
        assert {(await desk.op.get(path, since=edge)).status_code for path in ("/cases", "/spending")} == {200}
        for path, name in itertools.product(("/overview", "/overview.csv"), ("since", "until")):
            assert problem(await desk.op.get(path, **{name: edge})) == (422, "refused")


async def test_an_owner_is_exported_and_is_deleted_once_their_case_has_ended(open_desk):
    desk = await open_desk(refunding)
    await desk.agent.run("My money", conversation="a", owner="shop/é")
    await desk.bob.say("Bob here", to="b")
    path = "/owners/shop%2F%C3%A9"

    refused = await desk.op.delete(path)
    assert problem(refused) == (409, "wrong_state") and "'a' is awaiting_approval" in refused.text
    await approve(desk, "a")
    exported = await desk.op.get(path)
    assert "My money" in exported.text and "Bob" not in exported.text and exported.json()["exported_by"] == "op"

    assert [(await desk.op.delete(path)).json() for _ in range(2)] == [{"deleted": ["a"]}, {"deleted": []}]
    assert await listed(desk.op, "/cases") == ["b"] and await listed(desk.op, "/writes", "owner") == [None]
    assert problem(await desk.op.delete("/owners/")) == (422, "invalid")
