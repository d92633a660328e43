import gzip
import re
from pathlib import Path

import pytest
from audit import verifier
from audit.make_fixture import FOLDER, OPTIONS
from audit.scenes import exported

from turnlog import audit, open_log
from turnlog.events import EVENT_TYPES

LINES = (FOLDER / "shop.jsonl").read_bytes().splitlines()
ANCHORS = audit.parse_anchors((FOLDER / "heads.txt").read_text().splitlines())


def resumes(api, engine):
    api.add("Refunded.")
    session = engine.session("shop")
    session.approve(session.pending[0])
    return session.resume().text == "Refunded." and api.requests[-1].text == "refunded 7"


def test_a_store_of_format_1_opens_verifies_and_resumes(api, make_engine, store):
    (store / "generation-1").mkdir(parents=True)
    (store / "generation-1" / "data.mdb").write_bytes(gzip.decompress((FOLDER / "data.mdb.gz").read_bytes()))
    with open_log(store) as log:
        assert [line.rstrip() for line in exported(log, "shop")][1:] == LINES[1:]
        assert resumes(api, make_engine(**OPTIONS))
        verdicts = list(audit.verify_all(log, anchors=ANCHORS))
    assert [(verdict.problem, verdict.anchored) for verdict in verdicts] == [("", anchor.seq) for anchor in ANCHORS]
    assert sum(verdict.requests for verdict in verdicts) >= 5


def test_an_export_of_format_1_imports_and_resumes(api, make_engine, log):
    audit.import_session(log, LINES)
    audit.trust(log, "shop")
    assert resumes(api, make_engine(**OPTIONS))


def test_a_verifier_written_from_the_docs_agrees(session, log):
    session.fork(id="f")
    audit.redact(log, "shop", "order 7")
    for id in ("shop", "f"):
        assert verifier.verify(exported(log, id)) == [(h.session, h.seq, h.hash) for h in audit.heads(log, id)]
    assert verifier.verify(LINES)[0] in [(anchor.session, anchor.seq, anchor.hash) for anchor in ANCHORS]


@pytest.mark.parametrize(
    "edited",
    [
        LINES[:-1],
        [LINES[0], LINES[2], LINES[1], *LINES[3:]],
        [line.replace(b"How are we", b"Who are we", 1) for line in LINES],
        [line.replace(b"How are we", b"Who are we") for line in LINES],
        [line.replace(b'"by":"ann"', b'"by":"bob"') for line in LINES],
    ],
    ids=["shortened", "reordered", "readable content", "content", "readable field"],
)
def test_both_verifiers_refuse_an_edited_export(edited):
    assert not audit.verify_export(edited)[0].ok
    with pytest.raises(AssertionError):
        verifier.verify(edited)


def test_the_docs_list_every_events_fields_in_order():
    page = (Path(__file__).parents[2] / "docs" / "format.md").read_text()
    listed = {tag: fields.split() for tag, fields in re.findall(r"^(\w+): *(.*)$", page, re.MULTILINE)}
    for tag, kind in EVENT_TYPES.items():
        assert listed.get(tag) == list(kind.__struct_fields__[3:]), tag
