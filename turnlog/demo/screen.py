"""How the tour looks."""

import os
import sys
import textwrap
from collections.abc import Mapping
from typing import Any

from turnlog.cli.terminal import safe

WIDTH = 96
_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "cyan": "36"}


def styled(text: str, style: str) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def say(text: str = "") -> None:
    print(text, flush=True)


def heading(text: str) -> None:
    say(f"\n{styled(text, 'bold')}\n")


def paragraph(text: str, style: str = "", label: str = "") -> None:
    for number, line in enumerate(textwrap.wrap(safe(text), WIDTH - 10)):
        say(f"  {styled(f'{label if number == 0 else str():<7}', 'dim')} {styled(line, style) if style else line}")


def check(passed: bool, text: str) -> bool:
    say(f"  {styled('ok     ', 'green') if passed else styled('FAILED ', 'red')} {safe(text)}")
    return passed


class Transcript:
    """Prints stream-json as a conversation, with each call beside its result."""

    def __init__(self, shorthand: Mapping[str, str]) -> None:
        self._shorthand = shorthand
        self._waiting: list[dict[str, Any]] = []

    def show(self, line: Mapping[str, Any]) -> None:
        for block in line["message"]["content"] if line["type"] in ("assistant", "user") else ():
            if block["type"] == "text":
                paragraph(block["text"], label="model")
            elif block["type"] == "tool_use":
                self._waiting.append(block)
                if len(self._waiting) == 1:
                    self._show_call()
            elif block["type"] == "tool_result":
                self._show_result(self._waiting.pop(0), block)
                self._show_call()
        if line["type"] == "result" and line["is_error"]:
            paragraph(line["result"], "red", "error")

    def short(self, text: str) -> str:
        for long, short in self._shorthand.items():
            text = text.replace(long, short)
        return text

    def _show_call(self) -> None:
        for call in self._waiting[:1]:
            paragraph(self.short(call["input"].get("command") or call["input"]["file_path"]), "cyan", call["name"])

    def _show_result(self, call: Mapping[str, Any], result: Mapping[str, Any]) -> None:
        given, failed = call["input"], result.get("is_error")
        lines = [line for line in self.short(str(result["content"])).splitlines() if line.strip()]
        if call["name"] == "Edit" and not failed:
            paragraph(f"- {given['old_string']}", "red")
            paragraph(f"+ {given['new_string']}", "green")
            return
        if verdicts := [line for line in lines if line.startswith(("AssertionError", "FAILED", "Ran ", "OK"))]:
            lines = verdicts
        for line in lines:
            paragraph(line.expandtabs(2), "red" if failed else "dim")
