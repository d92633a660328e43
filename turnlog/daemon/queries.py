"""Answers a client's SQL, within the daemon's limits."""

import math

from turnlog.daemon import shapes
from turnlog.daemon.limits import Limits
from turnlog.events.content import encode
from turnlog.events.labels import Labels
from turnlog.store import Log


def answer(log: Log, asked: shapes.Query, labels: Labels, limits: Limits) -> shapes.Rows:
    from turnlog.audit.querying import opened, plain  # DuckDB is an extra

    with opened(
        asked.sql, asked.parameters, timeout_s=limits.query_timeout_s, memory_mb=limits.query_memory_mb
    ) as query:
        until = math.inf if asked.until is None else asked.until
        query.load(log, session=asked.session, labels=labels, since=asked.since, until=until, partial=asked.partial)
        columns, found = query.run()
        rows, room = list[list[object]](), limits.query_bytes_max
        for row in found:
            values = [plain(value) for value in row]
            room -= len(encode(values))
            if room < 0 or len(rows) == asked.limit:
                return shapes.Rows(columns, rows, True, query.problems)
            rows.append(values)
        return shapes.Rows(columns, rows, False, query.problems)
