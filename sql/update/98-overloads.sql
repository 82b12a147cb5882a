-- A new overload of a function gets the grants of the one that 1.0 had, so that the update opens
-- nothing that an administrator has closed.

CREATE PROCEDURE facevec_update.grant_overloads(VARIADIC originals regprocedure[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pair record;
BEGIN
    FOR pair IN
        SELECT original.oid AS source, overload.oid AS target
          FROM pg_proc original
          JOIN pg_proc overload ON overload.proname = original.proname
          JOIN pg_depend ON classid = overload.tableoid AND objid = overload.oid AND deptype = 'e'
          JOIN pg_extension e ON e.oid = refobjid AND extname = 'facevec'
         WHERE original.oid = ANY (originals::oid[])
           AND overload.oid NOT IN (TABLE facevec_update.functions_of_1_0)
    LOOP
        CALL facevec_update.copy_grants(pair.source, pair.target);
    END LOOP;
END $$;

CALL facevec_update.grant_overloads(
    'face_score(facevec, facevec)', 'face_similarity(facevec, facevec)', 'face_dims(facevec)',
    'face_norm(facevec)', 'face_normalize(facevec)', 'facevec_cosine_distance(facevec, facevec)',
    'facevec_l2_distance(facevec, facevec)', 'facevec_negative_inner_product(facevec, facevec)',
    'facehash_distance(facehash, facehash)', 'facevec_update.facevec_link_pgvector()');
CALL facevec_update.copy_grants('face_enroll(anyelement, float8, text, text, jsonb)'::regprocedure,
    'face_enroll_json(anyelement, jsonb, float8, text, text, jsonb)'::regprocedure);

DROP ROUTINE facevec_update.grant_overloads, facevec_update.facevec_link_pgvector;
DROP TABLE facevec_update.functions_of_1_0;

