import json
import random
import stat

import pytest
from audit.scenes import BIG, OPTIONS, SECRET, blobs, decoded_bytes, exported, first, problems, table, turnlog

from turnlog import ConfigError, Refused, audit, messages, open_log
from turnlog.cli.flags import DEFAULT_OPTIONS
from turnlog.store.log import os_user
from turnlog.testing import call


def fails(lines):
    try:
        return next((verdict.problem for verdict in audit.verify_export(lines) if not verdict.ok), None)
    except Refused as refusal:
        return str(refusal)


def test_an_export_is_readable_and_verifies_alone(session, store, tmp_path):
    (file := tmp_path / "shop.jsonl").write_text(turnlog(store, "export", "shop")[1], encoding="utf-8")
    events = [json.loads(line).get("event") for line in file.read_bytes().splitlines()[1:]]
    results = [event["result"]["content"]["content"] for event in events if event["type"] == "tool_finished"]
    assert BIG in results and "stock has shipped" in results
    assert turnlog(tmp_path / "no-store", "verify", file)[:2] == turnlog(store, "verify")[:2]
    assert not (tmp_path / "no-store").exists()


def test_an_import_keeps_the_hashes_and_carries_on(api, session, log, other_log, make_engine):
    lines = exported(log, "shop")
    as_windows_saves_it = [b"\xef\xbb\xbf\r\n", *(line.replace(b"\n", b"\r\n") for line in lines), b"\r\n"]
    assert audit.import_session(other_log, as_windows_saves_it).subagents == 1
    assert audit.heads(other_log) == audit.heads(log) and exported(other_log, "shop") == lines
    assert audit.cost(other_log) == audit.cost(log) and problems(other_log) == []
    assert audit.import_session(other_log, lines).events == 0
    api.add("Carrying on.")
    audit.trust(other_log, "shop")
    assert make_engine(store=other_log, **OPTIONS).session("shop").run("And?").text == "Carrying on."
    with pytest.raises(Refused, match="has other events under that id"):
        audit.import_session(log, exported(other_log, "shop"))


def test_an_imported_fork_brings_its_past_and_stays_in_its_family(api, session, log, other_log):
    api.add(f"It is {SECRET}.", "Forked.")
    session.run("The key?")
    session.fork(id="f").run("And?")
    audit.import_session(other_log, exported(log, "f"))
    assert problems(other_log) == [] and audit.cost(other_log).rows == audit.cost(log, "f").rows
    audit.import_session(other_log, exported(log, "shop"))
    assert len(blobs(other_log)) == 2
    audit.redact(other_log, "shop", SECRET)
    assert SECRET.encode() not in decoded_bytes(other_log) and problems(other_log) == []


def test_a_deleted_session_comes_back_only_as_it_was_deleted(session, log):
    before = exported(log, "shop")
    audit.redact(log, "shop", "Refund order")
    after = exported(log, "shop")
    audit.delete(log, "shop")
    with pytest.raises(Refused, match="deleted it at another point"):
        audit.import_session(log, before)
    audit.import_session(log, after)
    assert exported(log, "shop") == after and problems(log) == []


def test_an_edited_readable_part_fails(session, log):
    lines, seq = exported(log, "shop"), first(log, "shop", "tool_finished", tool="refund").seq
    for old, new in ((b"refunded 7", b"refunded 8"), (b'"outcome":"ok"', b'"outcome":"error"'), (b"false", b"0")):
        assert "readable event" in fails([*lines[:seq], lines[seq].replace(old, new, 1), *lines[seq + 1 :]])
    assert "digest" in fails([line.replace(b"refunded 7", b"refunded 8") for line in lines])
    without_content = json.loads(lines[seq])
    del without_content["salt"], without_content["parts"]
    without_content["event"]["result"]["content"] = None
    assert "no erasure names it" in fails([*lines[:seq], json.dumps(without_content).encode(), *lines[seq + 1 :]])


def test_any_shortened_reordered_or_changed_file_fails(session, log):
    lines, rng = exported(log, "shop"), random.Random(1)
    for at in range(0, len(lines), 5):
        assert fails(lines[:at]) and fails(lines[:at] + lines[at + 1 :]) and fails([*lines[: at + 1], *lines[at:]])
        assert fails([*lines[: at - 1], lines[at], lines[at - 1], *lines[at + 1 :]]) or not at
        for _ in range(3):
            line = bytearray(lines[at])
            line[rng.randrange(len(line) - 1)] ^= 1 << rng.randrange(8)
            assert fails([*lines[:at], bytes(line), *lines[at + 1 :]]) or json.loads(line) == json.loads(lines[at])
    header = json.loads(lines[0])
    del header["heads"][1]
    assert "subagent shop~4 is missing" in fails(
        [json.dumps(header).encode(), *lines[1 : header["heads"][0]["seq"] + 1]]
    )


def test_a_bad_file_imports_nothing(session, log, other_log, tmp_path):
    lines = exported(log, "shop")
    with pytest.raises(Refused, match=r"session shop~4, event .*: it is missing"):
        audit.import_session(other_log, lines[:-1])
    with pytest.raises(Refused, match="has format 3"):
        audit.import_session(other_log, [b'{"turnlog_export": 3, "other": []}'])
    with pytest.raises(Refused, match="no header"):
        audit.import_session(other_log, lines[1:])
    with pytest.raises(Refused, match="no turnlog export, nor a Claude Code transcript"):
        audit.import_session(other_log, [b"\x89PNG"])
    assert table(other_log, "heads") == blobs(other_log) == []


def test_a_backup_is_a_private_store(session, log, store, tmp_path):
    assert turnlog(store, "backup", tmp_path / "copy")[0] == 0
    with open_log(tmp_path / "copy", create=False) as copy:
        assert audit.heads(copy) == audit.heads(log) and problems(copy) == []
    assert stat.S_IMODE((tmp_path / "copy" / "generation-1").stat().st_mode) == 0o700
    assert "is not empty" in turnlog(store, "backup", tmp_path / "copy")[2]


@pytest.mark.parametrize(
    "power", [{"allow": ["Bash"]}, {"permission_mode": "bypassPermissions"}, {"env": {"PATH": "${HOME}"}}, "open turn"]
)
def test_an_import_that_could_act_runs_only_once_trusted(api, make_engine, log, other_log, power):
    api.script = [call("Bash", command="touch made") if power == "open turn" else "Done.", "Carrying on."]
    make_engine(tools=["Bash"]).session("s", **{} if power == "open turn" else power).run("Go")
    audit.import_session(other_log, exported(log, "s"))
    audit.redact(other_log, "s", events=[3], by="ann")
    imported = make_engine(store=other_log, tools=["Bash"]).session("s")
    for session in (imported, imported.fork(id="branch")):
        with pytest.raises(ConfigError, match=f"turnlog trust --session {session.id}"):
            session.run("And?")
    assert len(api.requests) == 1 and problems(other_log) == []
    code, said, _ = turnlog(other_log.backend.location, "trust", "--session", "branch")
    assert code == 0 and (power == "open turn" or f"the option {min(power)}" in said)
    assert imported.engine.session("branch").run("And?").text == "Carrying on."


def test_an_import_that_grants_nothing_runs_at_once(api, make_engine, log, other_log):
    api.script = "Done."
    make_engine(**DEFAULT_OPTIONS, deny=["Bash"], permission_mode="plan").session("s").run("Go")
    audit.import_session(other_log, exported(log, "s"))
    assert make_engine(store=other_log).session("s").run("And?").text == "Done."


def test_a_backups_unfinished_sessions_run_only_once_trusted(api, make_engine, log, tmp_path):
    api.add("Done.", "Done.", call("refund", order=1), "Idle.", "Refunded.")
    with make_engine(**OPTIONS, ask=["refund"]) as engine:
        for id in ("idle", "has-input", "parked"):
            engine.session(id).run("Go.")
    log.post("has-input", messages.received("Pay."))
    with open_log(audit.backup(log, tmp_path / "copy")) as copy:
        assert (audit.untrusted(copy), audit.untrusted(log)) == (["has-input", "parked"], [])
        restored = make_engine(store=copy, **OPTIONS, ask=["refund"])
        assert restored.session("idle").run("And?").text == "Idle."
        for id in ("has-input", "parked"):
            with pytest.raises(ConfigError, match="trust --all-sessions"):
                restored.session(id).resume()
        assert turnlog(tmp_path / "copy", "trust", "--all-sessions")[0] == 0
        assert audit.untrusted(copy) == problems(copy) == []
        assert [event.by for event in audit.show(copy, "parked", types=["session_trusted"])] == [os_user()]
        parked = restored.session("parked")
        parked.approve(parked.pending[0])
        assert parked.resume().text == "Refunded." and audit.replay(copy, "parked").difference is None
        restored.close()


def test_an_export_names_the_input_that_it_leaves_behind(session, log, store):
    log.post("shop", messages.received("Later."))
    assert "Not exported: 1 message in its inbox" in turnlog(store, "export", "shop")[2]
