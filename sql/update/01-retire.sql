-- Retires a function of 1.0 whose signature changes. Call this before creating its successors,
-- which have the same name and get its grants:
--
--     CALL facevec_update.retire('face_pairs(regclass, float8, ...)',
--                                'SELECT id_a, ... FROM face_pairs($1, $2, ...)');
--
-- The query names the successor without a schema, and the extension's types with one. The rest
-- happens in 99-retire.sql, once the successors exist.

-- A schema of its own, in which nobody can have put an overload.
CREATE SCHEMA facevec_update;

CREATE TABLE facevec_update.retired (old oid, name name, query text, namesakes oid[]);

CREATE PROCEDURE facevec_update.retire(old regprocedure, query text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old_name name := (SELECT proname FROM pg_proc WHERE oid = old);
BEGIN
    INSERT INTO facevec_update.retired
    VALUES (old, old_name, query, ARRAY(SELECT oid FROM pg_proc WHERE proname = old_name));
    EXECUTE format('ALTER FUNCTION %s RENAME TO %I', old, old_name || '_1_0');
END $$;

