import csv
import io
import json
import stat
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentloop.cli.exports import write_csv, write_json
from agentloop.cli.times import parse_moment, parse_span


@pytest.fixture
def busy(shell):
    for conversation, owner, amount in [("c1", "ada", 5), ("c2", "bo", 7), ("c3", "ada", 500)]:
        order = f'pay [["payee-{amount}", {amount}]]'
        shell.run("chat", shell.bank, "--conversation", conversation, "--owner", owner, typed=[order])
    return shell


def ids(rows):
    return [row["conversation"] for row in rows]


def sheet(shell, command, *args):
    return list(csv.DictReader(io.StringIO(shell.run(command, shell.bank, *args, "--csv").stdout)))


def cell(value):
    write_csv([[SimpleNamespace(value=value)]], ["value"], out := io.StringIO())
    return list(csv.reader(io.StringIO(out.getvalue())))[1][0]


def test_conversations_are_filtered_and_come_latest_first(busy):
    assert ids(busy.json("conversations")) == ids(sheet(busy, "conversations")) == ["c3", "c2", "c1"]
    assert ids(busy.json("conversations", "--owner", "ada", "--state", "done")) == ["c1"]
    assert ids(busy.json("conversations", "--text", "payee-7", "--since", "1h")) == ["c2"]
    assert busy.json("conversations", "--since", "2999-01-01") == busy.json("conversations", "--state", "working") == []
    assert busy.run("conversations", busy.bank, "--owner", "cy").stdout == "No conversations were found.\n"
    assert "awaiting_approval" in busy.run("conversations", busy.bank).stdout.splitlines()[1]


@pytest.mark.parametrize(("command", "count"), [("conversations", 3), ("writes", 2)])
def test_a_full_page_says_how_to_go_on_and_all_goes_to_the_end(busy, monkeypatch, command, count):
    whole = busy.json(command)
    first = busy.run(command, busy.bank, "--limit", "1", "--json")

    assert len(whole) == count and whole[0]["cursor"] in first.stderr
    assert json.loads(first.stdout) + busy.json(command, "--after", whole[0]["cursor"]) == whole

    monkeypatch.setattr("agentloop.cli.commands.querying.LARGEST_PAGE", 1)
    monkeypatch.setattr("agentloop.cli.progress.LINE_SECONDS", 0)
    everything = busy.run(command, busy.bank, "--all", "--json")

    assert json.loads(everything.stdout) == whole and ids(sheet(busy, command, "--all")) == ids(whole)
    assert f"Rows: {count}" in everything.stderr and "may be more" not in everything.stderr
    assert busy.run(command, busy.bank, "--after", "nonsense", "--csv", status=1).stdout == ""


def test_writes_show_their_arguments_and_who_approved_them(busy):
    busy.json("approve", "c3", busy.json("inbox")[0]["approvals"][0]["id"])

    found = {row["conversation"]: row for row in sheet(busy, "writes", "--owner", "ada", "--tool", "transfer")}

    assert found.keys() == {"c1", "c3"} and found["c3"]["status"] == "ok"
    assert json.loads(found["c3"]["arguments"]) == {"to": "payee-500", "amount": 500}
    assert json.loads(found["c3"]["approvers"]) == ["sam"]
    assert 'transfer(to="payee-500", amount=500)' in busy.run("writes", busy.bank).stdout
    assert busy.json("writes", "--during", "2020-01") == busy.json("writes", "--until", "1d") == []


def test_the_overview_is_a_table_or_rows_of_figures(busy):
    assert {"section": "runs", "name": "done", "measure": "count", "value": 2} in busy.json("overview")
    assert {"section": "writes", "name": "transfer", "measure": "ok", "value": "2"} in sheet(busy, "overview")
    assert busy.run("overview", busy.bank).stdout.splitlines()[-1].split() == ["writes", "transfer", "ok", "2"]
    assert "Nothing happened" in busy.run("overview", busy.bank, "--during", "2020-01").stdout


def test_money_is_printed_exactly(shell):
    shell.bank = shell.bank.replace(":agent", ":priced")
    for conversation in "abc":
        shell.chat("Hi", conversation=conversation)

    [row] = shell.json("spending")

    assert (row["key"], row["tokens"], Decimal(row["cost"])) == ("demo", 6, Decimal("0.0000009"))
    assert row["cost"].startswith("0.0000009") and sheet(shell, "spending", "--group", "day")[0]["cost"] == row["cost"]
    assert shell.run("spending", shell.bank, "--group", "model").stdout.count("$0.0000009") == 2
    assert shell.run("spending", shell.bank, "--during", "last-month", "--json").stdout == "[]\n"


@pytest.mark.parametrize("lead", ["", " ", "\t", "\r\n", "\u00a0", "\u200d", '"'])
@pytest.mark.parametrize("sign", "=+-@\uff1d")
def test_no_cell_of_users_text_is_a_formula(lead, sign):
    assert cell(f"{lead}{sign}SUM(1)").lstrip().startswith("'")
    assert cell(f"Hi;{lead}{sign}SUM(1)").removeprefix("Hi;").lstrip().startswith("'")


def test_other_cells_keep_their_meaning():
    assert [cell(each) for each in (-5, Decimal("-1E-9"), "a-b, c", "Åse")] == ["-5", "-0.000000001", "a-b, c", "Åse"]
    assert [cell(each) for each in ("\x00=1", "\r=1", "\ufeff=1")] == ["\\x00=1", "\\r=1", "\\ufeff=1"]
    assert json.loads(cell({"to": "\x9b\u202e"})) == {"to": "\x9b\u202e"}


def test_json_that_an_error_cut_short_does_not_parse():
    def pages():
        yield [SimpleNamespace(value=1)]
        raise OSError

    with pytest.raises(OSError):
        write_json(pages(), ["value"], out := io.StringIO())
    with pytest.raises(json.JSONDecodeError):
        json.loads(out.getvalue())


@pytest.mark.parametrize("form", [(), ("--csv",), ("--json",)])
def test_users_text_can_not_drive_the_terminal(shell, form):
    shell.run("chat", shell.bank, "--owner", "=[red]x", typed=['pay [["\\u001b[2J\u202e", 5]]'])
    for command in ("conversations", "writes", "spending"):
        screen = shell.run(command, shell.bank, *form).stdout
        assert "\x1b" not in screen and "\u202e" not in screen
        assert ("'=[red]x" if "--csv" in form else "=[red]x") in screen


def test_dates_are_in_utc():
    assert parse_moment("2030-02") == parse_moment("2030-02-01") == parse_moment("2030-02-01T01:00+01:00")
    assert parse_span("2030-12") == (datetime(2030, 12, 1, tzinfo=UTC), datetime(2031, 1, 1, tzinfo=UTC))
    assert parse_span("2030-02")[1] == parse_span("2030-02-28")[1] == parse_moment("2030-03")
    assert parse_span("last-month")[1] == parse_moment("this-month")
    assert parse_moment("today") - parse_moment("yesterday") == timedelta(days=1)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("--since", "2030-01-31T09:00"), "has no zone"),
        (("--since", "2030-13"), "Give a day"),
        (("--since", "99999999d"), "Give a day"),
        (("--during", "7d"), "Give a day or a month"),
        (("--during", "today", "--since", "7d"), "not both"),
        (("--since", "today", "--until", "today"), "later than"),
        (("--json", "--csv"), "not both"),
        (("--all", "--limit", "5"), "not both"),
    ],
)
def test_a_wrong_option_is_explained(shell, args, words):
    assert words in shell.run("writes", shell.bank, *args, status=2).stderr


def test_an_export_holds_one_persons_data_and_overwrites_nothing(busy):
    printed = busy.run("export-owner", busy.bank, "bo").stdout
    busy.run("export-owner", busy.bank, "bo", "--output", "bo.json")

    assert "payee-7" in printed and "payee-5" not in printed
    assert json.loads(Path("bo.json").read_text()).keys() == json.loads(printed).keys()
    assert sys.platform == "win32" or stat.S_IMODE(Path("bo.json").stat().st_mode) == 0o600
    assert "new file" in busy.run("export-owner", busy.bank, "ada", "--output", "bo.json", status=2).stderr


def test_an_owner_is_erased_only_on_a_clear_yes_and_with_no_case_open(busy, monkeypatch):
    assert "--yes" in busy.run("delete-owner", busy.bank, "bo", typed=["y"], status=2).stderr
    busy.run("delete-owner", busy.bank, "ada", "--yes", status=1)
    monkeypatch.setattr(
        "agentloop.cli.commands.owners.sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True))
    )
    busy.run("delete-owner", busy.bank, "bo", typed=["", ""], status=1)

    assert ids(busy.json("conversations")) == ["c3", "c2", "c1"]
    assert busy.run("delete-owner", busy.bank, "bo", typed=["y"]).stdout.endswith("Erased 1 conversation.\n  c2\n")
    assert ids(busy.json("conversations")) == ["c3", "c1"]
    assert sheet(busy, "writes")[0]["owner"] == "" and busy.run("writes", busy.bank).stdout.count("(none)") == 2


def test_a_rebuild_gives_the_same_ledger_and_shows_progress(busy, monkeypatch):
    monkeypatch.setattr("agentloop.cli.progress.LINE_SECONDS", 0)
    before = busy.json("spending"), busy.json("writes")

    assert busy.run("migrate", busy.bank).stdout == "The store is up to date.\n"
    assert "Rebuilding: 3 of 3" in busy.run("migrate", busy.bank, "--rebuild").stderr
    assert (busy.json("spending"), busy.json("writes")) == before


@pytest.mark.parametrize(
    "args",
    [["conversations"], ["spending"], ["writes"], ["export-owner", "bo"], ["delete-owner", "bo", "--yes"], ["migrate"]],
)
def test_no_api_key_is_needed(shell, args):
    Path("keyed.py").write_text('from agentloop import Agent\nagent = Agent("anthropic:claude-sonnet-5-6")')
    shell.run(args[0], "keyed.py", *args[1:])
