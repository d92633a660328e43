"""Each parser of ours, given a damaged copy of good input, returns a value or refuses with an error of its own."""

import json
import random
from argparse import ArgumentTypeError
from contextlib import suppress

import pytest

from turnlog import TurnlogError
from turnlog.actors.executor.json_text import as_meant
from turnlog.actors.model.accumulator import Accumulator, MalformedStream, StreamError
from turnlog.audit.anchors import parse_anchors
from turnlog.audit.checkpoints.notes import Checkpoint, SigningKey, format_consistency, parse_consistency
from turnlog.cli.printing import age, moment
from turnlog.events.labels import parse_label
from turnlog.events.permissions import check_rule, split_rules
from turnlog.project.context.frontmatter import Document
from turnlog.project.jsonfile import parse_json
from turnlog.protocol.inbound import parse_line
from turnlog.tools.docstrings import read_docstring
from turnlog.tools.mcp.config import parse_entry
from turnlog.tools.shell import command_reach
from turnlog.tools.shell.sed import only_prints

TRIES = 300
ODD = [*"\0\t\n\r \"'`\\$#&*()[]{}<>|;:,=+-.09eEé²٣\u2028\ufeff😀", "null", "true", "[]", "{}", "9" * 5000, "[" * 1500]
KEY = SigningKey("example.com/agents", bytes(32))
CHECKPOINT = Checkpoint.signed(KEY, 3, bytes(32))
STREAM = "".join(
    f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"
    for kind, fields in [
        ("message_start", {"message": {"id": "m", "content": [], "usage": {"input_tokens": 1}}}),
        ("content_block_start", {"index": 0, "content_block": {"type": "tool_use", "id": "a", "name": "b"}}),
        ("content_block_delta", {"index": 0, "delta": {"type": "input_json_delta", "partial_json": '{"n": 1}'}}),
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 1}}),
    ]
)
SCHEMA = {"properties": {"n": {"anyOf": [{"type": "array", "items": {"$ref": "#"}}, {"type": "integer"}]}}}


def accumulate(text):
    with suppress(MalformedStream, StreamError):
        accumulator = Accumulator(1, lambda tool: False)
        accumulator.feed(text.encode(), [])
        accumulator.finish()
        return accumulator.blocks


PARSERS = {
    "a stream": (accumulate, STREAM),
    "a command": (
        lambda text: command_reach(text, "/project", "/home"),
        "for f in *.py; do X=${f%.y} sudo -u a sed -n '1p' \"$f\" | sort -o $(d) 2>&1; done <<E\n$x\nE\ngit -C a push",
    ),
    "a sed script": (only_prints, r"1,/a\/b/{s/x/y/gp};$p"),
    "rules": (
        lambda text: [check_rule(rule, "deny") for rule in split_rules(text)],
        r"Bash(git log *), Edit(~/a/**/[bc]\)) X",
    ),
    "front matter": (
        lambda text: Document("a.md", text).words("tools"),
        "---\nname: a\ntools: [Read, 'Bash(git *)']\nwhen: 2027-01-02\nhooks:\n  - &x b: 1\n---\nHi",
    ),
    "a settings file": (lambda text: parse_json("settings.json", text), '{"env": {"A": "1"}, "n": 1.5e3}'),
    "an MCP entry": (
        lambda text: parse_entry("a", parse_json(".mcp.json", text)),
        '{"type": "http", "url": "https://u:p@example.com:80/a?key=b", "headers": {"A": "${B:-c}"}, "args": ["-x"]}',
    ),
    "a client's line": (lambda text: parse_line(text.encode()), '{"type": "user", "n": [1e3, "\\ud83d\\ude00"]}'),
    "JSON sent as text": (lambda text: as_meant({"n": text}, SCHEMA), '[{"n": "12"}, {"n": "[]"}]'),
    "a docstring": (read_docstring, "Pays.\n\nArgs:\n    cents (int): How much.\n        More.\n\n:param to: Whom.\n"),
    "a checkpoint": (lambda text: Checkpoint.verified(text, KEY.public), CHECKPOINT.note),
    "a proof": (parse_consistency, format_consistency(2, [bytes(32)], CHECKPOINT)),
    "heads": (lambda text: parse_anchors(text.splitlines()), f"# heads\nab 12 {'f' * 64}\n"),
    "a label": (parse_label, "tenant=acme"),
    "an age": (age, "1.5mo"),
    "a moment": (moment, "2027-01-02T03:04:05+01:00"),
}


def damaged(text, chance):
    for _ in range(chance.randint(1, 3)):
        start, other = chance.randint(0, len(text)), chance.randint(0, len(text))
        filling = chance.choice(["", chance.choice(ODD), chance.choice(ODD), text[other : other + 12]])
        text = text[:start] + filling + text[start + chance.choice([0, 1, 1, 3, 12]) :]
    return text


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_input_is_read_or_refused(name):
    (parse, good), chance = PARSERS[name], random.Random(name)
    assert parse(good) is not None
    faults = {}
    for text in (damaged(good, chance) for _ in range(TRIES)):
        try:
            parse(text)
        except (TurnlogError, ArgumentTypeError):
            pass
        except Exception as error:
            faults.setdefault(f"{error!r:.50}", f"{text!r:.300}")
    assert faults == {}


def test_a_docstring_that_the_library_cannot_read_is_all_description():
    text = "Pays.\n\n::\n\n    pay(1)"
    assert read_docstring(text) == (text, {})
