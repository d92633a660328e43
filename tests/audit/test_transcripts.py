import json

import pytest
from audit.scenes import problems, turnlog
from support import SAMPLES, needs_samples

from turnlog import Refused, audit
from turnlog.audit.transcripts import Transcript


def entry(uuid, parent, role, content, id=None, **fields):
    message = {"role": role, "content": content, "id": id}
    return {"type": role, "uuid": uuid, "parentUuid": parent, "sessionId": "cc", "message": message, **fields}


def use(id):
    return [{"type": "tool_use", "id": id, "name": "Read", "input": {"file_path": id}, "caller": {"type": "direct"}}]


def result(id, content=None):
    return [{"type": "tool_result", "tool_use_id": id, "content": content or f"in {id}"}]


def lines(*entries):
    return [each if isinstance(each, bytes) else json.dumps(each).encode() for each in entries]


def said(transcript):
    def words(block):
        return block.get("text") or block.get("id") or block["content"]

    return [(message["role"], *map(words, message["content"])) for message in transcript.messages]


PARALLEL = lines(
    {"type": "queue-operation"},
    entry("u1", None, "user", "Read both."),
    {"type": "attachment", "uuid": "x", "parentUuid": "u1"},
    entry("a0", "x", "assistant", [{"type": "thinking", "thinking": "Hm.", "signature": "theirs"}], "m1"),
    entry("a1", "a0", "assistant", use("t1"), "m1"),
    entry("a2", "a1", "assistant", use("t2"), "m1"),
    entry("r2", "a2", "user", result("t2", [{"type": "tool_reference", "tool_name": "Glob"}])),
    entry("r1", "a1", "user", result("t1")),
    entry("a3", "r1", "assistant", "A first try.", "m2"),
    entry("s1", None, "user", "A subagent's task.", isSidechain=True),
    b'{"type": "user", "cut off',
    entry("a4", "r1", "assistant", "Both read \ud83d.", "m3"),
)


def test_parallel_calls_keep_their_results_and_each_unused_line_is_reported():
    transcript = Transcript(PARALLEL)
    assert [message[:2] for message in said(transcript)] == [
        ("user", "Read both."), ("assistant", "t1"), ("user", "in t1"), ("assistant", "Both read \ufffd."),
    ]  # fmt: skip
    assert [len(message["content"]) for message in transcript.messages] == [1, 2, 2, 1]
    assert [(skipped.line, skipped.faulty) for skipped in transcript.skipped] == [
        (1, False), (3, False), (4, False), (9, False), (10, False), (11, True),
    ]  # fmt: skip


def test_an_imported_transcript_is_marked_and_resumes(api, make_engine, log, store, tmp_path):
    (file := tmp_path / "cc.jsonl").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(PARALLEL))
    status, out, err = turnlog(store, "import", file)
    assert (status, out) == (0, "cc\n") and "line 11: not JSON" in err and "line 9: on another branch" in err
    assert next(log.events("cc")).imported_from == "claude-code"
    api.add("Carrying on.")
    assert make_engine(tools=["Read"]).session("cc").run("And?").text == "Carrying on."
    assert len(api.requests[0].messages) == 5 and problems(log) == []
    with pytest.raises(Refused, match="the id cc is taken"):
        audit.import_session(log, PARALLEL)
    assert audit.import_session(log, PARALLEL, id="again").session == "again"


def test_after_a_compaction_the_model_sees_the_summary_and_what_was_preserved():
    segment = {"preservedSegment": {"headUuid": "a2", "anchorUuid": "sum", "tailUuid": "a2"}}
    entries = lines(
        entry("u1", None, "user", "Old."),
        entry("a2", "u1", "assistant", "Kept.", "m"),
        {"type": "system", "subtype": "compact_boundary", "uuid": "b", "parentUuid": None, "compactMetadata": segment},
        entry("sum", "b", "user", "Summary.", isCompactSummary=True),
        entry("u2", "sum", "user", "New."),
    )
    transcript = Transcript(entries)
    assert said(transcript) == [("user", "Summary."), ("assistant", "Kept."), ("user", "New.")]
    assert transcript.skipped[0].reason == "before the last compaction"


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(("tail_parent", "next_parent"), [("u3", "sum"), ("u3", "a4"), ("sum", "a4")])
def test_every_preserved_message_is_kept_however_it_is_linked(listed, tail_parent, next_parent):
    kept = {"preservedSegment": {"headUuid": "a2", "anchorUuid": "sum", "tailUuid": "a4"}}
    kept |= {"preservedMessages": {"anchorUuid": "sum", "uuids": ["a2", "u3", "a4"]}} if listed else {}
    before = [entry("u1", None, "user", "Old."), entry("a2", "u1", "assistant", "2"), entry("u3", "a2", "user", "3")]
    compaction = [
        {"type": "system", "subtype": "compact_boundary", "uuid": "b", "parentUuid": None, "compactMetadata": kept},
        entry("sum", "b", "user", "Summary."),
    ]
    tail = [entry("a4", tail_parent, "assistant", "4")]
    middle = compaction + tail if tail_parent == "sum" else tail + compaction
    transcript = Transcript(lines(*before, *middle, entry("u5", next_parent, "user", "New.")))
    assert [text for _, text in said(transcript)] == ["Summary.", "2", "3", "4", "New."]


def test_a_missing_parent_a_cycle_and_a_repeated_line_lose_nothing():
    one, two = entry("u1", "a1", "user", "One."), entry("a1", "u1", "assistant", "Two.")
    transcript = Transcript(lines(one, two, two, entry("u2", "lost", "user", "Three.")))
    assert said(transcript) == [("user", "One."), ("assistant", "Two."), ("user", "Three.")]


def test_a_transcript_that_starts_and_ends_in_mid_step_resumes(api, make_engine, log):
    audit.import_session(
        log, lines(entry("r0", "gone", "user", result("t0")), entry("a", "r0", "assistant", use("t1")))
    )
    api.add("Carrying on.")
    assert make_engine().session("cc").run("And?").text == "Carrying on."


@needs_samples
@pytest.mark.parametrize(
    ("name", "messages", "faulty"),
    [
        ("representative_messages", 11, []),
        ("todowrite_examples", 11, []),
        ("edge_cases", 11, [10, 11, 13, 14, 15, 16, 18]),
    ],
)
def test_recorded_transcripts_resume(api, make_engine, log, name, messages, faulty):
    with open(SAMPLES / "transcripts" / f"{name}.jsonl", "rb") as file:
        imported = audit.import_session(log, file)
    assert (imported.messages, [skipped.line for skipped in imported.skipped if skipped.faulty]) == (messages, faulty)
    api.add("Carrying on.")
    assert make_engine().session(imported.session).run("And?").text == "Carrying on."
