"""The database's format: its tables, its version, and the steps from each version to the next."""

from __future__ import annotations

from loopwright.core.base.errors import StoreError
from loopwright.store.postgres.sql import HEAD, Sql

_MIGRATION_LOCK = int.from_bytes(b"Loop")

# The row stays locked until the commit, so no claim can come in between. It takes the fields of a `Commit`.
_FENCE = """
    UPDATE loopwright.runs SET
        changes_made = {2},
        updated = greatest(updated, {3}),
        lease = CASE WHEN lease IS NOT NULL THEN clock_timestamp() + make_interval(secs => {4}) END
    WHERE number = {0} AND owner = {1} AND changes_made <= {2}
"""
_FENCE_TYPES = ("bigint", "bigint", "bigint", "float8", "float8")
# It takes the run's number, and then the record's address, position, times, size, kind, agent and data.
_INSERT = f"""
    INSERT INTO loopwright.records VALUES (
        {{0}}, {{2}}, {{3}}, {{4}}, {{5}}, left({{1}}, {HEAD}),
        CASE WHEN length({{1}}) > {HEAD} THEN sha256(convert_to({{1}}, 'UTF8')) ELSE '' END, {{1}}, {{6}}, {{7}}, {{8}}
    ) ON CONFLICT (run, head, digest) DO UPDATE SET
        position = excluded.position, at = excluded.at, seconds = excluded.seconds, size = excluded.size,
        kind = excluded.kind, agent = excluded.agent, data = excluded.data
"""
_RECORD_TYPES = ("text", "bigint", "float8", "float8", "integer", "text", "text", "text")


def _from_json(types: tuple[str, ...]) -> list[str]:
    return [f"(c ->> {index})::{kind}" for index, kind in enumerate(types, 1)]


# Functions, so that a commit is one round trip, and its plans are kept without prepared statements, which poolers
# lose. Those plans may be made while the tables are empty, and must still use the indexes once they are not.
# `put` is `apply` for the usual commit, of one record, without the third of the server's time that JSON takes.
_PUT = f"""
    CREATE FUNCTION loopwright.put({", ".join(_FENCE_TYPES + _RECORD_TYPES)}) RETURNS text LANGUAGE plpgsql
    SET enable_seqscan = off AS $$
    BEGIN
        {_FENCE.format(*(f"${index}" for index in range(1, 6)))};
        IF NOT FOUND THEN
            RETURN $2;
        END IF;
        {_INSERT.format("$1", *(f"${index}" for index in range(6, 14)))};
        RETURN '';
    END $$
"""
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
                {_FENCE.format(*_from_json(_FENCE_TYPES))} RETURNING number INTO this;
                IF this IS NULL THEN
                    refused := refused || ' ' || (c ->> 2);
                END IF;
            ELSIF this IS NULL THEN
                CONTINUE;
            ELSIF c ->> 0 = 'put' THEN
                {_INSERT.format("this", *_from_json(_RECORD_TYPES))};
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
            data text NOT NULL
        )""",
        "CREATE INDEX digests ON loopwright.media (digest)",
        """CREATE TABLE loopwright.holders (
            holder text COLLATE "C" NOT NULL,
            media bigint NOT NULL REFERENCES loopwright.media,
            PRIMARY KEY (holder, media)
        )""",
        "CREATE INDEX held ON loopwright.holders (media)",
        _PUT,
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
