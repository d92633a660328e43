"""An option is declared once, and the typed keywords say the same."""

import re
from typing import get_type_hints

from turnlog.config.keywords import EngineKeywords, SessionKeywords
from turnlog.config.options import Options, having
from turnlog.events.traits import Trait

# These also take what is turned into the declared type: a Python type, a dict for a struct, a mode's other name.
WIDER = {"output_schema", "agents", "permission_mode"}


def as_keyword(name, declared):
    """The declared type as a caller may give it: any sequence or mapping, and a path object for a path."""
    text = spelled(declared)
    text = re.sub(r"tuple\[(.*), \.\.\.\]", r"Sequence[\1]", text)
    text = re.sub(r"dict\[str, (?!Any)", "Mapping[str, ", text)
    return text.replace("str", "str | PathLike[str]", 1) if name in having(Trait.PATH) else text


def spelled(kind):
    text = re.sub(r"\b(typing|collections\.abc|os)\.", "", kind.__name__ if type(kind) is type else str(kind))
    return re.sub(r"^Optional\[(.*)\]$", r"\1 | None", text)


def test_the_typed_keywords_are_the_declared_options():
    declared = {name: kind for name, kind in get_type_hints(Options).items() if name not in having(Trait.INTERNAL)}
    keywords = get_type_hints(SessionKeywords)
    missing = [f"{name}: {as_keyword(name, declared[name])}" for name in declared.keys() - keywords.keys()]
    assert missing == [], "add these lines to turnlog/config/keywords.py"
    assert keywords.keys() - declared.keys() == {"fallback_model"}
    assert keywords.keys() - get_type_hints(EngineKeywords).keys() == {"tools"}  # the engine's takes functions too
    for name in declared.keys() - WIDER:
        assert spelled(keywords[name]) == as_keyword(name, declared[name]), name
