-- Searching. A probe is anycompatible, so that it takes a facevec, a facehash, a vector, an array
-- or text with one signature; an untyped literal or parameter arrives as text.

-- The engine frees this database's caches when the file of this sequence is gone.
CREATE SEQUENCE facevec_witness;
COMMENT ON SEQUENCE facevec_witness IS 'lets the facevec engine notice DROP EXTENSION';

-- Named, because the executor builds the type of RETURNS TABLE anew for every call.
CREATE TYPE face_match AS (rank bigint, id bigint, key text, distance float8, label text);
COMMENT ON TYPE face_match IS 'a row of face_topk';
CREATE TYPE face_batch_match AS (
    probe integer, rank bigint, id bigint, key text, distance float8, label text);
COMMENT ON TYPE face_batch_match IS 'a row of face_topk_batch';

CREATE FUNCTION face_topk_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION face_topk(
    gallery regclass, probe anycompatible, k bigint DEFAULT 10, metric text DEFAULT NULL,
    max_distance float8 DEFAULT NULL, col text DEFAULT NULL, filter jsonb DEFAULT NULL,
    per text DEFAULT NULL)
    RETURNS SETOF face_match
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 5000
    SUPPORT face_topk_support;
COMMENT ON FUNCTION face_topk(regclass, anycompatible, bigint, text, float8, text, jsonb, text)
    IS 'keys of the nearest rows to a probe';

CREATE FUNCTION face_topk(
    gallery anyelement, probe anycompatible, k bigint DEFAULT 10, metric text DEFAULT NULL,
    max_distance float8 DEFAULT NULL, col text DEFAULT NULL, filter jsonb DEFAULT NULL,
    per text DEFAULT NULL)
    RETURNS TABLE (rank bigint, distance float8, face anyelement, label text)
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 5000
    SUPPORT face_topk_support;
COMMENT ON FUNCTION face_topk(anyelement, anycompatible, bigint, text, float8, text, jsonb, text)
    IS 'whole nearest rows to a probe';

CREATE FUNCTION face_topk_batch_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION face_topk_batch(
    gallery regclass, probes anycompatible, k bigint DEFAULT 10, metric text DEFAULT NULL,
    max_distance float8 DEFAULT NULL, col text DEFAULT NULL, filter jsonb DEFAULT NULL,
    per text DEFAULT NULL)
    RETURNS SETOF face_batch_match
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 5000
    SUPPORT face_topk_batch_support;
COMMENT ON FUNCTION face_topk_batch(regclass, anycompatible, bigint, text, float8, text, jsonb, text)
    IS 'keys of the nearest rows to each of many probes';

CREATE FUNCTION face_topk_batch(
    gallery anyelement, probes anycompatible, k bigint DEFAULT 10, metric text DEFAULT NULL,
    max_distance float8 DEFAULT NULL, col text DEFAULT NULL, filter jsonb DEFAULT NULL,
    per text DEFAULT NULL)
    RETURNS TABLE (probe integer, rank bigint, distance float8, face anyelement, label text)
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 5000
    SUPPORT face_topk_batch_support;
COMMENT ON FUNCTION face_topk_batch(anyelement, anycompatible, bigint, text, float8, text, jsonb, text)
    IS 'whole nearest rows to each of many probes';

CREATE FUNCTION facevec_prewarm(gallery regclass, col text DEFAULT NULL) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION facevec_prewarm(regclass, text)
    IS 'loads a table''s cache, and returns the number of pages sent to it';

CREATE FUNCTION facevec_last_search(
    OUT path text, OUT rows_scanned bigint, OUT candidates_verified bigint,
    OUT pages_refreshed bigint, OUT rounds bigint, OUT time_ms float8)
    AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION facevec_last_search() IS 'how this session''s last search was answered';

