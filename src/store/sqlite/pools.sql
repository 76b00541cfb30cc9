-- Blobs come in pools, each with a capacity of its own: 0 is the reply cache, 1 stored responses.
ALTER TABLE cache ADD COLUMN pool INTEGER NOT NULL DEFAULT 0;
CREATE INDEX cache_by_age ON cache (pool, id);

CREATE TABLE pools (pool INTEGER PRIMARY KEY, bytes INTEGER NOT NULL);
INSERT INTO pools SELECT 0, cache_bytes FROM state;
INSERT INTO pools VALUES (1, 0);

DROP TRIGGER cache_grows;
DROP TRIGGER cache_shrinks;
ALTER TABLE state DROP COLUMN cache_bytes;
CREATE TRIGGER cache_grows AFTER INSERT ON cache BEGIN
    UPDATE pools SET bytes = bytes + length(NEW.body) WHERE pool = NEW.pool;
END;
CREATE TRIGGER cache_shrinks AFTER DELETE ON cache BEGIN
    UPDATE pools SET bytes = bytes - length(OLD.body) WHERE pool = OLD.pool;
END;
