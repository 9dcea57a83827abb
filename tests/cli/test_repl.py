def test_each_approval_is_shown_whole_and_only_a_clear_yes_runs_it(shell):
    payee = "x" * 600 + "END"

    screen = shell.chat(f'pay [["{payee}", 500], ["cy", 200]]', "sure, why not")

    assert screen.split("Needs staff to approve")[1].count("END") == 2  # the summary, and the argument
    assert "Send 200 to cy" not in screen
    assert shell.transfers() == []

    assert "Send 200 to cy" in shell.chat("y", "n")
    assert shell.transfers() == ["500"]


def test_an_edit_changes_only_the_arguments_that_it_names(shell):
    assert 'transfer(to="bo", amount=150)' in shell.chat('pay [["bo", 500]]', '/edit {"amount": 150}')
    assert shell.transfers() == ["150"]


def test_the_owner_decides_an_approval_that_is_theirs(shell):
    assert "approved by demo" in shell.chat("close", "yes", "/show")


def test_a_spent_budget_is_granted_more(shell):
    screen = shell.chat("count", "/reply One moment.", "/grant steps=2")

    assert screen.index("3/3") < screen.index("Handed off: steps") < screen.index("Counted.") < screen.index("5/5")


def test_after_a_handoff_is_resolved_the_model_answers_again(shell):
    screen = shell.chat("count", "/say Hello?", "/resolve It is four.", "Thanks", "/quit", "never read")

    assert "user: Hello?" in screen and "That makes" in screen
    assert "never read" not in screen


def test_an_unknown_write_is_settled_in_place(shell):
    assert "First /settle" in shell.chat('pay [["nowhere", 5]]', "/resolve", status=1)

    assert "The result was ok." in shell.chat('/settle yes "sent"', "/resume")
    assert shell.transfers() == ["5"]


def test_a_reply_that_broke_off_is_not_shown(shell):
    screen = shell.chat("stutter")

    assert screen.count("A whole answer.") == 1 and "Half of an" not in screen


def test_a_typed_answer_is_shown_as_json(shell):
    assert '{"dollars": 7}' in shell.run("chat", shell.bank.replace(":agent", ":typed"), typed=["Balance?"]).output


def test_a_new_conversation_starts_afresh(shell):
    assert shell.chat("Hi", "/new", "Hi").count("That makes 1 messages") == 2
