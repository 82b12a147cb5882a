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

-- Whoever may call the source, and no one else, may call the target.
CREATE PROCEDURE facevec_update.copy_grants(source regprocedure, target regprocedure)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT CASE WHEN p.oid = target THEN format('REVOKE ALL ON FUNCTION %s FROM %s', target, role)
                    ELSE format('GRANT EXECUTE ON FUNCTION %s TO %s %s', target, role,
                                CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END) END
          FROM pg_proc p, aclexplode(coalesce(proacl, acldefault('f', proowner))),
               coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') role
         WHERE p.oid IN (source, target) AND grantee <> proowner
           AND EXISTS (SELECT FROM pg_proc WHERE oid IN (source, target) AND proacl IS NOT NULL)
         ORDER BY p.oid = source
    LOOP
        EXECUTE command;
    END LOOP;

    -- The server takes a script's grants for the extension's own, which pg_dump leaves out. No
    -- command says that these are the administrator's.
    DELETE FROM pg_init_privs WHERE classoid = 'pg_proc'::regclass AND objoid = target;
    DELETE FROM pg_shdepend
     WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
       AND classid = 'pg_proc'::regclass AND objid = target AND deptype = 'i';
END $$;

