"""ANALYZE keeps no face, however a table holds it and however the table came to be."""

import pytest
from harness.cluster import Cluster
from harness.releases import has_history, installed_1_0

# Every face below shows these digits: as a vector, as a hash, or as a hash's number.
MARK = "7311"
SCHEMA = """
    CREATE DOMAIN face AS facevec(2);
    CREATE DOMAIN faces AS facevec[];
    CREATE TYPE shot AS (taken integer, e facevec);
    CREATE TYPE album AS (shots shot[]);
    CREATE TYPE span AS RANGE (subtype = facehash, multirange_type_name = spans);
    CREATE TYPE later AS (taken integer);
    CREATE TYPE around AS (l later[]);
    CREATE TABLE source AS
    SELECT i % 3 AS n, ARRAY[7311, i % 3]::facevec AS e, '0x7311'::facehash AS h
      FROM generate_series(1, 60) i;
"""
HOLDERS = [
    "CREATE TABLE t AS SELECT e::face, h, ARRAY[e] a, ARRAY[h] b, ARRAY[e::face] c FROM source",
    "SELECT ARRAY[e]::faces a, (n, e)::shot b, ROW(ARRAY[(n, e)::shot])::album INTO t FROM source",
    "CREATE MATERIALIZED VIEW t AS SELECT span(h, NULL), spans(span(h, NULL)), source FROM source",
    "CREATE TABLE t AS TABLE source; ALTER TABLE t ADD s shot; UPDATE t SET s = (n, e)",
    "CREATE TABLE t AS SELECT e FROM source; ALTER TABLE t ALTER e TYPE face[] USING ARRAY[e]",
    "CREATE TABLE t AS SELECT ARRAY[e] a FROM source; ALTER TABLE t ALTER a SET STATISTICS 100",
    """CREATE TABLE t (a around); ALTER TYPE later ADD ATTRIBUTE e facevec;
       INSERT INTO t SELECT ROW(ARRAY[(n, e)::later])::around FROM source""",
    """CREATE TABLE t (n int, a facevec[]) PARTITION BY LIST (n);
       CREATE INDEX ON t ((a[1]::real[]));
       CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0); CREATE TABLE t1 (LIKE t);
       ALTER TABLE t ATTACH PARTITION t1 DEFAULT; INSERT INTO t SELECT n, ARRAY[e] FROM source
    """,
    "CREATE INDEX ON source (n, (e::real[]), (ARRAY[e]), ((h::bigint & 0) + face_norm(e)))",
    "CREATE STATISTICS s ON n, e FROM source",
    "CREATE STATISTICS s (mcv) ON n, h FROM source; ALTER STATISTICS s SET STATISTICS 100",
    "CREATE STATISTICS s ON (e::real[]) FROM source",
]
LEAKS = f"""
    SELECT (SELECT count(*) FROM pg_statistic s JOIN pg_class c ON c.oid = starelid
             WHERE relnamespace = 'public'::regnamespace
               AND concat(stavalues1, stavalues2, stavalues3, stavalues4, stavalues5) ~ '{MARK}')
         + (SELECT count(*) FROM pg_stats_ext WHERE most_common_vals::text ~ '{MARK}')
         + (SELECT count(*) FROM pg_stats_ext_exprs WHERE most_common_vals::text ~ '{MARK}')
"""


def leaks(db):
    return db.execute(LEAKS).fetchone()[0]


def analyze(db):
    tables = db.execute(
        """SELECT string_agg(relname, ',') FROM pg_class
            WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'm', 'p')"""
    )
    db.execute("ANALYZE " + tables.fetchone()[0])


def test_no_holder_is_sampled(db, cluster):
    db.execute(SCHEMA)
    for statements in HOLDERS:
        # A new session has not loaded the library.
        with cluster.connect(db.info.dbname) as fresh, fresh.transaction(force_rollback=True):
            fresh.execute(statements)
            analyze(fresh)
            assert leaks(fresh) == 0, statements


def test_commands_without_event_triggers(db):
    db.execute(SCHEMA)
    db.execute("EXPLAIN ANALYZE CREATE TABLE t AS SELECT ARRAY[e] FROM source")
    db.execute("CREATE INDEX CONCURRENTLY i ON source ((e::real[]))")
    db.execute("REINDEX INDEX CONCURRENTLY i")
    db.execute("VACUUM FULL source")
    analyze(db)
    assert leaks(db) == 0


def test_models_in_arrays_are_not_sampled(db):
    db.execute("CREATE TABLE t (m eigenmodel[])")
    query = "SELECT attstattarget FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum = 1"
    assert db.execute(query).fetchone() == (0,)


def test_other_statistics_are_kept(db):
    db.execute(SCHEMA)
    db.execute(
        """
        CREATE TABLE t AS SELECT n, e, (n, e)::shot s, ROW(n)::later l FROM source;
        CREATE INDEX i ON t ((n + 1), ((s).taken));
        CREATE STATISTICS counts (ndistinct) ON n, e FROM t;
        ANALYZE t
        """
    )
    query = "SELECT attname FROM pg_stats WHERE tablename IN ('t', 'i') ORDER BY 1"
    assert [name for (name,) in db.execute(query)] == ["e", "expr", "l", "n", "taken"]
    assert db.execute("SELECT count(n_distinct) FROM pg_stats_ext").fetchone() == (1,)


@pytest.mark.alone
@pytest.mark.skipif(not has_history(), reason="release 1.0 is built from a git checkout")
def test_update_erases_what_1_0_stored():
    with Cluster({"autovacuum": "off"}) as server:
        with installed_1_0():
            with server.connect() as db:
                db.execute("CREATE EXTENSION facevec;" + SCHEMA)
                for i in (1, 8, 9):
                    db.execute(HOLDERS[i])
                analyze(db)
                assert leaks(db) >= 5
            server.stop()
        server.start()
        with server.connect() as db:
            db.execute("ALTER EXTENSION facevec UPDATE")
            assert leaks(db) == 0
            analyze(db)
            assert leaks(db) == 0
        dump = server.run("pg_dump", "-d", server.dsn(), "--schema-only")
        assert "ALTER COLUMN a SET STATISTICS 0" in dump
