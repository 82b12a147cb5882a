"""A search learns from the WAL which pages have changed: it reads no others, and misses none."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.cluster import Cluster
from harness.processes import engine_pid, status
from psycopg import errors
from searching import check, last_search, topk, use_device

ROWS = 20_000
RING_ENTRIES = 1 << 18


@pytest.fixture(scope="module")
def cluster():
    """Nothing flushes the WAL here but a synchronous commit, or a search that needs to."""
    settings = {"wal_writer_delay": "10s", "wal_writer_flush_after": "1GB", "autovacuum": "off"}
    with Cluster(settings | {"bgwriter_delay": "10s", "max_prepared_transactions": 1}) as server:
        yield server


@pytest.fixture
def table(db, device):
    """Some 400 pages that no VACUUM has seen, cached."""
    use_device(db, device)
    db.execute(f"""
        CREATE TABLE t (id int PRIMARY KEY, note int, e facevec(2)) WITH (fillfactor = 30);
        INSERT INTO t SELECT i, 0, ARRAY[i, 1000] FROM generate_series(1, {ROWS}) i;
        CREATE TABLE other (n int)""")
    check(db, device, "t", [0, 0], 1)


@pytest.fixture
def writer(cluster, db, table):
    with cluster.connect(db.info.dbname) as connection:
        yield connection


def pages_read(db):
    """Heap buffers that one search touches."""
    with db.transaction():
        count = "SELECT pg_stat_get_xact_blocks_fetched('t'::regclass)"
        before = db.execute(count).fetchone()[0]
        topk(db, "t", [0, 0], 1)
        return db.execute(count).fetchone()[0] - before


def finds(db, number):
    """Whether a search finds a row that was written at [-number, 0]."""
    return [distance for _, distance in topk(db, "t", [-number, 0], 1, max_distance=0)] == [0]


def write(db, number):
    db.execute("INSERT INTO t VALUES (%s, 0, ARRAY[%s, 0])", [-number, -number])


@contextlib.contextmanager
def nobody_follows_the_wal(cluster):
    worker = int(status(engine_pid(cluster))["PPid"])
    os.kill(worker, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(worker, signal.SIGCONT)


def test_only_changed_pages_are_read(db, device, writer):
    for i in range(1, 20):
        write(writer, i)
        writer.execute("UPDATE t SET e = ARRAY[0, id / 1e5] WHERE id = %s", [i * 997])
        writer.execute("INSERT INTO other SELECT generate_series(1, 1000)")
        assert pages_read(db) < 10
        check(db, device, "t", [0, 0], 20)


def test_locks_deletes_and_freezing_change_no_page(db, device, writer):
    writer.execute("SELECT FROM t FOR UPDATE")
    writer.execute("VACUUM FREEZE t")
    writer.execute("DELETE FROM t WHERE id > 100")
    assert pages_read(db) < 5
    assert last_search(db).pages_refreshed == 0


def test_a_vacuum_costs_only_the_pages_that_it_pruned(db, device, writer):
    writer.execute("UPDATE t SET e = ARRAY[id / 1000, 5] WHERE id IN (1000, 2000, 3000)")
    writer.execute("VACUUM t")
    assert pages_read(db) < 15
    assert last_search(db).rows_scanned == ROWS


def test_asynchronous_commits_are_seen_at_once(cluster, db, writer):
    """Between them lie none, a few or many other transactions, and some begin long before."""
    for connection in (db, writer):
        connection.execute("SET synchronous_commit = off")
    with cluster.connect(db.info.dbname) as slow:
        slow.execute("SET synchronous_commit = off")
        for number in range(1, 200, 3):
            slow.execute("BEGIN")
            write(slow, number)
            write(writer, number + 1)
            for _ in range(number % 5 * 20):
                writer.execute("SELECT pg_current_xact_id()")
            assert finds(db, number + 1) and not finds(db, number)
            write(slow, number + 1000)
            slow.execute("COMMIT")
            assert finds(db, number + 1000)
            with db.transaction():
                db.execute("INSERT INTO other VALUES (1)")
                for _ in range(40):
                    writer.execute("INSERT INTO other VALUES (1)")
                assert finds(db, number)
                write(db, number + 2)
            assert finds(db, number + 2)


def test_a_search_waits_for_no_flush_that_it_does_not_need(db, writer):
    unflushed = "SELECT pg_current_wal_flush_lsn() < pg_current_wal_insert_lsn()"
    with writer.transaction():
        for step in range(5):
            writer.execute("INSERT INTO t VALUES (%s, 0, '[0,0]')", [-1 - step])
            with db.transaction():
                db.execute("INSERT INTO other VALUES (1)")
                topk(db, "t", [0, 0], 1)
                assert step == 0 or db.execute(unflushed).fetchone() == (True,)


def test_own_and_prepared_writes(db, writer):
    with db.transaction():
        for number in range(1, 5):
            write(db, number)
            assert finds(db, number)
    writer.execute("BEGIN")
    write(writer, 9)
    writer.execute("PREPARE TRANSACTION 'p'")
    assert not finds(db, 9)
    writer.execute("COMMIT PREPARED 'p'")
    assert finds(db, 9)


def test_the_wal_may_end_at_any_boundary(db, writer):
    """Each round moves the end by 8 bytes, so some end exactly at a page or a segment."""
    writer.execute("SET synchronous_commit = off")
    position = "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint % 8192"
    for number in range(1, 30):
        write(writer, number)
        room = 8192 - writer.execute(position).fetchone()[0]
        filler = "x" * max(0, room - 8 * number)
        writer.execute("SELECT pg_logical_emit_message(true, '', %s::text)", [filler])
        if number % 10 == 0:
            writer.execute("SELECT pg_switch_wal()")
        assert finds(db, number) and pages_read(db) < 5


def test_wal_that_was_recycled_unread(cluster, db, writer):
    with nobody_follows_the_wal(cluster):
        write(writer, 1)
        for _ in range(3):
            writer.execute("INSERT INTO other VALUES (1); SELECT pg_switch_wal()")
            writer.execute("CHECKPOINT")
        assert pages_read(db) > 300
        assert finds(db, 1)
        write(writer, 2)
        assert pages_read(db) < 5 and finds(db, 2)


def test_changes_that_another_table_pushed_out_of_the_log(cluster, db, writer):
    db.execute("""
        CREATE TABLE busy (id int, e facevec(1)) WITH (fillfactor = 10);
        INSERT INTO busy SELECT i, '[1]' FROM generate_series(1, 40000) i""")
    topk(db, "busy", [1], 1)
    scattered = """
        SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
        UPDATE busy SET id = id FROM (SELECT ctid AS place FROM busy ORDER BY random()) s
         WHERE busy.ctid = place"""
    with nobody_follows_the_wal(cluster):
        write(writer, 1)
        for _ in range(RING_ENTRIES // 40000 + 1):
            writer.execute(scattered)
        assert pages_read(db) > 300
        assert finds(db, 1)


def test_each_write_is_seen_among_other_writers(cluster, db, device, table):
    def write_and_search(number):
        with cluster.connect(db.info.dbname) as own:
            use_device(own, device)
            own.execute(f"SET synchronous_commit = {number % 2}")
            for i in range(number * 1000, number * 1000 + 150):
                write(own, i)
                assert finds(own, i)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write_and_search, range(1, 5)))


def test_a_serializable_search_sweeps_nothing_and_still_conflicts(db, device, writer):
    """The other's row is far away and its WAL is not flushed, so only its lock tells of it."""
    use_device(writer, device)
    db.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
    writer.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
    assert not finds(writer, 1)
    write(writer, 2)
    assert pages_read(db) < 5
    with pytest.raises(errors.SerializationFailure):
        write(db, 1)
        writer.execute("COMMIT")
        db.execute("COMMIT")


def test_a_snapshot_that_is_too_old_is_refused(db):
    if db.info.server_version >= 170_000:
        pytest.skip("this server has no old_snapshot_threshold")
    with Cluster({"old_snapshot_threshold": 0}) as server, server.connect() as writer:
        writer.execute("""CREATE EXTENSION facevec; CREATE TABLE t (id int, e facevec(2));
                          INSERT INTO t SELECT i, ARRAY[i, 0] FROM generate_series(1, 1000) i""")
        for device in "cpu", "off":
            with server.connect() as reader:
                use_device(reader, device)
                reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
                ((nearest, _),) = topk(reader, "t", [0, 0], 1)
                writer.execute("DELETE FROM t WHERE id = %s", [nearest])
                with pytest.raises(errors.Error, match="snapshot too old"):
                    for _ in range(200):
                        writer.execute("SELECT pg_sleep(0.1), txid_current()")
                        writer.execute("VACUUM t")
                        assert topk(reader, "t", [nearest, 0], 1, max_distance=0.1)
