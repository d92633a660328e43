"""The small project that the agent repairs, and what the scripted model says about it."""

import shlex
import sys
from pathlib import Path

from turnlog.testing import Reply, call

PYTHON = f"{shlex.quote(sys.executable)} -B"
PROMPT = "The tests fail. Fix the bug, then announce the release."
OUTBOX = "outbox.txt"

_BUG = "return subtotal - percent_off"
_FIX = "return subtotal * (100 - percent_off) / 100"
_FILES = {
    "invoice.py": f"""\
def total(prices, percent_off=0):
    subtotal = sum(prices)
    {_BUG}
""",
    "test_invoice.py": """\
import unittest

from invoice import total


class Totals(unittest.TestCase):
    def test_without_a_discount(self):
        self.assertEqual(total([50, 150]), 200)

    def test_with_ten_percent_off(self):
        self.assertEqual(total([50, 150], percent_off=10), 180)
""",
    "announce.py": f"""\
import time

with open("{OUTBOX}", "a") as outbox:  # stands for an email, which cannot be unsent
    outbox.write("To all customers: version 1.0.1 is out.\\n")
time.sleep(30)  # and for a mail server that is slow to confirm it
""",
}


def create(folder: Path) -> None:
    folder.mkdir()
    for name, text in _FILES.items():
        (folder / name).write_text(text)


def announcements(folder: Path) -> int:
    outbox = folder / OUTBOX
    return outbox.read_text().count("\n") if outbox.exists() else 0


def script(folder: Path) -> list[Reply]:
    source, tests = str(folder / "invoice.py"), f"{PYTHON} -m unittest"
    return [
        Reply("I'll see what fails.", call("Bash", command=tests), call("Read", file_path=source)),
        Reply(
            "The discount is taken off as an amount, but it is a percentage.",
            call("Edit", file_path=source, old_string=_BUG, new_string=_FIX),
            call("Bash", command=tests),
        ),
        Reply("Now the announcement.", call("Bash", command=f"{PYTHON} announce.py")),
        Reply("It may have gone out already, so I'll look first.", call("Read", file_path=str(folder / OUTBOX))),
        Reply("The bug is fixed. The announcement went out before the crash, so I did not send it again."),
    ]
