"""Hypothesis strategies for events and whole histories."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import inspect

from turnlog.events.blocks import Block, result_block, text_block
from turnlog.events.content import Content
from turnlog.events.reducer import fold
from turnlog.events.settings import Settings
from turnlog.events.state import State
from turnlog.events.types import EVENT_TYPES, Event
from turnlog.testing.simulator import Agent, History, simulate

try:
    from hypothesis import strategies as st
except ImportError as error:
    raise ImportError("the strategies need Hypothesis: install turnlog with its testing extra") from error

_SEEDS = st.integers(0, 2**32)
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(max_size=20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


def histories(agent: Agent | None = None, *, moves_max: int = 120) -> st.SearchStrategy[History]:
    """Simulated sessions, faults and crashes included. A failing one shrinks towards fewer moves."""
    return st.builds(lambda seed, moves: simulate(seed, agent, moves=moves), _SEEDS, st.integers(1, moves_max))


@st.composite
def states(draw: st.DrawFn, agent: Agent | None = None) -> State:
    """States that can be reached: the fold of a history up to any event."""
    events = draw(histories(agent)).events
    return fold(events[: draw(st.integers(1, len(events)))])


def blocks() -> st.SearchStrategy[Block]:
    words = st.text(max_size=40)
    return st.builds(text_block, words, st.sampled_from(["input", "model"])) | st.builds(result_block, words, words)


def events(*kinds: type[Event]) -> st.SearchStrategy[Event]:
    """Single events of these types, or of any, with arbitrary fields. Most would be illegal in a given state."""
    return st.one_of([_of(inspect.type_info(kind)) for kind in kinds or EVENT_TYPES.values()])


def _of(info: inspect.Type) -> st.SearchStrategy[Any]:
    return _BUILDERS[type(info)](info)


def _struct(info: inspect.StructType) -> st.SearchStrategy[msgspec.Struct]:
    if info.cls is Block:
        return blocks()
    if info.cls is Settings:
        return st.builds(Settings, max_turns=st.none() | st.integers(1, 100), fast=st.booleans())
    return st.builds(info.cls, **{field.name: _of(field.type) for field in info.fields})


_BUILDERS: dict[type, Callable[[Any], st.SearchStrategy[Any]]] = {
    inspect.StructType: _struct,
    inspect.CustomType: lambda _: _JSON.map(Content.of),
    inspect.UnionType: lambda info: st.one_of([_of(member) for member in info.types]),
    inspect.LiteralType: lambda info: st.sampled_from(info.values),
    inspect.VarTupleType: lambda info: st.lists(_of(info.item_type), max_size=2).map(tuple),
    inspect.TupleType: lambda info: st.tuples(*map(_of, info.item_types)),
    inspect.IntType: lambda _: st.integers(0, 2**31),
    inspect.FloatType: lambda _: st.floats(0, 4e9),
    inspect.StrType: lambda _: st.text(max_size=12),
    inspect.BytesType: lambda _: st.binary(min_size=32, max_size=32),
    inspect.BoolType: lambda _: st.booleans(),
    inspect.NoneType: lambda _: st.none(),
}
