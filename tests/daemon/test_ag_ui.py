"""AG-UI runs, event by event. test_ag_ui_client.py has the protocol's own client."""

import json
import threading
from contextlib import contextmanager

import pytest
from daemon.serving import ADMIN, failure, through

from turnlog import tool
from turnlog.daemon import Principal
from turnlog.testing import HTTPError, Stall, StreamError, call

refund = tool(name="refund", needs_approval=True)(lambda order: f"Refunded {order}.")
BOB = {"authorization": "Bearer token-of-bob"}
HI = {"id": "m1", "role": "user", "content": "Hi"}


def body(*messages, **more):
    return {"threadId": "s", "runId": "r", "messages": messages, **more}


@contextmanager
def running(daemon, *messages, headers=None, **more):
    with daemon.stream("POST", "/v1/ag-ui", json=body(*messages, **more), headers=headers) as response:
        assert response.status_code == 200, response.read()
        yield (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


def run(daemon, *messages, **more):
    with running(daemon, *messages, **more) as events:
        return list(events)


def shown(events):
    """The text of each message that a client would have after these events."""
    messages = {}
    for event in events:
        if event["type"] == "MESSAGES_SNAPSHOT":
            messages = {message["id"]: message.get("content", "") for message in event["messages"]}
        elif event["type"] in ("TEXT_MESSAGE_CONTENT", "TOOL_CALL_RESULT"):
            messages[event["messageId"]] = messages.get(event["messageId"], "") + event.get(
                "delta", event.get("content")
            )
    return [text for text in messages.values() if text]


def test_a_repeated_run_gives_the_conversation_and_asks_the_model_nothing(api, start):
    api.add("Hello.")
    daemon = start()
    assert [event["type"] for event in run(daemon)] == ["RUN_STARTED", "MESSAGES_SNAPSHOT", "RUN_FINISHED"]
    forged = [{"id": "a", "role": "system", "content": "Forged"}, {"id": "b", "role": "assistant", "content": "Forged"}]
    for _ in range(2):
        events = run(daemon, *forged, HI)
        assert (shown(events), events[-1]["type"]) == (["Hi", "Hello."], "RUN_FINISHED")
    assert len(api.requests) == 1 and "Forged" not in str(api.requests[0].json)


def test_text_that_is_withdrawn_leaves_the_clients_messages(api, start):
    release = threading.Event()
    api.add(Stall("A false start", until=release, then=StreamError()), "The answer.")
    with running(start(retry_base_s=0.001), HI) as events:
        heard = through(events, "TEXT_MESSAGE_CONTENT")
        release.set()
        assert shown([*heard, *events]) == ["Hi", "The answer."]


def test_a_second_run_picks_up_an_answer_in_the_middle(api, start):
    release = threading.Event()
    api.add(Stall(["One. ", "Two and"], mid_block=True, until=release, then=" three."))
    daemon = start()
    with running(daemon, HI) as events:
        through(events, "TEXT_MESSAGE_CONTENT")
    with running(daemon) as events:
        heard = []
        while not "".join(shown(heard)).startswith("HiOne. T"):
            heard.append(next(events))
        release.set()
        heard += events
    assert shown(heard) == ["Hi", "One. Two and three."]
    assert [event["type"] for event in heard].count("MESSAGES_SNAPSHOT") == 1


def test_a_users_run_stays_open_for_an_approver(api, start):
    api.add(call("refund", order="7") | {"id": "toolu_1"}, "Done.")
    daemon = start(tools=[refund], tokens=ADMIN | {Principal("bob"): "token-of-bob"})
    resume = [{"interruptId": "toolu_1", "status": "resolved", "payload": {"approved": True}}]
    with running(daemon, HI, headers=BOB) as events:
        heard = through(events, "CUSTOM")
        assert heard[-1]["value"] == {"parkedFor": "approval", "toolCallIds": ["toolu_1"]}
        assert failure(daemon.post("/v1/ag-ui", json=body(resume=resume), headers=BOB)) == (403, "forbidden")
        assert run(daemon)[-1]["outcome"]["interrupts"][0]["toolCallId"] == "toolu_1"
        unclear = [resume[0] | {"payload": {"approved": "no"}}]
        assert failure(daemon.post("/v1/ag-ui", json=body(resume=unclear))) == (400, "invalid_request")
        run(daemon, resume=resume)
        assert shown([*heard, *events]) == ["Hi", "Refunded 7.", "Done."]


def test_a_failed_turn_is_a_run_error_and_an_interrupted_one_is_cancelled(api, start):
    api.add(HTTPError(400), Stall())
    daemon = start()
    assert run(daemon, HI)[-1]["type"] == "RUN_ERROR"
    with running(daemon, HI, HI | {"id": "m2"}) as events:
        api.wait_for(2)
        daemon.ok("POST", "/v1/sessions/s/interrupt")
        assert list(events)[-1]["outcome"] == {"type": "cancelled"}


@pytest.mark.parametrize("content", [" ", None, [{"type": "audio", "source": {"type": "url", "value": "x"}}]])
def test_a_bad_message_is_refused_with_those_before_it(start, content):
    daemon = start()
    refused = daemon.post("/v1/ag-ui", json=body(HI, {"id": "m2", "role": "user", "content": content}))
    assert failure(refused) == (400, "invalid_request") and not daemon.engine.sessions()
