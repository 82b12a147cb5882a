-- Probes in the types that drivers send: arrays of numbers, text and JSON.
--
-- An implicit cast from those to facevec would make ARRAY[1] = ARRAY[2] ambiguous. So they are cast
-- to face_probe, which has facevec's layout and which no comparison takes. It is in facevec's
-- category but not preferred, so an untyped probe still resolves to facevec.

CREATE TYPE face_probe;
CREATE FUNCTION facevec_probe_in(cstring, oid, integer) RETURNS face_probe
    AS 'MODULE_PATHNAME', 'facevec_in'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_probe_out(face_probe) RETURNS cstring
    AS 'MODULE_PATHNAME', 'facevec_out'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_probe_recv(internal, oid, integer) RETURNS face_probe
    AS 'MODULE_PATHNAME', 'facevec_recv'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_probe_send(face_probe) RETURNS bytea
    AS 'MODULE_PATHNAME', 'facevec_send'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE TYPE face_probe (
    INPUT = facevec_probe_in, OUTPUT = facevec_probe_out, RECEIVE = facevec_probe_recv,
    SEND = facevec_probe_send, ANALYZE = facevec_typanalyze, LIKE = facevec, CATEGORY = 'f'
);
COMMENT ON TYPE face_probe IS 'an argument that takes a facevec, an array of numbers, text or JSON';

-- Costly enough that the planner prefers a plan which converts a parameter once.
CREATE FUNCTION facevec_from_probe(anyelement) RETURNS facevec
    AS 'MODULE_PATHNAME', 'facevec_cast_any'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10;
CREATE FUNCTION facevec_to_probe(anyelement) RETURNS face_probe
    AS 'MODULE_PATHNAME', 'facevec_cast_any'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10;

CREATE CAST (facevec AS face_probe) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (real[] AS face_probe) WITH FUNCTION facevec_to_probe(anyelement) AS IMPLICIT;
CREATE CAST (float8[] AS face_probe) WITH FUNCTION facevec_to_probe(anyelement) AS IMPLICIT;
CREATE CAST (smallint[] AS face_probe) WITH FUNCTION facevec_to_probe(anyelement) AS IMPLICIT;
CREATE CAST (integer[] AS face_probe) WITH FUNCTION facevec_to_probe(anyelement) AS IMPLICIT;
CREATE CAST (bigint[] AS face_probe) WITH FUNCTION facevec_to_probe(anyelement) AS IMPLICIT;
CREATE CAST (numeric[] AS face_probe) WITH FUNCTION facevec_to_probe(anyelement) AS IMPLICIT;
CREATE CAST (text AS face_probe) WITH FUNCTION facevec_to_probe(anyelement) AS IMPLICIT;
CREATE CAST (varchar AS face_probe) WITH FUNCTION facevec_to_probe(anyelement) AS IMPLICIT;
CREATE CAST (json AS face_probe) WITH FUNCTION facevec_to_probe(anyelement) AS IMPLICIT;
CREATE CAST (jsonb AS face_probe) WITH FUNCTION facevec_to_probe(anyelement) AS IMPLICIT;

CREATE FUNCTION face_score(a face_probe, b face_probe) RETURNS float8
    AS 'MODULE_PATHNAME', 'face_score'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION face_similarity(a face_probe, b face_probe) RETURNS float8
    AS 'MODULE_PATHNAME', 'face_similarity'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION face_dims(face_probe) RETURNS integer
    AS 'MODULE_PATHNAME', 'face_dims'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION face_norm(face_probe) RETURNS float8
    AS 'MODULE_PATHNAME', 'face_norm'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION face_normalize(face_probe) RETURNS facevec
    AS 'MODULE_PATHNAME', 'face_normalize'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE FUNCTION facevec_distance_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- The three distance operators for more pairs of types. An array that may be a searched column is
-- read as it is. Other operands are converted, and the support function then leaves the operator
-- between two facevecs. Only the right side is polymorphic: on the left it would tie with the
-- operators on arrays.
DO $$
DECLARE
    pair record;
BEGIN
    FOR pair IN
        SELECT *
          FROM (VALUES ('<=>', 'cosine_distance'), ('<->', 'l2_distance'),
                       ('<#>', 'negative_inner_product')) AS metrics (operator, metric),
               (VALUES ('smallint[]', 'facevec', false), ('smallint[]', 'face_probe', false),
                       ('real[]', 'face_probe', false), ('float8[]', 'face_probe', false),
                       ('facevec', 'anyelement', true), ('text', 'facevec', true),
                       ('integer[]', 'facevec', true), ('bigint[]', 'facevec', true),
                       ('numeric[]', 'facevec', true)) AS operands (a, b, converts)
    LOOP
        EXECUTE pg_catalog.format(
            $sql$CREATE FUNCTION facevec_%2$s(%3$s, %4$s) RETURNS float8
                     AS 'MODULE_PATHNAME', 'facevec_%5$s_%2$s'
                     LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE %6$s;
                 CREATE OPERATOR %1$s (LEFTARG = %3$s, RIGHTARG = %4$s, FUNCTION = facevec_%2$s)$sql$,
            pair.operator, pair.metric, pair.a, pair.b,
            CASE WHEN pair.converts THEN 'any' ELSE 'array' END,
            CASE WHEN pair.converts THEN 'SUPPORT facevec_distance_support' END);
    END LOOP;
END $$;

