"""What a signature states is what the model is shown, and what its input must fit."""

import dataclasses
import datetime
import decimal
import functools
import runpy
import subprocess
import sys
import threading
from typing import Annotated, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar, Unpack

import annotated_types
import jsonschema
import msgspec
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PositiveInt
from support import result_texts
from typing_extensions import TypeAliasType

from turnlog import ConfigError, Hook, ToolContext, ToolError, tool
from turnlog.actors.executor.json_text import as_meant
from turnlog.testing import Reply, call

T = TypeVar("T")
Capped = Annotated[int, Field(le=100)]
MetaCapped = Annotated[int, msgspec.Meta(le=100)]


def even(number):
    if number % 2:
        raise ValueError("it is odd")
    return number


class Card(BaseModel):
    kind: Literal["card"]
    cents: Capped


class Cash(BaseModel):
    kind: Literal["cash"]


class Page(BaseModel, Generic[T]):
    items: list[T]


@dataclasses.dataclass
class Noted:
    cents: Capped


@dataclasses.dataclass
class Defaulted:
    cents: int = Field(default=1, le=100)


@dataclasses.dataclass
class WithMetadata:
    cents: int = dataclasses.field(metadata={"le": 100})


@pydantic.dataclasses.dataclass
class Validated:
    cents: int

    @pydantic.field_validator("cents")
    @classmethod
    def is_even(cls, cents):
        return even(cents)


class Keyed(TypedDict):
    cents: Capped
    memo: NotRequired[str]


class Pair(NamedTuple):
    cents: Capped


class Tree(msgspec.Struct):
    cents: MetaCapped
    branches: list["Tree"] = []


class Misplaced(msgspec.Struct):
    cents: Capped


class MisplacedMeta(BaseModel):
    cents: MetaCapped


def taking(kind):
    def pay(value): ...

    pay.__annotations__ = {"value": kind}
    return tool(pay)


def fits(schema, input):
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema).is_valid(input)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (Capped, 100, 101),
        (Capped, 1, True),
        (PositiveInt, 1, 0),
        (Annotated[float, Field(gt=0)], 1, "inf"),
        (pydantic.conint(multiple_of=5), 10, 11),
        (pydantic.constr(pattern="^a"), "ab", "ba"),
        (pydantic.conlist(int, max_length=1), [1], [1, 2]),
        (Annotated[int, annotated_types.Interval(ge=1, le=3)], 3, 4),
        (Annotated[decimal.Decimal, Field(le=5)], 5, 6),
        (Capped | None, None, 101),
        (Annotated[int | None, msgspec.Meta(le=100)], None, 101),
        (dict[str, list[Capped]], {"a": [1]}, {"a": [101]}),
        (tuple[Capped, ...], [1, 2], [1, 101]),
        (tuple[Capped, MetaCapped], [1, 1], [1, 101]),
        (NewType("Cents", Capped), 1, 101),
        (TypeAliasType("Cents", Capped), 1, 101),
        *((kind, {"cents": 1}, {"cents": 101}) for kind in (Noted, Defaulted, WithMetadata, Keyed)),
        (Pair, [1], [101]),
        (Card | Cash, {"kind": "cash"}, {"kind": "card", "cents": 101}),
        (list[Annotated[Card | Cash, Field(discriminator="kind")]], [{"kind": "cash"}], [{"kind": "gold"}]),
        (Page[Capped], {"items": [1]}, {"items": [101]}),
        (tuple[Capped, Tree], [1, {"cents": 1}], [1, {"cents": 1, "branches": [{"cents": 101}]}]),
    ],
)
def test_a_constraint_is_shown_and_enforced_wherever_it_stands(kind, good, bad):
    pay = taking(kind)
    assert (fits(pay.schema, {"value": good}), fits(pay.schema, {"value": bad})) == (True, False)
    assert list(pay.validate({"value": good})) == ["value"]
    for refused in ({"value": bad}, {"value": good, "other": 1}, {}):
        assert not fits(pay.schema, refused)
        with pytest.raises(ToolError, match="does not fit"):
            pay.validate(refused)


@pytest.mark.parametrize(
    ("kind", "good", "built", "bad"),
    [
        (Annotated[int, AfterValidator(even)], 2, 2, 3),
        (Annotated[int, BeforeValidator(lambda text: text.strip("$"))], "$2", 2, "$x"),
        (Validated, {"cents": 2}, Validated(2), {"cents": 3}),
        (pydantic.HttpUrl, "https://a.example/", pydantic.HttpUrl("https://a.example/"), "ftp://a"),
        (pydantic.PastDate, "2001-02-03", datetime.date(2001, 2, 3), "2999-01-01"),
        (
            tuple[Capped, Annotated[datetime.datetime, msgspec.Meta(tz=False)]],
            [1, "2001-02-03T00:00:00"],
            (1, datetime.datetime(2001, 2, 3)),
            [1, "2001-02-03T00:00:00Z"],
        ),
    ],
)
def test_validators_run(kind, good, built, bad):
    assert taking(kind).validate({"value": good}) == {"value": built}
    with pytest.raises(ToolError, match=r"at `\$\.value"):
        taking(kind).validate({"value": bad})


@pytest.mark.parametrize("kind", [Misplaced, MisplacedMeta, list[MisplacedMeta] | Capped])
def test_a_constraint_that_its_class_would_ignore_is_refused(kind):
    with pytest.raises(ConfigError, match="ignore"):
        taking(kind)


def test_models_of_the_same_name_keep_their_own_schemas():
    def order(field):
        item = pydantic.create_model("Item", __module__=field, **{field: (int, ...)})
        return pydantic.create_model("Order", __module__=field, item=(item, ...))

    schema = taking(tuple[order("bought"), order("sold")]).schema
    assert fits(schema, {"value": [{"item": {"bought": 1}}, {"item": {"sold": 1}}]})
    assert not fits(schema, {"value": [{"item": {"sold": 1}}, {"item": {"sold": 1}}]})


def test_fields_as_defaults_and_every_kind_of_parameter(api, make_engine):
    @tool
    def note(first: int, /, context: ToolContext, *words: str, schema: int = Field(3, le=5, description="Small."),
             sender: str = Field(alias="from"), tags: list[str] = Field(default_factory=list), **more: Capped):  # noqa: B008 # fmt: skip
        return [first, context.session_id, words, schema, sender, tags, more]

    @tool
    def keyed(**keys: Unpack[Keyed]):
        return keys

    given = {"first": 1, "words": ["a"], "from": "me"}
    api.add([call("note", **given, x=2), call("keyed", cents=1), call("note", **given, x=101)], "Done.")
    make_engine(tools=[note, keyed]).session("s").run("Go")
    noted, keys, refused = result_texts(api.requests[1])
    assert (noted, keys, "$.x" in refused) == ('[1,"s",["a"],3,"me",[],{"x":2}]', '{"cents":1}', True)
    assert note.schema["required"] == ["first", "from"]
    assert note.schema["properties"]["schema"] == {
        "default": 3,
        "description": "Small.",
        "maximum": 5,
        "type": "integer",
    }


def test_wrapped_and_bound_callables_keep_their_types_and_words():
    def pay(account: str, cents: "Capped"):
        """Pay."""

    class Bank:
        def __call__(self, cents: "Capped"):
            """Pay."""

        @tool
        @classmethod
        def shared(cls, cents: "Capped"):
            """Pay."""
            return cls

    partial = functools.partial(pay, "mine")
    callables = [
        partial,
        functools.partial(functools.cache(pay), account="mine"),
        functools.partial(pydantic.validate_call(pay), "mine"),
        functools.wraps(partial)(lambda *args, **kwargs: None),
        Bank(),
        Bank().__call__,
    ]
    for made in (*(tool(name="pay")(each) for each in callables), Bank.shared):
        assert (made.description, made.schema["properties"]) == ("Pay.", {"cents": {"maximum": 100, "type": "integer"}})
    assert (tool(partial).spec.name, Bank.shared(1)) == ("pay", Bank)


def test_annotations_may_be_local_or_only_for_type_checkers(tmp_path):
    (path := tmp_path / "late.py").write_text("""
from __future__ import annotations
import enum, typing
from turnlog import tool
if typing.TYPE_CHECKING:
    from datetime import date as Day
    from not_installed import Receipt
    from turnlog import ToolContext

def make():
    class Size(enum.Enum):
        BIG = "big"
    @tool
    def book(day: Day, size: Size, context: ToolContext) -> Receipt: ...
    return book

def unknowable(receipt: Receipt): ...
made = make()
""")
    module = runpy.run_path(str(path))
    args = module["made"].validate({"day": "2001-02-03", "size": "big"})
    assert (args["day"], args["size"].name) == (datetime.date(2001, 2, 3), "BIG")
    with pytest.raises(ConfigError, match=r"receipt in 'unknowable' .* 'Receipt'"):
        tool(module["unknowable"])


@pytest.mark.parametrize(
    ("notes", "rest"),
    [
        ("Args:\n    value (int): How\n        much.", "Returns:\n    The balance.\n\nWarning:\n    It is final."),
        ("Args:\n    value: How much.", "Ask first."),
        ("Parameters\n----------\nvalue : int\n    How much.", "Raises\n------\nKeyError\n    No account."),
        (":param value: How\n    much.\n:type value: int", ":returns: The balance."),
        ("Args:\n    value: How much.", ""),
    ],
)
@pytest.mark.parametrize("kind", [int, Capped])
def test_only_the_notes_on_parameters_leave_the_description(kind, notes, rest):
    def pay(value: kind): ...

    pay.__doc__ = f"Pay.\n\n{notes}\n\n{rest}"
    assert tool(pay).description == f"Pay.\n\n{rest}".strip()
    assert tool(pay).schema["properties"]["value"]["description"].split() == ["How", "much."]


def test_a_plain_signature_keeps_its_bytes_and_does_not_load_pydantic():
    program = """
import sys, msgspec, turnlog
def pay(cents: int, memo: str | None = None): ...
print(msgspec.json.encode(turnlog.tool(pay).schema).decode(), "pydantic" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [
        '{"type":"object","properties":{"cents":{"type":"integer"},"memo":{"anyOf":[{"type":"string"},{"type":"null"}],'
        '"default":null}},"required":["cents"],"additionalProperties":false}',
        "False",
    ]


def test_an_output_type_is_enforced_in_the_same_way(api, make_engine):
    api.add('{"cents": 101}', '{"cents": 100}')
    assert make_engine(output_schema=Noted).session().run("How much?").output == Noted(100)
    assert b"maximum" in api.requests[0].body and "less than or equal to 100" in api.requests[1].text


@pytest.mark.parametrize(
    ("kind", "sent", "meant"),
    [
        (list[int], '[1, "2"]', [1, 2]),
        (dict[str, bool], {"a": "false"}, {"a": False}),
        (tuple[str, int], ["1", "1"], ["1", 1]),
        (Card | Cash, '{"kind": "card", "cents": "7"}', {"kind": "card", "cents": 7}),
        (Literal[1, 2] | None, "null", None),
        (Literal[1, 2], "2", 2),
        (str | None, "null", "null"),
        (str | list[str], '["a"]', '["a"]'),
        (object, ["1"], ["1"]),
        (int, "1.5", "1.5"),
        (int, "true", "true"),
        (list[int], "[1,", "[1,"),
    ],
)
def test_json_text_is_decoded_only_where_the_schema_leaves_no_doubt(kind, sent, meant):
    assert as_meant({"value": sent}, taking(kind).schema) == {"value": meant}


def test_guards_and_approvers_see_json_text_as_the_tool_will(api, make_engine, tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    seen = []

    @tool(needs_approval=True)
    def pay(cents: list[int]): ...

    api.add([call("Read", file_path="a.txt", offset="2"), call("pay", cents="[5]")])
    guard = Hook(lambda event: seen.append(event["tool_input"]))
    [pending] = make_engine(tools=["Read", pay], hooks={"PreToolUse": [guard]}).session().run("Go").pending
    assert seen == [{"file_path": str(tmp_path / "a.txt"), "offset": 2}, {"cents": [5]}]
    assert pending.input == {"cents": [5]}


def test_a_subagents_report_is_its_last_words_even_if_a_call_followed(api, make_engine):
    api.add(call("Agent", prompt="Count."), ["There are 7.", call("TodoWrite", todos=[])], Reply(), "Done.", "Done.")
    make_engine(tools=["Agent", "TodoWrite"]).session().run("Go")
    assert api.requests[-1].text.startswith("There are 7.")


def test_a_validator_that_blocks_holds_up_only_its_own_session(api, make_engine):
    entered, release = threading.Event(), threading.Event()
    slow = taking(Annotated[int, AfterValidator(lambda number: entered.set() or release.wait(20))])
    assert (slow.validates_in_user_code, taking(list[datetime.date] | None).validates_in_user_code) == (True, False)
    api.add(call("pay", value=1), "The other.")
    engine = make_engine(tools=[slow])
    (held := engine.session()).send("Go")
    assert entered.wait(20)
    assert engine.session().run("Hello").text == "The other."
    assert held.interrupt() and held.state.status == "idle"
    release.set()
