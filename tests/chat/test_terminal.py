"""The real command on a real terminal."""

import codecs
import os
import pty
import signal
import subprocess
import termios
import threading
from contextlib import suppress

import pytest
from support import TURNLOG

from turnlog.testing import Stall


@pytest.mark.processes
def test_sigterm_restores_the_terminal_and_leaves_the_turn_for_the_next_chat(serve, chat, terminal, store, tmp_path):
    serve([Stall(after="Half way", mid_block=True), "All done."])
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, terminal.size)
    before = termios.tcgetattr(theirs)

    def watch():
        decoder = codecs.getincrementaldecoder("utf-8")()
        with suppress(OSError):
            while data := os.read(ours, 65536):
                terminal.write(decoder.decode(data))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    command = [*TURNLOG, "--store", str(store), "--session-id", "s"]
    environment = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        try:
            terminal.shows("›")
            os.write(ours, b"hello\r")
            terminal.shows("› hello\n\nHalf way")
            process.send_signal(signal.SIGTERM)
            assert process.wait(20) == 143
        finally:
            process.kill()
    assert termios.tcgetattr(theirs) == before
    os.close(theirs)
    watcher.join(20)
    os.close(ours)
    terminal.shows("The turn is still open. To finish it:\n  turnlog --resume s")

    assert "› hello" in chat("-r", "s").shows("All done.")
