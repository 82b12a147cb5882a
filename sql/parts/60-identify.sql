-- Enrolment and progress

-- A set of one row, so that (face_enroll(...)).* calls it once and not once a column.
CREATE FUNCTION face_enroll(
    candidate anyelement, max_distance float8, metric text DEFAULT NULL, col text DEFAULT NULL,
    filter jsonb DEFAULT NULL)
    RETURNS TABLE (enrolled boolean, distance float8, face anyelement)
    AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL UNSAFE COST 5000 ROWS 1
    SUPPORT face_enroll_support;
COMMENT ON FUNCTION face_enroll IS 'inserts a row unless its face is already in the table';

CREATE FUNCTION facevec_list_progress(
    OUT pid integer, OUT database_oid oid, OUT relation_oid oid, OUT function text, OUT phase text,
    OUT progress float8, OUT matches bigint)
    RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE C VOLATILE PARALLEL RESTRICTED ROWS 2;

CREATE VIEW facevec_progress AS
SELECT p.pid, d.datname AS database,
       CASE WHEN d.datname = current_database() THEN p.relation_oid::regclass END AS relation,
       p.function, p.phase, p.progress, p.matches
  FROM facevec_list_progress() p LEFT JOIN pg_catalog.pg_database d ON d.oid = p.database_oid;
COMMENT ON VIEW facevec_progress IS 'the joins and evaluations that are running';
GRANT SELECT ON facevec_progress TO PUBLIC;
