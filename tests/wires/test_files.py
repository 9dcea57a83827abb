"""Images and PDFs, on each wire."""

import pytest

from agentloop import Agent, File, InvalidInput, tool
from agentloop.core.model import Fault
from agentloop.core.text import note
from agentloop.core.turns import Reply, Result, Results, Stop, Text, ToolCall
from agentloop.testing import WIRES, FakeVendor, call, error, reply
from tests.loop.test_files import PNG, pdf
from tests.wires.stub import HELLO, ask, failure_of, plain

PDF = pdf()
IMAGE = File(PNG).attachment


@tool(effect="read")
def scan() -> list[File]:
    return [File(PNG, "front.png"), File(PDF, "Manual")]


@pytest.mark.parametrize("wire", ["anthropic", "openai", "openai-chat"])
async def test_files_of_a_prompt_and_of_results_reach_the_model(wire):
    with FakeVendor([[call("scan"), call("scan", bad=1)], "Seen."]) as vendor:
        agent = Agent(vendor.model(wire), tools=[scan], store="memory://")
        await agent.run("Look", files=[File(PDF), File(PNG)])
    image, document = ("image/png", PNG), ("application/pdf", PDF)
    assert [seen.files for seen in vendor.requests] == [[document, image], [document, image, image, document]]


async def test_on_chat_the_files_of_results_follow_in_one_user_message(stub):
    stub.answers(plain("chat"))
    calls = Reply("elsewhere", Stop.END, calls=(ToolCall("find", "{}", "a"), ToolCall("book", "{}", "b")))
    results = Results((Result("{}", False, (IMAGE,)), Result("{}", False)))
    await stub.model("chat").complete(ask(HELLO, calls, results, Text("user", "And this?", (IMAGE,))))
    assert [message["role"] for message in stub.history] == ["user", "assistant", "tool", "tool", "user"]
    words, *files = stub.history[-1]["content"]
    assert "1 from find (a)" in words["text"] and words["text"].endswith("And this?")
    assert [file["type"] for file in files] == ["image_url", "image_url"]


@pytest.mark.parametrize(("name", "data"), [("deepseek-chat", PNG), ("qwen3-vl", PDF)], ids=["image", "pdf"])
async def test_a_file_that_the_model_cannot_take_is_refused_before_anything_is_sent(name, data):
    with FakeVendor() as vendor:
        agent = Agent([vendor.model("anthropic"), vendor.model("openai-chat", name)], store="memory://")
        with pytest.raises(InvalidInput, match=f"{name}' takes no"):
            await agent.run("Look", files=[File(data)])


@pytest.mark.parametrize("wire", ["anthropic", "openai", "openai-chat"])
async def test_a_conversation_with_files_can_move_to_a_model_that_takes_fewer(wire, tmp_path):
    settings = {"tools": [scan], "store": f"sqlite:///{tmp_path}/runs.db"}
    with FakeVendor([call("scan"), "Seen.", "Half seen."]) as vendor:
        await Agent(vendor.model("anthropic"), **settings).run("Look", conversation="c", files=[File(PDF)])
        await Agent(vendor.model(wire, pdfs=False), **settings).run("Again", conversation="c")
    assert vendor.requests[-1].files == [("image/png", PNG)]
    assert "".join(vendor.requests[-1].texts).count("1 attached file(s) are left out") == 2


DAMAGED = File(PNG + b"damaged", "receipt.png")


def picky(seen):
    is_refused = ("image/png", PNG + b"damaged") in seen.files
    return error(400, message="Could not process image") if is_refused else reply("Seen.")


@pytest.mark.parametrize("wire", WIRES)
async def test_a_refused_file_of_this_message_fails_the_run_and_not_the_conversation(wire):
    with FakeVendor(picky) as vendor:
        agent = Agent(vendor.model(wire), store="memory://")
        await agent.run("First", conversation="c", files=[File(PNG, "good.png")])
        failed = await agent.run("Look", conversation="c", files=[DAMAGED])
        assert (failed.state, "'receipt.png'" in failed.message, "good" in failed.message) == ("failed", True, False)
        assert (await agent.run("Thanks", conversation="c")).output == "Seen."
    assert vendor.requests[-1].files == [("image/png", PNG)]


@pytest.mark.parametrize("wire", WIRES)
async def test_an_older_file_that_is_refused_is_left_out_until_it_is_sent_again(wire):
    with FakeVendor(lambda seen: picky(seen) if "Next" in str(seen.texts) else "Fine.") as vendor:
        agent = Agent(vendor.model(wire), store="memory://")
        await agent.run("Look", conversation="c", files=[File(PNG), DAMAGED])
        assert (await agent.run("Next", conversation="c", files=[File(PNG + b"later")])).output == "Seen."
        before = len(vendor.requests)
        await agent.run("Thanks", conversation="c")
        [last] = vendor.requests[before:]
        assert [file.data for file in last.files] == [PNG, PNG + b"later"]
        assert "1 attached file(s) are left out" in last.texts[0]
        assert "receipt.png" in (await agent.run("Again", conversation="c", files=[DAMAGED])).message
        assert (await agent.run("Never mind", conversation="c")).output == "Seen."


@pytest.mark.parametrize("wire", WIRES)
async def test_a_refused_file_of_a_result_is_left_out(wire):
    fetch = tool(lambda: DAMAGED, name="fetch", description="Fetch it.", effect="read")
    with FakeVendor(lambda seen: picky(seen) if seen.results else call("fetch")) as vendor:
        outcome = await Agent(vendor.model(wire), tools=[fetch], store="memory://").run("Look", files=[File(PNG)])
    assert (outcome.output, vendor.requests[-1].files) == ("Seen.", [("image/png", PNG)])


@pytest.mark.parametrize("code", ["media_processing_failed", "image_dimensions_too_large", "invalid_base64_image"])
async def test_a_file_stays_this_messages_through_calls_and_notes(stub, code):
    stub.answers({"error": {"message": "See details.", "details": {"error_code": code}}}, 400)
    calls = Reply("elsewhere", Stop.END, calls=(ToolCall("find", "{}"),))
    turns = (
        Text("user", "Look", (DAMAGED.attachment,)),
        calls,
        Results((Result("{}", False),)),
        Text("user", note("Go")),
    )
    failure = await failure_of(stub.model("anthropic"), ask(*turns))
    assert (failure.fault, "receipt.png" in str(failure), len(stub.requests)) == (Fault.PERMANENT, True, 1)


async def test_files_come_back_when_leaving_them_out_does_not_help(stub):
    stub.answers({"error": {"message": "Could not process image"}}, 400)
    files = tuple(File(PNG + bytes([number])).attachment for number in range(20))
    model, request = stub.model("anthropic"), ask(Text("user", "Look", files), Text("assistant", "Seen."), HELLO)
    assert "Could not process image" in str(await failure_of(model, request))
    assert len(stub.requests) == 8
    stub.answers(plain("anthropic"))
    await model.complete(request)
    assert stub.bodies[-1] == stub.bodies[0]
