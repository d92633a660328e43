"""Labels: set once, inherited, and used to choose sessions."""

import json

import pytest
from audit.scenes import decoded_bytes, exported, problems, raw_bytes, turnlog

from turnlog import ConfigError, LabelConflict, Refused, ToolContext, audit, tool
from turnlog.store.backend import Append
from turnlog.testing import call

ACME = {"customer": "ada.lovelace@example.com", "tenant": "acme"}


@pytest.fixture
def tenants(api, engine):
    """Acme has a session with a subagent and a fork, Bolt has one, and one has no labels."""
    api.add(call("Agent", prompt="Check."), "Checked.", "Order 4711 is done.", "Order 4711 is late.", "Hello.")
    engine.session("a", labels=ACME).run("Go.")
    engine.session("a").fork(id="a2")
    engine.session("b", labels={"tenant": "bolt"}).run("Go.")
    engine.session("plain").run("Go.")


def ids(heads):
    return sorted(head.session for head in heads)


def test_forks_and_subagents_inherit_labels_and_are_listed_by_them(tenants, engine, log):
    assert [log.state(id).labels for id in ("a", "a~1", "a2", "plain")] == [ACME, ACME, ACME, {}]
    assert ids(engine.sessions(labels={"tenant": "acme"})) == ["a", "a2"]
    assert ids(log.sessions(labels=ACME)) == ["a", "a2", "a~1"]
    assert engine.sessions(labels=ACME | {"tenant": "bolt"}) == []
    assert problems(log) == []
    assert audit.replay(log, "a").difference is None


def test_a_tool_sees_the_labels_and_the_model_does_not(api, make_engine):
    seen = []

    @tool(read_only=True)
    def whose(context: ToolContext) -> str:
        """Says nothing."""
        seen.append(context.labels)
        return "ok"

    api.add(call("whose"), "Done.")
    engine = make_engine(tools=[whose])
    engine.session("s", labels=ACME).run("Go.")
    assert seen == [ACME]
    assert not any(b"lovelace" in request.body for request in audit.requests(engine.log, "s"))


def test_labels_cannot_change(tenants, engine, log):
    assert engine.session("a", labels={"tenant": "acme"}).labels == ACME
    for id, labels in [("a", {"tenant": "bolt"}), ("a", ACME | {"more": "x"}), ("plain", {"tenant": "acme"})]:
        with pytest.raises(LabelConflict, match="labels cannot change") as refusal:
            engine.session(id, labels=labels)
        assert "lovelace" not in str(refusal.value)


@pytest.mark.parametrize("act", ["run", "send", "configure", "send while it is owned"])
def test_whoever_loses_the_race_to_create_a_session_cannot_write_to_it(api, engine, log, act):
    api.add("Hello.")
    late = engine.session("s", labels={"tenant": "bolt"}, system_prompt="Bolt's prompt.")
    engine.session("s", labels={"tenant": "acme"}).run("Go.")
    before = log.head("s")
    if "owned" in act:
        log.acquire("s")
    with pytest.raises(LabelConflict):
        late.configure(max_turns=3) if act == "configure" else getattr(late, act.split()[0])("Mine.")
    assert (log.head("s"), log.inbox("s")) == (before, [])


@pytest.mark.parametrize(
    "labels",
    ["tenant=acme", {"": "x"}, {"a b": "x"}, {"t": ""}, {"t": 7}, {"t": "x\ny"}, {"t": "x "}, {"t": "\ud800"},
     {"t": "x" * 257}, {f"n{n}": "x" for n in range(33)}],
)  # fmt: skip
def test_bad_labels_are_refused(engine, labels):
    for use in (engine.session, engine.sessions):
        with pytest.raises(ConfigError, match="label"):
            use(labels=labels)


def test_an_export_keeps_its_labels_and_a_transcript_takes_some(tenants, log, other_log):
    with pytest.raises(LabelConflict):
        audit.import_session(other_log, exported(log, "a"), labels={"tenant": "bolt"})
    audit.import_session(other_log, exported(log, "a"))
    audit.import_session(other_log, exported(log, "a2"))
    line = json.dumps({"type": "user", "uuid": "1", "message": {"role": "user", "content": "Hi."}}).encode()
    audit.import_session(other_log, [line], id="t", labels=ACME)
    assert ids(other_log.sessions(labels=ACME)) == ["a", "a2", "a~1", "t"]
    assert problems(other_log) == []


def test_costs_and_queries_go_by_label(tenants, log, store):
    by_tenant = audit.cost(log, by="label:tenant").rows
    assert by_tenant == {key: audit.cost(log, id).total for key, id in [("", "plain"), ("acme", "a"), ("bolt", "b")]}
    assert audit.cost(log, labels={"tenant": "bolt"}).total == by_tenant["bolt"]
    assert audit.cost(log, "a", labels={"tenant": "bolt"}).rows == {}
    sql = "SELECT labels['tenant'] AS tenant, count(*) AS n FROM requests GROUP BY 1 ORDER BY 1"
    assert audit.query(log, sql).rows == [("acme", 3), ("bolt", 1), (None, 1)]
    assert (
        turnlog(store, "query", sql, "--label", "tenant=bolt", "--format", "json")[1] == '{"tenant": "bolt", "n": 1}\n'
    )


def test_one_command_erases_a_customer(tenants, log, store):
    flag = ("--label", f"customer={ACME['customer']}")
    assert turnlog(store, "delete", *flag, "--dry-run")[1] == "would delete a\nwould delete a2\n"
    assert b"lovelace" in raw_bytes(store)
    assert turnlog(store, "delete", *flag)[:2] == (0, "deleted a and 1 subagent\ndeleted a2\n")
    assert ids(log.sessions()) == ["b", "plain"]
    assert b"lovelace" not in raw_bytes(store) + decoded_bytes(log)
    with pytest.raises(Refused, match="at least one label"):
        audit.delete_labelled(log, {})
    assert [one.session for one in audit.delete_older(log, 0, labels={"tenant": "bolt"})] == ["b"]


def test_a_redaction_by_label_leaves_other_tenants_alone(tenants, log, store):
    assert turnlog(store, "redact", "--label", "tenant=bolt", "--text", "Order 4711")[0] == 0
    assert [log.state(id).last.text.value for id in "ab"] == ["Order 4711 is done.", "[redacted] is late."]


@pytest.mark.parametrize("what", [{"text": ACME["customer"]}, {"events": [1]}])
def test_a_label_can_be_redacted(tenants, engine, log, other_log, store, what):
    audit.redact(log, "a", **what)
    engine.session("a").fork(3, id="a3")
    audit.import_session(other_log, exported(log, "a3"))
    assert b"lovelace" not in raw_bytes(store) + decoded_bytes(log)
    assert list(log.sessions(labels={"customer": ACME["customer"]})) == []
    assert len(list(log.sessions(labels={"tenant": "acme"}))) == (4 if "text" in what else 0)
    assert problems(log) + problems(other_log) == []


def test_verify_notices_a_session_that_is_listed_under_other_labels(tenants, log):
    head = log.head("b")
    log.backend.append([Append(head.hash, head, (), labels=ACME)])
    assert problems(log) == [("b", 1, "the labels that it is listed under are not those that it was created with")]


def test_the_command_line_sets_and_checks_labels(api, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", None)
    api.add("Hello.")
    assert turnlog(store, "-p", "Go.", "--bare", "--session-id", "s", "--label", "tenant=a=b")[:2] == (0, "Hello.\n")
    assert json.loads(turnlog(store, "sessions", "--json", "--label", "tenant=a=b")[1])[0]["labels"] == {
        "tenant": "a=b"
    }
    assert "cannot change" in turnlog(store, "-p", "Go.", "--resume", "s", "--label", "tenant=c")[2]
    assert "NAME=VALUE" in turnlog(store, "delete", "--label", "tenant")[2]
    assert "given twice" in turnlog(store, "delete", "--label", "t=a", "--label", "t=b")[2]
    assert [turnlog(store, "delete", *words)[0] for words in ([], ["s", "--label", "tenant=c"])] == [2, 2]
