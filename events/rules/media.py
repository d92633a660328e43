"""Images and documents are budgeted apart from tokens: by count, by size in pixels, and by bytes."""

from collections.abc import Callable

from turnlog.events import prompts, render
from turnlog.events import types as ev
from turnlog.events.blocks import Block, is_media, parts_of, result_block, text_block
from turnlog.events.rules import history
from turnlog.events.state import State
from turnlog.events.view import Splice

EDGE_PX_MAX = 8000
MANY_IMAGES = 20  # with more than this in a request, the API's limit on each tightens
EDGE_PX_MAX_AMONG_MANY = 2000


def before_request(state: State) -> ev.HistoryRewritten | None:
    view, settings = state.view, state.settings
    if not view.media:
        return None
    edge_max = EDGE_PX_MAX_AMONG_MANY if view.media > MANY_IMAGES else EDGE_PX_MAX
    if view.edge_px > edge_max:
        return _evict(state, lambda _, block: block.edge_px > edge_max, prompts.MEDIA_UNFIT)
    if view.media > settings.media_max or view.media_bytes > settings.request_bytes_max:
        return _evict_oldest(state, settings.media_max // 2, settings.request_bytes_max // 2)
    return None


def after_refusal(state: State, failed: ev.ModelFailed) -> ev.HistoryRewritten | None:
    view = state.view
    if not view.media:
        return None
    places = render.positions(view)
    named = {places[place] for place in failed.offenders if place in places}
    if any(block.media for index, block in enumerate(view) if index in named):
        return _evict(state, lambda index, _: index in named, prompts.MEDIA_UNFIT)
    return _evict_oldest(state, view.media // 2, view.media_bytes // 2)


def splices(state: State, chosen: Callable[[int, Block], bool], why: str) -> list[Splice]:
    return [
        Splice(index, index + 1, (without_media(block, why),))
        for index, block in enumerate(state.view)
        if block.media and chosen(index, block)
    ]


def without_media(block: Block, why: str) -> Block:
    note = prompts.media_removed(why, block.content.seq)
    if block.kind != "tool_result":
        return text_block(note, block.origin, block.id)
    parts = [part for part in parts_of(block.content.value) if not is_media(part)]
    return result_block(block.id, [*parts, {"type": "text", "text": note}])


def _evict(state: State, chosen: Callable[[int, Block], bool], why: str) -> ev.HistoryRewritten:
    return history.rewrite(state, "media", splices(state, chosen, why))


def _evict_oldest(state: State, media_kept: int, bytes_kept: int) -> ev.HistoryRewritten:
    """Down to well below the limit, so that the next image does not cost another boundary."""
    media, size, stop = state.view.media, state.view.media_bytes, 0
    for index, block in enumerate(state.view):
        if block.media and (media > media_kept or size > bytes_kept or not stop):
            newest_fits = stop and media == block.media and size <= 2 * bytes_kept and media <= 2 * media_kept
            if newest_fits:
                break
            media, size, stop = media - block.media, size - block.content.size, index + 1
    return _evict(state, lambda index, _: index < stop, prompts.MEDIA_OLD)
