"""The tables, and the functions that make each frequent write a single statement.

A single statement leaves no transaction open for a frozen client to hold locks in.
"""

import os
from collections.abc import Callable

from turnlog.store.backend import FORMAT
from turnlog.store.errors import StoreError
from turnlog.store.keys import MasterKey
from turnlog.store.postgres.connections import Connection

_CREATION_LOCK = (0x7475726E, 0x6C6F67)  # "turn", "log". Keys of two numbers never meet the owners' keys of one
KEY_PARTITIONS = 16  # destroying a key rewrites one of them

# These are as format 1 had them.
_COMMON_TABLES = """
CREATE TABLE meta (name text PRIMARY KEY, value text NOT NULL);

CREATE TABLE heads (
    session text COLLATE "C" PRIMARY KEY,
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

-- Of recent posts, which may have left the inbox by the time that their sender tries again.
CREATE TABLE receipts (token bytea PRIMARY KEY, at timestamptz NOT NULL DEFAULT now());
CREATE INDEX ON receipts (at);

CREATE TABLE locks (name text COLLATE "C" PRIMARY KEY, owner bigint NOT NULL, epoch bigint NOT NULL, process text);

CREATE TABLE placements (family text COLLATE "C" PRIMARY KEY, task_queue text NOT NULL);

CREATE TABLE errands (
    token bytea PRIMARY KEY, session text COLLATE "C" NOT NULL, at timestamptz NOT NULL DEFAULT clock_timestamp(),
    request bytea NOT NULL, answer bytea
);

-- The planner's samples of them would outlive an erasure.
ALTER TABLE errands ALTER request SET STATISTICS 0, ALTER answer SET STATISTICS 0;
"""

TABLES = """
CREATE INDEX alarms ON heads (wake_at, session) WHERE wake_at > 0;
CREATE INDEX families ON heads (family) WHERE family <> session;

-- A session can have a key, an inbox and kept values before it has a head. Whoever writes under the key holds its row
-- FOR KEY SHARE, and since `key` is unique, an erasure that changes it waits for them, and they for it.
CREATE TABLE sessions (
    session text COLLATE "C" PRIMARY KEY, number bigint GENERATED ALWAYS AS IDENTITY UNIQUE, key bigint UNIQUE
);

CREATE TABLE keys (key bigint PRIMARY KEY, wrapped bytea NOT NULL) PARTITION BY HASH (key);

-- Partitions of `keys` whose files still hold a key that has been deleted.
CREATE TABLE owed (number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, partition text NOT NULL);

CREATE TABLE runs (
    number bigint, first integer NOT NULL, last integer, packed boolean NOT NULL,
    data bytea NOT NULL, PRIMARY KEY (number, last)
);
CREATE INDEX hot ON runs (number, last) WHERE NOT packed;

CREATE TABLE cells (number bigint, name bytea, value bytea NOT NULL, PRIMARY KEY (number, name));

CREATE TABLE messages (
    session text COLLATE "C", number bigint GENERATED ALWAYS AS IDENTITY, message bytea NOT NULL,
    PRIMARY KEY (session, number)
);

CREATE TABLE labels (hash bytea, session text COLLATE "C", PRIMARY KEY (hash, session));
CREATE INDEX ON labels (session);

CREATE TABLE counters (name text COLLATE "C" PRIMARY KEY, total bigint NOT NULL);

-- An entry gets its position only after its commit, from a reader, so none can appear behind a cursor.
CREATE TABLE feed (
    serial bigint GENERATED ALWAYS AS IDENTITY, position bigint,
    number bigint NOT NULL, first integer NOT NULL, last integer NOT NULL
);
CREATE UNIQUE INDEX placed ON feed (position) WHERE position IS NOT NULL;
CREATE UNIQUE INDEX unplaced ON feed (serial) WHERE position IS NULL;

-- Sealed bytes do not compress, and the planner's samples of keys would outlive an erasure.
ALTER TABLE runs ALTER data SET STORAGE EXTERNAL;
ALTER TABLE cells ALTER value SET STORAGE EXTERNAL;
""" + "".join(
    f"CREATE TABLE keys_{n} PARTITION OF keys FOR VALUES WITH (MODULUS {KEY_PARTITIONS}, REMAINDER {n});"
    for n in range(KEY_PARTITIONS)
)
TABLES += "ALTER TABLE keys ALTER wrapped SET STATISTICS 0;"

FUNCTIONS = """
-- Says of each append whether it is stored. `*_of` says which append an item belongs to.
-- The mode is 'append'; 'again', if an earlier try may have been committed; or 'erase'.
CREATE FUNCTION append(
    mode text, writer bigint, lock_names text[], epochs bigint[], afters bytea[], keys_ bigint[], relabels boolean[],
    ids text[], hashes bytea[], families text[], statuses text[], sinces float8[], wakes float8[], heads_ bytea[],
    run_of integer[], firsts integer[], lasts integer[], packeds boolean[], runs_ bytea[],
    cell_of integer[], names bytea[], values_ bytea[],
    message_of integer[], consumed bigint[],
    label_of integer[], label_hashes bytea[],
    count_of integer[], counter_names text[], amounts bigint[]
) RETURNS boolean[] LANGUAGE plpgsql AS $$
DECLARE
    stored boolean[] := array_fill(false, ARRAY[cardinality(ids)]);
    written bigint[] := array_fill(NULL::bigint, ARRAY[cardinality(ids)]);
    n bigint;
BEGIN
    FOR i IN 1..cardinality(ids) LOOP
        IF epochs[i] IS NULL THEN
            CONTINUE WHEN EXISTS (SELECT FROM locks WHERE name = lock_names[i]);
        ELSE  -- The row lock makes a takeover wait for this commit, and then see it.
            PERFORM FROM locks WHERE name = lock_names[i] AND owner = writer AND epoch = epochs[i] FOR KEY SHARE;
            CONTINUE WHEN NOT FOUND;
        END IF;
        SELECT number INTO n FROM sessions WHERE session = ids[i] AND key = keys_[i] FOR KEY SHARE;
        CONTINUE WHEN NOT FOUND;
        IF afters[i] IS NULL THEN
            INSERT INTO heads (session, hash, family, status, since, wake_at, head)
            VALUES (ids[i], hashes[i], families[i], statuses[i], sinces[i], wakes[i], heads_[i]) ON CONFLICT DO NOTHING;
        ELSE
            UPDATE heads
            SET hash = hashes[i], status = statuses[i], since = sinces[i], wake_at = wakes[i], head = heads_[i],
                unsettled = unsettled AND mode = 'erase'
            WHERE session = ids[i] AND hash = afters[i] AND status <> 'deleted';
        END IF;
        IF FOUND THEN
            written[i] := n;
            stored[i] := true;
            IF relabels[i] THEN
                DELETE FROM labels WHERE session = ids[i];
            END IF;
        ELSIF mode = 'again' THEN
            stored[i] := EXISTS (SELECT FROM heads WHERE session = ids[i] AND hash = hashes[i] AND status <> 'deleted');
        END IF;
    END LOOP;
    WITH added AS (
        INSERT INTO runs SELECT written[i], first, last, packed, data
        FROM unnest(run_of, firsts, lasts, packeds, runs_)
            AS given (i, first, last, packed, data)
        WHERE written[i] IS NOT NULL RETURNING number, first, last
    )
    INSERT INTO feed (number, first, last) SELECT * FROM added;
    FOR c IN 1..cardinality(cell_of) LOOP
        CONTINUE WHEN written[cell_of[c]] IS NULL;
        INSERT INTO cells VALUES (written[cell_of[c]], names[c], values_[c])
        ON CONFLICT (number, name) DO UPDATE SET value = excluded.value WHERE substr(excluded.name, 1, 1) <> 'b';
    END LOOP;
    FOR m IN 1..cardinality(message_of) LOOP
        CONTINUE WHEN written[message_of[m]] IS NULL;
        DELETE FROM messages WHERE session = ids[message_of[m]] AND number = consumed[m];
    END LOOP;
    FOR l IN 1..cardinality(label_of) LOOP
        CONTINUE WHEN written[label_of[l]] IS NULL;
        INSERT INTO labels VALUES (label_hashes[l], ids[label_of[l]]) ON CONFLICT DO NOTHING;
    END LOOP;
    IF cardinality(count_of) > 0 THEN  -- in one order, so that two commits cannot deadlock
        INSERT INTO counters SELECT name, sum(amount)
        FROM unnest(count_of, counter_names, amounts) AS given (i, name, amount)
        WHERE written[i] IS NOT NULL GROUP BY name ORDER BY name
        ON CONFLICT (name) DO UPDATE SET total = counters.total + excluded.total;
    END IF;
    RETURN stored;
END $$;

-- Deletes a key, and puts on record that its partition must be rewritten.
CREATE FUNCTION retire_key(key_ bigint) RETURNS void LANGUAGE sql AS $$
    WITH gone AS (DELETE FROM keys WHERE key = key_ RETURNING tableoid::regclass::text)
    INSERT INTO owed (partition) SELECT * FROM gone
$$;

-- Gives the session this key if it has none, or in place of its own if `replace`. Returns the key that it then has.
CREATE FUNCTION give_key(session_ text, key_ bigint, wrapped_ bytea, master text, replace boolean) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    own bigint;
BEGIN
    LOOP
        INSERT INTO sessions (session) VALUES (session_) ON CONFLICT DO NOTHING;
        SELECT key INTO own FROM sessions WHERE session = session_ FOR UPDATE;
        EXIT WHEN FOUND;
    END LOOP;
    IF own IS NOT NULL AND NOT replace THEN
        RETURN own;
    END IF;
    PERFORM retire_key(own);
    INSERT INTO keys VALUES (key_, wrapped_);  -- It waits for a change of master key, which the next line then sees.
    IF master <> (SELECT value FROM meta WHERE name = 'master') THEN
        RAISE 'its master key has been changed';
    END IF;
    UPDATE sessions SET key = key_ WHERE session = session_;
    RETURN key_;
END $$;

-- As give_key, with the key's bytes too. It takes no lock if the session has one, and gives a deleted session none.
CREATE FUNCTION offer_key(session_ text, key_ bigint, wrapped_ bytea, master text, OUT key bigint, OUT wrapped bytea)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT sessions.key INTO key FROM sessions WHERE session = session_;
    IF key IS NULL AND NOT EXISTS (SELECT FROM heads WHERE session = session_ AND status = 'deleted') THEN
        key := give_key(session_, key_, wrapped_, master, false);
    END IF;
    SELECT keys.wrapped INTO wrapped FROM keys WHERE keys.key = offer_key.key;
END $$;

CREATE FUNCTION drop_session(session_ text, with_head boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    own sessions;
BEGIN
    SELECT * INTO own FROM sessions WHERE session = session_ FOR UPDATE;
    DELETE FROM runs WHERE number = own.number;
    DELETE FROM cells WHERE number = own.number;
    DELETE FROM messages WHERE session = session_;
    DELETE FROM labels WHERE session = session_;
    PERFORM retire_key(own.key);
    IF with_head THEN
        DELETE FROM heads WHERE session = session_;
        DELETE FROM sessions WHERE session = session_;
    ELSE
        UPDATE sessions SET key = NULL WHERE session = session_;
    END IF;
END $$;

-- False if the session has been deleted, or has another key by now.
CREATE FUNCTION post(session_ text, key_ bigint, message_ bytea, token_ bytea) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM sessions WHERE session = session_ AND key = key_ FOR KEY SHARE;  -- waits for an erasure, not an append
    IF NOT FOUND OR EXISTS (SELECT FROM heads WHERE session = session_ AND status = 'deleted') THEN
        RETURN false;
    END IF;
    INSERT INTO receipts VALUES (token_) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        INSERT INTO messages (session, message) VALUES (session_, message_);
    END IF;
    DELETE FROM receipts WHERE token = ANY (ARRAY(
        SELECT token FROM receipts WHERE at < now() - interval '1 hour' LIMIT 10 FOR UPDATE SKIP LOCKED
    ));
    RETURN true;
END $$;

-- Gives positions to up to `most` committed entries of the feed, oldest first. Returns how many.
CREATE FUNCTION place_changes(most integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    newest bigint;
    placed integer := 0;
    serial_ bigint;
BEGIN
    IF EXISTS (SELECT FROM feed WHERE position IS NULL) THEN
        PERFORM pg_advisory_xact_lock(x'7475726E'::integer, x'66656564'::integer);  -- "turn", "feed"
        SELECT coalesce(max(position), 0) INTO newest FROM feed WHERE position IS NOT NULL;
        FOR serial_ IN SELECT serial FROM feed WHERE position IS NULL ORDER BY serial LIMIT most LOOP
            placed := placed + 1;
            UPDATE feed SET position = newest + placed WHERE serial = serial_ AND position IS NULL;
        END LOOP;
    END IF;
    RETURN placed;
END $$;

-- Gives the unsettled sessions under the name, or null if the lock is another's.
CREATE FUNCTION take(name_ text, owner_ bigint, epoch_ bigint, process_ text) RETURNS text[] LANGUAGE plpgsql AS $$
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


def open_schema(
    connection: Connection, location: str, master: MasterKey, create: bool, migrate: Callable[[Connection], None]
) -> str:
    """Check the format and the master key, after making or migrating the schema if need be. Gives the store's id."""
    exists = _exists(connection)
    if not (exists or create):
        raise StoreError(f"there is no store at {location}")
    if not exists or _meta(connection).get("format") == "1":
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s::integer, %s::integer)", _CREATION_LOCK)
            if not _exists(connection):
                _create(connection, master)
            elif _meta(connection).get("format") == "1":
                migrate(connection)
    meta = _meta(connection)
    if (found := meta.get("format", "none")) != str(FORMAT):
        raise StoreError(f"the store at {location} has format {found}, and this turnlog reads format {FORMAT}")
    master.check(meta["master"], location)
    return meta["id"]


def _meta(connection: Connection) -> dict[str, str]:
    return dict(connection.execute("SELECT name, value FROM turnlog.meta").fetchall())


def _exists(connection: Connection) -> bool:
    return bool(
        connection.execute("SELECT FROM pg_tables WHERE (schemaname, tablename) = ('turnlog', 'meta')").rowcount
    )


def _create(connection: Connection, master: MasterKey) -> None:
    # An administrator may have made it for a role that could not, and IF NOT EXISTS would still ask for the right.
    if not connection.execute("SELECT FROM pg_namespace WHERE nspname = 'turnlog'").rowcount:
        connection.execute("CREATE SCHEMA turnlog")
    connection.execute(_COMMON_TABLES + TABLES + FUNCTIONS, prepare=False)
    values = (str(FORMAT), os.urandom(6).hex(), master.fingerprint)
    connection.execute("INSERT INTO meta VALUES ('format', %s), ('id', %s), ('master', %s)", values)
