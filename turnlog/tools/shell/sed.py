"""Recognises the sed scripts that only print. Others can also read and write files, or run commands."""

import re


def _delimited(mark: str) -> str:
    """Matches a regular expression up to `mark`. Versions of sed disagree on one in brackets, so none may be."""
    bracket = rf"\[\^?+\]?+(?:[^][\\\n{mark}]|\\[a-z]|\[:[a-z]+:\])*+\]"
    return rf"(?:[^\\\n\[{mark}]|\\.|{bracket})*+[{mark}]"


_ADDRESS = rf"(?:[0-9]++(?:~[0-9]++)?|\$|/{_delimited('/')}I?)"
_RANGE = rf"(?:{_ADDRESS}(?: *+, *+(?:{_ADDRESS}|[+~][0-9]++))?)?+ *+!? *+"
_SUBSTITUTION = "|".join(rf"s[{mark}]{_delimited(mark)}(?:[^\\\n{mark}]|\\.)*+[{mark}][gpiI0-9]*+" for mark in "/|#,:@")
_PRINTING = re.compile(rf"(?:[\s;}}]++|{_RANGE}(?:\{{|(?:[pPdDqQnNgGhHxl=]|{_SUBSTITUTION}) *+(?=[;\n}}]|\Z)))*+")


def only_prints(script: str) -> bool:
    return _PRINTING.fullmatch(script) is not None
