-- pgvector's function names and operators, for facevec. Both extensions can share a schema.

-- With facevec itself here, cosine_distance(facevec, vector) would tie with pgvector's function.
-- With face_probe, calls with two arrays would tie with a user's function of the same name.
CREATE DOMAIN face_operand AS facevec;
COMMENT ON DOMAIN face_operand IS 'an argument that takes a facevec, beside a face_probe';

CREATE FUNCTION cosine_distance(facevec, facevec) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_cosine_distance'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION cosine_distance(face_operand, face_probe) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_cosine_distance'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION cosine_distance(face_probe, face_operand) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_cosine_distance'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION cosine_distance(facevec, facevec) IS 'a <=> b';

CREATE FUNCTION l2_distance(facevec, facevec) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_l2_distance'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION l2_distance(face_operand, face_probe) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_l2_distance'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION l2_distance(face_probe, face_operand) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_l2_distance'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION l2_distance(facevec, facevec) IS 'a <-> b';

CREATE FUNCTION inner_product(facevec, facevec) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_inner_product'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION inner_product(face_operand, face_probe) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_inner_product'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION inner_product(face_probe, face_operand) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_inner_product'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION inner_product(facevec, facevec) IS 'a.b';

CREATE FUNCTION l2_normalize(facevec) RETURNS facevec
    AS 'MODULE_PATHNAME', 'face_normalize'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION vector_dims(facevec) RETURNS integer
    AS 'MODULE_PATHNAME', 'face_dims'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION vector_norm(facevec) RETURNS float8
    AS 'MODULE_PATHNAME', 'face_norm'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
-- pgvector has one vector_norm, so vector_norm('[3,4]') resolves. Among several, text is chosen.
CREATE FUNCTION vector_norm(text) RETURNS float8 LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
    RETURN face_norm($1::facevec);

CREATE FUNCTION facevec_concatenate(facevec, facevec) RETURNS facevec
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR || (LEFTARG = facevec, RIGHTARG = facevec, FUNCTION = facevec_concatenate);

CREATE FUNCTION facevec_multiply_elements(facevec, facevec) RETURNS facevec
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR * (
    LEFTARG = facevec, RIGHTARG = facevec, FUNCTION = facevec_multiply_elements, COMMUTATOR = *
);

