"""SQL over the log, from the library and the command line."""

import csv
import io
import json
import subprocess
from datetime import UTC, datetime

import duckdb
import pytest
from audit.scenes import turnlog
from support import TURNLOG
from views.scenes import damage_subagent, edited_and_delegated

from turnlog import audit, open_log, tool
from turnlog.audit import querying
from turnlog.audit.tables import TABLES
from turnlog.store import Damaged
from turnlog.testing import Reply, StreamError, call

OVER_100 = """
    SELECT session, input.cents, approved_by FROM calls
    WHERE tool = 'refund' AND outcome = 'ok' AND input.cents > 10000 ORDER BY at
"""


@tool(needs_approval=True)
def refund(cents: int, note: str = "") -> str:
    return f"refunded {cents}"


@pytest.fixture
def log(store):
    with open_log(store) as opened:
        yield opened


def rows(log, sql, *parameters, **options):
    return audit.query(log, sql, parameters, **options).rows


def test_refunds_over_100_dollars_count_once_each_as_they_ran(api, make_engine, log, tmp_path):
    engine = make_engine(tools=[refund, "Agent"])

    def ask(id, *steps):
        api.add(*steps, "Done.")
        session = engine.session(id)
        return session, session.run("Refund it.").pending[0]

    for id, proposed, given in [("plain", 20_000, None), ("cut", 50_000, 900), ("raised", 900, 30_000)]:
        session, asked = ask(id, call("refund", cents=proposed))
        if id == "plain":
            session.fork(id="before")
        session.approve(asked, input=given and {"cents": given}, by="ann")
        session.resume()
    engine.session("plain").fork(id="after")
    session, asked = ask("denied", call("refund", cents=70_000))
    session.deny(asked, "Too much.", by="bob")
    session.resume()
    session, asked = ask("child", call("Agent", prompt="Refund it."), call("refund", cents=40_000), "Did.")
    session.approve(asked, by="bob")
    session.resume()
    ask("open", Reply(call("refund", cents=80_000), stop_reason="max_tokens"), call("refund", cents=80_000))

    assert rows(log, OVER_100) == [("plain", 20_000, "ann"), ("raised", 30_000, "ann"), ("child~1", 40_000, "bob")]
    others = "SELECT outcome, input, proposed_input.cents, denied_by FROM calls WHERE outcome != 'ok' ORDER BY at"
    assert rows(log, others) == [
        ("denied", None, 70_000, "bob"),
        ("discarded", None, 80_000, None),
        ("waiting", None, 80_000, None),
    ]
    asked = rows(log, "SELECT outcome, count(*), max(message) FROM approvals GROUP BY 1 ORDER BY 1")
    assert asked == [("approved", 4, None), ("denied", 1, "Too much."), ("waiting", 1, None)]
    assert rows(log, "SELECT session FROM calls WHERE edited_by = ? ORDER BY 1", "ann") == [("cut",), ("raised",)]
    for table in ("sessions", "turns", "requests"):
        assert rows(log, f"SELECT sum(cost_usd) FROM {table}") == [(pytest.approx(audit.cost(log).total.cost_usd),)]
    with open_log(tmp_path / "other") as other:
        audit.import_session(other, audit.export(log, "after"))
        assert rows(other, OVER_100) == []


def test_any_form_of_sql_sees_whole_rows(api, make_engine, log):
    api.add(StreamError())
    edited_and_delegated(api, make_engine)
    for name in ("nightly", "weekly"):
        make_engine().session("timed").schedule(name, f"The {name} run.", cron="0 3 * * *")
    for table in TABLES:
        whole = audit.query(log, f"FROM {table}")
        assert len(whole.rows) > 1 and rows(log, f"SELECT count(*) FROM {table}") == [(len(whole.rows),)]
        for name in [name for name, column in TABLES[table].items() if column.loads]:
            assert rows(log, f"SELECT {name} FROM {table}") == [(row[name],) for row in whole.dicts()]
    [(packed,)] = rows(log, "SELECT to_json(c) FROM query_table('ca' || 'lls') c WHERE approved_by = 'ann';")
    assert packed["input"] == {"command": "echo dry run"} and "dry run" in packed["result"]
    [(word, at, _)] = rows(log, "\ufeffSELECT 'é at', t.at, AT at time zone 'Asia/Tokyo' FROM turns t LIMIT 1 -- at")
    assert word == "é at" and at.utcoffset().total_seconds() == 0
    assert audit.query(log, "SELECT 1 AS n, 2 AS n FROM calls", limit=1) == audit.Rows(["n", "n_"], [(1, 2)], True)


def test_a_period_or_a_session_limits_what_is_read(api, make_engine, log, store):
    api.script = "Done."
    now = [datetime(2026, 1, 1, tzinfo=UTC).timestamp()]
    engine = make_engine(clock=lambda: now[0])
    for id in ("long", "long", "long", "late"):
        engine.session(id).run("Go.")
        now[0] += 86_400
    period = {"since": datetime(2026, 1, 2, tzinfo=UTC), "until": datetime(2026, 1, 3, tzinfo=UTC)}
    assert rows(log, "SELECT session, turn FROM turns", **period) == [("long", 2)]
    api.script = []
    edited_and_delegated(api, make_engine)
    damage_subagent(log)
    assert rows(log, "SELECT count(*) FROM turns", session="long") == [(3,)]
    assert turnlog(store, "query", "SELECT count(*) n FROM turns", "--until=2026-01-04")[:2] == (0, "n\n3\n")
    with pytest.raises(Damaged, match="s~2"):
        rows(log, "FROM turns")
    status, out, err = turnlog(store, "query", "SELECT DISTINCT root FROM turns ORDER BY 1", "--partial")
    assert (status, out.split()) == (1, ["root", "late", "long", "s"]) and "read only in part" in err


def test_erased_text_is_in_no_answer(api, make_engine, log):
    edited_and_delegated(api, make_engine).close()
    audit.redact(log, "s", "dry run")
    everything = str([rows(log, f"FROM {table}") for table in TABLES])
    assert "echo [redacted]" in everything and "dry run" not in everything
    audit.delete(log, "s")
    assert [rows(log, f"FROM {table}") for table in TABLES] == [[]] * len(TABLES)


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("FROM read_text('{path}')", "disabled"),
        ("FROM glob('{path}')", "disabled"),
        ("COPY calls TO '{path}'", "one SELECT"),
        ("SET enable_external_access = true", "one SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("", "one SELECT"),
        ("FROM parameters", "does not exist"),
        ("SELECT tol FROM calls", '"tool"'),
        ("SELEC 1", "syntax error"),
        ("SELECT '\udcff'", "must be text"),
        ("SELECT list(range) FROM range(100000000)", "over 50 MB"),
    ],
)
def test_sql_that_cannot_be_run_is_refused_with_its_cause(log, tmp_path, sql, cause):
    (path := tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(audit.BadQuery, match=cause):
        rows(log, sql.format(path=path), memory_mb=50)
    assert path.read_text() == "mine"


def test_an_endless_query_is_stopped(log):
    with pytest.raises(audit.BadQuery, match=r"took over 0\.05 s"):
        rows(log, "SELECT max(hash(range)) FROM range(1000000000000)", timeout_s=0.05)


def test_each_format_keeps_text_as_text(api, make_engine, store, tmp_path):
    note = '=HYPERLINK("x");\x1b[2J\n-é'
    api.add(call("refund", cents=-5, note=note))
    make_engine(tools=[refund]).session("s").run("Go.")
    sql = 'SELECT proposed_input.note AS "@note", proposed_input.cents AS cents, 1.5 AS x, input, at FROM calls'
    [shown] = map(json.loads, turnlog(store, "query", sql, "--format=json")[1].splitlines())
    assert list(shown.values())[:4] == [note, -5, 1.5, None] and datetime.fromisoformat(shown["at"]).tzinfo == UTC
    header, row = csv.reader(io.StringIO(turnlog(store, "query", sql, "--format=csv")[1], newline=""))
    assert (header[0], row[:4]) == ("'@note", [f"'{note}", "-5", "1.5", ""])
    table = turnlog(store, "query", sql)[1]
    assert "\x1b" not in table and len(table.splitlines()) == 2
    command = [*TURNLOG, "query", "-", "--format=parquet", "--store", store]
    (path := tmp_path / "calls.parquet").write_bytes(subprocess.check_output(command, input=b"FROM calls\r\n"))
    assert duckdb.sql(f"SELECT tool, proposed_input->>'note' FROM '{path}'").fetchall() == [("refund", note)]
    joined = f"SELECT count(*) n FROM calls JOIN '{path}' USING (session, call)"
    assert turnlog(store, "query", joined)[1] == "n\n1\n"


def test_json_fields_compare_as_numbers_and_are_never_ordered_as_text(api, make_engine, log):
    def pay(usd: float, id: int = 0) -> str:
        return "paid"

    api.add(call("pay", usd=100.4, id=2**60 + 1), call("pay", usd=900, id=2**60), call("pay", usd=3 * 10**9), "Done.")
    make_engine(tools=[pay]).session().run("Pay.")
    counts = {
        "input.usd > 100": 3, "100 = calls.INPUT.usd": 0, "input.usd > 9.5": 3, "(input->'usd') > 10 * 10": 3,
        "input.usd IN (100, 900)": 1, "'é' = 'é' AND input.usd BETWEEN -1 AND 100": 0, f"input.id = {2**60}": 1,
    }  # fmt: skip
    assert {where: rows(log, f"SELECT count(*) FROM calls WHERE {where}")[0][0] for where in counts} == counts
    assert rows(log, "SELECT count(*) FROM (SELECT input.usd AS paid FROM calls) WHERE paid > ?", 100) == [(3,)]
    assert audit.query(log, "SELECT max(input.usd::double) FROM calls WHERE input.usd < $a", {"a": 901}).rows == [
        (900,)
    ]
    for sql in (
        "SELECT max(input.usd) FROM calls",
        "SELECT arg_max(id, input.usd) FROM calls",
        "SELECT input.usd FROM calls ORDER BY 1",
        "SELECT rank() OVER (ORDER BY input.usd) FROM calls",
        "FROM calls a JOIN calls b ON a.input.usd > b.input.usd",
        "FROM calls WHERE input.usd > '1000'",
        "FROM calls ORDER BY input->'usd'",
    ):
        with pytest.raises(audit.BadQuery, match="ordered as text"):
            rows(log, f"SELECT ?, * FROM ({sql})", 1)
    assert rows(log, "SUMMARIZE calls") and rows(log, "SELECT tool, input FROM calls ORDER BY ALL")
    with pytest.raises(audit.BadQuery):
        audit.query(log, "FROM calls WHERE tool = ?", {"pay": "other"})


def test_a_where_reads_only_the_sessions_that_it_can_match(api, make_engine, log, monkeypatch):
    api.script = "Done."
    now = [datetime(2026, 1, 1, tzinfo=UTC).timestamp()]
    engine = make_engine(clock=lambda: now[0])
    for id in ("a", "b", "b", "c"):  # on January 1, 11, 21 and 31
        engine.session(id, labels={"tenant": id}).run("Go.")
        now[0] += 10 * 86_400
    opened = []
    monkeypatch.setattr(querying, "History", lambda log, head: opened.append(head.session) or audit.History(log, head))
    cases = [
        ("turns WHERE at >= '2026-01-21'", "bc", "bc"),
        ("turns WHERE at::date = '2026-01-11'", "b", "b"),
        ("turns WHERE at BETWEEN '2026-01-01' AND '2026-01-02'", "a", "a"),
        ("(FROM turns WHERE at > '2026-01-22' ORDER BY at LIMIT 3)", "c", "c"),
        ("turns WHERE at < '12026-01-01'", "abbc", "abc"),
        ("turns WHERE at < '2026-01-02' OR at > '2026-01-30'", "ac", "abc"),
        ("turns WHERE at NOT BETWEEN '2026-01-02' AND '2026-01-30'", "ac", "abc"),
        ("turns WHERE session = 'a'", "a", "a"),
        ("turns WHERE session COLLATE nocase = 'A'", "a", "abc"),
        ("turns WHERE root = 'b' AND labels['tenant'] = 'b'", "bb", "b"),
        ("turns WHERE labels['tenant'] = 'c'", "c", "c"),
        ("turns WHERE session = 'c' AND (SELECT count(*) FROM requests) = 4", "c", "abc"),
        ("turns WHERE session = 'a' UNION ALL SELECT session FROM turns WHERE at > '2026-01-30'", "ac", "ac"),
        ("sessions WHERE at = '2026-01-11'", "b", "b"),
    ]
    for source, answer, read in cases:
        opened.clear()
        found = sorted(session for (session,) in rows(log, f"SELECT session FROM {source}"))
        assert ("".join(found), "".join(opened)) == (answer, read), source
