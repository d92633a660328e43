"""Slips of the hand that would otherwise be taken to mean something else."""

import pytest

from turnlog import ConfigError, Refused, audit, open_log, tool
from turnlog.cli import main
from turnlog.testing import call


@tool(needs_approval=True)
def refund(order_id: str, cents: int) -> str:
    return f"Paid {cents} on {order_id}."


@pytest.mark.parametrize(
    ("given", "fault"), [({"cents": 2100}, "'order_id' is a required"), ({"order_id": "7", "cents": 21.5}, "cents")]
)
def test_an_edit_that_does_not_fit_the_tool_leaves_the_call_waiting(api, make_engine, store, capsys, given, fault):
    api.add(call("refund", order_id="7", cents=2500), lambda request: request.text)
    session = make_engine(tools=[refund]).session("s")
    [pending] = session.run("Refund it.").pending
    with pytest.raises(Refused, match=fault):
        session.approve(pending, input=given)
    assert main(["approve", "s", pending.id, "--input", '{"cents": 1}', "--store", str(store)]) == 1
    assert "still waits" in capsys.readouterr().err
    session.approve(pending, input={"order_id": "7", "cents": 2100})
    assert session.resume().text.startswith("Paid 2100 on 7.")


def test_a_cron_line_has_five_fields_or_a_nickname(make_engine):
    session = make_engine().session()
    with pytest.raises(Refused, match="five fields"):
        session.schedule("nightly", "Go.", cron="0 3 * * * *")
    session.schedule("nightly", "Go.", cron="@daily")
    assert [(one.cron, one.next_at.hour) for one in session.schedules] == [("0 0 * * *", 0)]


@pytest.mark.parametrize("variable", ["TURNLOG_KEYFILE", "TURNLOG_KEY", "TURNLOG_MASTER_KEY", "TURNLOG_KEY_PATH"])
def test_a_misspelt_key_variable_makes_no_readable_store(store, monkeypatch, variable):
    with monkeypatch.context() as patch, pytest.raises(ConfigError, match=f"{variable} is set.*TURNLOG_KEY_FILE"):
        patch.setenv(variable, "master.key")
        open_log(store)
    assert not store.exists()


def test_two_labels_in_one_flag_are_refused_and_a_comma_can_be_escaped(make_engine, store, capsys):
    engine = make_engine()
    with pytest.raises(SystemExit):
        main(["hold", "--label", "tenant=acme,customer=c-1", "--store", str(store)])
    assert "once for each label" in capsys.readouterr().err
    assert main(["hold", "--label", r"dn=cn=a\,dc=b", "--label", "shop=Acme, Inc.", "--store", str(store)]) == 0
    assert [hold.labels for hold in audit.list_holds(engine.log)] == [{"dn": "cn=a,dc=b", "shop": "Acme, Inc."}]


def test_a_time_that_has_passed_is_pointed_out(make_engine, store, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    make_engine().session("s").configure(max_turns=3)
    assert main(["send", "s", "Any news?", "--at", "2001-01-01T09:00", "--store", str(store)]) == 0
    assert "has passed" in capsys.readouterr().out
