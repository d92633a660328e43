"""The subset of JSON Schema that strict tools and structured output accept."""

from collections.abc import Iterator
from dataclasses import dataclass

from turnlog.testing.server.errors import Refused
from turnlog.testing.server.shapes import JSON

STRICT_TOOLS_MAX = 20
OPTIONAL_PARAMETERS_MAX = 24
UNION_PARAMETERS_MAX = 16

_BOUNDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems"),
}
_NON_STANDARD = {"nullable", "discriminator", "example"}


@dataclass(frozen=True, slots=True)
class StrictSchema:
    path: str
    optional: int
    unions: int
    non_standard: tuple[str, ...]


def read_strict_schema(schema: JSON, path: str) -> StrictSchema:
    optional = unions = 0
    non_standard: set[str] = set()
    for node in _nodes(schema):
        if bounds := node.keys() & _BOUNDS:
            raise Refused(f"{path}: property '{min(bounds)}' is not supported in a strict schema")
        if node.get("minItems") not in (None, 0, 1):
            raise Refused(f"{path}: 'minItems' values other than 0 or 1 are not supported in a strict schema")
        if node.get("type") == "object" and node.get("additionalProperties") is not False:
            raise Refused(f"{path}: For 'object' type, 'additionalProperties' must be explicitly set to false")
        required = node.get("required")
        for name, child in _named(node, "properties").items():
            optional += not (isinstance(required, list) and name in required)
            unions += "anyOf" in child or isinstance(child.get("type"), list)
        non_standard |= node.keys() & _NON_STANDARD
    _check_references(schema, schema, path, {})
    return StrictSchema(path, optional, unions, tuple(sorted(non_standard)))


def check_strict_schemas(schemas: list[StrictSchema], standard_keywords_only: bool) -> None:
    """The limits hold for all of a request's schemas together."""
    for what, count, count_max in (
        ("optional parameters", sum(schema.optional for schema in schemas), OPTIONAL_PARAMETERS_MAX),
        ("parameters with union types", sum(schema.unions for schema in schemas), UNION_PARAMETERS_MAX),
    ):
        if count > count_max:
            raise Refused(f"Strict schemas have too many {what}: {count} > {count_max} maximum")
    for schema in schemas:
        if schema.non_standard and standard_keywords_only:
            raise Refused(f"{schema.path}: keyword '{schema.non_standard[0]}' is not supported on this model")


def _named(node: JSON, keyword: str) -> dict[str, JSON]:
    children = node.get(keyword)
    return {k: v for k, v in children.items() if isinstance(v, dict)} if isinstance(children, dict) else {}


def _nodes(node: JSON) -> Iterator[JSON]:
    yield node
    children = [child for keyword in ("properties", "$defs", "definitions") for child in _named(node, keyword).values()]
    for keyword in ("items", "prefixItems", "anyOf", "allOf", "oneOf"):
        value = node.get(keyword)
        children += [child for child in (value if isinstance(value, list) else [value]) if isinstance(child, dict)]
    for child in children:
        yield from _nodes(child)


def _check_references(root: JSON, node: JSON, path: str, finished: dict[str, bool]) -> None:
    """Depth first: a reference that is met again before it is finished is recursion."""
    for reference in [str(child["$ref"]) for child in _nodes(node) if "$ref" in child]:
        if not reference.startswith("#"):
            raise Refused(f"{path}: external $ref '{reference}' is not supported in a strict schema")
        if finished.get(reference) is False:
            raise Refused(f"{path}: recursive $ref '{reference}' is not supported in a strict schema")
        if reference not in finished:
            target: object = root
            for key in reference.split("/")[1:]:
                target = target.get(key) if isinstance(target, dict) else None
            if not isinstance(target, dict):
                raise Refused(f"{path}: $ref '{reference}' refers to nothing")
            finished[reference] = False
            _check_references(root, target, path, finished)
            finished[reference] = True
