-- facehash: a 64-bit perceptual hash. Its binary form is bigint's.

CREATE TYPE facehash;

CREATE FUNCTION facehash_in(cstring) RETURNS facehash
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facehash_out(facehash) RETURNS cstring
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facehash_recv(internal) RETURNS facehash
    AS 'int8recv' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facehash_send(facehash) RETURNS bytea
    AS 'int8send' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;

CREATE TYPE facehash (
    INPUT = facehash_in, OUTPUT = facehash_out, RECEIVE = facehash_recv, SEND = facehash_send,
    ANALYZE = facevec_typanalyze, LIKE = bigint, CATEGORY = 'f'
);
COMMENT ON TYPE facehash IS '64-bit perceptual hash of an image';

CREATE FUNCTION facehash_from_bit(bit) RETURNS facehash
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facehash_to_bit(facehash) RETURNS bit
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE CAST (bigint AS facehash) WITHOUT FUNCTION AS ASSIGNMENT;
CREATE CAST (facehash AS bigint) WITHOUT FUNCTION AS ASSIGNMENT;
CREATE CAST (bit AS facehash) WITH FUNCTION facehash_from_bit(bit) AS ASSIGNMENT;
CREATE CAST (facehash AS bit) WITH FUNCTION facehash_to_bit(facehash) AS ASSIGNMENT;

-- float8, because an index can order by nothing else.
-- Not LEAKPROOF: tested ahead of a policy, it would let EXPLAIN count the hidden hashes near a probe.
CREATE FUNCTION facehash_distance(facehash, facehash) RETURNS float8
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE OPERATOR <-> (
    LEFTARG = facehash, RIGHTARG = facehash, FUNCTION = facehash_distance, COMMUTATOR = <->
);
COMMENT ON OPERATOR <-> (facehash, facehash) IS 'Hamming distance';

CREATE FUNCTION facehash_eq(facehash, facehash) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE;
CREATE FUNCTION facehash_ne(facehash, facehash) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE;
CREATE FUNCTION facehash_lt(facehash, facehash) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE;
CREATE FUNCTION facehash_le(facehash, facehash) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE;
CREATE FUNCTION facehash_gt(facehash, facehash) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE;
CREATE FUNCTION facehash_ge(facehash, facehash) RETURNS boolean
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE;
CREATE FUNCTION facehash_cmp(facehash, facehash) RETURNS integer
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE;
CREATE FUNCTION facehash_hash(facehash) RETURNS integer
    AS 'hashint8' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION facehash_hash_extended(facehash, bigint) RETURNS bigint
    AS 'hashint8extended' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;

CREATE OPERATOR = (
    LEFTARG = facehash, RIGHTARG = facehash, FUNCTION = facehash_eq,
    COMMUTATOR = =, NEGATOR = <>, RESTRICT = eqsel, JOIN = eqjoinsel, HASHES, MERGES
);
CREATE OPERATOR <> (
    LEFTARG = facehash, RIGHTARG = facehash, FUNCTION = facehash_ne,
    COMMUTATOR = <>, NEGATOR = =, RESTRICT = neqsel, JOIN = neqjoinsel
);
CREATE OPERATOR < (
    LEFTARG = facehash, RIGHTARG = facehash, FUNCTION = facehash_lt,
    COMMUTATOR = >, NEGATOR = >=, RESTRICT = scalarltsel, JOIN = scalarltjoinsel
);
CREATE OPERATOR <= (
    LEFTARG = facehash, RIGHTARG = facehash, FUNCTION = facehash_le,
    COMMUTATOR = >=, NEGATOR = >, RESTRICT = scalarlesel, JOIN = scalarlejoinsel
);
CREATE OPERATOR > (
    LEFTARG = facehash, RIGHTARG = facehash, FUNCTION = facehash_gt,
    COMMUTATOR = <, NEGATOR = <=, RESTRICT = scalargtsel, JOIN = scalargtjoinsel
);
CREATE OPERATOR >= (
    LEFTARG = facehash, RIGHTARG = facehash, FUNCTION = facehash_ge,
    COMMUTATOR = <=, NEGATOR = <, RESTRICT = scalargesel, JOIN = scalargejoinsel
);

CREATE OPERATOR CLASS facehash_ops DEFAULT FOR TYPE facehash USING btree AS
    OPERATOR 1 <, OPERATOR 2 <=, OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >,
    FUNCTION 1 facehash_cmp(facehash, facehash),
    FUNCTION 4 btequalimage(oid);
CREATE OPERATOR CLASS facehash_ops DEFAULT FOR TYPE facehash USING hash AS
    OPERATOR 1 =,
    FUNCTION 1 facehash_hash(facehash),
    FUNCTION 2 facehash_hash_extended(facehash, bigint);

