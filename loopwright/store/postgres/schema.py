"""The database's format: its tables, its version, and the steps from each version to the next."""

from __future__ import annotations

from loopwright.core.base.errors import StoreError
from loopwright.store.postgres.sql import HEAD, Sql

_MIGRATION_LOCK = int.from_bytes(b"Loop")

# Its arguments are what `commits._fields` gives. The guard keeps a late attempt from undoing a newer record.
_INSERT = f"""
    INSERT INTO loopwright.records SELECT
        {{run}}, {{1}}, {{2}}, {{3}}, {{4}}, {{5}}, left({{0}}, {HEAD}),
        CASE WHEN length({{0}}) > {HEAD} THEN sha256(convert_to({{0}}, 'UTF8')) ELSE '' END, {{0}}, {{6}}, {{7}}, {{8}}
    {{source}} ON CONFLICT (run, head, digest) DO UPDATE SET
        position = excluded.position, written = excluded.written, at = excluded.at, seconds = excluded.seconds,
        size = excluded.size, kind = excluded.kind, agent = excluded.agent, data = excluded.data
    WHERE records.position < excluded.position
"""
_RECORD_TYPES = ("text", "bigint", "float8", "float8", "float8", "integer", "text", "text", "text")


def prepare_insert(lease: float) -> str:
    """What gives a connection `put`, the commit of one record with no other write. It takes a fence, and the record.

    It adds no row if `apply` has more to do: to refuse, or to renew a lease that the lock here kept from being renewed.
    """
    fence = f"""
        FROM loopwright.runs WHERE number = $1 AND owner = $2 AND changes_made < $3
            AND lease > now() + make_interval(secs => {lease * 0.7!r}) FOR SHARE
    """
    record = [f"${index}::{kind}" for index, kind in enumerate(_RECORD_TYPES, 4)]
    return f"SET enable_seqscan = off; PREPARE put AS {_INSERT.format(*record, run='number', source=fence)}"


_FROM_JSON = [f"(c ->> {index})::{kind}" for index, kind in enumerate(_RECORD_TYPES, 1)]
# A function, so that a commit is one statement, and its plans are kept without prepared statements, which poolers
# lose. Those plans may be made while the tables are empty, and must still use the indexes once they are not.
# A run's row stays locked until the commit, so no claim can come in between. Changes that were made already are
# skipped, but still with a write, so that the answer waits for any synchronous replica.
_APPLY = f"""
    CREATE FUNCTION loopwright.apply(given bytea) RETURNS text LANGUAGE plpgsql SET enable_seqscan = off AS $$
    DECLARE
        changes jsonb := convert_from(given, 'UTF8')::jsonb;
        c jsonb;
        this bigint;
        term float8;
        place text COLLATE "C";
        refused text := '';
    BEGIN
        FOR i IN 0 .. jsonb_array_length(changes) - 1 LOOP
            c := changes -> i;
            IF c ->> 0 = 'run' THEN
                term := c ->> 5;
                UPDATE loopwright.runs SET
                    changes_made = (c ->> 3)::bigint,
                    updated = greatest(updated, (c ->> 4)::float8),
                    lease = CASE WHEN lease IS NOT NULL THEN clock_timestamp() + make_interval(secs => term) END
                WHERE number = (c ->> 1)::bigint AND owner = (c ->> 2)::bigint AND changes_made < (c ->> 3)::bigint
                RETURNING number INTO this;
                CONTINUE WHEN FOUND;
                UPDATE loopwright.runs SET owner = owner WHERE number = (c ->> 1)::bigint AND owner = (c ->> 2)::bigint;
                IF NOT FOUND THEN
                    refused := refused || ' ' || (c ->> 2);
                END IF;
            ELSIF this IS NULL THEN
                CONTINUE;
            ELSIF c ->> 0 = 'put' THEN
                {_INSERT.format(*_FROM_JSON, run="this", source="")};
            ELSIF c ->> 0 = 'drop' THEN
                place := c ->> 1;
                DELETE FROM loopwright.records WHERE run = this AND head = left(place, {HEAD}) AND address = place;
                IF (c ->> 2)::boolean THEN
                    DELETE FROM loopwright.records
                    WHERE run = this AND head BETWEEN left(place || '/', {HEAD}) AND left(place || '0', {HEAD})
                        AND address >= place || '/' AND address < place || '0';
                END IF;
            ELSIF c ->> 0 = 'take' THEN
                UPDATE loopwright.mail SET data = NULL WHERE run = this AND number = (c ->> 1)::bigint;
            ELSE
                UPDATE loopwright.runs SET
                    status = c ->> 1,
                    details = c ->> 2,
                    lease = CASE WHEN c ->> 1 = 'running' THEN clock_timestamp() + make_interval(secs => term) END,
                    due = CASE WHEN EXISTS (
                        SELECT FROM loopwright.mail
                        WHERE run = this AND data IS NOT NULL AND mail.number > (c ->> 4)::bigint
                    ) THEN c ->> 3 ELSE c ->> 5 END::float8
                WHERE number = this;
            END IF;
        END LOOP;
        RETURN refused;
    END $$
"""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE loopwright.format (version integer PRIMARY KEY)",
        """CREATE TABLE loopwright.runs (
            number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            id text COLLATE "C" NOT NULL,
            name text COLLATE "C" NOT NULL,
            status text NOT NULL,
            created float8 NOT NULL,
            updated float8 NOT NULL,
            details text NOT NULL,
            due float8,
            owner bigint,
            lease timestamptz,
            cancel boolean NOT NULL DEFAULT false,
            changes_made bigint NOT NULL DEFAULT 0,
            last_mail bigint NOT NULL DEFAULT 0,
            EXCLUDE USING hash (id WITH =)
        ) WITH (fillfactor = 70)""",
        "CREATE INDEX sleeping ON loopwright.runs (name, due) WHERE status = 'paused'",
        "CREATE INDEX running ON loopwright.runs (name) WHERE status = 'running'",
        """CREATE TABLE loopwright.records (
            run bigint NOT NULL,
            position bigint NOT NULL,
            written float8 NOT NULL,
            at float8 NOT NULL,
            seconds float8 NOT NULL,
            size integer NOT NULL,
            head text COLLATE "C" NOT NULL,
            digest bytea NOT NULL,
            address text COLLATE "C" NOT NULL,
            kind text NOT NULL,
            agent text NOT NULL,
            data text NOT NULL,
            PRIMARY KEY (run, head, digest)
        )""",
        "CREATE INDEX positions ON loopwright.records (run, position)",
        "CREATE INDEX questions ON loopwright.records (run, position) WHERE kind = 'question'",
        """CREATE TABLE loopwright.mail (
            run bigint NOT NULL,
            number bigint NOT NULL,
            kind text NOT NULL,
            name text NOT NULL,
            key text,
            at float8 NOT NULL,
            data text,
            receipt text COLLATE "C" NOT NULL,
            PRIMARY KEY (run, number),
            UNIQUE (run, receipt)
        )""",
        "CREATE INDEX untaken ON loopwright.mail (run, number) WHERE data IS NOT NULL",
        """CREATE TABLE loopwright.cache (
            digest text COLLATE "C" PRIMARY KEY,
            written float8 NOT NULL,
            data text NOT NULL
        )""",
        """CREATE TABLE loopwright.media (
            number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            digest text COLLATE "C" NOT NULL,
            data text,
            bytes bytea,
            CHECK ((data IS NULL) != (bytes IS NULL))
        )""",
        "CREATE INDEX digests ON loopwright.media (digest)",
        """CREATE TABLE loopwright.holders (
            holder text COLLATE "C" NOT NULL,
            media bigint NOT NULL REFERENCES loopwright.media,
            PRIMARY KEY (holder, media)
        )""",
        "CREATE INDEX held ON loopwright.holders (media)",
        _APPLY,
    ),
)
"""Entry `n` takes a database from version `n` to `n + 1`. To change the format, add an entry; never edit one."""

VERSION = len(MIGRATIONS)


def prepare(sql: Sql, url: str, *, create: bool) -> None:
    """Bring the database up to date within the caller's transaction, unless another process just has."""
    version = _version_of(sql, url)
    if version == VERSION:
        return
    if not version and not create:
        raise StoreError(f"There is no store at {url}. Check the URL, or start a run with this store first.")
    if (encoding := sql("SHOW server_encoding")[0][0]) != "UTF8":
        raise StoreError(f"The database {url} is encoded in {encoding}. Use one that was created with ENCODING 'UTF8'.")
    sql("SELECT pg_advisory_xact_lock(%s)", _MIGRATION_LOCK)
    if not sql("SELECT 1 FROM pg_namespace WHERE nspname = 'loopwright'"):  # IF NOT EXISTS needs the right to create
        sql("CREATE SCHEMA loopwright")
    for version in range(_version_of(sql, url), VERSION):
        for statement in MIGRATIONS[version]:
            sql(statement)
        sql("INSERT INTO loopwright.format VALUES (%s)", version + 1)


def _version_of(sql: Sql, url: str) -> int:
    tables = [name for (name,) in sql("SELECT tablename::text FROM pg_tables WHERE schemaname = 'loopwright'")]
    if not tables:
        return 0
    if "format" not in tables:
        raise StoreError(f"The schema `loopwright` in {url} has another program's tables. Choose another database.")
    [(version,)] = sql("SELECT max(version) FROM loopwright.format")
    if version > VERSION:
        raise StoreError(
            f"The store {url} has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade Loopwright, or choose another database."
        )
    return int(version)
