"""What the model may recall: all that it was shown, or would have been but for the result budget.

The log holds more, which must stay hidden: blocked prompts, discarded responses, and output that a hook rewrote.
"""

from collections.abc import Iterable, Iterator

from turnlog.events import types as ev
from turnlog.events.blocks import THINKING, Block


def since_clear(events: Iterable[ev.Event]) -> list[Block]:
    """What a search may find: `/clear` starts afresh."""
    blocks: list[Block] = []

    def watched() -> Iterator[ev.Event]:
        for event in events:
            if isinstance(event, ev.HistoryRewritten) and event.reason == "clear":
                blocks.clear()
            yield event

    for block in recallable(watched()):
        blocks.append(block)
    return blocks


def recallable(events: Iterable[ev.Event]) -> Iterator[Block]:
    inputs: dict[int, tuple[Block, ...]] = {}
    said: list[Block] = []
    results: dict[int, Block] = {}
    previews: list[Block] = []
    aside: set[int] = set()
    for event in events:
        match event:
            case ev.InputReceived():
                inputs[event.seq] = event.blocks
            case ev.InputPrepared() if event.blocks:
                inputs[event.input] = event.blocks
            case ev.InputDelivered():
                yield from inputs.pop(event.input, ())
            case ev.CompactionRequested() | ev.SideRequested():
                aside.add(event.request)
            case ev.BlocksReceived() | ev.ModelResponded() if event.request not in aside:
                said += [block for block in event.blocks if block.kind not in THINKING]
            case ev.ResponseDiscarded() if event.request not in aside:
                said, results = [], {}
            case ev.ToolFinished():
                results[event.call] = event.result
            case ev.ResultsReplaced(reason="hook"):
                results.update(event.results)
            case ev.ResultsReplaced():
                previews += [block for _, block in event.results]
            case ev.ModelRequested() | ev.TurnEnded():
                yield from (*said, *results.values(), *previews)
                said, results, previews = [], {}, []
            case ev.MessagesSeeded():
                yield from event.blocks
            case ev.TaskFinished():
                yield event.notice
            case ev.SummaryStaged():
                yield event.block
            case ev.HistoryRewritten(reason="media" | "repair"):
                fresh = (block for splice in event.splices for block in splice.blocks)
                yield from (block for block in fresh if block.content.seq == event.seq)
