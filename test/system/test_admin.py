"""The views and functions of administrators, and who may use them."""

import itertools

import pytest
from harness.cluster import Cluster
from harness.faces import checked_search, create_gallery
from harness.processes import engine_pid, wait_until
from psycopg import errors

role_numbers = itertools.count()


def cached(db):
    query = "SELECT relation::text FROM facevec_caches WHERE database = current_database()"
    return sorted(name for (name,) in db.execute(query))


@pytest.fixture
def role(db):
    name = f"admin_test_{next(role_numbers)}"
    db.execute(f"CREATE ROLE {name} LOGIN")
    return name


def create_partitioned(db, partitions, rows):
    create_gallery(db, "source", rows, 8)
    db.execute(f"CREATE TABLE parted (LIKE source) PARTITION BY LIST ((id % {partitions}))")
    db.execute(
        ";".join(
            f"CREATE TABLE p{i} PARTITION OF parted FOR VALUES IN ({i})" for i in range(partitions)
        )
    )
    db.execute("INSERT INTO parted SELECT * FROM source")


def test_views_describe_a_cache_and_its_device(db, device):
    db.execute(f"SET facevec.device = {device}")
    create_gallery(db, "faces", 3000)
    assert [checked_search(db, "faces") for _ in range(2)] == [device] * 2
    (row,) = db.execute(
        f"""SELECT col, dims, placement, rows, gpu_rows, loading, progress, searches,
                   idle < '1 min', {device}_bytes
              FROM facevec_caches WHERE relation = 'faces'::regclass"""
    )
    assert row[:-1] == ("embedding", 32, device, 3000, 3000 * (device == "gpu"), False, 1, 2, True)
    query = "SELECT used_bytes, limit_bytes, units FROM facevec_devices WHERE device = %s"
    used, limit, units = db.execute(query, [device]).fetchone()
    assert 3000 * 32 <= row[-1] <= used < limit and units > 0


def test_evict_frees_a_table_with_its_partitions(db, device):
    db.execute(f"SET facevec.device = {device}")
    create_partitioned(db, 3, 100)
    checked_search(db, "parted"), checked_search(db, "source")
    assert cached(db) == ["p0", "p1", "p2", "source"]
    assert db.execute("SELECT facevec_evict('parted'), facevec_evict('p0')").fetchone() == (3, 0)
    assert cached(db) == ["source"]
    assert checked_search(db, "parted") == device


def test_stop_ends_the_engine_and_a_search_starts_it(cluster, db):
    db.execute("SET facevec.device = cpu")
    create_gallery(db, "faces", 100)
    with cluster.connect(db.info.dbname) as other:
        checked_search(db, "faces")
        assert cached(other) == ["faces"]
        assert db.execute("SELECT facevec_stop(), facevec_stop()").fetchone() == (True, False)
        assert cached(db) == [] and db.execute("SELECT facevec_evict('faces')").fetchone() == (0,)
        assert engine_pid(cluster) is None
        assert checked_search(db, "faces") == "cpu"
        assert cached(other) == ["faces"]


def test_a_role_sees_only_the_caches_that_it_may_read(cluster, db, role):
    db.execute("SET facevec.device = cpu")
    create_partitioned(db, 2, 20)
    for name in ("parted", "source", "whole", "by_column", "other_column", "with_policy"):
        if name not in ("parted", "source"):
            create_gallery(db, name, 20)
        checked_search(db, name)
    db.execute(
        f"""GRANT SELECT ON whole, with_policy, parted TO {role};
            GRANT SELECT (embedding) ON by_column TO {role};
            GRANT SELECT (id) ON other_column TO {role};
            ALTER TABLE with_policy ENABLE ROW LEVEL SECURITY"""
    )
    with cluster.connect(db.info.dbname, role) as reader:
        assert cached(reader) == ["by_column", "p0", "p1", "whole"]
        assert reader.execute("SELECT count(*) FROM facevec_list_caches()").fetchone() == (4,)
        counted = reader.execute("SELECT relation::text FROM facevec_stats ORDER BY 1").fetchall()
        assert [name for (name,) in counted] == ["by_column", "p0", "p1", "parted", "whole"]
        assert set(reader.execute("SELECT used_bytes FROM facevec_devices")) == {(None,)}
        db.execute(f"GRANT pg_monitor TO {role}")
        assert len(cached(reader)) == 7
        assert reader.execute("SELECT FROM facevec_stats WHERE col IS NOT NULL").rowcount == 8
        assert reader.execute("SELECT sum(used_bytes) FROM facevec_devices").fetchone()[0] > 0


def test_stats_count_searches_loads_and_pages(db, device):
    create_gallery(db, "faces", 100)
    db.execute("CREATE VIEW grouped AS SELECT id, embedding FROM faces GROUP BY id")
    checked_search(db, "faces"), checked_search(db, "grouped")
    db.execute(f"SET facevec.device = {device}")
    checked_search(db, "faces")
    db.execute("UPDATE faces SET embedding = embedding * 2 WHERE id = 99")
    checked_search(db, "faces")
    db.execute("SELECT facevec_stop()")
    query = f"""SELECT relation::text, col, searches, {device}_searches, local_searches,
                       sql_searches, total_time_ms > 0, fallbacks, last_fallback_reason, loads,
                       pages_refreshed
                  FROM facevec_stats WHERE database = current_database() ORDER BY 1"""
    (pages,) = db.execute("SELECT pg_relation_size('faces') / 8192").fetchone()
    assert db.execute(query).fetchall() == [
        ("faces", "embedding", 3, 2, 1, 0, True, 0, None, 1, pages + 1),
        ("grouped", "embedding", 1, 0, 0, 1, True, 0, None, 0, 0),
    ]
    db.execute("DROP VIEW grouped")
    assert db.execute(query).rowcount == 1
    db.execute("SELECT facevec_stats_reset()")
    assert db.execute(query).rowcount == 0


def test_an_eviction_is_counted_and_logged():
    with Cluster({"facevec.cpu_memory_limit": "6MB"}) as server, server.connect() as db:
        db.execute("CREATE EXTENSION facevec; SET facevec.device = cpu")
        for name in ("first", "second"):
            create_gallery(db, name, 14_000, 256)
            checked_search(db, name)
        query = "SELECT relation::text FROM facevec_stats WHERE evictions > 0"
        wait_until(lambda: db.execute(query).fetchall() == [("first",)])
        wait_until(lambda: server.log.read_text().count("facevec evicted the cache") == 1)


def test_only_a_superuser_sees_other_databases(cluster, db, role):
    db.execute("SET facevec.device = cpu")
    create_gallery(db, "faces", 20)
    db.execute("GRANT SELECT ON faces TO PUBLIC")
    db.execute(f"CREATE DATABASE {role}")
    checked_search(db, "faces")
    query = "SELECT relation, col, rows FROM facevec_caches WHERE database = %s"
    with cluster.connect(role) as elsewhere:
        elsewhere.execute("CREATE EXTENSION facevec")
        assert elsewhere.execute(query, [db.info.dbname]).fetchall() == [(None, None, 20)]
        elsewhere.execute(f"SET ROLE {role}")
        assert elsewhere.execute("SELECT * FROM facevec_list_caches()").fetchall() == []


def test_a_reader_cannot_disturb_the_engine(cluster, db, role):
    create_gallery(db, "faces", 20)
    create_gallery(db, "secret", 20)
    db.execute(f"GRANT SELECT ON faces TO {role}")
    with cluster.connect(db.info.dbname, role) as reader:
        reader.execute("SELECT facevec_prewarm('faces')")
        for statement in (
            "SELECT facevec_stop()",
            "SELECT facevec_stats_reset()",
            "SELECT facevec_evict('faces')",
            "SELECT facevec_prewarm('secret')",
        ):
            with pytest.raises(errors.InsufficientPrivilege):
                reader.execute(statement)
        with pytest.raises(errors.CantChangeRuntimeParam):
            reader.execute("SET facevec.cpu_memory_limit = '1TB'")
        assert cached(db) == ["faces"]
        db.execute(f"ALTER TABLE faces OWNER TO {role}")
        assert reader.execute("SELECT facevec_evict('faces')").fetchone() == (1,)


def test_a_thousand_partitions(db, device):
    db.execute(f"SET facevec.device = {device}")
    create_partitioned(db, 1000, 5000)
    assert checked_search(db, "parted", k=100) == device
    db.execute("DELETE FROM parted WHERE id % 7 = 0")
    assert checked_search(db, "parted", k=100) == device
    assert len(cached(db)) == 1000
    assert db.execute("SELECT facevec_evict('parted')").fetchone() == (1000,)
    db.execute("RESET facevec.device")
    checked_search(db, "parted", k=100)


def test_progress_shows_while_a_table_loads(cluster, db):
    create_gallery(db, "faces", 60_000, 256)
    seen = set()
    with cluster.connect(db.info.dbname) as loader:

        def saw_part_of_a_load():
            db.execute("SELECT facevec_evict('faces')")
            loader.pgconn.send_query(b"SELECT facevec_prewarm('faces')")
            while loader.pgconn.consume_input() or loader.pgconn.is_busy():
                seen.update(db.execute("SELECT progress FROM facevec_caches WHERE loading"))
            while loader.pgconn.get_result():
                pass
            return any(progress and progress < 1 for (progress,) in seen)

        wait_until(saw_part_of_a_load)
    query = "SELECT loading, progress FROM facevec_caches WHERE relation = 'faces'::regclass"
    assert db.execute(query).fetchall() == [(False, 1)]


def test_listed_tables_are_loaded_after_a_restart():
    with Cluster() as server:
        with server.connect() as db:
            db.execute("CREATE SCHEMA ext; CREATE EXTENSION facevec SCHEMA ext")
            db.execute("SET search_path = public, ext")
            for name in ("faces", '"Odd, name"', "unlisted"):
                create_gallery(db, name, 100)
            db.execute("ALTER TABLE faces ADD second facevec(2) DEFAULT '[1,2]'")
            db.execute("""CREATE FUNCTION ext.facevec_prewarm(t regclass, col text, decoy int = 0)
                          RETURNS bigint RETURN 1""")
        entries = 'nonsense, nowhere.a.b, postgres.public.faces.second,postgres.public."Odd, name"'
        server.configure({"shared_preload_libraries": "facevec", "facevec.prewarm_tables": entries})
        server.stop()
        server.start()
        wait_until(lambda: server.log.read_text().count("facevec prewarmed") == 2)
        with server.connect() as db:
            query = "SELECT relation::text, col, rows FROM ext.facevec_caches ORDER BY 1"
            assert db.execute(query).fetchall() == [
                ('"Odd, name"', "embedding", 100),
                ("faces", "second", 100),
            ]
        assert 'invalid entry "nonsense"' in server.log.read_text()
