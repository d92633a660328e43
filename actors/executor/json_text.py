"""Models sometimes send a list, an object or a number as JSON text. This module reads such values as meant."""

from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import msgspec

from turnlog.events.content import Json

_TYPE_NAMES: dict[type, set[str]] = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def as_meant(input: Json, schema: Json) -> Json:
    """Decodes each string that stands where the schema allows none, if the result is of a type that it does allow."""
    with suppress(RecursionError):
        input = _read(input, _forms(schema, schema), schema)
    return input


def referent(root: Json, reference: str) -> Any:
    """Returns what a `$ref` points to within `root`, or the schema that allows anything."""
    found: Any = root
    try:
        for step in unquote(reference).split("/")[1:]:
            found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return {}
    return found if reference.partition("/")[0] == "#" else {}


def _read(value: Any, forms: list[Json], root: Json) -> Any:
    if isinstance(value, str) and not any(_allows(form, value) for form in forms):
        with suppress(ValueError):
            decoded = msgspec.json.decode(value)
            value = decoded if any(_allows(form, decoded) for form in forms) else value
    if not isinstance(value, dict | list) or {} in forms:
        return value
    forms = [form for form in forms if _allows(form, value)]
    if isinstance(value, dict):
        return {name: _read(item, _of_property(forms, name, root), root) for name, item in value.items()}
    fixed = max((len(form.get("prefixItems", ())) for form in forms), default=0)
    places = [_of_item(forms, index, root) for index in range(fixed + 1)]
    return [_read(item, places[min(index, fixed)], root) for index, item in enumerate(value)]


def _of_property(forms: list[Json], name: str, root: Json) -> list[Json]:
    named = [form["properties"][name] for form in forms if name in form.get("properties", ())]
    others = [True if "patternProperties" in form else form.get("additionalProperties", True) for form in forms]
    return [form for schema in named or others for form in _forms(schema, root)]


def _of_item(forms: list[Json], index: int, root: Json) -> list[Json]:
    schemas = [[*form.get("prefixItems", ())[index:], form.get("items", True)][0] for form in forms]
    return [form for schema in schemas for form in _forms(schema, root)]


def _forms(schema: Any, root: Json) -> list[Json]:
    """Lists the alternatives that a schema allows, with references followed."""
    if not isinstance(schema, dict):
        return [{}] if schema else []
    inner = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    inner += [referent(root, schema["$ref"])] if "$ref" in schema else []
    if "type" in schema or not inner:
        return [schema]
    return [form for branch in inner for form in _forms(branch, root)]


def _allows(form: Json, value: object) -> bool:
    """Judges by the value's type alone."""
    if kinds := form.get("type"):
        return not _TYPE_NAMES.get(type(value), set()).isdisjoint([kinds] if isinstance(kinds, str) else kinds)
    choices = [form["const"]] if "const" in form else form.get("enum")
    return choices is None or any(type(choice) is type(value) for choice in choices)
