-- Cumulative statistics

CREATE FUNCTION facevec_list_stats(
    OUT last_fallback timestamptz, OUT last_fallback_reason text,
    OUT database_oid oid, OUT relation_oid oid, OUT attnum smallint,
    OUT gpu_searches bigint, OUT cpu_searches bigint, OUT local_searches bigint,
    OUT sql_searches bigint, OUT total_time_ms float8, OUT fallbacks bigint, OUT loads bigint,
    OUT evictions bigint, OUT pages_refreshed bigint, OUT stats_since timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 10;

CREATE VIEW facevec_stats AS
SELECT d.datname AS database,
       CASE WHEN here THEN s.relation_oid::regclass END AS relation,
       a.attname AS col,
       s.gpu_searches + s.cpu_searches + s.local_searches + s.sql_searches AS searches,
       s.gpu_searches, s.cpu_searches, s.local_searches, s.sql_searches, s.total_time_ms,
       s.fallbacks, s.last_fallback, s.last_fallback_reason,
       s.loads, s.evictions, s.pages_refreshed, s.stats_since
  FROM facevec_list_stats() s
       LEFT JOIN pg_catalog.pg_database d ON d.oid = s.database_oid
       CROSS JOIN LATERAL (SELECT d.datname = current_database()) this(here)
       LEFT JOIN pg_catalog.pg_attribute a
              ON here AND a.attrelid = s.relation_oid AND a.attnum = s.attnum;
COMMENT ON VIEW facevec_stats IS 'searches, fallbacks and loads of each searched column';
GRANT SELECT ON facevec_stats TO PUBLIC;

CREATE FUNCTION facevec_stats_reset() RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE;
COMMENT ON FUNCTION facevec_stats_reset IS 'empties facevec_stats, for all databases';
REVOKE ALL ON FUNCTION facevec_stats_reset FROM PUBLIC;

