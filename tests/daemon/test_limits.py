import json
from unittest.mock import Mock

import pytest
from daemon.serving import failure

from turnlog import StoreError
from turnlog.testing import Stall


def test_too_many_blocks_and_too_many_queued_bytes_are_refused(api, start):
    api.add(Stall())
    daemon = start(queued_bytes_max=2000)
    flood = daemon.post("/v1/sessions/s/messages", json={"content": [{"type": "text", "text": "a"}] * 10_001})
    assert failure(flood) == (400, "invalid_request") and "the limit is 10,000" in flood.text
    daemon.say("s")
    api.wait_for(1)
    daemon.say("s", "a" * 1000)
    full = daemon.post("/v1/sessions/s/messages", json={"content": "b" * 1000})
    assert failure(full) == (429, "queue_full") and "queued_bytes_max" in full.text


@pytest.mark.parametrize(("escaped", "text", "slow_parses"), [(r"\ud83d\ude00", "😀", 0), (r"\ud83d", "\ufffd", 1)])
def test_a_body_is_parsed_again_only_to_mend_it(api, start, monkeypatch, escaped, text, slow_parses):
    monkeypatch.setattr("turnlog.daemon.endpoints.json", slow := Mock(wraps=json))
    api.add("Done.")
    daemon = start()
    assert failure(daemon.post("/v1/sessions/s/messages", json={"content": 1})) == (400, "invalid_request")
    assert daemon.post("/v1/sessions/s/messages", content=f'{{"content": "Hi {escaped}"}}').is_success
    daemon.until("s")
    assert f"Hi {text}".encode() in api.requests[0].body and slow.loads.call_count == slow_parses


def test_health_fails_while_writes_do_and_recovers_with_no_traffic(start, monkeypatch):
    monkeypatch.setattr("turnlog.actors.runtime.driver.PROBE_EVERY_S", 0)
    daemon = start()
    backend = daemon.engine.log.backend
    transact = backend.transact

    def read_only(work, mode="read"):
        if mode != "read":
            raise StoreError("cannot write the store: no space")
        return transact(work, mode)

    with monkeypatch.context() as disk:
        disk.setattr(backend, "transact", read_only)
        assert failure(daemon.post("/v1/sessions/s/messages", json={"content": "Hi"})) == (503, "store_failed")
        assert [failure(daemon.get("/healthz")) for _ in range(2)] == [(503, "store_failed")] * 2
    assert daemon.ok("GET", "/healthz") == {"status": "ok"}
    assert backend.get("write-probe") is None and daemon.engine.sessions() == []
