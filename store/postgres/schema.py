"""The tables, and the functions that make each frequent write a single statement.

A single statement leaves no transaction open for a frozen client to hold locks in.
"""

import os

from turnlog.store.backend import FORMAT
from turnlog.store.errors import StoreError
from turnlog.store.postgres.connections import Connection

_CREATION_LOCK = (0x7475726E, 0x6C6F67)  # "turn", "log". Keys of two numbers never meet the owners' keys of one

_TABLES = """
CREATE TABLE meta (name text PRIMARY KEY, value text NOT NULL);

CREATE TABLE heads (
    session text COLLATE "C" PRIMARY KEY,
    number bigint GENERATED ALWAYS AS IDENTITY,
    hash bytea NOT NULL,
    family text COLLATE "C" NOT NULL,
    status text NOT NULL,  -- or 'deleted'
    since float8 NOT NULL,
    wake_at float8 NOT NULL,
    head bytea NOT NULL,
    unsettled boolean NOT NULL DEFAULT false,  -- its last writer neither let go nor is known to have died
    called_at timestamptz NOT NULL DEFAULT '-infinity',  -- when Temporal was last told of it
    called_for bigint NOT NULL DEFAULT 0  -- and its newest message then
) WITH (fillfactor = 70);
CREATE INDEX roots ON heads (status, since, session) WHERE strpos(session, '~') = 0;
CREATE INDEX alarms ON heads (wake_at) WHERE wake_at > 0;

CREATE TABLE records (number bigint, seq integer, envelope bytea NOT NULL, content bytea, PRIMARY KEY (number, seq));

-- Each session has its own copy, so that an erasure cannot take one that another session is just claiming.
CREATE TABLE blobs (
    family text COLLATE "C", digest bytea, number bigint, data bytea NOT NULL, PRIMARY KEY (family, digest, number)
);

CREATE TABLE snapshots (number bigint PRIMARY KEY, data bytea NOT NULL);

CREATE TABLE inbox (
    session text COLLATE "C", number bigint GENERATED ALWAYS AS IDENTITY, message bytea NOT NULL,
    PRIMARY KEY (session, number)
);

-- Of recent posts, which may have left the inbox by the time that their sender tries again.
CREATE TABLE receipts (token bytea PRIMARY KEY, at timestamptz NOT NULL DEFAULT now());
CREATE INDEX ON receipts (at);

CREATE TABLE locks (name text COLLATE "C" PRIMARY KEY, owner bigint NOT NULL, epoch bigint NOT NULL, process text);

CREATE TABLE placements (family text COLLATE "C" PRIMARY KEY, task_queue text NOT NULL);

CREATE TABLE errands (
    token bytea PRIMARY KEY, session text COLLATE "C" NOT NULL, at timestamptz NOT NULL DEFAULT clock_timestamp(),
    request bytea NOT NULL, answer bytea
);

-- Content is compressed already, and the planner's samples of it would outlive an erasure.
ALTER TABLE records ALTER content SET STORAGE EXTERNAL, ALTER content SET STATISTICS 0, ALTER envelope SET STATISTICS 0;
ALTER TABLE blobs ALTER data SET STORAGE EXTERNAL, ALTER data SET STATISTICS 0;
ALTER TABLE snapshots ALTER data SET STORAGE EXTERNAL, ALTER data SET STATISTICS 0;
ALTER TABLE inbox ALTER message SET STATISTICS 0;
ALTER TABLE errands ALTER request SET STATISTICS 0, ALTER answer SET STATISTICS 0;
"""

_FUNCTIONS = """
-- Gives each append's session number, or null if it was refused. `*_of` says which append an item belongs to.
-- The mode is 'append'; 'again', if an earlier try may have been committed; 'insert'; or 'erase'.
CREATE FUNCTION append(
    mode text, writer bigint, lock_names text[], epochs bigint[], afters bytea[],
    sessions text[], hashes bytea[], families text[], statuses text[], sinces float8[], wakes float8[], heads_ bytea[],
    snapshots_ bytea[],
    record_of integer[], seqs integer[], envelopes bytea[], contents bytea[],
    blob_of integer[], digests bytea[], datas bytea[],
    message_of integer[], messages bigint[]
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    numbers bigint[] := array_fill(NULL::bigint, ARRAY[cardinality(sessions)]);
    written bigint[] := numbers;
    n bigint;
BEGIN
    FOR i IN 1..cardinality(sessions) LOOP
        IF epochs[i] IS NULL THEN
            CONTINUE WHEN EXISTS (SELECT FROM locks WHERE name = lock_names[i]);
        ELSE  -- The row lock makes a takeover wait for this commit, and then see it.
            PERFORM FROM locks WHERE name = lock_names[i] AND owner = writer AND epoch = epochs[i] FOR KEY SHARE;
            CONTINUE WHEN NOT FOUND;
        END IF;
        IF afters[i] IS NULL THEN
            INSERT INTO heads (session, hash, family, status, since, wake_at, head)
            VALUES (sessions[i], hashes[i], families[i], statuses[i], sinces[i], wakes[i], heads_[i])
            ON CONFLICT (session) DO UPDATE
            SET hash = hashes[i], family = families[i], status = statuses[i], since = sinces[i], wake_at = wakes[i],
                head = heads_[i]
            WHERE mode = 'insert' AND heads.status = 'deleted' RETURNING number INTO n;
        ELSE
            UPDATE heads
            SET hash = hashes[i], status = statuses[i], since = sinces[i], wake_at = wakes[i], head = heads_[i],
                unsettled = unsettled AND mode = 'erase'
            WHERE session = sessions[i] AND hash = afters[i] AND status <> 'deleted' RETURNING number INTO n;
        END IF;
        written[i] := n;
        IF n IS NULL AND mode = 'again' THEN
            SELECT number INTO n FROM heads WHERE session = sessions[i] AND hash = hashes[i] AND status <> 'deleted';
        ELSIF n IS NOT NULL AND snapshots_[i] IS NOT NULL THEN
            INSERT INTO snapshots VALUES (n, snapshots_[i]) ON CONFLICT (number) DO UPDATE SET data = excluded.data;
        END IF;
        IF mode = 'insert' AND afters[i] IS NULL THEN
            DELETE FROM records WHERE number = n;
        END IF;
        numbers[i] := n;
    END LOOP;
    INSERT INTO records SELECT written[i], seq, envelope, content
    FROM unnest(record_of, seqs, envelopes, contents) AS given (i, seq, envelope, content) WHERE written[i] IS NOT NULL;
    IF cardinality(blob_of) > 0 THEN
        INSERT INTO blobs SELECT families[i], digest, written[i], data
        FROM unnest(blob_of, digests, datas) AS given (i, digest, data) WHERE written[i] IS NOT NULL
        ON CONFLICT DO NOTHING;
    END IF;
    FOR m IN 1..cardinality(messages) LOOP
        CONTINUE WHEN written[message_of[m]] IS NULL;
        DELETE FROM inbox WHERE session = sessions[message_of[m]] AND number = messages[m];
    END LOOP;
    RETURN numbers;
END $$;

-- Gives the session's head if it has been deleted, and otherwise null.
CREATE FUNCTION post(session_ text, message_ bytea, token_ bytea) RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE
    known heads;
BEGIN
    SELECT * INTO known FROM heads WHERE session = session_ FOR KEY SHARE;  -- waits for a deletion, not for an append
    IF known.status = 'deleted' THEN
        RETURN known.head;
    END IF;
    INSERT INTO receipts VALUES (token_) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        INSERT INTO inbox (session, message) VALUES (session_, message_);
    END IF;
    DELETE FROM receipts WHERE token = ANY (ARRAY(
        SELECT token FROM receipts WHERE at < now() - interval '1 hour' LIMIT 10 FOR UPDATE SKIP LOCKED
    ));
    RETURN NULL;
END $$;

-- Gives the unsettled sessions under the name, or null if the lock is another's.
CREATE FUNCTION acquire(name_ text, owner_ bigint, epoch_ bigint, process_ text) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO locks VALUES (name_, owner_, epoch_, process_) ON CONFLICT DO NOTHING;
    IF NOT (FOUND OR EXISTS (SELECT FROM locks WHERE name = name_ AND owner = owner_ AND epoch = epoch_)) THEN
        RETURN NULL;
    END IF;
    RETURN ARRAY(
        SELECT session FROM heads WHERE session = name_ AND unsettled
        UNION ALL SELECT session FROM heads WHERE session > name_ || '~' AND session < name_ || '~~' AND unsettled
    );
END $$;

CREATE FUNCTION release(name_ text, owner_ bigint, epoch_ bigint, settled boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM locks WHERE name = name_ AND owner = owner_ AND epoch = epoch_;
    IF FOUND AND NOT settled THEN
        UPDATE heads SET unsettled = true WHERE session = name_;
        UPDATE heads SET unsettled = true
        WHERE session > name_ || '~' AND session < name_ || '~~' AND status IN ('running', 'parked');
    END IF;
END $$;
"""


def open_schema(connection: Connection, location: str, *, create: bool) -> str:
    """Check its format, first making it if it is missing and `create` is set. Gives the store's id."""
    if not _exists(connection):
        if not create:
            raise StoreError(f"there is no store at {location}")
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s::integer, %s::integer)", _CREATION_LOCK)
            if not _exists(connection):
                _create(connection)
    meta = dict(connection.execute("SELECT name, value FROM turnlog.meta").fetchall())
    if (found := meta.get("format", "none")) != str(FORMAT):
        raise StoreError(f"the store at {location} has format {found}, and this turnlog reads format {FORMAT}")
    return str(meta["id"])


def _exists(connection: Connection) -> bool:
    return bool(
        connection.execute("SELECT FROM pg_tables WHERE (schemaname, tablename) = ('turnlog', 'meta')").rowcount
    )


def _create(connection: Connection) -> None:
    # An administrator may have made it for a role that could not, and IF NOT EXISTS would still ask for the right.
    if not connection.execute("SELECT FROM pg_namespace WHERE nspname = 'turnlog'").rowcount:
        connection.execute("CREATE SCHEMA turnlog")
    connection.execute(_TABLES + _FUNCTIONS, prepare=False)
    connection.execute("INSERT INTO meta VALUES ('format', %s), ('id', %s)", (str(FORMAT), os.urandom(6).hex()))
