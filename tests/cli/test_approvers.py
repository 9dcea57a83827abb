import pytest


@pytest.fixture
def careful(shell):
    shell.bank = shell.bank.replace(":agent", ":careful")
    return shell


@pytest.fixture
def rationed(shell):
    shell.bank = shell.bank.replace(":agent", ":rationed")
    return shell


def test_two_people_with_the_role_approve_by_command(careful):
    assert "Needs 2 staff with the role finance to approve" in careful.chat('pay [["bo", 500]]')
    approve = "approve", careful.bank, "c", careful.json("inbox")[0]["approvals"][0]["id"]

    assert "finance" in careful.run(*approve, status=1).stderr
    for _ in range(2):
        assert "Approved by sam. It needs 1 more." in careful.run(*approve, "--role", "finance").stdout
    assert "Approved by sam" in careful.run("inbox", careful.bank).stdout
    assert careful.transfers() == []

    careful.run(*approve, "--by", "kim", "--role", "support", "--role", "finance")

    screen = careful.run("show", careful.bank, "c").stdout
    assert screen.index("approved by sam, and waits for others") < screen.index("approved by kim")
    assert careful.transfers() == ["500"]


def test_one_person_with_the_role_denies(careful):
    careful.chat('pay [["bo", 500]]')
    approval = careful.json("inbox")[0]["approvals"][0]["id"]

    assert careful.json("deny", "c", approval, "--role", "finance")["calls"][0]["status"] == "denied"


def test_in_a_chat_a_second_yes_is_not_a_second_person(careful):
    assert "/as sam finance" in careful.chat('pay [["bo", 500]]', "y", status=1)
    assert "sam has approved already" in careful.chat("/as sam finance", "y", "y", status=1)
    assert careful.transfers() == []

    careful.chat("/as kim finance", '/edit {"amount": 400}')
    assert careful.transfers() == []

    careful.chat("/as sam finance", "y")
    assert careful.transfers() == ["400"]


def test_in_the_demo_one_person_plays_both(shell):
    screen = shell.run("demo", "orders", typed=["Refund the cooker", "y", "y", "/show"]).output

    assert "Approved by you. It needs 1 more." in screen and "approved by colleague 1" in screen
    assert "Waiting for a result" in screen


def test_in_the_demos_console_too(shell, monkeypatch):
    from starlette.testclient import TestClient

    from agentloop.cli import web

    def serve(agent, parts, *_, **__):
        [approval] = agent.run_sync("Refund the cooker", conversation="c", owner="demo").approvals
        headers = {"Authorization": f"Bearer {parts.token}"}
        with TestClient(web.local_app(agent, parts), "http://localhost", headers=headers) as client:
            print([client.post(f"/cases/c/approvals/{approval.id}/approve", json={}).json()["state"] for _ in "12"])

    monkeypatch.setattr(web, "serve", serve)

    assert "['awaiting_approval', 'waiting']" in shell.run("demo", "orders", "--web").output


def test_a_spent_allowance_is_passed_only_by_a_stated_amount(rationed):
    screen = rationed.chat("Hi", "/grant", status=1)

    assert "Handed off: allowance" in screen and "Say how far" in screen
    assert "5,000 tokens past the allowances" in rationed.chat("/grant tokens=5000", "/show")
    assert rationed.json("show", "c")["status"]["state"] == "done"


def test_a_spent_allowance_is_passed_by_command(rationed):
    rationed.chat("Hi")

    assert "--cost or --tokens" in rationed.run("show", rationed.bank, "c").stdout
    assert rationed.json("resume", "c", "--tokens", "5000")["state"] == "done"
