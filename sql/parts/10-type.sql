-- The facevec type and its casts.

CREATE TYPE facevec;

CREATE FUNCTION facevec_in(cstring, oid, integer) RETURNS facevec
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_out(facevec) RETURNS cstring
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_recv(internal, oid, integer) RETURNS facevec
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_send(facevec) RETURNS bytea
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_typmod_in(cstring[]) RETURNS integer
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_typmod_out(integer) RETURNS cstring
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_typanalyze(internal) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT PARALLEL SAFE;

-- Preferred in a category that only this extension uses, so an untyped probe resolves to facevec.
-- Storage "main" keeps a vector in its row for as long as the row fits in a page.
CREATE TYPE facevec (
    INPUT = facevec_in, OUTPUT = facevec_out, RECEIVE = facevec_recv, SEND = facevec_send,
    TYPMOD_IN = facevec_typmod_in, TYPMOD_OUT = facevec_typmod_out, ANALYZE = facevec_typanalyze,
    STORAGE = main, CATEGORY = 'f', PREFERRED = true
);
COMMENT ON TYPE facevec IS 'face embedding: 1 to 16000 finite float32 values';

CREATE FUNCTION facevec_typmod_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_apply_typmod(facevec, integer, boolean) RETURNS facevec
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE SUPPORT facevec_typmod_support;
CREATE CAST (facevec AS facevec)
    WITH FUNCTION facevec_apply_typmod(facevec, integer, boolean) AS IMPLICIT;

-- Implicit casts would make ARRAY[1] = ARRAY[2] ambiguous.
CREATE FUNCTION facevec_from_array(real[]) RETURNS facevec
    AS 'MODULE_PATHNAME', 'facevec_cast_array' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_from_array(float8[]) RETURNS facevec
    AS 'MODULE_PATHNAME', 'facevec_cast_array' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_from_array(smallint[]) RETURNS facevec
    AS 'MODULE_PATHNAME', 'facevec_cast_array' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_from_array(integer[]) RETURNS facevec
    AS 'MODULE_PATHNAME', 'facevec_cast_array' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_from_array(bigint[]) RETURNS facevec
    AS 'MODULE_PATHNAME', 'facevec_cast_array' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_from_array(numeric[]) RETURNS facevec
    AS 'MODULE_PATHNAME', 'facevec_cast_array' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_from_jsonb(jsonb) RETURNS facevec
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_to_float4(facevec) RETURNS real[]
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_to_float8(facevec) RETURNS float8[]
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_to_jsonb(facevec) RETURNS jsonb
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE CAST (real[] AS facevec) WITH FUNCTION facevec_from_array(real[]) AS ASSIGNMENT;
CREATE CAST (float8[] AS facevec) WITH FUNCTION facevec_from_array(float8[]) AS ASSIGNMENT;
CREATE CAST (smallint[] AS facevec) WITH FUNCTION facevec_from_array(smallint[]) AS ASSIGNMENT;
CREATE CAST (integer[] AS facevec) WITH FUNCTION facevec_from_array(integer[]) AS ASSIGNMENT;
CREATE CAST (bigint[] AS facevec) WITH FUNCTION facevec_from_array(bigint[]) AS ASSIGNMENT;
CREATE CAST (numeric[] AS facevec) WITH FUNCTION facevec_from_array(numeric[]) AS ASSIGNMENT;
CREATE CAST (jsonb AS facevec) WITH FUNCTION facevec_from_jsonb(jsonb) AS ASSIGNMENT;
CREATE CAST (facevec AS real[]) WITH FUNCTION facevec_to_float4(facevec) AS ASSIGNMENT;
CREATE CAST (facevec AS float8[]) WITH FUNCTION facevec_to_float8(facevec) AS ASSIGNMENT;
CREATE CAST (facevec AS jsonb) WITH FUNCTION facevec_to_jsonb(facevec) AS ASSIGNMENT;

CREATE FUNCTION face_from_bytes(bytes bytea, dtype text DEFAULT 'float32') RETURNS facevec
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION face_from_bytes IS 'vector from the raw bytes of an array';

