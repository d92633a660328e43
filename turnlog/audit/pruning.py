"""Finds the sessions that a query cannot match, from the filters that DuckDB's plan applies as it scans each table.

A filter in any form but the few below is ignored, so a query at worst reads more than it needs.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import msgspec

from turnlog.events.content import Json
from turnlog.store import Head, Log
from turnlog.store.log import root_of

_BOUND = re.compile(r"at ([<>]=?|=) '([-\d :.]+\+00)'::TIMESTAMP WITH TIME ZONE|Dynamic Filter at")
_GROUPING = re.compile(r"optional: |[()]")
_EQUALS = re.compile(r"\((?:(session|root)|map_extract_value\(labels, '([^'\\]+)'\)) = '([^'\\]*)'\)")
_ROUNDING_S = 0.001  # a column's times are rounded
_CLOCK_SLACK_S = 86_400  # a row can be older than its session, if the clock was set back


class Scan(msgspec.Struct):
    """What all the rows that one scan keeps have in common."""

    since: float = -math.inf
    until: float = math.inf
    ids: dict[str, str] = {}  # "session" and "root"
    labels: dict[str, str] = {}

    def may_match(self, log: Log, head: Head) -> bool:
        return (
            self.since <= head.updated_at
            and head.created_at - _CLOCK_SLACK_S <= self.until
            and self.ids.items() <= {("session", head.session), ("root", root_of(head.session))}
            and (not self.labels or self.labels.items() <= log.backend.labels(head.session).items())
        )


def scans_of(plan: str) -> list[Scan]:
    """Reads the output of EXPLAIN (FORMAT json). A plan with no scan that is known here may match anything."""
    return [_scan(facts.get("Filters", [])) for facts in _facts(json.loads(plan)) if "Table" in facts] or [Scan()]


def _facts(nodes: list[Json]) -> Iterator[Json]:
    for node in nodes:
        yield node["extra_info"]
        yield from _facts(node["children"])


def _scan(filters: str | list[str]) -> Scan:
    scan = Scan()
    for text in [filters] if isinstance(filters, str) else filters:
        bounds = [_BOUND.fullmatch(term) for term in _GROUPING.sub("", text).split(" AND ")]
        if equal := _EQUALS.fullmatch(text):
            (scan.ids if equal[1] else scan.labels)[equal[1] or equal[2]] = equal[3]
        elif all(bounds):
            for operator, moment in (bound.groups() for bound in bounds if bound and bound[1]):
                with suppress(ValueError):  # a year that Python cannot hold
                    at = datetime.fromisoformat(moment).timestamp()
                    scan.since = scan.since if "<" in operator else max(scan.since, at - _ROUNDING_S)
                    scan.until = scan.until if ">" in operator else min(scan.until, at + _ROUNDING_S)
    return scan
