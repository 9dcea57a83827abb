"""Images and PDFs, on each wire."""

import pytest

from agentloop import Agent, File, InvalidInput, tool
from agentloop.core.turns import Reply, Result, Results, Stop, Text, ToolCall
from agentloop.testing import FakeVendor, call
from tests.loop.test_files import PNG, pdf
from tests.wires.stub import HELLO, ask, plain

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
