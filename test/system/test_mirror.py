"""Each way in which a cache could fall behind its table."""

import numpy as np
import psycopg
import pytest
from harness.cluster import Cluster
from searching import check, last_search, load, topk, use_device


@pytest.fixture
def table(db, device):
    """2,000 rows along a line, on many pages, cached."""
    use_device(db, device)
    db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, e facevec(2), pad char(200) DEFAULT '')"
        " WITH (fillfactor = 80, autovacuum_enabled = off)"
    )
    load(db, "t", [[i, 0] for i in range(1, 2001)])
    check(db, device, "t", [0, 0], 3)


def pages_sent(db, device, probe=(0, 0)):
    check(db, device, "t", probe, 3)
    return last_search(db).pages_refreshed


def test_only_pages_with_a_new_version_are_sent_again(db, device, table):
    assert pages_sent(db, device) == 0
    db.execute("SELECT FROM t FOR UPDATE")
    db.execute("VACUUM FREEZE t")
    assert pages_sent(db, device) == 0
    db.execute("UPDATE t SET e = '[0,0]' WHERE id = 1500")
    assert pages_sent(db, device) == 1


def test_a_write_that_vacuum_has_made_all_visible_again(db, device, table):
    db.execute("VACUUM t")
    pages_sent(db, device)
    db.execute("UPDATE t SET e = '[0,0]' WHERE id = 1500")
    db.execute("VACUUM (INDEX_CLEANUP on) t")
    assert check(db, device, "t", [0, 0], 1) == [(1500, 0)]


def test_one_root_has_several_values(cluster, db, device, table):
    with cluster.connect(db.info.dbname) as old:
        use_device(old, device)
        old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        for value in ("[9000,0]", "[1,0.5]", "[-9000,0]"):
            db.execute("UPDATE t SET e = %s WHERE id = 1", [value])
        assert db.execute("SELECT (ctid::text::point)[0] FROM t WHERE id = 1").fetchone() == (0,)
        assert check(db, device, "t", [-9000, 0], 1) == [(1, 0)]
        assert check(db, device, "t", [1, 0], 1) == [(2, 1)]
        assert check(old, device, "t", [1, 0], 2) == [(1, 0), (2, 1)]
        assert len(check(old, device, "t", [1, 0], 5000)) == 2000


def test_vacuum_cuts_the_table_short(db, device, table):
    db.execute("DELETE FROM t WHERE id > 100")
    db.execute("VACUUM t")
    assert check(db, device, "t", [2000, 0], 1) == [(100, 1900)]
    assert last_search(db).rows_scanned == 100
    load(db, "t", [[i, 1] for i in range(1500)], 5000)
    check(db, device, "t", [1400, 1], 3)


def copy_frozen(db, first):
    with db.cursor().copy("COPY t (id, e) FROM STDIN (FREEZE)") as copy:
        for number in range(first, first + 3):
            copy.write_row((number, f"[{number},0]"))


def test_copy_freeze_and_truncate_twice_in_one_transaction(db, device, table):
    with db.transaction():
        for first in (10, 100):
            db.execute("TRUNCATE t")
            for more in (first, first + 10):
                copy_frozen(db, more)
                assert check(db, device, "t", [more, 0], 1) == [(more, 0)]
        copy_frozen(db, 500)
    assert check(db, device, "t", [500, 0], 1) == [(500, 0)]


@pytest.mark.parametrize("wal_level", ["replica", "minimal"])
def test_new_storage_is_searched_in_a_parallel_worker(device, wal_level):
    settings = {"wal_level": wal_level, "max_wal_senders": 0, "facevec.device": device}
    with Cluster(settings) as server, server.connect() as db:
        db.execute("CREATE EXTENSION facevec")
        force = (
            "debug_parallel_query" if db.info.server_version >= 160000 else "force_parallel_mode"
        )
        db.execute("""
            CREATE FUNCTION nearest(probe facevec) RETURNS bigint STABLE PARALLEL SAFE
            LANGUAGE plpgsql
            AS $$BEGIN RETURN (SELECT id FROM face_topk('t', probe, 1, 'l2')); END$$""")
        with db.transaction():
            db.execute(f"SET LOCAL {force} = on; CREATE TABLE t (id int, e facevec(2))")
            for first in (10, 20, 30):
                copy_frozen(db, first)
                query = f"SELECT nearest('[{first + 2},0]')"
                assert "Gather" in db.execute(f"EXPLAIN {query}").fetchone()[0]
                assert db.execute(query).fetchone() == (first + 2,)
            copy_frozen(db, 40)
        assert check(db, device, "t", [42, 0], 1) == [(42, 0)]


def test_rolled_back_truncate(db, device, table):
    with db.transaction(force_rollback=True):
        db.execute("TRUNCATE t")
        assert check(db, device, "t", [0, 0], 3) == []
    assert len(check(db, device, "t", [0, 0], 3)) == 3


def test_a_default_that_was_rolled_back(db, device, table):
    with db.transaction():
        for default in (100, 0, -100):
            with db.transaction(force_rollback=True):
                db.execute(f"ALTER TABLE t ADD f facevec(1) DEFAULT '[{default}]'")
                assert topk(db, "t", [default], 1, col="f", max_distance=1) == [(1, 0)]
                assert last_search(db).path == device


def test_aborted_rows_of_a_column_that_was_rolled_back(db, device, table):
    with db.transaction(force_rollback=True):
        db.execute("ALTER TABLE t ADD f bigint; INSERT INTO t (id, f) VALUES (0, 2147483646)")
    db.execute("ALTER TABLE t ADD f facevec(1); INSERT INTO t (id, f) VALUES (-1, '[1]')")
    assert topk(db, "t", [1], 5, col="f") == [(-1, 0)]
    assert (last_search(db).path, last_search(db).rows_scanned) == (device, 1)


def test_a_database_made_again_under_its_oid(cluster, db, device):
    db.execute("CREATE TABLE t (id int, e facevec); INSERT INTO t VALUES (1, '[1]')")
    db.execute("VACUUM t")
    template = db.info.dbname
    db.close()
    with cluster.connect() as admin:
        for value in (100, 200):
            admin.execute(f"CREATE DATABASE again TEMPLATE {template} OID 900000")
            with cluster.connect("again") as again:
                use_device(again, device)
                again.execute(f"UPDATE t SET e = '[{value}]'")
                assert topk(again, "t", [value], 1, max_distance=1) == [(1, 0)]
            admin.execute("DROP DATABASE again WITH (FORCE)")


@pytest.mark.parametrize("bad", ["{1,2,3}", "{1,NULL}", "{1,NaN}", "{}", "{{1},{2}}"])
def test_a_bad_array_fails_only_those_who_see_it(cluster, db, device, bad):
    use_device(db, device)
    db.execute("CREATE TABLE t (id int, e real[])")
    load(db, "t", [[i, 0] for i in range(100)])
    with cluster.connect(db.info.dbname) as writer:
        use_device(writer, device)
        writer.execute(f"BEGIN; INSERT INTO t VALUES (0, '{bad}')")
        check(db, device, "t", [50, 0], 3)
        check(writer, device, "t", [50, 0], 3, where="id = 7", filter={"id": 7})
        with pytest.raises(psycopg.DataError) as error:
            topk(writer, "t", [50, 0], 3)
        assert 'of relation "t"' in error.value.diag.context
        writer.execute("ROLLBACK")


def test_a_probe_of_the_wrong_length_loads_no_cache(db, device):
    use_device(db, device)
    db.execute("CREATE TABLE t (id int, e real[]); INSERT INTO t VALUES (1, '{1,2}')")
    with pytest.raises(psycopg.DataError, match="dimensions 2 and 3"):
        topk(db, "t", [1, 2, 3], 1)
    assert db.execute("SELECT FROM facevec_caches WHERE relation = 't'::regclass").rowcount == 0


def test_storage_that_writes_no_wal(device):
    settings = {"wal_level": "minimal", "max_wal_senders": 0, "wal_skip_threshold": 0}
    with Cluster(settings) as server, server.connect() as db:
        db.execute("CREATE EXTENSION facevec")
        use_device(db, device)
        with db.transaction():
            db.execute("CREATE TABLE t (id int, e facevec)")
            for first in (1, 501):
                load(db, "t", [[i] for i in range(first, first + 500)], first)
                assert check(db, "local", "t", [first], 1) == [(first, 0)]
        assert len(check(db, device, "t", [0], 2000)) == 1000
        db.execute("UPDATE t SET e = '[-7]' WHERE id = 700")
        assert check(db, device, "t", [-7], 1) == [(700, 0)]


def test_only_auto_does_without_the_engine():
    with Cluster({"max_worker_processes": 0}) as server, server.connect() as db:
        db.execute("CREATE EXTENSION facevec; CREATE TABLE t (id int, e facevec(100))")
        load(db, "t", np.random.default_rng(0).normal(size=(5000, 100)))
        check(db, "local", "t", np.ones(100), 5)
        use_device(db, "cpu")
        with pytest.raises(psycopg.errors.SystemError, match="max_worker_processes"):
            topk(db, "t", np.ones(100), 5)


def test_a_search_outlives_its_engine_and_its_cache(cluster, db, device, table):
    with cluster.connect(db.info.dbname) as admin:
        for loss in ("facevec_stop()", "facevec_evict('t')"):
            admin.execute(f"SELECT {loss}")
            assert pages_sent(db, device) > 50
