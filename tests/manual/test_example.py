"""The example agent, through its whole life: asked, left, approved by a stranger, finished, audited and redacted."""

import json
import runpy
import sys
from pathlib import Path

from turnlog.cli import main
from turnlog.testing import call

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "support_agent.py")


def script():
    return call("order_status", order_id="7"), call("refund", order_id="7", cents=2500), "Refunded in full."


def test_it_asks_in_the_terminal(api, tmp_path, monkeypatch, capsys):
    api.add(*script())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [EXAMPLE])
    monkeypatch.setattr("builtins.input", lambda _: "y")
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert capsys.readouterr().out.startswith("Refunded in full.")
    assert (tmp_path / "refunds.txt").read_text().endswith(" 7 2500\n")


def test_it_is_approved_later_and_then_audited(api, store, tmp_path, monkeypatch, capfd):
    def turnlog(*words):
        assert main([*words, "--store", str(store)]) == 0
        return capfd.readouterr().out

    api.add(*script())
    monkeypatch.chdir(tmp_path)
    make_engine = runpy.run_path(EXAMPLE)["make_engine"]
    with make_engine(store=store) as engine:
        [pending] = engine.session("t").run("Please refund order 7.").pending
    assert "t" in turnlog("sessions", "--status", "parked").split()
    turnlog("approve", "t", pending.id)
    assert not (tmp_path / "refunds.txt").exists()
    with make_engine(store=store) as engine:
        assert engine.session("t").resume().text == "Refunded in full."
    assert len((tmp_path / "refunds.txt").read_text().splitlines()) == 1

    assert json.loads(turnlog("request", "t", "3")) == api.requests[2].json
    turnlog("redact", "t", "--text", "12 Elm Street")
    (export := tmp_path / "t.jsonl").write_text(turnlog("export", "t"))
    assert "Elm Street" not in export.read_text() and "arrived broken" in export.read_text()
    assert " ok" in turnlog("verify", str(export))
