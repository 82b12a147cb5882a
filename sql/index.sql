\pset null NULL
CREATE TABLE faces (id int, embedding facevec(2), other facevec(2));
INSERT INTO faces VALUES (1, '[1,0]'), (2, NULL), (3, '[0,0]'), (4, '[3,4]'), (5, '[-1,0]');
ANALYZE faces;
-- Definitions that are refused
CREATE INDEX ON faces USING facevec (embedding) WHERE id > 1;
CREATE INDEX ON faces USING facevec (face_normalize(embedding));
CREATE INDEX ON faces USING facevec (embedding) WITH (lists = 100);
CREATE INDEX ON faces USING facevec (embedding, other);
CREATE UNIQUE INDEX ON faces USING facevec (embedding);
-- Building reads no row, and leaves the table's statistics alone
CREATE INDEX nearest ON faces USING facevec (embedding);
SELECT reltuples, pg_relation_size('nearest') / current_setting('block_size')::int AS index_pages
  FROM pg_class WHERE oid = 'faces'::regclass;
SELECT opcname, amvalidate(c.oid) FROM pg_opclass c JOIN pg_am a ON a.oid = opcmethod
 WHERE amname = 'facevec' ORDER BY 1;
SET enable_sort = off;
EXPLAIN (COSTS OFF) SELECT id FROM faces ORDER BY embedding <=> '[1,0]';
SELECT embedding <=> '[1,0]' AS distance FROM faces ORDER BY 1;
SELECT id, embedding <-> '[1,0]' AS distance FROM faces ORDER BY 2;
SELECT id, '[1,0]' <#> embedding AS distance FROM faces ORDER BY 2;
-- A second TRUNCATE reuses the file
BEGIN;
TRUNCATE faces;
INSERT INTO faces VALUES (6, '[9,9]'), (7, '[1,1]');
SELECT id FROM faces ORDER BY embedding <-> '[0,0]';
TRUNCATE faces;
INSERT INTO faces VALUES (8, '[1,1]'), (9, '[9,9]'), (10, '[2,2]');
SELECT id FROM faces ORDER BY embedding <-> '[0,0]';
ROLLBACK;
-- A HOT update that changed the vector before there was an index
DROP INDEX nearest;
UPDATE faces SET embedding = '[7,7]' WHERE id = 1;
CREATE INDEX CONCURRENTLY nearest ON faces USING facevec (embedding);
SELECT id FROM faces ORDER BY embedding <-> '[7,7]' LIMIT 2;
REINDEX INDEX CONCURRENTLY nearest;
UPDATE faces SET embedding = '[7,6]' WHERE id = 5;
SELECT id FROM faces ORDER BY embedding <-> '[7,7]' LIMIT 2;
