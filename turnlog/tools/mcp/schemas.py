"""Rewrites a server's input schema into a form that the API takes: JSON Schema 2020-12, with a plain object on top."""

from functools import lru_cache
from typing import Any

import msgspec
from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, FormatChecker, SchemaError, validators

from turnlog.actors.executor.json_text import referent
from turnlog.actors.executor.schema import PROPERTY_NAME
from turnlog.events.content import Json, encode

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_HOLD_SCHEMAS = {
    *_COMBINATORS, "items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames",
    "unevaluatedItems", "unevaluatedProperties", "not", "if", "then", "else",
}  # fmt: skip
_HOLD_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}


class Unusable(Exception):
    """The message completes "its input schema ..."."""


@lru_cache(maxsize=4096)  # checking takes milliseconds, and every session's copy of a server lists the same tools
def prepared(encoded: bytes) -> tuple[Json, Any]:
    """Returns the schema to offer, and the validator class for the original. Raises `Unusable`."""
    schema = msgspec.json.decode(encoded)
    if not isinstance(schema, dict) or schema["type"] != "object":
        raise Unusable("is not that of an object")
    try:
        dialect = _dialect(schema)
        if schema.keys() & _COMBINATORS or (dialect is not Draft202012Validator and _problem(schema)):
            schema = _flattened(_upgraded(schema))
            if problem := _problem(schema):
                raise Unusable(problem)
    except RecursionError:
        raise Unusable("is nested too deeply") from None
    for name in schema.get("properties", ()):
        if not PROPERTY_NAME.fullmatch(name):
            raise Unusable(f"has a property named {name!r:.80}, which the API refuses")
    return schema, dialect


def _dialect(schema: Json) -> Any:
    """Many servers write an older draft without saying so."""
    declared = (
        [validators.validator_for(schema, Draft202012Validator)] if isinstance(schema.get("$schema"), str) else []
    )
    for dialect in dict.fromkeys([*declared, Draft202012Validator, Draft7Validator, Draft4Validator]):
        if not _problem(schema, dialect):
            return dialect
    raise Unusable(_problem(schema))


def _problem(schema: Json, dialect: Any = Draft202012Validator) -> str:
    try:
        # Without formats: a pattern may be sound although Python cannot compile it.
        dialect.check_schema(schema, format_checker=FormatChecker(formats=()))
    except SchemaError as error:
        return f"is not valid JSON Schema ({error.message:.200})"
    return ""


def _upgraded(root: Json) -> Json:
    """Rewriting moves subschemas, so those that a `$ref` reaches by their path are copied to `$defs`."""
    names: dict[str, str] = {}
    copies: Json = {}

    def upgrade(node: Any) -> Any:
        if isinstance(node, list):
            return [upgrade(item) for item in node]
        if not isinstance(node, dict):
            return node
        new = _in_current_keywords(node)
        for key, value in new.items():
            if key in _HOLD_SCHEMAS:
                new[key] = upgrade(value)
            elif key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                new[key] = {name: upgrade(item) for name, item in value.items()}
        reference = str(new.get("$ref", ""))
        if reference.startswith("#/") and reference.rpartition("/")[0] not in ("#/$defs", "#/definitions"):
            if reference not in names:
                names[reference] = name = f"shared-{len(names) + 1}"
                copies[name] = upgrade(referent(root, reference))
            new["$ref"] = f"#/$defs/{names[reference]}"
        return new

    schema: Json = upgrade(root)
    return schema | {"$defs": schema.get("$defs", {}) | copies} if copies else schema


def _in_current_keywords(node: Json) -> Json:
    new = {key: value for key, value in node.items() if key not in ("$schema", "$id", "id")}
    if isinstance(new.get("items"), list):
        new["prefixItems"] = new.pop("items")
        if "additionalItems" in new:
            new["items"] = new.pop("additionalItems")
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(new.get(exclusive), bool) and new.pop(exclusive) and bound in new:
            new[exclusive] = new.pop(bound)
    return new


def _flattened(root: Json) -> Json:
    """Offers the properties of all branches together. The description says which of them go together."""
    notes: list[str] = []

    def flatten(node: Any) -> tuple[Json, list[str]]:
        if not isinstance(node, dict):
            return {}, []
        parts = [(node.get("properties", {}), node.get("required", []))]
        parts += [flatten(referent(root, node["$ref"]))] if "$ref" in node else []
        parts += map(flatten, node.get("allOf", ()))
        for key, how_many in (("anyOf", "at least"), ("oneOf", "exactly")):
            if branches := [flatten(branch) for branch in node.get(key, ())]:
                always = [name for name in branches[0][1] if all(name in required for _, required in branches)]
                parts.append((_merged([properties for properties, _ in branches], "anyOf"), always))
                forms = "; ".join(_outline(*branch) for branch in branches)
                notes.append(f"The input must fit {how_many} one of these forms, where ? marks an option: {forms}.")
        required = dict.fromkeys(name for _, names in parts for name in names)
        return _merged([properties for properties, _ in parts], "allOf"), list(required)

    if not root.keys() & _COMBINATORS:
        return root
    properties, required = flatten(root)
    flat = {key: value for key, value in root.items() if key not in (*_COMBINATORS, "$ref", "discriminator")}
    flat |= {"properties": properties} | ({"required": required} if required else {})
    return flat | {"description": " ".join([root.get("description", ""), *notes]).strip()} if notes else flat


def _merged(groups: list[Json], combinator: str) -> Json:
    forms: dict[str, list[Any]] = {}
    for properties in groups:
        for name, schema in properties.items():
            if schema not in forms.setdefault(name, []):
                forms[name].append(schema)
    return {name: found[0] if len(found) == 1 else {combinator: found} for name, found in forms.items()}


def _outline(properties: Json, required: list[str]) -> str:
    def field(name: str) -> str:
        schema = properties.get(name)
        values = (
            ([schema["const"]] if "const" in schema else schema.get("enum", [])) if isinstance(schema, dict) else []
        )
        return name + ("" if name in required else "?") + (f"={encode(values[0]).decode()}" if len(values) == 1 else "")

    return "{" + ", ".join(map(field, dict.fromkeys([*properties, *required]))) + "}"
