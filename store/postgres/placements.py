"""What nodes share besides the log: each session's task queue, and requests for the node that has it."""

from functools import cached_property
from typing import NamedTuple

from turnlog.store.keys import Cipher
from turnlog.store.postgres.backend import PostgresBackend

DEFAULT_QUEUE = "default"
_QUEUE_OF = "SELECT task_queue FROM heads JOIN placements USING (family) WHERE session = %s"
_UNATTENDED = """
    SELECT head.session, hash, newest FROM (
        SELECT session, max(newest) AS newest FROM (
            SELECT session, number AS newest FROM messages
            UNION ALL SELECT session, 0 FROM heads WHERE status = 'running' AND strpos(session, '~') = 0
            UNION ALL SELECT session, 0 FROM heads WHERE wake_at > 0 AND wake_at < %s
        ) AS reasons WHERE strpos(session, '~') = 0 GROUP BY session
    ) AS wanted,
    LATERAL (SELECT * FROM heads WHERE session = wanted.session OFFSET 0) AS head  -- by key, not by a scan
    WHERE (newest > called_for OR called_at < now() - make_interval(secs => %s))
        AND coalesce((SELECT task_queue FROM placements WHERE family = head.family), %s) = %s
        AND coalesce((SELECT pg_try_advisory_xact_lock_shared(owner) FROM locks WHERE name = head.session), true)
"""


class Unattended(NamedTuple):
    session: str
    hash: bytes
    newest_message: int  # its number, or 0


class Placements:
    def __init__(self, backend: PostgresBackend) -> None:
        self._backend, self._query = backend, backend.connections.query

    @cached_property
    def _cipher(self) -> Cipher:
        """Seals requests and their answers, since options can hold prompts, variables and headers."""
        return self._backend.store_cipher()

    def queue_of(self, session: str, unless_placed: str) -> str:
        """A session stays where it was first placed, and so do its forks."""
        if not (found := self._query(_QUEUE_OF, [session])):
            place = "INSERT INTO placements SELECT family, %s FROM heads WHERE session = %s ON CONFLICT DO NOTHING"
            self._query(place, [unless_placed, session], action="write")
            found = self._query(_QUEUE_OF, [session])
        return str(found[0][0]) if found else unless_placed

    def unattended(self, queue: str, now: float, called_s: float) -> list[Unattended]:
        """Root sessions with messages, an open turn or a past deadline, and neither an owner nor a recent call."""
        values = [float(now), float(called_s), DEFAULT_QUEUE, queue]
        return [Unattended(*row) for row in self._query(_UNATTENDED, values)]

    def called(self, session: str) -> None:
        sql = """
            UPDATE heads
            SET called_at = now(),
                called_for = coalesce((SELECT max(number) FROM messages WHERE session = heads.session), 0)
            WHERE session = %s
        """
        self._query(sql, [session], action="write")

    def ask(self, token: bytes, session: str, request: bytes) -> None:
        sql = """
            WITH abandoned AS (DELETE FROM errands WHERE at < now() - interval '1 hour')
            INSERT INTO errands (token, session, request) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING
        """
        self._query(sql, [token, session, self._cipher.seal(request, token + session.encode())], action="write")

    def asked(self, age_s: float, session: str | None = None) -> list[tuple[bytes, str, bytes]]:
        """The token, session and request of each that is unanswered and no older than this, oldest first."""
        sql = """
            SELECT token, session, request FROM errands
            WHERE answer IS NULL AND at > now() - make_interval(secs => %s) AND session = coalesce(%s, session)
            ORDER BY at
        """
        rows = self._query(sql, [float(age_s), session])
        return [(token, id, self._cipher.open(sealed, token + id.encode())) for token, id, sealed in rows]

    def answer(self, token: bytes, answer: bytes) -> None:
        sealed = self._cipher.seal(answer, token)
        self._query("UPDATE errands SET request = '', answer = %s WHERE token = %s", [sealed, token], action="write")

    def answer_to(self, token: bytes) -> bytes | None:
        rows = self._query("SELECT answer FROM errands WHERE token = %s AND answer IS NOT NULL", [token])
        return self._cipher.open(rows[0][0], token) if rows else None

    def withdraw(self, token: bytes) -> None:
        self._query("DELETE FROM errands WHERE token = %s", [token], action="write")
