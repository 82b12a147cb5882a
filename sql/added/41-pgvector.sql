-- Its objects belong to neither extension, so facevec never depends on pgvector and pg_dump keeps
-- them. It adds only what is missing, so it is run again after an update of either.
CREATE FUNCTION facevec_link_pgvector() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ours regnamespace := (SELECT extnamespace FROM pg_extension WHERE extname = 'facevec');
    theirs regnamespace := (SELECT extnamespace FROM pg_extension WHERE extname = 'vector');
    facevec regtype := ours || '.facevec';
    probe regtype := ours || '.face_probe';
    converting text := 'WITH FUNCTION %s.facevec_%s_probe(anyelement) AS %s';
    vector regtype;
    halfvec regtype;  -- NULL before pgvector 0.7
    item record;
BEGIN
    IF theirs IS NULL THEN
        RAISE 'extension "vector" is not installed in this database'
            USING ERRCODE = 'undefined_object', HINT = 'Run CREATE EXTENSION vector first.';
    END IF;
    -- Only a superuser can make a base type, so neither is another role's lookalike.
    SELECT max(oid) FILTER (WHERE typname = 'vector'), max(oid) FILTER (WHERE typname = 'halfvec')
      INTO vector, halfvec
      FROM pg_type WHERE typnamespace = theirs AND typtype = 'b' AND typelem = 0;

    -- vector has facevec's layout and limits. The implicit cast to it lets pgvector's other
    -- functions and its index definitions, which some clients repeat at every start, take a facevec.
    IF EXISTS (SELECT FROM pg_cast WHERE castsource = facevec AND casttarget = vector
                                     AND castmethod = 'b' AND castcontext <> 'i') THEN
        EXECUTE format('DROP CAST (%s AS %s)', facevec, vector);
    END IF;
    FOR item IN
        SELECT *
          FROM (VALUES (facevec, vector, 'WITHOUT FUNCTION AS IMPLICIT'),
                       (vector, facevec, 'WITHOUT FUNCTION AS ASSIGNMENT'),
                       (vector, probe, 'WITHOUT FUNCTION AS IMPLICIT'),
                       (facevec, halfvec, 'WITH INOUT AS ASSIGNMENT'),
                       (halfvec, facevec, format(converting, ours, 'from', 'ASSIGNMENT')),
                       (halfvec, probe, format(converting, ours, 'to', 'IMPLICIT')))
               AS casts (a, b, method)
         WHERE num_nulls(a, b) = 0
           AND NOT EXISTS (SELECT FROM pg_cast WHERE castsource = a AND casttarget = b)
    LOOP
        EXECUTE format('CREATE CAST (%s AS %s) %s', item.a, item.b, item.method);
    END LOOP;

    -- Lists and text as probes of pgvector's columns; and the pairs of types that the implicit cast
    -- would leave with two operators to choose from. Another role's operator in the place of one
    -- of these is not taken for ours: the CREATE fails.
    FOR item IN
        SELECT *
          FROM (VALUES ('<=>', 'cosine_distance'), ('<->', 'l2_distance'),
                       ('<#>', 'negative_inner_product')) AS metrics (operator, metric),
               (VALUES (facevec, vector), (facevec, 'text'),
                       (vector, facevec), (vector, 'anyarray'), (vector, 'text'),
                       (halfvec, facevec), (halfvec, 'anyarray'), (halfvec, 'text')) AS operands (a, b)
         WHERE a IS NOT NULL
           AND NOT EXISTS (SELECT FROM pg_operator
                            WHERE oprname = operator AND oprnamespace = ours
                              AND oprleft = a AND oprright = b
                              AND (SELECT rolsuper FROM pg_roles WHERE oid = oprowner))
    LOOP
        EXECUTE format(
            $sql$CREATE FUNCTION %1$s.facevec_%3$s(%4$s, %5$s) RETURNS float8
                     AS 'MODULE_PATHNAME', 'facevec_any_%3$s' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE
                     SUPPORT %1$s.facevec_distance_support;
                 CREATE OPERATOR %1$s.%2$s (
                     LEFTARG = %4$s, RIGHTARG = %5$s, FUNCTION = %1$s.facevec_%3$s)$sql$,
            ours, item.operator, item.metric, item.a, item.b);
    END LOOP;

    -- In facevec's own family, so that the index also serves the column cast to facevec.
    FOR item IN
        SELECT *
          FROM (VALUES ('pgvector_ops', vector), ('pgvector_half_ops', halfvec)) AS classes (name, type)
         WHERE type IS NOT NULL
           AND NOT EXISTS (SELECT FROM pg_opclass JOIN pg_am ON pg_am.oid = opcmethod
                            WHERE amname = 'facevec' AND opcintype = type)
    LOOP
        EXECUTE format(
            'CREATE OPERATOR CLASS %1$s.%4$s DEFAULT FOR TYPE %3$s USING facevec
                 FAMILY %1$s.facevec_ops AS
                 OPERATOR 1 %2$s.<=> (%3$s, %3$s) FOR ORDER BY float_ops,
                 OPERATOR 2 %2$s.<-> (%3$s, %3$s) FOR ORDER BY float_ops,
                 OPERATOR 3 %2$s.<#> (%3$s, %3$s) FOR ORDER BY float_ops',
            ours, theirs, item.type, item.name);
    END LOOP;
END
$$;
COMMENT ON FUNCTION facevec_link_pgvector()
    IS 'adds casts, operators and index support for pgvector''s vector and halfvec';

