import pytest

from turnlog.daemon import feed
from turnlog.store.local.keyfile import KeyFile


def test_the_feed_pages_through_every_sessions_events_once(api, start):
    api.script = "Hello."
    daemon = start()
    now = daemon.ok("GET", "/v1/events?after=now")["next"]
    for id in ("a", "b"):
        daemon.say(id, f"I am {id}")
        daemon.until(id)
    seen = []
    while (page := daemon.ok("GET", f"/v1/events?limit=5&after={now}"))["events"]:
        seen, now = seen + page["events"], page["next"]
    for id in ("a", "b"):
        assert [one["event"] for one in seen if one["session"] == id] == daemon.log(id)
    assert [daemon.get(f"/v1/events?after={bad}").status_code for bad in ("soon", "999-1")] == [400, 409]


def test_a_repeated_delete_destroys_the_key_that_the_first_could_not(api, start):
    def fail(*_):
        raise OSError(5, "Input/output error")

    daemon = start()
    daemon.create("s")
    backend = daemon.engine.log.backend
    key = backend.transact(lambda tables: tables.key("s", make=False))
    destroy = KeyFile.destroy
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(KeyFile, "destroy", lambda file, keys: fail() if list(keys) else destroy(file, ()))
        assert daemon.request("DELETE", "/v1/sessions/s").status_code >= 500
    assert any(backend.files.db.keys.wrapped(key))
    assert daemon.request("DELETE", "/v1/sessions/s").status_code == 404
    assert not any(backend.files.db.keys.wrapped(key))


def test_a_tenants_pages_pass_over_other_sessions_without_reading_them(api, make_engine, monkeypatch):
    api.script = "Hello."
    engine = make_engine()
    for id in "abbbbab":
        engine.session(id, labels={"tenant": id}).run("Hi.")
    log, read, rows = engine.log, set(), engine.log.backend.rows
    monkeypatch.setattr(log.backend, "rows", lambda session, seqs: read.add(session) or rows(session, seqs))
    monkeypatch.setattr(feed, "SCAN_MAX", 3)
    seen, after = [], ""
    while (page := feed.page(log, feed.FeedQuery(after=after), {"tenant": "a"})).next != after:
        seen, after = seen + [(one.session, one.event["seq"]) for one in page.events], page.next
    assert seen == [("a", seq + 1) for seq in range(log.head("a").seq)]
    assert (read, after) == ({"a"}, log.cursor())
