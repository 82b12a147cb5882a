
-- Searches that name their table by a literal or text, or by a name such as TG_TABLE_NAME.

CREATE FUNCTION face_topk(
    gallery face_gallery, probe anycompatible, k bigint DEFAULT 10, metric text DEFAULT NULL,
    max_distance float8 DEFAULT NULL, col text DEFAULT NULL, filter jsonb DEFAULT NULL,
    per text DEFAULT NULL)
    RETURNS SETOF face_match
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 5000
    SUPPORT face_topk_support;
COMMENT ON FUNCTION face_topk(face_gallery, anycompatible, bigint, text, float8, text, jsonb, text)
    IS 'keys of the nearest rows to a probe';

CREATE FUNCTION face_topk(
    gallery name, probe anycompatible, k bigint DEFAULT 10, metric text DEFAULT NULL,
    max_distance float8 DEFAULT NULL, col text DEFAULT NULL, filter jsonb DEFAULT NULL,
    per text DEFAULT NULL)
    RETURNS SETOF face_match
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 5000
    SUPPORT face_topk_support;
COMMENT ON FUNCTION face_topk(name, anycompatible, bigint, text, float8, text, jsonb, text)
    IS 'keys of the nearest rows to a probe';

CREATE FUNCTION face_topk_batch(
    gallery face_gallery, probes anycompatible, k bigint DEFAULT 10, metric text DEFAULT NULL,
    max_distance float8 DEFAULT NULL, col text DEFAULT NULL, filter jsonb DEFAULT NULL,
    per text DEFAULT NULL)
    RETURNS SETOF face_batch_match
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 5000
    SUPPORT face_topk_batch_support;
COMMENT ON FUNCTION face_topk_batch(face_gallery, anycompatible, bigint, text, float8, text, jsonb, text)
    IS 'keys of the nearest rows to each of many probes';

CREATE FUNCTION face_topk_batch(
    gallery name, probes anycompatible, k bigint DEFAULT 10, metric text DEFAULT NULL,
    max_distance float8 DEFAULT NULL, col text DEFAULT NULL, filter jsonb DEFAULT NULL,
    per text DEFAULT NULL)
    RETURNS SETOF face_batch_match
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 5000
    SUPPORT face_topk_batch_support;
COMMENT ON FUNCTION face_topk_batch(name, anycompatible, bigint, text, float8, text, jsonb, text)
    IS 'keys of the nearest rows to each of many probes';
