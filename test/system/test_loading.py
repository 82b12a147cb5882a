"""Loads are shared out, survive those who take part in them, and back off when they fail."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.cluster import Cluster
from harness.faces import checked_search, create_gallery
from harness.processes import engine_pid, wait_until
from psycopg import errors

ROWS = 40_000


@pytest.fixture(scope="module")
def cluster():
    """Its table has 10,000 pages, which is enough for one worker."""
    with Cluster({"facevec.cpu_threads": 2, "log_min_messages": "debug1"}) as server:
        with server.connect() as db:
            db.execute("CREATE EXTENSION facevec")
            create_gallery(db, "faces", ROWS, 480)
        yield server


@pytest.fixture
def db(cluster):
    with cluster.connect() as connection:
        connection.execute("SELECT facevec_evict('faces'), facevec_stats_reset()")
        yield connection


def value(db, query):
    return db.execute(query).fetchone()[0]


def finish(connection):
    """The results of a query that was sent without waiting."""
    return list(iter(connection.pgconn.get_result, None))


@contextlib.contextmanager
def stopped_in_mid_load(cluster, db):
    """A connection that has loaded part of the cache by itself, and is stopped by a signal."""
    with cluster.connect() as loader:
        pid = loader.info.backend_pid
        loader.execute("SET max_parallel_workers = 0")
        partly = f"SELECT FROM facevec_caches WHERE loader_pid = {pid} AND progress < 0.8"
        waits = f"SELECT FROM pg_stat_get_activity({pid}) WHERE wait_event_type = 'Extension'"

        def stop():
            """It is stopped while it waits, so that it holds none of the server's own locks."""
            db.execute("SELECT facevec_evict('faces')")
            loader.pgconn.send_query(b"SELECT facevec_prewarm('faces')")
            while loader.pgconn.consume_input() or loader.pgconn.is_busy():
                if db.execute(partly).rowcount and db.execute(waits).rowcount:
                    os.kill(pid, signal.SIGSTOP)
                    if db.execute(partly).rowcount and db.execute(waits).rowcount:
                        return True
                    os.kill(pid, signal.SIGCONT)
            return not finish(loader)

        wait_until(stop, 120)
        try:
            yield loader
        finally:
            os.kill(pid, signal.SIGCONT)
            finish(loader)


def test_a_worker_joins_a_large_load(cluster, db):
    before = cluster.log.read_text().count('starting background worker process "facevec loader"')
    pages = value(db, "SELECT pg_relation_size('faces') / 8192")
    assert value(db, "SELECT facevec_prewarm('faces')") == pages
    after = cluster.log.read_text().count('starting background worker process "facevec loader"')
    assert after == before + 1
    assert value(db, "SELECT rows FROM facevec_caches") == ROWS


def test_searches_share_one_load(cluster, db):
    def search(_):
        with cluster.connect() as own:
            return checked_search(own, "faces")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(search, range(4))) <= {"cpu", "gpu"}
    assert value(db, "SELECT rows FROM facevec_caches") == ROWS
    pages = value(db, "SELECT pg_relation_size('faces') / 8192")
    assert value(db, "SELECT pages_refreshed FROM facevec_stats") < 2 * pages


def test_nobody_waits_for_a_stopped_loader_and_it_undoes_nothing(cluster, db):
    db.execute("SET statement_timeout = '60s'")
    with stopped_in_mid_load(cluster, db):
        assert checked_search(db, "faces") in ("cpu", "gpu")
        db.execute("UPDATE faces SET embedding = (SELECT embedding FROM faces WHERE id = 0)"
                   " WHERE id % 1000 = 1")  # fmt: skip
        assert checked_search(db, "faces", 50) in ("cpu", "gpu")
    assert checked_search(db, "faces", 50) in ("cpu", "gpu")


def test_a_cancelled_load_is_resumed(cluster, db):
    with stopped_in_mid_load(cluster, db) as loader:
        db.execute("SELECT pg_cancel_backend(%s)", [loader.info.backend_pid])
    pages = value(db, "SELECT pg_relation_size('faces') / 8192")
    done = value(db, "SELECT blocks_loaded FROM facevec_list_caches()")
    assert value(db, "SELECT facevec_prewarm('faces')") <= pages - done
    assert checked_search(db, "faces") in ("cpu", "gpu")


def test_waits_have_names(cluster, db):
    if db.info.server_version < 170000:
        pytest.skip("extensions name their wait events from version 17 on")
    with stopped_in_mid_load(cluster, db):
        query = "SELECT array_agg(wait_event) FROM pg_stat_activity"
        assert "FacevecLoad" in value(db, query)
        names = value(db, "SELECT array_agg(name) FROM pg_wait_events WHERE type = 'Extension'")
        assert {"FacevecLoad", "FacevecWorkerMain", "FacevecStart"} <= set(names)


def test_an_engine_that_dies_on_a_table_is_left_alone_by_all_sessions():
    with Cluster() as server, server.connect() as db:
        db.execute("CREATE EXTENSION facevec")
        create_gallery(db, "faces", 30_000, 64)
        db.close()
        server.stop()
        server.environment["FACEVEC_FAULTS"] = "1"
        server.start()
        for _ in range(4):
            with server.connect() as session:
                assert checked_search(session, "faces") == "local"
                counts = session.execute("SELECT fallbacks, local_searches FROM facevec_stats")
                counted = counts.fetchone()
        log = server.log.read_text()
        assert counted == (4, 4)
        assert log.count("facevec-engine ended") <= 3
        assert log.count('searches "faces" without the engine') == 1


def test_an_engine_that_cannot_start_is_logged_once():
    with Cluster() as server, server.connect() as db:
        socket = server.data / "pg_stat_tmp" / "facevec-engine.socket"
        socket.mkdir()
        db.execute("CREATE EXTENSION facevec")
        create_gallery(db, "faces", 30_000, 64)
        before = len(server.log.read_text())
        for _ in range(4):
            with server.connect() as session:
                assert checked_search(session, "faces") == "local"
        assert "could not listen" in value(db, "SELECT last_fallback_reason FROM facevec_stats")
        db.execute("SET facevec.device = cpu")
        with pytest.raises(errors.SystemError, match="could not listen"):
            checked_search(db, "faces")
        log = server.log.read_text()[before:]
        assert log.count("facevec-engine cannot start") == log.count("without the engine:") == 1
        assert log.count("\n") < 10
        socket.rmdir()
        assert checked_search(db, "faces") == "cpu" and engine_pid(server)


def test_codes_are_refitted_beside_searches(db):
    """The new rows lie far from the mean that the first codes were fitted to."""
    db.execute("SET facevec.device = cpu")
    create_gallery(db, "drifting", 1000, 64)
    checked_search(db, "drifting")
    db.execute("UPDATE drifting SET embedding = embedding + array_fill(50, '{64}')::facevec")
    db.execute("VACUUM drifting")
    loads = "SELECT loads FROM facevec_stats WHERE relation = 'drifting'::regclass"
    checked_search(db, "drifting")
    wait_until(lambda: value(db, loads) == 2)
    checked_search(db, "drifting")
    assert value(db, "SELECT pages_refreshed FROM facevec_last_search()") == 0
    db.execute("DROP TABLE drifting")
