"""Labels, holds and checkpoints on PostgreSQL, from two connections."""

import pytest

from turnlog import audit, open_log

pytestmark = pytest.mark.cluster
ACME = {"tenant": "acme"}


def test_a_tenant_is_held_signed_and_then_erased(api, make_engine, store, tmp_path):
    api.add("One.", "Two.")
    engine, key = make_engine(), tmp_path / "key"
    public = audit.generate_signing_key(key)
    engine.session("a", labels=ACME).run("Go.")
    engine.session("a").fork(id="a2")
    engine.session("b").run("Go.")
    audit.hold(engine.log, labels=ACME)
    audit.hold(engine.log, "b")
    first = audit.checkpoint(engine.log, key)
    with open_log(store) as log:
        with pytest.raises(audit.Held):
            audit.delete_labelled(log, ACME)
        with open_log(audit.backup(log, tmp_path / "copy")) as copy:
            assert [hold.target for hold in audit.list_holds(copy)] == ["tenant=acme", "b"]
            assert audit.checkpoint(copy, key) == first
        audit.release_hold(log, labels=ACME)
        assert [one.session for one in audit.delete_labelled(log, ACME)] == ["a", "a2"]
        second = audit.checkpoint(log, key, after=first)
        verdicts = audit.verify_all(log, checkpoint=second, public_key=public)
        assert [(v.ok, [e.vouched for e in v.erasures]) for v in verdicts] == [(True, [True])] * 2 + [(True, [])]
        assert audit.verify_export(audit.export(log, "b", checkpoint=second), public_key=public)[0].ok
