-- Hashes as drivers send them: whole numbers of any width, eight bytes, bits or text.

CREATE FUNCTION facehash_from_probe(anyelement) RETURNS facehash
    AS 'MODULE_PATHNAME', 'facehash_cast_any'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE CAST (smallint AS facehash) WITH FUNCTION facehash_from_probe(anyelement) AS ASSIGNMENT;
CREATE CAST (integer AS facehash) WITH FUNCTION facehash_from_probe(anyelement) AS ASSIGNMENT;
CREATE CAST (numeric AS facehash) WITH FUNCTION facehash_from_probe(anyelement) AS ASSIGNMENT;
CREATE CAST (bytea AS facehash) WITH FUNCTION facehash_from_probe(anyelement) AS ASSIGNMENT;
CREATE CAST (facehash AS bytea) WITH FUNCTION facehash_send(facehash) AS ASSIGNMENT;

CREATE FUNCTION facehash_distance(facehash, anyelement) RETURNS float8
    AS 'MODULE_PATHNAME', 'facehash_any_distance'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE SUPPORT facevec_distance_support;
CREATE OPERATOR <-> (LEFTARG = facehash, RIGHTARG = anyelement, FUNCTION = facehash_distance);
CREATE FUNCTION facehash_distance(anyelement, facehash) RETURNS float8
    AS 'MODULE_PATHNAME', 'facehash_any_distance'
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE SUPPORT facevec_distance_support;
CREATE OPERATOR <-> (LEFTARG = anyelement, RIGHTARG = facehash, FUNCTION = facehash_distance);

