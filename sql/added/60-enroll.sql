-- Enrolment from JSON

CREATE FUNCTION face_enroll_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION face_enroll_json(
    base anyelement, fields jsonb, max_distance float8, metric text DEFAULT NULL,
    col text DEFAULT NULL, filter jsonb DEFAULT NULL)
    RETURNS TABLE (enrolled boolean, distance float8, face anyelement)
    AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE COST 5000 ROWS 1
    SUPPORT facevec_gallery_support;
COMMENT ON FUNCTION face_enroll_json(anyelement, jsonb, float8, text, text, jsonb)
    IS 'face_enroll for fields in JSON, where a null is stored as NULL';

