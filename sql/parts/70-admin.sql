-- Administration

CREATE FUNCTION facevec_list_caches(
    OUT database_oid oid, OUT relation_oid oid, OUT attnum smallint, OUT dims integer,
    OUT placement text, OUT rows bigint, OUT gpu_rows bigint, OUT gpu_bytes bigint,
    OUT cpu_bytes bigint, OUT spare_bytes bigint, OUT sketch_axes integer, OUT searches bigint,
    OUT idle_seconds float8, OUT loading boolean, OUT blocks_loaded bigint, OUT table_blocks bigint,
    OUT loader_pid integer, OUT tag_attnums smallint[])
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 10;

CREATE VIEW facevec_caches AS
SELECT d.datname AS database,
       CASE WHEN here THEN c.relation_oid::regclass END AS relation,
       a.attname AS col,
       nullif(c.dims, 0) AS dims,
       c.placement, c.rows, c.gpu_rows, c.gpu_bytes, c.cpu_bytes, c.spare_bytes, c.sketch_axes,
       c.searches,
       make_interval(secs => c.idle_seconds) AS idle,
       c.loading,
       least(1, c.blocks_loaded::float8 / nullif(c.table_blocks, 0)::float8) AS progress,
       nullif(c.loader_pid, 0) AS loader_pid,
       CASE WHEN here THEN ARRAY(SELECT t.attname FROM pg_catalog.pg_attribute t
                                  WHERE t.attrelid = c.relation_oid
                                    AND t.attnum = ANY (c.tag_attnums) ORDER BY t.attnum)
       END AS filter_cols
  FROM facevec_list_caches() c
       LEFT JOIN pg_catalog.pg_database d ON d.oid = c.database_oid
       CROSS JOIN LATERAL (SELECT d.datname = current_database()) this(here)
       LEFT JOIN pg_catalog.pg_attribute a
              ON here AND a.attrelid = c.relation_oid AND a.attnum = c.attnum;
COMMENT ON VIEW facevec_caches IS 'the cached columns of the tables that this role may read';

CREATE FUNCTION facevec_list_devices(
    OUT device text, OUT name text, OUT units integer, OUT used_bytes bigint, OUT limit_bytes bigint)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 2;

CREATE VIEW facevec_devices AS SELECT * FROM facevec_list_devices();
COMMENT ON VIEW facevec_devices IS 'the devices of the engine, and their memory for caches';

GRANT SELECT ON facevec_caches, facevec_devices TO PUBLIC;

CREATE FUNCTION facevec_evict(relation regclass) RETURNS bigint
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE STRICT;
COMMENT ON FUNCTION facevec_evict IS 'frees the caches of a table and its partitions';

CREATE FUNCTION facevec_stop() RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE;
COMMENT ON FUNCTION facevec_stop IS 'ends the engine, which the next search starts again';
REVOKE ALL ON FUNCTION facevec_stop FROM PUBLIC;

