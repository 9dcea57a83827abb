import asyncio
import base64
import contextlib

import pytest

from agentloop import File, tool
from agentloop.service import app
from agentloop.testing import call
from tests.loop.test_files import PNG, pdf
from tests.service.kit import problem
from tests.service.test_front_ends import said, turn

ROUTES = ["/conversations/c/messages", "/ag-ui", "/ai-sdk"]
LARGE = PNG + bytes(3_000_000)


def send(caller, route, *files, text="See", key="m"):
    """A file is its name, and its bytes or an address."""
    if route == ROUTES[0]:
        headers, parts = caller.headers | {"idempotency-key": key}, [("files", each) for each in files]
        return caller.http.post(route, headers=headers, data={"text": text}, files=parts)
    message = said(key, text)
    message["content"] = message["parts"].copy()
    for name, data in files:
        is_link = isinstance(data, str)
        value = data if is_link else base64.b64encode(data).decode()
        source = {"type": "url" if is_link else "data", "value": value, "mimeType": "image/png"}
        message["content"].append({"type": "image", "source": source, "metadata": {"filename": name}})
        url = data if is_link else f"data:image/png;base64,{value}"
        message["parts"].append({"type": "file", "filename": name, "url": url})
    del message["parts" if route == "/ag-ui" else "content"]
    return turn(caller, route, message)


@pytest.mark.parametrize("route", ROUTES)
async def test_files_reach_the_model_once_and_their_sender_and_staff_can_open_them(open_desk, route):
    desk, files = await open_desk(["A crack."]), [("lamp.png", LARGE), ("bill.pdf", pdf())]
    for _ in range(2):
        assert "A crack." in (await send(desk.ann, route, *files, text="")).text
    assert problem(await send(desk.ann, route, files[0], text="")) == (409, "key_reused")

    (request,) = desk.model.requests
    assert [each.media_type for each in request.files] == ["image/png", "application/pdf"]
    for caller, place in ((desk.ann, "/conversations/c"), (desk.op, "/cases/c")):
        listed = (await caller.read(place))["messages"][0]["files"]
        assert [(each["name"], (await caller.get(f"{place}/files/{each['id']}")).content) for each in listed] == files
    assert problem(await desk.bob.get(f"/conversations/c/files/{listed[0]['id']}")) == (404, "not_found")


@pytest.mark.parametrize("route", ROUTES)
async def test_files_past_the_limits_are_refused_in_words_and_nothing_is_stored(open_desk, route):
    desk = await open_desk()
    for files, words in [
        ([("page.png", b"<script>")], "not a PNG"),
        ([("empty.png", b"")], "not a PNG"),
        ([("big.png", PNG + bytes(3_750_000))], "3.75 MB"),
        ([("long.pdf", pdf(101))], "101 pages"),
        ([("many.png", PNG)] * 21, "20"),
    ]:
        response = await send(desk.ann, route, *files)
        assert response.status_code in (400, 422) and words in response.json()["message"]
    assert (await send(desk.ann, route, ("a.png", PNG), text="x" * 300_000)).status_code in (400, 413)
    desk.model.media_types = ()
    assert "can't be read" in (await send(desk.ann, route, ("a.png", PNG))).json()["message"]
    assert await desk.agent.conversations() == []


@pytest.mark.parametrize("route", ROUTES[1:])
async def test_a_link_is_never_fetched(open_desk, route):
    desk, visits = await open_desk(), []
    async with await asyncio.start_server(lambda *each: visits.append(each), "127.0.0.1", 0) as server:
        link = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/a.png"
        response = await send(desk.ann, route, ("a.png", link))
    assert problem(response) == (422, "refused") and "never fetched" in response.text and not visits


@pytest.mark.parametrize(
    ("route", "kind", "size"),
    [
        *((each, "multipart/form-data", 32_000_001) for each in ROUTES),
        ("/conversations/c/cancel", "multipart/form-data", 300_000),
    ],
)
async def test_a_body_past_its_limit_is_refused_unread(open_desk, route, kind, size):
    desk = await open_desk()
    reader, writer = await asyncio.open_connection("127.0.0.1", desk.http.base_url.port)
    with contextlib.closing(writer):
        writer.write(
            f"POST {route} HTTP/1.1\r\nhost: h\r\ncontent-type: {kind}\r\ncontent-length: {size}\r\n\r\n".encode()
        )
        assert (await reader.readline()).split()[1] == b"413"


async def test_a_form_needs_a_header_that_no_other_sites_form_can_send(open_desk):
    desk = await open_desk()
    response = await desk.http.post(ROUTES[0], headers=desk.ann.headers, data={"text": "Hi"}, files={"files": PNG})
    assert problem(response) == (415, "not_json")
    for kind in ("multipart/form-data", "multipart/form-data; boundary=b"):
        headers = desk.ann.headers | {"idempotency-key": "k", "content-type": kind}
        assert problem(await desk.http.post(ROUTES[0], headers=headers, content=b"nonsense")) == (400, "malformed")


async def test_large_bodies_share_a_bounded_room(open_desk, monkeypatch):
    monkeypatch.setattr(app, "UPLOAD_ROOM", 6)
    desk = await open_desk(lambda request: call("wait") if not desk.effects else "Seen.")
    first = asyncio.create_task(send(desk.ann, ROUTES[0], ("a.png", LARGE)))
    while not desk.effects:
        await asyncio.sleep(0.01)

    assert problem(await send(desk.ann, ROUTES[0], ("a.png", PNG + bytes(300_000)), key="2")) == (
        429,
        "too_many_requests",
    )
    desk.gate.set()
    assert (await first).status_code == (await send(desk.ann, ROUTES[0], ("a.png", LARGE), key="3")).status_code == 200


async def test_a_file_opens_only_as_what_it_is_and_a_tools_file_not_at_all(open_desk):
    scan = File(PNG + b"SECRET")
    desk = await open_desk([call("scan"), "Seen."], tools=[tool(lambda: scan, effect="read", name="scan", shown=True)])
    await send(desk.ann, "/ai-sdk", ('../run"\r\nx: y.html', pdf()), ("évier.svg", PNG))

    listed = (await desk.op.read("/cases/c"))["messages"][0]["files"]
    opened = [(await desk.op.get(f"/cases/c/files/{each['id']}")).headers for each in listed]
    assert [(each["content-type"], each["content-disposition"]) for each in opened] == [
        ("application/pdf", "attachment; filename*=UTF-8''___run___x_%20y.pdf"),
        ("image/png", "inline; filename*=UTF-8''%C3%A9vier.png"),
    ]
    assert all("sandbox" in each["content-security-policy"] and each["x-content-type-options"] for each in opened)
    assert problem(await desk.ann.get(f"/conversations/c/files/{scan.attachment.id}")) == (404, "not_found")
