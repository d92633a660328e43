import re
import socket
import threading

from daemon.serving import TOKEN, failure, frames, through
from support import eventually

from turnlog import audit, tool
from turnlog.actors.feeds import Lagged
from turnlog.testing import Stall, call


def numbers(heard):
    return [frame["seq"] for frame in heard if "seq" in frame]


def test_a_stream_has_every_event_once_with_the_deltas_between(api, start):
    api.add("Hello there, and welcome.")
    daemon = start()
    daemon.create("s")
    with daemon.stream("GET", "/v1/sessions/s/events") as response:
        lines = response.iter_lines()
        heard = list(frames(iter(lines.__next__, ": live")))  # what comes before is from the log, which has no deltas
        daemon.say("s")
        heard += through(frames(lines), "turn_ended")
    assert numbers(heard) == list(range(1, daemon.until("s")["seq"] + 1))
    assert "".join(frame["text"] for frame in heard if frame["type"] == "text_delta") == "Hello there, and welcome."
    assert [frame for frame in heard if "seq" in frame] == daemon.log("s")
    eventually(lambda: daemon.metric("subscribers ") == 0)


def test_a_stream_resumes_by_number(api, start):
    api.add("Done.")
    daemon = start()
    daemon.say("s")
    last = daemon.until("s")["seq"]
    for request in ({"params": {"after": 3}}, {"params": {"after": 1}, "headers": {"last-event-id": "3"}}):
        with daemon.following("s", **request) as stream:
            assert numbers(through(stream, "turn_ended")) == list(range(4, last + 1))
    assert failure(daemon.get(f"/v1/sessions/s/events?after={last + 1}")) == (409, "refused")
    assert failure(daemon.get("/v1/sessions/s/events", headers={"last-event-id": "x"})) == (400, "invalid_request")


def test_a_stream_follows_a_session_from_owner_to_owner(api, start, make_engine):
    release = threading.Event()
    api.add(Stall(until=release, then="One."), "Two.", "Three.")
    other = make_engine()
    other.session("s").send("First")
    daemon = start()
    with daemon.following("s") as stream:
        heard = through(stream, "model_requested")
        daemon.say("s", "Second, through the inbox")
        assert failure(daemon.patch("/v1/sessions/s", json={"options": {"max_turns": 3}})) == (409, "session_busy")
        release.set()
        heard += through(stream, "turn_ended") + through(stream, "turn_ended")
        other.close()
        daemon.say("s", "Third")
        heard += through(stream, "turn_ended")
    assert numbers(heard) == list(range(1, heard[-1]["seq"] + 1))
    assert [frame["text"] for frame in heard if frame["type"] == "turn_ended"] == ["One.", "Two.", "Three."]


def test_a_subscriber_whose_backlog_overflows_misses_no_event(api, start):
    api.add(*[[call("step"), call("step"), "Some words to make deltas."] for _ in range(25)], "Done.")
    daemon = start(tools=[tool(name="step", read_only=True)(lambda: "ok")], limits={"backlog_items_max": 0})
    daemon.create("s")
    with daemon.following("s") as stream:
        daemon.say("s")
        heard = through(stream, "turn_ended")
    assert numbers(heard) == list(range(1, heard[-1]["seq"] + 1))


def test_a_client_that_stops_reading_is_dropped_and_resumes_with_no_gap(serve, start):
    serve(lambda request: "Done.", window=10**8)
    daemon = start(limits={"send_timeout_s": 0.2}, autocompact=False)
    daemon.create("big")
    request = f"GET /v1/sessions/big/events HTTP/1.0\r\nauthorization: Bearer {TOKEN}\r\n\r\n"
    with daemon.raw(request, receive_buffer=4096) as stalled:
        eventually(lambda: daemon.metric("subscribers ") == 1)
        daemon.say("big", "word " * 1_600_000)
        daemon.until("big")
        daemon.say("other")
        assert daemon.until("other")["result"]["text"] == "Done."
        daemon.say("big", "/clear")
        last = daemon.until("big", turns=2)["seq"]
        eventually(lambda: daemon.metric("subscribers_dropped_total") == 1)
        eventually(lambda: daemon.metric("subscribers ") == 0)
        got = stalled.makefile("rb").read().decode().partition("\r\n\r\n")[2].split("\n")
    before = numbers(frames(line for line in got if line.startswith(("id:", "event:", "data:")) or not line))
    assert before[-1] < last
    rest = daemon.get(f"/v1/sessions/big/events?follow=false&after={before[-1]}").text
    assert before + numbers(frames(rest.split("\n"))) == list(range(1, last + 1))


def test_a_stalled_client_holds_a_bounded_queue_and_no_transaction(serve, start):
    serve(lambda request: "Done.", window=10**8)
    daemon = start(limits={"send_timeout_s": 100, "backlog_items_max": 5}, autocompact=False)
    daemon.say("s", "word " * 1_600_000)
    daemon.until("s")
    lmdb = daemon.engine.log.backend.files.transact(lambda _, db: db.env)
    request = f"GET /v1/sessions/s/events HTTP/1.0\r\nauthorization: Bearer {TOKEN}\r\n\r\n"
    with daemon.raw(request, receive_buffer=4096) as stalled:
        assert b"input_received" in b"".join(stalled.recv(4096, socket.MSG_WAITALL) for _ in range(16))
        for _ in range(20):
            daemon.say("s", "/clear")
        daemon.until("s", turns=21)
        [feed] = daemon.engine.runtime.feeds.of("s")
        waiting = feed.take(0)
        assert isinstance(waiting[0], Lagged) and len(waiting) < 70  # of some 100
        eventually(lambda: not re.search(r" \d+$", lmdb.readers(), re.MULTILINE))  # a slot in use has a number
        assert daemon.metric("subscribers ") == 1


def test_idle_streams_get_heartbeats_and_their_number_is_limited(start):
    daemon = start(limits={"heartbeat_s": 0.01, "subscribers_max": 1})
    daemon.create("s")
    with daemon.stream("GET", "/v1/sessions/s/events") as response:
        lines = response.iter_lines()
        assert ": alive" in lines
        assert failure(daemon.get("/v1/sessions/s/events")) == (503, "too_many_subscribers")


def test_a_stream_gives_no_erased_text_and_ends_when_its_session_is_deleted(api, start):
    api.add("Noted.")
    daemon = start()
    daemon.say("s", "The code is hunter2-hunter2.")
    daemon.until("s")
    audit.redact(daemon.engine.log, "s", "hunter2-hunter2")
    with daemon.following("s") as stream:
        heard = str(through(stream, "content_erased"))
        assert "hunter2" not in heard and "The code is " in heard
        daemon.ok("DELETE", "/v1/sessions/s")
        assert [frame["error"]["type"] for frame in stream] == ["unknown_session"]


def test_a_subscriber_that_joins_in_the_middle_of_an_answer_gets_its_start(api, start):
    release = threading.Event()
    api.add(Stall(["Logged. ", "Not yet logged"], mid_block=True, until=release, then=" The end."))
    daemon = start()
    daemon.say("s")
    eventually(lambda: daemon.log("s", "blocks_received"))
    with daemon.following("s") as stream:
        heard = through(stream, "text_delta")
        release.set()
        heard += through(stream, "turn_ended")
    said = "".join(frame["text"] for frame in heard if frame["type"] == "text_delta")
    assert "Logged. " + said == heard[-1]["text"] == "Logged. Not yet logged The end."
