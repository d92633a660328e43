import base64
import io
import re
import threading
import time

import pytest
from PIL import Image
from support import of_type, result_texts

from turnlog import events as ev
from turnlog import tool
from turnlog.events.usage import total
from turnlog.testing import Cut, HTTPError, Reply, Stall, call


@tool(read_only=True)
def fetch(n: int, chars: int = 4000) -> str:
    return f"page-{n}-starts " + "x" * chars + f" page-{n}-ends"


def picture(width, padding=0):
    Image.new("L", (width, 8)).save(file := io.BytesIO(), "PNG")
    data = base64.b64encode(file.getvalue() + bytes(padding)).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def fetching(steps, chars=4000):
    return [*(call("fetch", n=n, chars=chars) for n in range(steps)), "Done."]


def talking(steps, words=300):
    return [*([f"Thought {n}. " + "word " * words, call("fetch", n=n, chars=1)] for n in range(steps)), "Done."]


def boundaries(session):
    return [event.reason for event in of_type(session, ev.HistoryRewritten)]


def main(api):
    return [request for request in api.requests if request.purpose == "main"]


def test_clearing_is_rare_keeps_the_newest_and_misses_no_cached_token(api, make_engine):
    api.add(*fetching(60))
    session = make_engine(tools=[fetch, "Recall"], clear_trigger_tokens=20_000).session()
    assert session.run("Go").text == "Done."
    assert boundaries(session) == ["microcompact"] * 3
    assert max(request.tokens for request in api.requests) < 21_000
    for step, request in enumerate(api.requests):
        assert all(f"page-{n}-ends".encode() in request.body for n in range(max(0, step - 5), step))
    after_boundary = {event.seq + 1 for event in of_type(session, ev.HistoryRewritten)}
    for request, event in zip(api.requests, of_type(session, ev.ModelRequested), strict=True):
        assert event.seq in after_boundary or request.missed_tokens == 0
    assert not any(b"page-0-ends" in block.content.data for block in session.state.view)


def test_recall_appears_with_the_first_clearing_and_finds_and_reads_what_was_cleared(api, make_engine):
    def read_first_stub(request):
        return call("Recall", event=int(re.search(rb"Recall event=(\d+)", request.body)[1]))

    api.add(*fetching(12)[:-1], read_first_stub, call("Recall", query="PAGE-1-ends"), call("Recall", event=2), "Done.")
    make_engine(tools=[fetch], clear_trigger_tokens=10_000).session().run("Go")
    assert (api.requests[0].tool_names, api.requests[-1].tool_names) == (["fetch"], ["fetch", "Recall"])
    assert api.requests[-3].text == fetch(0)
    assert re.match(r"event=\d+ \(tool result.*page-1-ends$", api.requests[-2].text, re.DOTALL)
    assert "nothing that can be recalled" in api.requests[-1].text


def test_a_huge_result_becomes_a_preview_that_recall_pages_through(api, make_engine):
    def read_the_end(request):
        return call("Recall", event=int(re.search(r"event=(\d+)", request.text)[1]), offset=9_999_990)

    api.add(call("fetch", n=1, chars=10_000_000), read_the_end, "Done.")
    session = make_engine(tools=[fetch, "Recall"]).session()
    session.run("Go")
    preview = api.requests[1].text
    assert len(preview) <= 30_000 and preview.startswith("page-1-starts") and preview.endswith("page-1-ends")
    assert api.requests[2].text == fetch(1, 10_000_000)[9_999_990:]
    assert boundaries(session) == []


def test_a_batch_shares_its_budget_and_short_results_stay_whole(api, make_engine):
    api.add([call("fetch", n=n, chars=chars) for n, chars in enumerate([100, 9000, 9000, 9000])], "Done.")
    make_engine(tools=[fetch], batch_chars_max=12_000).session().run("Go")
    texts = result_texts(api.requests[1])
    assert texts[0] == fetch(0, 100) and 11_000 < sum(map(len, texts)) <= 12_000


def test_a_superseded_read_is_snipped_before_anything_is_cleared(api, make_engine):
    read = tool(name="Read", read_only=True)(lambda file_path: file_path * 4000)
    api.add(call("Read", file_path="b"), *(call("Read", file_path="a") for _ in range(6)), "Done.")
    session = make_engine(tools=[read], clear_trigger_tokens=7000).session()
    session.run("Go")
    assert boundaries(session) == ["snip"]
    assert (api.requests[-1].body.count(b"a" * 4000), api.requests[-1].body.count(b"b" * 4000)) == (1, 1)


def test_one_long_tool_loop_is_summarised_mid_turn_and_keeps_what_is_pinned(api, make_engine):
    api.window, api.summary = 20_000, "Something irrelevant."
    todos = [{"content": "Check the plan", "status": "pending", "activeForm": "Checking the plan"}]
    api.add(call("TodoWrite", todos=todos), *talking(200))
    session = make_engine(tools=[fetch, "TodoWrite", "Recall"], context_window=20_000, collapse_at=None).session()
    assert session.run("Show me the plan before you edit.").text == "Done."
    assert 3 <= boundaries(session).count("autocompact") <= 8
    last = api.requests[-1].body
    assert all(words in last for words in (b"Show me the plan before you edit.", b"Check the plan", b"The date is"))
    assert last.count(b"Something irrelevant.") == 1 and b"Thought 199." in last
    summaries = [request for request in api.requests if request.purpose == "summary"]
    assert all(request.usage["cache_read_input_tokens"] > 0.9 * request.tokens for request in summaries)
    assert session.state.cost_usd == pytest.approx(api.cost_usd)


def test_collapse_summarises_in_the_background_and_the_turn_does_not_wait(api, make_engine):
    api.window, api.summary = 20_000, Stall(until=(ready := threading.Event()), then="Staged ahead.")
    overlapped = []

    def script(request):
        step = len(main(api))
        if any(other.purpose == "summary" for other in api.requests) and not ready.is_set():
            overlapped.append(step)
            if len(overlapped) == 3:
                ready.set()
        return talking(55)[step - 1]

    api.script = script
    session = make_engine(tools=[fetch], context_window=20_000).session()
    assert session.run("Go").text == "Done."
    assert boundaries(session) == ["collapse"] and len(overlapped) == 3
    assert b"Staged ahead." in main(api)[-1].body


@pytest.mark.parametrize("status", [500, 502, 503])
def test_a_server_error_on_a_summary_is_an_outage_and_costs_no_history(api, make_engine, status):
    api.window, api.summary = 10_000, HTTPError(status)
    api.add(*talking(30))
    session = make_engine(tools=[fetch], context_window=10_000, retries_max=4).session()
    assert (session.run("Go").reason, boundaries(session)) == ("api_error", [])
    api.summary = "So far, so good."
    assert session.run("Again").text == "Done." and "truncate" not in boundaries(session)


def test_truncation_keeps_the_users_messages_in_order_and_gives_up_only_bulk(api, make_engine):
    api.window, api.summary = 10_000, ""
    api.add("Yes.", "Read.", "Yes.", *talking(30))
    session = make_engine(tools=[fetch], context_window=10_000).session()
    for message in ("Never touch production.", "pasted " * 3200, "Answer in French.", "Go"):
        assert not session.run(message).is_error
    assert set(boundaries(session)) == {"truncate"}
    last = main(api)[-1].body
    assert re.search(rb"Never touch production.*Answer in French.*Go", last) and b"pasted" not in last


@pytest.mark.parametrize(
    "bad", ["", Reply("Cut", stop_reason="max_tokens"), Reply(stop_reason="refusal"), HTTPError(400)]
)
def test_bad_summaries_replace_nothing_three_trip_the_breaker_and_the_oldest_steps_go(api, make_engine, bad):
    api.window, api.summary = 10_000, bad
    api.add(*talking(60))
    session = make_engine(tools=[fetch], context_window=10_000).session()
    assert session.run("Go").text == "Done."
    assert sum(request.purpose == "summary" for request in api.requests) == 3
    assert set(boundaries(session)) == {"truncate"}


@pytest.mark.parametrize("overflow", ["anthropic", "llama.cpp"])
def test_an_overflow_corrects_the_window_and_it_happens_once(serve, make_engine, overflow):
    api = serve(talking(40), window=4096, think=True, overflow=overflow, models_api=False)
    session = make_engine(tools=[fetch], model="local").session()
    assert session.run("Go").text == "Done."
    assert (len(api.refused), session.state.window, boundaries(session)[0]) == (1, 4096, "reactive")


def test_the_models_api_gives_the_window_of_a_model_that_is_not_in_the_table(serve, make_engine):
    api = serve(talking(40), window=6000)
    session = make_engine(tools=[fetch], model="local").session()
    assert (session.run("Go").text, session.state.window, api.refused) == ("Done.", 6000, [])


def test_an_overflow_without_figures_compacts_once_a_step_and_then_ends(api, make_engine):
    api.add(*talking(5)[:-1], *[HTTPError(400, message="prompt is too long")] * 2, "Fine.")
    session = make_engine(tools=[fetch]).session()
    assert session.run("Go").reason == "prompt_too_long"
    assert boundaries(session) == ["reactive"]
    assert session.run("Again").text == "Fine."


def test_a_history_three_times_the_window_is_summarised_in_pieces(api, make_engine):
    api.add(*talking(80), "Still here.")
    make_engine(tools=[fetch]).session("s").run("Go")
    api.window = 10_000
    session = make_engine(tools=[fetch], context_window=10_000).session("s")
    assert session.run("The newest message").text == "Still here."
    summaries = [request for request in api.requests if request.purpose == "summary"]
    assert 3 <= len(summaries) <= 7
    assert all(any(f"Thought {n}.".encode() in r.body for r in api.requests[81:]) for n in range(80))
    assert "The newest message" in api.requests[-1].text


def test_what_cannot_fit_is_named_and_the_session_is_not_stuck(api, make_engine):
    api.window = 5000
    api.add("Fine.")
    session = make_engine(context_window=5000).session()
    result = session.run("word " * 8000)
    assert (result.reason, api.requests) == ("blocking_limit", [])
    assert re.search(r"Estimated tokens: the latest message 13,\d+", result.text)
    assert session.run("Something short").text == "Fine."


def test_a_fixed_overhead_near_the_window_stops_the_turn_and_does_not_compact_for_ever(api, make_engine):
    api.add(*talking(100, words=100))
    session = make_engine(tools=[fetch], system_prompt="rule " * 7000, context_window=10_000).session()
    result = session.run("Go")
    assert result.reason == "blocking_limit" and "the system prompt and tools" in result.text
    assert sum(request.purpose == "summary" for request in api.requests) <= 4


def test_compact_takes_instructions_and_input_sent_meanwhile_is_delivered(api, make_engine):
    api.summary = Stall(until=(go := threading.Event()), then="All about fetching.")
    api.add(*talking(3), "After.")
    session = make_engine(tools=[fetch]).session()
    assert session.run("/compact").text == "There is nothing to compact."
    session.run("Go")
    session.send("/compact keep the page numbers")
    assert "keep the page numbers" in api.wait_for(5).text
    session.send("Sent meanwhile", when="now")
    go.set()
    assert session.resume().text == "After."
    assert boundaries(session) == ["manual"]
    assert "All about fetching." in api.requests[-1].text and api.requests[-1].text.endswith("Sent meanwhile")


def test_a_compaction_cut_short_by_a_restart_is_made_again(api, make_engine):
    api.summary = [Stall(), "Second try."]
    api.add(*talking(3))
    first = make_engine(tools=[fetch])
    first.session("s").run("Go")
    first.session("s").send("/compact")
    api.wait_for(5)
    first.close()
    session = make_engine(tools=[fetch]).session("s")
    assert session.resume().text.startswith("Compacted")
    assert total(session.state.ledger).incomplete == 1


def test_the_summariser_can_be_replaced(api, make_engine):
    api.add(*talking(2), "After.")
    session = make_engine(tools=[fetch], summariser=lambda messages: f"It had {len(messages)} messages.").session()
    for prompt in ("Go", "/compact", "Next"):
        session.run(prompt)
    assert "It had 7 messages." in api.requests[-1].text and len(api.requests) == 4


def test_the_task_budget_carries_what_remains_across_a_boundary(api, make_engine):
    api.add(*fetching(12))
    make_engine(tools=[fetch], clear_trigger_tokens=10_000, task_budget=100_000).session().run("Go")
    budgets = [request.json["output_config"]["task_budget"] for request in api.requests]
    assert "remaining" not in budgets[0] and 85_000 < budgets[-1]["remaining"] < 96_000


def test_an_image_that_the_twenty_first_makes_too_large_leaves_and_the_log_keeps_it(api, make_engine):
    shot = tool(name="shot", read_only=True)(lambda width: [picture(width)])
    api.add(*(call("shot", width=2500 if n == 0 else 100) for n in range(25)), "Done.")
    session = make_engine(tools=[shot]).session()
    assert session.run("Go").text == "Done."
    assert boundaries(session) == ["media"] and api.requests[-1].body.count(b'"type":"image"') == 24
    assert of_type(session, ev.ToolFinished)[0].result.content.value["content"] == [picture(2500)]


def test_bytes_are_budgeted_apart_from_tokens_and_summaries_omit_media(api, make_engine):
    shot = tool(name="shot", read_only=True)(lambda page: [picture(100, padding=30_000)])
    api.request_bytes_max = 500_000
    api.add(*(call("shot", page=page) for page in range(30)), "Done.")
    session = make_engine(tools=[shot], request_bytes_max=400_000).session()
    assert session.run("Go").text == "Done."
    assert 2 <= len(boundaries(session)) <= 5 and all(b'"type":"image"' in r.body for r in api.requests[1:])
    session.run("/compact")
    assert api.requests[-1].purpose == "summary" and b'"type":"image"' not in api.requests[-1].body


def test_the_oldest_media_goes_first(api, make_engine):
    shot = tool(name="shot", read_only=True)(lambda width: [picture(width, padding=30_000)])
    widths = range(100, 115)
    api.add(*(call("shot", width=width) for width in widths), "Done.")
    assert make_engine(tools=[shot], request_bytes_max=400_000).session().run("Go").text == "Done."
    kept = [picture(width, padding=30_000)["source"]["data"].encode() in api.requests[-1].body for width in widths]
    assert kept == sorted(kept) and kept[-1] and not kept[0]


def test_a_413_is_followed_by_a_smaller_request(serve, make_engine):
    api = serve(["Done."], request_bytes_max=200_000)
    assert make_engine().session().run([picture(100, padding=30_000)] * 8).text == "Done."
    assert [request.status for request in api.requests] == [413, 200]


def test_media_that_the_api_names_is_taken_out_and_the_rest_stays(api, make_engine):
    details = {"error_code": "media_processing_failed", "paths": ["messages.0.content.1"]}
    api.add(HTTPError(400, message="Could not process it", details=details), "Done.")
    make_engine(tell_date=False).session().run([picture(10), picture(20), picture(30)])
    assert [block["type"] for block in api.requests[1].messages[0]["content"]] == ["image", "text", "image"]


def test_other_tools_or_another_system_prompt_make_one_boundary_and_a_new_date_makes_none(api, make_engine):
    api.add("One.", "Two.", "Three.")
    make_engine(system_prompt="A").session("s").run("Go")
    tomorrow = make_engine(system_prompt="A", clock=lambda: time.time() + 86_400).session("s")
    tomorrow.run("Go on")
    assert boundaries(tomorrow) == [] and "The date is" in api.requests[1].text
    session = make_engine(system_prompt="B", tools=[fetch]).session("s")
    session.run("And on")
    assert boundaries(session) == ["reconfigured"] and b'"thinking"' not in api.requests[2].body


def test_recall_never_shows_a_discarded_response(api, make_engine):
    api.add(
        Cut("a withdrawn secret"),
        "Kept words.",
        [call("Recall", query="withdrawn"), call("Recall", query="kept")],
        "Done.",
    )
    session = make_engine(tools=["Recall"]).session()
    session.run("Go")
    session.run("Search")
    missed, found = result_texts(api.requests[-1])
    assert missed == "Nothing in the record matches." and "Kept words." in found


def test_recall_does_not_search_past_a_clear(api, make_engine):
    api.add("The old words.", call("Recall", query="old words"), "Done.")
    session = make_engine(tools=["Recall"]).session()
    for prompt in ("Go", "/clear", "Search"):
        session.run(prompt)
    assert api.requests[-1].text == "Nothing in the record matches."


def test_clearing_among_many_small_blocks_does_not_force_a_summary(api, make_engine):
    api.window = 12_000
    api.add(*fetching(170, chars=320))
    session = make_engine(tools=[fetch, "Recall"], context_window=12_000).session()
    assert session.run("Go").text == "Done."
    assert set(boundaries(session)) == {"microcompact"}
