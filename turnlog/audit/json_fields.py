"""Keeps DuckDB from giving wrong answers about the fields of JSON columns.

It converts a field to the type of the number beside it, so 100.4 is not greater than 100. With no number beside it,
it orders fields as text, so 900 is greater than 10000. The first is mended here, and the second is detected.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import duckdb

from turnlog.audit.tables import JSON, TABLES
from turnlog.events.content import Json

_JSON_COLUMNS = {name for columns in TABLES.values() for name, column in columns.items() if column.type == JSON}
_EXACT_MAX = 2**53  # a double would round a larger integer
_ORDERING = {"<", "<=", ">", ">=", "__between", "min", "max", "least", "greatest", "median", "quantile_disc"}
_ORDERING_BY_SECOND = {"arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by"}


def with_real_numbers(database: duckdb.DuckDBPyConnection, sql: str, parameters: Mapping[str, Any]) -> str:
    """Makes a double of each number that a field is compared with."""
    nodes, names, ends = _parsed(database, "sql", sql), set(_JSON_COLUMNS), set[int]()
    names |= {node["alias"].lower() for node in nodes if node.get("alias") and _is_field(node, _JSON_COLUMNS)}
    for node in nodes:
        if node.get("class") and node["type"].startswith("COMPARE_"):
            operands = [node[side] for side in ("left", "right", "input", "lower", "upper") if side in node]
            operands += node.get("children", ())
            if any(_is_field(operand, names) for operand in operands):
                ends.update(_span(number).stop for operand in operands for number in _numbers(operand, parameters))
    return _spliced(sql, [slice(end, end) for end in ends], b"::DOUBLE")


def orders_json(database: duckdb.DuckDBPyConnection, sql: str) -> bool:
    """Says whether the query sorts JSON fields, or asks which of them is greater."""
    marks = [_span(node) for node in _parsed(database, "sql", sql) if node.get("class") == "PARAMETER"]
    plan = _parsed(database, "plan", _spliced(sql, marks, b" NULL "))  # a plan cannot have parameters
    if not any("json_extract" in node.get("path", ()) for node in plan):
        return False  # it orders only whole inputs, as SUMMARIZE does
    for node in plan:
        ordered = [order["expression"] for order in node.get("orders", ())]
        function = node.get("qname", {}).get("path", [""])[-1]
        if function in _ORDERING or function in _ORDERING_BY_SECOND:
            ordered += node.get("children", [])[function in _ORDERING_BY_SECOND :][:1]
        if "left" in node and "THAN" in node.get("comparison", ""):  # of a join
            ordered.append(node["left"])
        if any(one.get("return_type", {}).get("type_info", {}).get("alias") == JSON for one in ordered):
            return True
    return False


def _parsed(database: duckdb.DuckDBPyConnection, what: str, sql: str) -> list[Json]:
    """Lists the nodes of the query's syntax tree or plan. One that has an error has none of interest."""
    [(text,)] = database.execute(f"SELECT json_serialize_{what}(?, skip_null := true)", [sql]).fetchall()
    found = [json.loads(text)]
    for value in found:
        found += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value for value in found if isinstance(value, dict)]


def _is_field(node: Json, names: set[str]) -> bool:
    while node["type"] in ("ARRAY_EXTRACT", "STRUCT_EXTRACT", "LAMBDA"):  # the last is how -> is parsed
        node = node.get("lhs") or node["children"][0]
    return not names.isdisjoint(name.lower() for name in node.get("column_names", ()))


def _numbers(node: Json, parameters: Mapping[str, Any]) -> Iterator[Json]:
    if node.get("function_name") in ("+", "-", "*", "/"):
        for argument in node["arguments"]:
            yield from _numbers(argument["expression"], parameters)
        return
    literal = node.get("literal", {})
    value: Any = literal["text"] if literal.get("kind") in ("INTEGER", "NUMERIC") else None
    if type(given := parameters.get(node.get("identifier", ""))) in (int, Decimal):
        value = given
    with suppress(TypeError, ValueError, OverflowError):  # it is no number, or not a decimal one
        if abs(float(value)) < _EXACT_MAX:
            yield node


def _span(node: Json) -> slice:
    return slice(node["query_location"], node["query_location"] + node["query_location_length"])


def _spliced(sql: str, spans: list[slice], new: bytes) -> str:
    data = bytearray(sql.encode())
    for start, stop in sorted({(span.start, span.stop) for span in spans}, reverse=True):
        data[start:stop] = new
    return data.decode()
