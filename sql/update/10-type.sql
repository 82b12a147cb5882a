COMMENT ON FUNCTION face_similarity(facevec, facevec) IS 'cosine; -1 with a zero vector';
ALTER FUNCTION facehash_distance(facehash, facehash) NOT LEAKPROOF;

-- 1.0 gave two array types its own analyzer in this way. Statistics targets take its place.
UPDATE pg_catalog.pg_type SET typanalyze = 'pg_catalog.array_typanalyze'::pg_catalog.regproc
 WHERE oid OPERATOR(pg_catalog.=) ANY ('{facevec[],facehash[]}'::pg_catalog.regtype[]::pg_catalog.oid[]);

CREATE FUNCTION facevec_guard_all_statistics() RETURNS void AS 'MODULE_PATHNAME' LANGUAGE c;
SELECT facevec_guard_all_statistics();
DROP FUNCTION facevec_guard_all_statistics();

-- For 98-overloads.sql.
CREATE TABLE facevec_update.functions_of_1_0 AS SELECT oid FROM pg_catalog.pg_proc;

