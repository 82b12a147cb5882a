-- Functions and operators on facevec.

CREATE FUNCTION face_score(a facevec, b facevec) RETURNS float8
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION face_score IS '2 - 2 a.b';
CREATE FUNCTION face_similarity(a facevec, b facevec) RETURNS float8
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION face_similarity IS 'cosine; -1 with a zero vector';
CREATE FUNCTION face_dims(facevec) RETURNS integer
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION face_dims IS 'number of dimensions';
CREATE FUNCTION face_norm(facevec) RETURNS float8
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION face_norm IS 'Euclidean length';
CREATE FUNCTION face_normalize(facevec) RETURNS facevec
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION face_normalize IS 'same direction, length 1';

CREATE FUNCTION facevec_cosine_distance(facevec, facevec) RETURNS float8
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR <=> (
    LEFTARG = facevec, RIGHTARG = facevec, FUNCTION = facevec_cosine_distance, COMMUTATOR = <=>
);
COMMENT ON OPERATOR <=> (facevec, facevec) IS 'cosine distance';

CREATE FUNCTION facevec_l2_distance(facevec, facevec) RETURNS float8
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR <-> (
    LEFTARG = facevec, RIGHTARG = facevec, FUNCTION = facevec_l2_distance, COMMUTATOR = <->
);
COMMENT ON OPERATOR <-> (facevec, facevec) IS 'Euclidean distance';

CREATE FUNCTION facevec_negative_inner_product(facevec, facevec) RETURNS float8
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR <#> (
    LEFTARG = facevec, RIGHTARG = facevec, FUNCTION = facevec_negative_inner_product, COMMUTATOR = <#>
);
COMMENT ON OPERATOR <#> (facevec, facevec) IS 'negative inner product';

CREATE FUNCTION facevec_add(facevec, facevec) RETURNS facevec
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR + (
    LEFTARG = facevec, RIGHTARG = facevec, FUNCTION = facevec_add, COMMUTATOR = +
);
CREATE FUNCTION facevec_subtract(facevec, facevec) RETURNS facevec
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR - (
    LEFTARG = facevec, RIGHTARG = facevec, FUNCTION = facevec_subtract
);
CREATE FUNCTION facevec_multiply(facevec, float8) RETURNS facevec
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR * (
    LEFTARG = facevec, RIGHTARG = float8, FUNCTION = facevec_multiply, COMMUTATOR = *
);
CREATE FUNCTION facevec_multiply_commuted(float8, facevec) RETURNS facevec
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR * (
    LEFTARG = float8, RIGHTARG = facevec, FUNCTION = facevec_multiply_commuted, COMMUTATOR = *
);
CREATE FUNCTION facevec_divide(facevec, float8) RETURNS facevec
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR / (
    LEFTARG = facevec, RIGHTARG = float8, FUNCTION = facevec_divide
);

CREATE FUNCTION facevec_lt(facevec, facevec) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR < (
    LEFTARG = facevec, RIGHTARG = facevec, FUNCTION = facevec_lt, COMMUTATOR = >, NEGATOR = >=,
    RESTRICT = scalarltsel, JOIN = scalarltjoinsel
);
CREATE FUNCTION facevec_le(facevec, facevec) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR <= (
    LEFTARG = facevec, RIGHTARG = facevec, FUNCTION = facevec_le, COMMUTATOR = >=, NEGATOR = >,
    RESTRICT = scalarlesel, JOIN = scalarlejoinsel
);
CREATE FUNCTION facevec_eq(facevec, facevec) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR = (
    LEFTARG = facevec, RIGHTARG = facevec, FUNCTION = facevec_eq, COMMUTATOR = =, NEGATOR = <>,
    RESTRICT = eqsel, JOIN = eqjoinsel, HASHES, MERGES
);
CREATE FUNCTION facevec_ne(facevec, facevec) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR <> (
    LEFTARG = facevec, RIGHTARG = facevec, FUNCTION = facevec_ne, COMMUTATOR = <>, NEGATOR = =,
    RESTRICT = neqsel, JOIN = neqjoinsel
);
CREATE FUNCTION facevec_ge(facevec, facevec) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR >= (
    LEFTARG = facevec, RIGHTARG = facevec, FUNCTION = facevec_ge, COMMUTATOR = <=, NEGATOR = <,
    RESTRICT = scalargesel, JOIN = scalargejoinsel
);
CREATE FUNCTION facevec_gt(facevec, facevec) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR > (
    LEFTARG = facevec, RIGHTARG = facevec, FUNCTION = facevec_gt, COMMUTATOR = <, NEGATOR = <=,
    RESTRICT = scalargtsel, JOIN = scalargtjoinsel
);

CREATE FUNCTION facevec_cmp(facevec, facevec) RETURNS integer
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR CLASS facevec_ops DEFAULT FOR TYPE facevec USING btree AS
    OPERATOR 1 <, OPERATOR 2 <=, OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >,
    FUNCTION 1 facevec_cmp(facevec, facevec);

CREATE FUNCTION facevec_hash(facevec) RETURNS integer
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facevec_hash_extended(facevec, bigint) RETURNS bigint
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR CLASS facevec_ops DEFAULT FOR TYPE facevec USING hash AS
    OPERATOR 1 =,
    FUNCTION 1 facevec_hash(facevec), FUNCTION 2 facevec_hash_extended(facevec, bigint);

