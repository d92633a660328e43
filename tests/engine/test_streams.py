"""Our accumulator against the SDK's, on streams that others recorded."""

from random import Random

import anthropic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SAMPLES, frames, needs_samples, of_type

from turnlog import events as ev
from turnlog.actors.model.accumulator import Accumulator, MalformedStream, StreamError
from turnlog.testing import RawStream

RECORDED = sorted(SAMPLES.glob("*/*.sse"))


def pruned(value):
    if isinstance(value, dict):
        return {key: pruned(item) for key, item in value.items() if item is not None}
    return [pruned(item) for item in value] if isinstance(value, list) else value


def gather(data, sizes):
    gathered, at = Accumulator(), 0
    while at < len(data):
        size = next(sizes)
        gathered.feed(data[at : at + size])
        at += size
    gathered.finish()
    return pruned(gathered.message | {"content": [block.content.value for block in gathered.blocks]})


def message(*blocks, stop_reason="end_turn"):
    start = {
        "type": "message_start",
        "message": {"id": "m", "model": "claude-sonnet-5-6", "usage": {"input_tokens": 100, "output_tokens": 1}},
    }
    delta = {
        "type": "message_delta",
        "delta": {"stop_reason": stop_reason},
        "usage": {"output_tokens": 50, "input_tokens": None},
    }
    return frames(start, *(event for block in blocks for event in block), delta, {"type": "message_stop"})


def block(index, start, *deltas, **stop):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index, **stop},
    ]


def text(index, *pieces, **stop):
    return block(index, {"type": "text", "text": ""}, *({"type": "text_delta", "text": p} for p in pieces), **stop)


@needs_samples
@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.name)
def test_a_recorded_stream_cut_anywhere_gives_the_sdks_message(serve, path):
    data = path.read_bytes()
    serve([RawStream(data)])
    request = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": [{"role": "user", "content": "Hi"}]}
    with anthropic.Anthropic().beta.messages.stream(**request) as stream:
        expected = pruned(stream.get_final_message().to_dict(mode="json", warnings=False))
    random = Random(path.name)
    for newline in (b"\n", b"\r\n"):
        for longest in (1, 3, 17, 200, 100_000):
            assert gather(data.replace(b"\n", newline), iter(lambda: random.randint(1, longest), 0)) == expected  # noqa: B023


@needs_samples
@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.name)
def test_a_recorded_stream_is_logged_whole_through_the_engine(serve, make_engine, path):
    data = path.read_bytes()
    serve([RawStream(data, chunk_sizes=[997, 13])])
    session = make_engine(max_turns=1, max_tokens=100).session()
    session.run("Hi")
    received = [e for e in session.events() if isinstance(e, ev.BlocksReceived | ev.ModelResponded)]
    assert pruned([b.content.value for e in received for b in e.blocks]) == gather(data, iter([len(data)]))["content"]


@needs_samples
def test_iterations_are_the_bill_where_a_response_lists_them(serve, make_engine):
    serve([RawStream((SAMPLES / "anthropic-streams" / "compaction.sse").read_bytes())])
    result = make_engine().session().run("Hi")
    assert result.cost_usd == pytest.approx(((100 + 181) * 3 + (83 + 8) * 15 + 55_096 * 0.3) / 1e6)


def test_unknown_things_are_kept_a_split_surrogate_pair_is_joined_and_usage_is_cumulative():
    novel = {"type": "novel", "field": [1]}
    data = b": a comment\n\nevent: novel\ndata: ?\n\n" + message(
        text(0, "a \ud83d", "\ude00 b \ud83d"), block(1, novel)
    )
    gathered = gather(data, iter(lambda: 7, 0))
    assert gathered["content"] == [{"type": "text", "text": "a 😀 b \ufffd"}, novel]
    assert gathered["usage"] == {"input_tokens": 100, "output_tokens": 50}


def test_a_server_side_fallback_voids_the_calls_before_it(serve, make_engine):
    void = {"type": "tool_use", "id": "toolu_1", "name": "act", "input": {}}
    fallback = {"type": "fallback", "from": {"model": "claude-sonnet-5-6"}, "to": {"model": "claude-opus-5-6"}}
    serve(
        [RawStream(message(block(0, void), text(1, "Withdr", incomplete=True), block(1, fallback), text(2, "Here.")))]
    )
    session = make_engine().session()
    result = session.run("Hi")
    assert (result.text, result.by_model[0].model, of_type(session, ev.ToolFinished)) == (
        "Here.",
        "claude-opus-5-6",
        [],
    )
    assert [block.kind for block in session.state.view if block.origin == "model"] == ["fallback", "text"]


JUNK = st.sampled_from([b"", b"null", b"7", b"[]", b"{}", b'""', b"\xff", b"\n\n", b'"index":9', b"[" * 2000])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 900), st.integers(0, 12), JUNK), max_size=3))
def test_a_mangled_stream_is_read_or_named_malformed(edits):
    use = block(1, {"type": "tool_use", "id": "t", "name": "n"}, {"type": "input_json_delta", "partial_json": "{}"})
    data = message(text(0, "Hello"), use)
    for at, length, junk in edits:
        data = data[:at] + junk + data[at + length :]
    gathered = Accumulator()
    try:
        gathered.feed(data)
    except (MalformedStream, StreamError):
        assert edits
    gathered.finish()
    assert all(block.content.value["type"] == block.kind for block in gathered.blocks)
