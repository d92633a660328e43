import argparse
import threading
from concurrent.futures import ThreadPoolExecutor

import pyte
import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.data_structures import Size
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output.vt100 import Vt100_Output
from support import eventually

from turnlog.chat import asking, connection, process
from turnlog.cli.agent import agent_arguments
from turnlog.store import open_log


class Terminal:
    """An emulator, tall enough that nothing scrolls away."""

    encoding = "utf-8"

    def __init__(self, columns=100, rows=150):
        self.screen, self.size, self.written = pyte.Screen(columns, rows), Size(rows, columns), ""
        self._stream, self._lock = pyte.Stream(self.screen), threading.Lock()
        self._text = None

    def write(self, text):
        with self._lock:
            self.written += text
            self._stream.feed(text.replace("\n", "\r\n"))
            self._text = None

    def flush(self):
        pass

    @property
    def text(self):
        with self._lock:
            if self._text is None:
                rows = [self.screen.buffer.get(y, {}) for y in range(self.size.rows)]
                cells = ([row[x].data for x in range(max(row, default=-1) + 1)] for row in rows)
                self._text = "\n".join("".join(row).rstrip() for row in cells).rstrip()
            return self._text

    def shows(self, words):
        """Waits for them, and returns the whole screen."""
        try:
            return eventually(lambda: words in (text := self.text) and text, 30)
        except AssertionError:
            raise AssertionError(f"{words!r} never came:\n{self.text}") from None


class Person(Terminal):
    """Sits at a chat that runs in a thread of this process."""

    def __init__(self, pool, keyboard, args, **size):
        super().__init__(**size)
        self.type = keyboard.send_text

        def converse():
            with create_app_session(keyboard, Vt100_Output(self, lambda: self.size, term="xterm")):
                return process.converse(args)

        self.status = pool.submit(converse)

    def say(self, line):
        self.type(f"{line}\r")

    def leave(self):
        self.type("\x05\x15\x04")
        return self.status.result(20)


@pytest.fixture
def chat(store, tmp_path, monkeypatch):
    """Opens `turnlog` with these flags, on the session "s" unless they name another."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(asking, "QUIET_S", 0.02)
    monkeypatch.setattr(connection, "POLL_S", 0.01)
    monkeypatch.setattr(connection, "FRAME_S", 0.005)
    monkeypatch.setattr(connection, "TAKE_OVER_EVERY_S", 0.05)
    parser = argparse.ArgumentParser()
    parser.add_argument("--store", default=str(store))
    agent_arguments(parser)
    keyboards = []

    def start(*flags, prompt="", **size):
        named = [] if {"-r", "-c", "--session-id"} & set(flags) else ["--session-id", "s"]
        args = parser.parse_args([*named, "--set", "retry_base_s=0.001", *flags])
        args.prompt = prompt
        keyboards.append(opening := create_pipe_input())
        keyboards.append(keyboard := opening.__enter__())
        return Person(pool, keyboard, args, **size)

    with ThreadPoolExecutor() as pool:
        yield start
        for keyboard in keyboards[1::2]:
            keyboard.close()  # as a terminal that hangs up
    for opening in keyboards[::2]:
        opening.__exit__(None, None, None)


@pytest.fixture
def logged(store):
    """The events of one type in the session "s"."""

    def events(kind):
        with open_log(store) as log:
            return [event for event in log.events("s") if type(event) is kind]

    return events


@pytest.fixture
def terminal():
    return Terminal()
