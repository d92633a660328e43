"""An output schema in the subset of JSON Schema that the API enforces while the model writes.

Bounds and patterns are left out: the model reads the whole schema in its instructions, and the answer is checked
against it. A schema that the subset would change the meaning of, such as one with a free-form object, has no such form.
"""

from collections import Counter
from typing import Any

from turnlog.events.content import Json

_OPTIONAL_MAX = 24
_UNIONS_MAX = 16
_DEPTH_MAX = 32
_NODES_MAX = 2000
_COPIED = ("type", "description", "enum", "const", "required")
_INEXPRESSIBLE = frozenset({"allOf", "prefixItems", "patternProperties", "unevaluatedProperties", "if", "$dynamicRef"})


class _Inexpressible(Exception):
    pass


def enforceable(schema: Json) -> Json | None:
    """The schema for `output_config.format`, with references written out, or None if it has no such form."""
    counts: Counter[str] = Counter()
    try:
        strict = _strict(schema, schema, counts, 0)
    except _Inexpressible:
        return None
    fits = counts["optional"] <= _OPTIONAL_MAX and counts["unions"] <= _UNIONS_MAX
    return strict if fits and strict.get("type") == "object" else None


def _strict(node: Any, root: Json, counts: Counter[str], depth: int) -> Json:
    counts["nodes"] += 1
    # A recursive schema ends here too.
    if not isinstance(node, dict) or node.keys() & _INEXPRESSIBLE or depth > _DEPTH_MAX or counts["nodes"] > _NODES_MAX:
        raise _Inexpressible
    if "$ref" in node:
        beside = {key: value for key, value in node.items() if key != "$ref"}
        if beside.keys() & {"properties", "anyOf", "oneOf"}:
            raise _Inexpressible
        return _strict(_target(node["$ref"], root) | beside, root, counts, depth + 1)
    if options := node.get("anyOf") or node.get("oneOf"):
        if "properties" in node:
            raise _Inexpressible
        counts["unions"] += 1
        return {"anyOf": [_strict(option, root, counts, depth + 1) for option in options]}
    strict = {key: node[key] for key in _COPIED if key in node}
    values = [*node.get("enum", ()), node.get("const")]
    if not strict.keys() & {"type", "enum", "const"} or any(isinstance(value, dict | list) for value in values):
        raise _Inexpressible
    types = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    counts["unions"] += len(types) > 1
    if "array" in types:
        strict["items"] = _strict(node.get("items"), root, counts, depth + 1)
    if "object" in types:
        properties, required = node.get("properties") or {}, set(node.get("required", ()))
        if not properties or node.get("additionalProperties", False) is not False or not required <= properties.keys():
            raise _Inexpressible
        counts["optional"] += len(properties.keys() - required)
        strict["properties"] = {name: _strict(child, root, counts, depth + 1) for name, child in properties.items()}
        strict["additionalProperties"] = False
    return strict


def _target(reference: str, root: Json) -> Json:
    start, *path = reference.split("/")
    found: Any = root if start == "#" else None
    for key in path:
        found = found.get(key) if isinstance(found, dict) else None
    if not isinstance(found, dict):
        raise _Inexpressible
    return found
