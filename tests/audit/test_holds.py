"""Legal holds: what they keep, from every way to erase, and the ledger of them."""

import json
import threading

import pytest
from audit.scenes import change_head, exported, problems, raw_bytes, turnlog

from turnlog import Budget, Refused, UnknownSession, audit, open_log
from turnlog.audit import deletion
from turnlog.testing import call

ACME = {"tenant": "acme-holdings"}
ERASURES = {
    "delete": lambda log, id: audit.delete(log, ["other", id]),
    "redact a text": lambda log, id: audit.redact(log, id, "order 4711"),
    "redact a subagent's text": lambda log, id: audit.redact(log, id, "Count the stock"),
    "redact an event": lambda log, id: audit.redact(log, id, events=[3]),
    "redact a label": lambda log, id: audit.redact(log, id, "acme-holdings"),
    "a dry run": lambda log, id: audit.redact(log, id, "order 4711", dry_run=True),
}


@pytest.fixture(autouse=True)
def family(api, engine):
    """Acme's "parent" has a subagent, and the forks "fork" and "sibling". "other" is no one's."""
    api.add(call("Agent", prompt="Count the stock."), "Nine.", "Done.", "Only the sibling says this.", "Late.")
    parent = engine.session("parent", labels=ACME)
    parent.run("Refund order 4711.")
    parent.fork(id="fork")
    parent.fork(id="sibling").run("And?")
    engine.session("other").run("Where is order 4711?")


def live(log):
    return [head.session for head in log.sessions()]


@pytest.mark.parametrize("few", [0, 200])
@pytest.mark.parametrize("target", [{"session": "parent"}, {"session": "fork"}, {"labels": ACME}], ids=str)
def test_no_erasure_touches_a_held_session_or_what_it_needs(log, target, few, monkeypatch):
    monkeypatch.setattr("turnlog.audit.holds._FEW", few)
    audit.hold(log, **target, reason="case 17", by="counsel")
    before = {id: exported(log, id) for id in ("parent", "fork", "other")}
    for erase in ERASURES.values():
        with pytest.raises(audit.Held, match=r"legal hold that counsel placed on .* \(case 17\)"):
            erase(log, "parent")
    with pytest.raises(audit.Held):
        audit.redact(log, "sibling", "order 4711")
    assert exported(log, "other") == before.pop("other")
    assert list(audit.redact(log, None, "order 4711").skipped) == ["parent"]
    assert "other" in [one.session for one in audit.delete_older(log, 0)]
    with pytest.raises(audit.Held):
        audit.delete_labelled(log, ACME)
    assert target == {"session": "parent"} or exported(log, "fork") == before["fork"]
    assert exported(log, "parent") == before["parent"]
    assert problems(log) == []

    audit.release_hold(log, **target)
    audit.delete_labelled(log, ACME)
    assert live(log) == []


def test_what_a_held_session_does_not_need_can_still_be_erased(log):
    audit.hold(log, "fork")
    assert list(audit.redact(log, "sibling", "Only the sibling").events) == ["sibling"]
    with pytest.raises(audit.Held) as refusal:
        audit.delete_labelled(log, ACME)
    assert (sorted(refusal.value.held), refusal.value.deleted) == (["fork", "parent"], ("sibling",))
    assert live(log) == ["fork", "other", "parent", "parent~1"]


def test_a_held_fork_keeps_what_it_inherits_from_a_deleted_parent(log):
    audit.delete(log, "parent")
    audit.hold(log, "fork")
    before = exported(log, "fork")
    with pytest.raises(audit.Held):
        audit.redact(log, "parent", "order 4711")
    audit.delete(log, ["parent", "sibling"])
    assert exported(log, "fork") == before


def test_a_hold_by_label_covers_later_sessions_and_a_held_session_carries_on(api, engine, log):
    audit.hold(log, labels={"tenant": "bolt"})
    api.add("Hello.")
    assert engine.session("new", labels={"tenant": "bolt", "user": "ann"}).run("Hi.").text == "Hello."
    assert [hold.target for hold in audit.list_holds(log, "new")] == ["tenant=bolt"]
    assert audit.list_holds(log, "parent") == []
    with pytest.raises(audit.Held):
        audit.delete(log, "new")


def test_a_hold_that_is_placed_as_a_deletion_begins_stops_it(log, monkeypatch):
    erasing = deletion.erasing
    monkeypatch.setattr(deletion, "erasing", lambda log: (audit.hold(log, "other"), erasing(log))[1])
    with pytest.raises(audit.Held):
        audit.delete(log, "other")
    assert "other" in live(log)


def test_a_hold_is_not_acknowledged_while_its_session_is_being_deleted(log, monkeypatch):
    outcomes, remove = [], deletion._remove

    def place():
        with pytest.raises(UnknownSession):
            audit.hold(log, "other")
        outcomes.append("refused")

    def slowly(*arguments):
        placing.start()
        placing.join(0.1)  # time enough to place it, if nothing kept it waiting
        return remove(*arguments)

    placing = threading.Thread(target=place)
    monkeypatch.setattr(deletion, "_remove", slowly)
    audit.delete(log, "other")
    placing.join()
    assert outcomes == ["refused"]


def test_each_reason_is_a_hold_of_its_own_and_the_ledger_keeps_them_all(log, store, tmp_path):
    for reason in ("case 1", "case 2", "case 1"):
        assert turnlog(store, "hold", "other", "--reason", reason, "--by", "ann")[:2] == (0, "held other\n")
    assert "has 2 holds" in turnlog(store, "hold", "--release", "other")[2]
    assert turnlog(store, "hold", "--release", "other", "--reason", "case 1", "--by", "bob")[0] == 0
    for flags in ([], ["--dry-run"]):
        status, out, err = turnlog(store, "delete", "other", "sibling", *flags)
        assert (status, out, "case 2" in err) == (1, "", True)
    with open_log(audit.backup(log, tmp_path / "copy")) as copy, pytest.raises(audit.Held):
        audit.delete(copy, "other")
    ledger = map(json.loads, turnlog(store, "hold", "--history", "--json")[1].splitlines())
    assert [(e["by"], e["reason"], e["releases"]) for e in ledger] == [
        ("ann", "case 1", 0), ("ann", "case 2", 0), ("bob", "case 1", 1),
    ]  # fmt: skip
    assert len(turnlog(store, "hold")[1].splitlines()) == 2


@pytest.mark.parametrize(
    ("label", "meant"),
    [
        ("tenant=ACME-Holdings", "tenant=acme-holdings"),
        ("tenant=acme_holdnigs", "tenant=acme-holdings"),
        ("tennant=acme-holdings", "tenant"),
        ("tenant=acme-holdings-2", ""),
        ("tenant=globex", ""),
        ("case=17", ""),
    ],
)
def test_a_label_that_is_nearly_a_sessions_is_refused_unless_it_is_meant(log, store, label, meant):
    for command in (("hold", "--label", label), ("budget", label, "--usd", "5")):
        if meant:
            code, _, complaint = turnlog(store, *command)
            assert code == 1 and f"did you mean {meant}?" in complaint
        code, said, noted = turnlog(store, *command, *["--ahead"] * bool(meant))
        assert code == 0 and "0 sessions so far" in said + noted


def test_a_programs_misspelt_budget_is_named_as_its_sessions_come(engine, make_engine, caplog):
    with pytest.raises(Refused, match=r"did you mean tenant\?"):
        engine.budgets.set(Budget("Tenant", 5))
    assert engine.budgets.defaults() == []
    program = make_engine(budgets=[Budget("tennant", 5), Budget("team", 5, value="suport"), Budget("user", 5)])
    for _ in range(2):
        program.session(labels={"tenant": "acme", "team": "support", "user": "ann", "users": "2"})
    assert [message.partition(" for ")[2] for message in caplog.messages] == [
        "team=suport: is one misspelt?",
        "tennant: is one misspelt?",
    ]


def test_a_released_hold_does_not_keep_a_customers_name(log, store, tmp_path):
    flag = ("--label", "tenant=acme-holdings")
    assert turnlog(store, "hold", *flag)[1] == "held tenant=acme-holdings: 3 sessions so far\n"
    assert turnlog(store, "delete", *flag)[0] == 1
    with open_log(audit.backup(log, tmp_path / "copy")) as copy:
        assert [hold.labels for hold in audit.list_holds(copy)] == [ACME]
    assert [turnlog(store, *words, *flag)[0] for words in (["hold", "--release"], ["delete"])] == [0, 0]
    assert b"acme-holdings" not in raw_bytes(store)
    assert [hold.target for hold in audit.list_holds(log, labels=ACME, history=True)] == ["tenant=[erased]"] * 2


def test_verify_fails_a_session_that_was_erased_under_a_hold(log):
    audit.redact(log, "other", "order 4711")
    audit.hold(log, "other", by="counsel")
    assert problems(log) == []
    change_head(log, "other", deleted_by="mallory")
    assert audit.verify(log, "other").problem == "it was erased under the legal hold that counsel placed"


def test_a_hold_needs_a_target_that_can_be_held(log):
    for target in ({}, {"labels": {}}, {"session": "parent~1"}, {"session": "parent", "labels": ACME}):
        with pytest.raises(Refused):
            audit.hold(log, **target)
    with pytest.raises(UnknownSession):
        audit.hold(log, "misspelt")
    with pytest.raises(Refused, match="there is no hold on parent"):
        audit.release_hold(log, "parent")
    assert audit.list_holds(log, history=True) == []
