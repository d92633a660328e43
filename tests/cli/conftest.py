import io
import json
import logging
import sys
from dataclasses import dataclass

import pytest

from turnlog.cli import main


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def kinds(self):
        return [line["subtype"] if line["type"] == "system" else line["type"] for line in self.lines]


@pytest.fixture
def cli(store, tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in `tmp_path` and on the test's store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNLOG_STORE", str(store))

    def run(*words, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        monkeypatch.setattr(logging.getLogger("turnlog"), "handlers", [])
        try:
            status = main([str(word) for word in words])
        except SystemExit as exit:
            status = exit.code
        return Ran(status, *capsys.readouterr())

    return run
