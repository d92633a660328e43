"""Signed checkpoints: their formats, what they catch, and what an outsider can check."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from audit.scenes import OPTIONS, change_head, exported, problems, turnlog

from turnlog import ConfigError, Refused, audit, open_log
from turnlog.audit import CheckpointFailed
from turnlog.audit.checkpoints import merkle
from turnlog.audit.checkpoints.notes import PublicKey
from turnlog.store import Put
from turnlog.testing import call

# Certificate Transparency's test leaves, and the start of the root that it publishes for each number of them.
LEAVES = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f"]
ROOTS = """
    e3b0c44298fc1c14 6e340b9cffb37a98 fac54203e7cc696c aeb6bcfe274b70a1 d37ee418976dd957
    4e3bbb1f7b478dcf 76e67dadbcdf1e10 ddb89be403809e32 5dc9da79a70659a9
"""
# The example in the documentation of golang.org/x/mod/sumdb/note.
GO_KEY = "PeterNeumann+c74f20a3+ARpc2QcUPDhMQegwxbzhKqiBfsVkmqq/LDE4izWy10TW"
GO_NOTE = (
    "If you think cryptography is the answer to your problem,\nthen you don't know what your problem is.\n\n"
    "— PeterNeumann x08go/ZJkuBS9UG/SffcvIAQxVBtiFupLLr8pAcElZInNIuGUgYN1FFYC2pZSNXgKvqfqdngotpRZb6KE6RyyBwJnAM=\n"
)


def test_the_formats_match_published_vectors():
    leaves = [merkle.leaf_hash(bytes.fromhex(leaf)) for leaf in LEAVES]
    assert [merkle.root(leaves[:size]).hex()[:16] for size in range(9)] == ROOTS.split()
    assert PublicKey.of(GO_KEY).has_signed(GO_NOTE)
    assert not PublicKey.of(GO_KEY).has_signed(GO_NOTE.replace("think", "know"))


def test_every_proof_holds_and_no_altered_one_does():
    def altered(proof):
        swapped = ([*proof[:at], bytes(32), *proof[at + 1 :]] for at in range(len(proof)))
        return [[*proof, bytes(32)], *swapped, *([proof[1:]] if proof else [])]

    def includes(index, proof):
        try:
            return merkle.root_from_inclusion(leaves[index], index, size, proof) == root
        except ValueError:
            return False

    for size in range(1, 20):
        leaves = [merkle.leaf_hash(bytes([number])) for number in range(size)]
        root = merkle.root(leaves)
        for index in range(size):
            proof = merkle.inclusion_proof(leaves, index)
            assert includes(index, proof) and not any(includes(index, bad) for bad in altered(proof))
            old, proof = (index + 1, merkle.root(leaves[: index + 1])), merkle.consistency_proof(leaves, index + 1)
            assert merkle.is_consistent(*old, size, root, proof)
            assert not merkle.is_consistent(index + 1, bytes(32), size, root, proof)
            assert not any(merkle.is_consistent(*old, size, root, bad) for bad in altered(proof))


@pytest.fixture
def key(tmp_path):
    return tmp_path / "signing.key"


@pytest.fixture
def public(key):
    return audit.generate_signing_key(key, "example.com/agents")


@pytest.fixture
def note(api, engine, log, key, public):
    """A checkpoint of "shop", which has a subagent, and of "neighbour", which has had two turns."""
    api.add(call("Agent", prompt="Count the stock."), "Nine.", "Done.", "One.", "Two.")
    engine.session("shop").run("Refund order 4711.")
    engine.session("neighbour").run("First.")
    engine.session("neighbour").run("Second.")
    return audit.checkpoint(log, key)


def grow(api, engine, session="shop"):
    api.add("More.")
    engine.session(session).run("Again.")


def failures(log, note, public):
    return {v.session: v.problem for v in audit.verify_all(log, checkpoint=note, public_key=public) if not v.ok}


def drop(log, session):
    log.backend.transact(lambda tables: tables.drop(session, head=True), "erase")


def test_a_store_that_has_only_grown_matches_each_of_its_checkpoints(api, engine, log, key, public, note):
    assert audit.checkpoint(log, key) == note
    signed_at = log.head("shop").seq
    grow(api, engine)
    grow(api, engine, "newcomer")
    engine.session("shop").fork(id="fork")
    later = audit.checkpoint(log, key, after=note)
    assert later.splitlines()[:2] == ["example.com/agents", "2"]
    assert failures(log, note, public) == failures(log, later, public) == {}
    anchored = [audit.verify(log, "shop", checkpoint=one, public_key=public).anchored for one in (note, later)]
    assert anchored == [signed_at, log.head("shop").seq]
    with pytest.raises(Refused, match="not in checkpoint 1"):
        audit.verify(log, "newcomer", checkpoint=note, public_key=public)


@pytest.mark.parametrize("attack", ["dropped", "shortened", "rewritten", "rewritten and longer"])
def test_a_change_that_keeps_the_chain_whole_is_caught_and_never_signed(api, engine, log, key, public, note, attack):
    header, *records = map(json.loads, exported(log, "neighbour"))
    drop(log, "neighbour")
    if attack == "shortened":
        end = next(record for record in records if record["event"]["type"] == "turn_ended")
        header["heads"][0] |= {"seq": (seq := end["event"]["seq"]), "hash": end["hash"]}
        audit.import_session(log, [json.dumps(line).encode() for line in (header, *records[:seq])])
    for _ in range({"rewritten": 2, "rewritten and longer": 3}.get(attack, 0)):
        grow(api, engine, "neighbour")
    assert problems(log) == []
    assert list(failures(log, note, public)) == ["neighbour"]
    with pytest.raises(CheckpointFailed, match=r"nothing was signed.*session neighbour"):
        audit.checkpoint(log, key)


def test_a_sessions_verdict_fails_with_its_subagents(log, public, note, store):
    change_head(log, "shop~1", turns=9)
    assert failures(log, note, public)["shop"].startswith("in its subagent shop~1")
    assert [" ok" in line for line in turnlog(store, "verify", "shop")[1].splitlines()] == [False, False]


def test_a_rolled_back_store_is_caught_even_once_it_has_been_signed_again(
    api, engine, make_engine, log, key, public, note, tmp_path
):
    audit.backup(log, tmp_path / "old")
    grow(api, engine)
    later = audit.checkpoint(log, key)
    with open_log(tmp_path / "old") as old:
        for _ in range(2):
            with pytest.raises(CheckpointFailed, match="rolled back"):
                failures(old, later, public)
            with pytest.raises(CheckpointFailed, match="rolled back"):
                audit.checkpoint(old, key, after=later)
            grow(api, make_engine(store=old, **OPTIONS), "neighbour")
            rival = audit.checkpoint(old, key)
        rival_proof = audit.prove_consistency(old, note, rival)
    assert audit.verify_consistency(rival_proof, note, public) == rival
    assert audit.verify_consistency(audit.prove_consistency(log, note, later), note, public) == later
    for proof in (rival_proof, rival_proof.replace("old 1", "old 2")):
        with pytest.raises(CheckpointFailed, match="the proof"):
            audit.verify_consistency(proof, later, public)


@pytest.mark.parametrize("record", ["/changes/", "/statements/", "holds/on/", "holds/count"])
def test_what_the_store_keeps_for_a_checkpoint_cannot_be_removed(log, key, public, note, record):
    audit.hold(log, "shop")
    later = audit.checkpoint(log, key)
    name, value = next(item for item in log.backend.items("") if record in item[0])
    log.backend.update([Put(name, None, value)])
    for use in (lambda: failures(log, later, public), lambda: audit.checkpoint(log, key)):
        with pytest.raises(CheckpointFailed):
            use()


def test_verdicts_say_what_was_erased_when_and_by_whom(log, key, public, note):
    def erasures(note):
        verdicts = (audit.verify(log, id, checkpoint=note, public_key=public) for id in ("shop", "neighbour"))
        return [(e.session, e.by, e.at, bool(e.events), e.vouched) for v in verdicts if v.ok for e in v.erasures]

    audit.redact(log, "shop", "Count the stock", by="ann", clock=lambda: 4e9)
    audit.delete(log, "neighbour", by="bob", clock=lambda: 5e9)
    expected = [("shop", "ann", 4e9, True), ("shop~1", "ann", 4e9, True), ("neighbour", "bob", 5e9, False)]
    assert erasures(note) == [(*one, False) for one in expected]
    later = audit.checkpoint(log, key)
    assert erasures(later) == [(*one, True) for one in expected]
    change_head(log, "neighbour", deleted_by="someone else")
    assert [(one[1], one[4]) for one in erasures(later)[2:]] == [("bob", True), ("someone else", False)]


def test_an_outsider_checks_an_export_with_the_public_key_alone(api, engine, log, key, public, note):
    lines = list(audit.export(log, "shop", checkpoint=note))
    verdicts = audit.verify_export(lines, public_key=public)
    assert [(v.session, v.ok, v.anchored == v.seq) for v in verdicts] == [("shop", True, True), ("shop~1", True, True)]
    grow(api, engine, "newcomer")
    later = audit.checkpoint(log, key)
    first, second = (
        json.loads(next(iter(audit.export(log, "shop", checkpoint=one))))["proof"] for one in (note, later)
    )
    assert "neighbour" not in lines[0].decode()
    assert len(first["leaf_path"]) == len(second["leaf_path"]) == 8
    assert set(first["leaf_path"]).isdisjoint(second["leaf_path"])  # not even which of the others have changed
    with pytest.raises(CheckpointFailed, match="not for the one given"):
        audit.verify_export(lines, checkpoint=later, public_key=public)
    with pytest.raises(Refused, match="not in checkpoint 1"):
        audit.export(log, "newcomer", checkpoint=note)


def test_an_export_cannot_borrow_a_proof_or_pass_off_an_older_head(api, engine, log, key, public, note):
    def proof_of(session, note):
        return json.loads(next(iter(audit.export(log, session, checkpoint=note))))["proof"]

    def check(proof):
        header = json.dumps(json.loads(short[0]) | {"proof": proof}).encode()
        return audit.verify_export([header, *short[1:]], checkpoint=later, public_key=public)[0]

    short, old = exported(log, "shop"), proof_of("shop", note)
    grow(api, engine)
    later = audit.checkpoint(log, key)
    new = proof_of("shop", later)
    assert "it is missing" in check(new).problem
    stale = {name: old[name] for name in ("leaf", "leaf_index", "leaf_path")}
    first_statement = {"statement_path": [base64.b64encode(merkle.leaf_hash(new["statement"].encode())).decode()]}
    for proof in (None, proof_of("neighbour", later), new | stale, old | first_statement | {"checkpoint": later},
                  new | {"leaf_index": -1}, new | {"leaf_path": ["AA=="] * 8}):  # fmt: skip
        with pytest.raises(CheckpointFailed):
            check(proof)


def test_only_the_signers_key_will_do_until_another_replaces_it(log, key, public, note, tmp_path):
    successor = audit.generate_signing_key(tmp_path / "next.key", "example.com/agents")
    for text, given in [(note, successor), (note.replace("\n1\n", "\n2\n"), public), (GO_NOTE, GO_KEY), ("", public)]:
        with pytest.raises(CheckpointFailed):
            failures(log, text, given)
    with pytest.raises(CheckpointFailed, match="another key"):
        audit.checkpoint(log, tmp_path / "next.key")
    later = audit.checkpoint(log, tmp_path / "next.key", after=note, public_key=public)
    assert failures(log, later, successor) == failures(log, note + GO_NOTE.split("\n\n")[1], public) == {}
    secret = key.read_text().strip()
    for use in (lambda: PublicKey.of(secret), lambda: PublicKey.of(key), lambda: audit.checkpoint(log, secret)):
        with pytest.raises(ConfigError) as refusal:
            use()
        assert secret[-20:] not in str(refusal.value)
    assert key.stat().st_mode & 0o077 == 0


def test_signers_at_the_same_time_agree(api, engine, log, key, note):
    grow(api, engine)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: audit.checkpoint(log, key), range(4)))) == 1


def test_the_commands_take_files_as_people_save_them(api, engine, note, store, tmp_path):
    def saved(name, *words):
        status, out, err = turnlog(store, *words)
        assert status == 0, err
        (tmp_path / name).write_bytes(f"\ufeff{out}\n".replace("\n", "\r\n").encode())
        return tmp_path / name

    signing = ("checkpoint", "--signing-key", tmp_path / "own.key")
    public = ("--public-key", saved("own.pub", "keygen", "--signing", tmp_path / "own.key"))
    assert turnlog(store, "keygen", "--public", tmp_path / "own.key")[1].strip() in public[1].read_text("utf-8")
    first = saved("first", *signing)
    grow(api, engine)
    turnlog(store, "delete", "neighbour", "--by", "bob")
    status, out, err = turnlog(store, "verify", "--checkpoint", first, *public)
    assert (status, "does not cover later events in 1 session and 1 erasure" in err) == (0, True)
    assert "deleted by bob at 20" in out and "signed only up to event" in out
    second = saved("second", *signing, "--after", first)
    export = saved("shop.jsonl", "export", "shop", "--checkpoint", second)
    proof = saved("proof.txt", "checkpoint", "--prove", first, second)
    nowhere = tmp_path / "no store"
    assert turnlog(nowhere, "verify", export, "--checkpoint", second, *public)[1].count("; signed\n") == 2
    assert turnlog(nowhere, "verify", proof, "--checkpoint", first, *public)[0] == 0
    assert turnlog(nowhere, "verify", proof, "--checkpoint", second, *public)[0] == 1
    assert turnlog(nowhere, "verify", export, "--checkpoint", second)[0] == 1
    assert turnlog(store, "verify", "--checkpoint", second)[0] == turnlog(store, "verify", *public)[0] == 1
    assert turnlog(tmp_path / "other", "import", export)[0] == 0
