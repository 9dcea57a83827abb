import pytest

from agentloop.cli.web import Parts, local_app
from tests.console.firefox import firefox
from tests.console.kit import WIDE, OrderDesk
from tests.service.kit import serving


@pytest.mark.slow
async def test_a_refund_is_edited_and_approved_and_a_handoff_resolved_in_firefox(tmp_path):
    desk, parts = OrderDesk(tmp_path), Parts("sam", "demo")
    await desk.ask("Refund the toaster.", "disputed")
    await desk.ask("Refund the cooker.", "large")
    app = local_app(desk.agent, parts, tips=["Refund the espresso machine."])
    async with serving(app) as http, firefox(tmp_path / "profile", WIDE) as tab:
        await tab.goto(f"http://127.0.0.1:{http.base_url.port}/console/#token={parts.token}")
        await tab.click(".tips button")
        await tab.click(".inbox .row", "Refund $249.00")
        await tab.fill(".talk textarea", "Sam here.")
        await tab.click(".talk button", "Send")
        await tab.see(".chat .staff .bubble", "Sam here.")

        await tab.click(".card button", "Edit")
        await tab.fill(".editing input", "1200")
        await tab.see(".card .remark", "At most $249.00")
        await tab.fill(".editing input", "80.50")
        await tab.reload()
        await tab.see(".card .lead", "Refund $80.50")
        await tab.click(".card button", "Approve as edited")
        await tab.see(".chat .bubble", "I have refunded $80.50")
        await tab.see(".timeline .changes", "249.00 → 80.50")

        await tab.click(".inbox .row", "toaster")
        await tab.see(".called .badge", "asked for a person")
        await tab.fill(".card textarea", "The bank will repay it.")
        await tab.click(".card button", "Send and resolve")
        await tab.see(".title .badge", "Done")

        await tab.fill(".inbox input", "cooker")
        await tab.click(".inbox .row", "large")
        await tab.click(".heading button", "Cancel run")
        await tab.click("dialog button", "Cancel the run")
        await tab.see(".title .badge", "Cancelled")
        await tab.click(".screens a", "Overview")
        await tab.see("main", "refund_order")

    assert tab.complaints == []
    assert (await desk.status("disputed")).output == "The bank will repay it."
