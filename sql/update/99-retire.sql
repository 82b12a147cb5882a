-- Finishes with the functions that facevec_update.retire was given. One that nothing uses is
-- dropped. Any other becomes a wrapper round its successor and leaves the extension, so that what
-- uses it keeps working and is dumped with it.

-- Gives a function of that signature the query as its body, bound now and for good.
CREATE PROCEDURE facevec_update.define(
    old regprocedure, verb text, name text, arguments text, query text)
LANGUAGE plpgsql SET search_path = pg_catalog, facevec_update, pg_temp AS $$
BEGIN
    EXECUTE format('%s FUNCTION %s(%s) RETURNS %s %s PARALLEL RESTRICTED ROWS %s
                    BEGIN ATOMIC %s; END',
                   verb, name, arguments, pg_get_function_result(old),
                   CASE provolatile WHEN 'v' THEN 'VOLATILE' ELSE 'STABLE' END, prorows, query)
       FROM pg_proc WHERE oid = old;
END $$;

-- A polymorphic function's body is bound at each call, and an overload could capture a call with a
-- polymorphic probe. So the search spells its probe, for an inner function that it matches exactly.
CREATE FUNCTION facevec_update.wrap_search(old regprocedure, home regnamespace, query text)
RETURNS regprocedure LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    outer_name text := (SELECT format('%s.%I', home, proname) FROM pg_proc WHERE oid = old);
    inner_name text := outer_name || '_text';
    inner_types text := 'text, text, bigint, text, float8, text, jsonb, text';
BEGIN
    -- No temporary table stands in for a permanent one. A restore has no search path, and takes
    -- the only table of that name.
    CALL facevec_update.define(old, 'CREATE', inner_name, inner_types, format($query$
        SELECT found.*
          FROM (SELECT coalesce(
                   (SELECT (array_agg(c.oid ORDER BY place))[1]::regclass
                      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace,
                           array_position(current_schemas(false), nspname) place
                     WHERE ARRAY[relname::text] = parse_ident($1, false) AND relpersistence <> 't'
                    HAVING count(place) > 0 OR count(*) = 1 AND NOT EXISTS (
                               SELECT FROM unnest(current_schemas(false)) s WHERE s !~ '^pg_')),
                   $1::regclass) OFFSET 0) named (gallery),
               LATERAL (%s) found$query$, query));

    EXECUTE format(
        'CREATE OR REPLACE FUNCTION %s(%s) RETURNS %s STABLE PARALLEL RESTRICTED ROWS 10
         LANGUAGE plpgsql SET extra_float_digits = 1 AS %L',
        outer_name, pg_get_function_arguments(old), pg_get_function_result(old), format($body$
        DECLARE
            spelled pg_catalog.text := $2::pg_catalog.text;
        BEGIN
            -- A hash is spelled in hexadecimal.
            IF pg_catalog.pg_typeof(coalesce($2, NULL))
                   OPERATOR(pg_catalog.=) 'pg_catalog.int8%1$s'::pg_catalog.regtype
               AND NOT pg_catalog.starts_with(spelled, '{{') THEN
                spelled := spelled::pg_catalog.int8%1$s::%2$s.facehash%1$s::pg_catalog.text;
            END IF;
            RETURN QUERY SELECT * FROM %3$s($1, spelled, $3, $4, $5, $6, $7, $8);
        END$body$, CASE WHEN outer_name ~ '_batch_1_0$' THEN '[]' END, home, inner_name));
    RETURN format('%s(%s)', inner_name, inner_types);
END $$;

CREATE PROCEDURE facevec_update.finish(old regprocedure, name name, query text, earlier oid[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = notice AS $$
DECLARE
    home regnamespace := (SELECT pronamespace FROM pg_proc WHERE oid = old);
    namesakes regprocedure[] := ARRAY(
        SELECT p.oid FROM pg_proc p
          JOIN pg_depend d ON classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e'
          JOIN pg_extension e ON e.oid = refobjid
         WHERE extname = 'facevec' AND proname = name);
    dependents text := (
        SELECT string_agg(DISTINCT replace(pg_describe_object(classid, objid, 0),
                                           'rule _RETURN on ', ''), ', ')
          FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = old);
    bound regprocedure := old;
    member regprocedure;
BEGIN
    -- While the query is bound, it can see no function of that name but the extension's.
    FOREACH member IN ARRAY namesakes LOOP
        EXECUTE format('ALTER FUNCTION %s SET SCHEMA facevec_update', member);
    END LOOP;
    IF (SELECT 'anycompatible'::regtype::oid = ANY (proargtypes) FROM pg_proc WHERE oid = old) THEN
        bound := facevec_update.wrap_search(old, home, query);
        CALL facevec_update.copy_grants(old, bound);
    ELSE
        CALL facevec_update.define(old, 'CREATE OR REPLACE', format('%s.%I', home, name || '_1_0'),
                                   pg_get_function_arguments(old), query);
    END IF;
    FOREACH member IN ARRAY namesakes LOOP
        EXECUTE format('ALTER FUNCTION %s SET SCHEMA %s', member, home);
        IF member <> ALL (earlier) THEN
            CALL facevec_update.copy_grants(old, member);
        END IF;
    END LOOP;

    FOR member IN SELECT old UNION SELECT bound LOOP
        EXECUTE format('COMMENT ON FUNCTION %s IS %L', member,
                       format('%s of facevec 1.0, kept for stored objects that call it', name));
        EXECUTE format('ALTER EXTENSION facevec DROP FUNCTION %s', member);
        IF dependents IS NULL THEN
            EXECUTE format('DROP FUNCTION %s', member);
        END IF;
    END LOOP;
    IF dependents IS NOT NULL THEN
        RAISE NOTICE '% of facevec 1.0 is kept as %_1_0 for %', name, name, dependents
            USING HINT = format('Define them again with %s, then run DROP FUNCTION %s.', name,
                                concat_ws(', ', old::oid::regproc, nullif(bound, old)::oid::regproc));
    END IF;
END $$;

DO $$
DECLARE
    retired record;
BEGIN
    FOR retired IN SELECT * FROM facevec_update.retired LOOP
        CALL facevec_update.finish(retired.old, retired.name, retired.query, retired.namesakes);
    END LOOP;
END $$;

DROP TABLE facevec_update.retired;
DROP ROUTINE facevec_update.retire, facevec_update.copy_grants, facevec_update.define,
             facevec_update.wrap_search, facevec_update.finish;
DROP SCHEMA facevec_update;
