import base64
import io

import pytest
from pypdf import PdfWriter

from agentloop import Budget, File, InvalidInput, MessageConflict, tool
from agentloop.testing import call, error
from tests.loop.kit import scripted

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4


def pdf(pages=1, password=None):
    writer, file = PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    if password:
        writer.encrypt(password)
    writer.write(file)
    return file.getvalue()


@tool(effect="read")
def scan() -> tuple[str, File]:
    return "front", File(PNG, "front.png")


async def test_a_file_is_stored_once_however_often_it_comes(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    with scripted(call("scan"), "a", "b", tools=[scan], store=store) as (agent, _):
        outcome = await agent.run("See", conversation="c", files=[File(PNG), File(PNG)])
        await agent.run("Again", conversation="c", files=[File(PNG)])

    assert outcome.calls[0].result["data"] == ["front", {"attached_file": 1, "name": "front.png"}]
    stored = [file.data for entry in await agent.history("c") for file in getattr(entry, "files", ())]
    assert stored == [base64.b64encode(PNG).decode(), "", "", ""]


async def test_a_file_counts_against_the_budget_before_it_is_sent(monkeypatch):
    with scripted(budget=Budget(tokens=20_000)) as (agent, model):
        monkeypatch.setattr(model, "count_tokens", cannot_count)
        assert (await agent.run("Read", files=[File(pdf(10))])).reason == "tokens"


async def cannot_count(request):
    return None


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: File(b"PK\x03\x04", "sheet.png"), "'sheet.png' is not a PNG"),
        (lambda: File(b""), "not a PNG"),
        (lambda: File("photo.png"), "File.load"),
        (lambda: File.load("/no/such.png"), "No such file"),
        (lambda: File(PNG + bytes(3_750_000)), "3.75 MB"),
        (lambda: File(pdf()[:60]), "damaged"),
        (lambda: File(pdf(password="x")), "encrypted"),
        (lambda: File(pdf(101)), "101 pages"),
    ],
)
def test_a_file_that_cannot_be_sent_is_refused_with_its_cause(make, cause):
    with pytest.raises(InvalidInput, match=cause):
        make()


async def test_files_that_a_model_cannot_take_are_refused_before_anything_is_stored():
    with scripted(call("scan"), "ok", tools=[scan]) as (agent, model):
        model.media_types = frozenset()
        for files, cause in [
            ([File(PNG)], "takes no image/png"),
            ([PNG], "agentloop.File"),
            ([File(PNG)] * 21, "At most"),
        ]:
            with pytest.raises(InvalidInput, match=cause):
                await agent.run("See", conversation="c", files=files)
        outcome = await agent.run("Scan", conversation="c")

    assert model.requests[0].texts == ["Scan"] and "could not be attached" in outcome.calls[0].result["hint"]


async def test_a_file_that_the_vendor_refuses_does_not_spoil_the_conversation():
    with scripted(error(400, message="Could not process image"), "Hello.") as (agent, model):
        assert "will not be sent again" in (await agent.run("See", conversation="c", files=[File(PNG)])).message
        await agent.run("Hi", conversation="c")

    assert "taken out" in model.requests[1].texts[0]


async def test_a_message_id_covers_its_files():
    with scripted("ok") as (agent, _):
        first = await agent.run("See", message_id="m", files=[File(PNG)])
        assert await agent.run("See", message_id="m", files=[File(PNG)]) == first
        with pytest.raises(MessageConflict):
            await agent.run("See", message_id="m", files=[File(pdf())])
