CREATE TABLE state (
    revision    INTEGER NOT NULL, -- of the entries
    cache_bytes INTEGER NOT NULL
);
INSERT INTO state VALUES (0, 0);

CREATE TABLE entries (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE usage (
    key         TEXT    NOT NULL,
    day         INTEGER NOT NULL, -- since 1970-01-01, in UTC
    model       TEXT    NOT NULL,
    requests    INTEGER NOT NULL,
    estimated   INTEGER NOT NULL,
    input       INTEGER NOT NULL,
    cache_read  INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    output      INTEGER NOT NULL,
    reasoning   INTEGER NOT NULL,
    cost        INTEGER NOT NULL, -- microdollars
    PRIMARY KEY (key, day, model)
) WITHOUT ROWID;

-- No index: every request pays for an insert, while reads are rare and start at the newest row.
CREATE TABLE log (
    id     INTEGER PRIMARY KEY,
    at     INTEGER NOT NULL, -- Unix milliseconds
    record TEXT    NOT NULL  -- JSON
);

CREATE TABLE cache (
    id      INTEGER PRIMARY KEY,
    key     BLOB    NOT NULL UNIQUE,
    expires INTEGER NOT NULL,
    body    BLOB    NOT NULL
);
CREATE TRIGGER cache_grows AFTER INSERT ON cache BEGIN
    UPDATE state SET cache_bytes = cache_bytes + length(NEW.body);
END;
CREATE TRIGGER cache_shrinks AFTER DELETE ON cache BEGIN
    UPDATE state SET cache_bytes = cache_bytes - length(OLD.body);
END;
