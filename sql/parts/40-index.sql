-- The facevec access method. An operator's strategy number is its metric's (src/common/metric.h).

CREATE FUNCTION facevec_handler(internal) RETURNS index_am_handler
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
CREATE ACCESS METHOD facevec TYPE INDEX HANDLER facevec_handler;
COMMENT ON ACCESS METHOD facevec IS 'exact nearest faces first';

CREATE OPERATOR CLASS facevec_ops DEFAULT FOR TYPE facevec USING facevec AS
    OPERATOR 1 <=> (facevec, facevec) FOR ORDER BY float_ops,
    OPERATOR 2 <-> (facevec, facevec) FOR ORDER BY float_ops,
    OPERATOR 3 <#> (facevec, facevec) FOR ORDER BY float_ops;

CREATE OPERATOR CLASS facehash_ops DEFAULT FOR TYPE facehash USING facevec AS
    OPERATOR 5 <-> (facehash, facehash) FOR ORDER BY float_ops;

-- An index matches no cast of its column, so array columns have operators of their own.
CREATE FUNCTION facevec_cosine_distance(real[], facevec) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_array_cosine_distance'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR <=> (LEFTARG = real[], RIGHTARG = facevec, FUNCTION = facevec_cosine_distance);
CREATE FUNCTION facevec_l2_distance(real[], facevec) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_array_l2_distance'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR <-> (LEFTARG = real[], RIGHTARG = facevec, FUNCTION = facevec_l2_distance);
CREATE FUNCTION facevec_negative_inner_product(real[], facevec) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_array_negative_inner_product'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR <#> (LEFTARG = real[], RIGHTARG = facevec, FUNCTION = facevec_negative_inner_product);
CREATE OPERATOR CLASS real_array_ops DEFAULT FOR TYPE real[] USING facevec AS
    OPERATOR 1 <=> (real[], facevec) FOR ORDER BY float_ops,
    OPERATOR 2 <-> (real[], facevec) FOR ORDER BY float_ops,
    OPERATOR 3 <#> (real[], facevec) FOR ORDER BY float_ops;

CREATE FUNCTION facevec_cosine_distance(float8[], facevec) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_array_cosine_distance'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR <=> (LEFTARG = float8[], RIGHTARG = facevec, FUNCTION = facevec_cosine_distance);
CREATE FUNCTION facevec_l2_distance(float8[], facevec) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_array_l2_distance'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR <-> (LEFTARG = float8[], RIGHTARG = facevec, FUNCTION = facevec_l2_distance);
CREATE FUNCTION facevec_negative_inner_product(float8[], facevec) RETURNS float8
    AS 'MODULE_PATHNAME', 'facevec_array_negative_inner_product'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR <#> (LEFTARG = float8[], RIGHTARG = facevec, FUNCTION = facevec_negative_inner_product);
CREATE OPERATOR CLASS float8_array_ops DEFAULT FOR TYPE float8[] USING facevec AS
    OPERATOR 1 <=> (float8[], facevec) FOR ORDER BY float_ops,
    OPERATOR 2 <-> (float8[], facevec) FOR ORDER BY float_ops,
    OPERATOR 3 <#> (float8[], facevec) FOR ORDER BY float_ops;

