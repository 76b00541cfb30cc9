CREATE TABLE crabtalk.state (
    version  integer NOT NULL, -- of this schema
    revision bigint  NOT NULL  -- of the entries
);
INSERT INTO crabtalk.state VALUES (0, 0);

CREATE TABLE crabtalk.entries (
    name  text PRIMARY KEY,
    value text NOT NULL
);

-- An admission locks the row of each of its accounts.
CREATE TABLE crabtalk.accounts (
    name    text PRIMARY KEY,
    windows text NOT NULL -- JSON: the last minute's requests and tokens
) WITH (fillfactor = 50);

-- What counts against each budget. A call adds to every account that it was made for.
CREATE TABLE crabtalk.spend (
    account text    NOT NULL,
    day     integer NOT NULL, -- since 1970-01-01, in UTC
    cost    bigint  NOT NULL, -- microdollars
    PRIMARY KEY (account, day)
) WITH (fillfactor = 80);

CREATE TABLE crabtalk.usage (
    id          bytea   PRIMARY KEY, -- a hash of the next six, which are too long for an index
    key         text    NOT NULL,
    day         integer NOT NULL,
    model       text    NOT NULL,
    team        text    NOT NULL, -- this and the next two are empty where a call has none
    end_user    text    NOT NULL,
    tags        text    NOT NULL, -- sorted, and joined by commas
    requests    bigint  NOT NULL,
    estimated   bigint  NOT NULL,
    input       bigint  NOT NULL,
    cache_read  bigint  NOT NULL,
    cache_write bigint  NOT NULL,
    output      bigint  NOT NULL,
    reasoning   bigint  NOT NULL,
    cost        bigint  NOT NULL,
    saved       bigint  NOT NULL  -- by reads of the provider's cache
) WITH (fillfactor = 80);
CREATE INDEX ON crabtalk.usage (day);
CREATE INDEX ON crabtalk.usage (key, day);

CREATE TABLE crabtalk.log (
    id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at     bigint NOT NULL, -- Unix milliseconds
    key    text   NOT NULL,
    model  text   NOT NULL,
    record text   NOT NULL  -- JSON
);

-- A sum that cannot overflow, since that would fail its batch for ever.
CREATE FUNCTION crabtalk.plus(numeric, numeric) RETURNS bigint LANGUAGE sql IMMUTABLE
    AS 'SELECT least($1 + $2, 9223372036854775807)::bigint';

CREATE TABLE crabtalk.processes (
    id      text        PRIMARY KEY,
    applied bigint      NOT NULL, -- the number of its last batch, so that a repeat is harmless
    renewed timestamptz NOT NULL,
    lease   interval              -- how long its calls outlive its silence; null if it has none
) WITH (fillfactor = 50);

-- A restart of the server starts every silence anew: nobody could have spoken before it.
CREATE VIEW crabtalk.silences AS
    SELECT id, lease, clock_timestamp() - greatest(renewed, pg_postmaster_start_time()) AS silence
    FROM crabtalk.processes;

-- What each process has set aside in each account for its running calls.
CREATE TABLE crabtalk.holds (
    account text   NOT NULL,
    process text   NOT NULL,
    tokens  bigint NOT NULL,
    cost    bigint NOT NULL,
    PRIMARY KEY (account, process)
) WITH (fillfactor = 50);

-- What each running call has used so far. It is booked if its process's lease ends, and taken
-- back if that process returns.
CREATE TABLE crabtalk.running (
    id        text    PRIMARY KEY,
    process   text    NOT NULL,
    record    text    NOT NULL,
    is_booked boolean NOT NULL DEFAULT false
);

CREATE TABLE crabtalk.cache (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key     bytea  NOT NULL UNIQUE,
    expires bigint NOT NULL,
    body    bytea  NOT NULL,
    pool    bigint NOT NULL -- 0 is the reply cache, 1 stored responses
);
CREATE INDEX ON crabtalk.cache (pool, id);
CREATE TABLE crabtalk.cache_size (pool bigint PRIMARY KEY, bytes bigint NOT NULL);
INSERT INTO crabtalk.cache_size VALUES (0, 0), (1, 0);

-- Stores a blob, then evicts the oldest of its pool while they are stale or too many.
CREATE FUNCTION crabtalk.cache_put(new_key bytea, new_body bytea, new_expires bigint, moment bigint, capacity bigint, new_pool bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    total bigint;
    freed bigint;
BEGIN
    SELECT bytes INTO total FROM crabtalk.cache_size WHERE pool = new_pool FOR UPDATE;
    DELETE FROM crabtalk.cache WHERE key = new_key RETURNING length(body) INTO freed;
    INSERT INTO crabtalk.cache (key, expires, body, pool) VALUES (new_key, new_expires, new_body, new_pool);
    total := total + length(new_body) - coalesce(freed, 0);
    LOOP
        DELETE FROM crabtalk.cache
            WHERE id = (SELECT min(id) FROM crabtalk.cache WHERE pool = new_pool)
            AND (expires <= moment OR total > capacity)
            RETURNING length(body) INTO freed;
        EXIT WHEN NOT FOUND;
        total := total - freed;
    END LOOP;
    UPDATE crabtalk.cache_size SET bytes = total WHERE pool = new_pool;
END $$;
