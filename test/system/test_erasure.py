"""When a deleted face leaves memory and files, as docs/operations.md states it."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

import pytest
from harness.cluster import Cluster, program
from harness.faces import checked_search, create_gallery
from harness.processes import engine_pid, wait_until, writable_memory

OPERATIONS = Path(__file__).parents[2] / "docs" / "operations.md"


@pytest.fixture(scope="module")
def cluster():
    """Not the shared one: these tests count all of the engine's memory."""
    with Cluster({"wal_recycle": "off", "autovacuum": "off"}) as server:
        with server.connect() as db:
            db.execute("CREATE EXTENSION facevec")
        yield server


def held(cluster):
    """Caches, and bytes on all devices, seen from another database and without a search."""
    with cluster.connect() as db:
        query = "SELECT (SELECT count(*) FROM facevec_caches), sum(used_bytes) FROM facevec_devices"
        return db.execute(query).fetchone()


@pytest.fixture
def loaded(cluster, db, device):
    """The cached table `faces`, alone in the engine."""
    wait_until(lambda: held(cluster) == (0, 0))
    db.execute(f"SET facevec.device = {device}")
    vectors = create_gallery(db, "faces", 2000, 64)
    assert checked_search(db, "faces") == device and held(cluster)[1] > 0
    return vectors


@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE faces",
        "DROP SCHEMA public CASCADE",
        "DROP EXTENSION facevec CASCADE",
        "TRUNCATE faces",
        "VACUUM FULL faces",
        "ALTER TABLE faces ALTER embedding TYPE text",
    ],
)
def test_a_statement_frees_the_cache_without_a_search(cluster, db, loaded, statement):
    db.execute(statement)
    wait_until(lambda: held(cluster) == (0, 0))


def test_drop_database_frees_the_cache(cluster, device):
    with cluster.connect() as admin:
        admin.execute("CREATE DATABASE doomed")
        with cluster.connect("doomed") as db:
            db.execute(f"CREATE EXTENSION facevec; SET facevec.device = {device}")
            create_gallery(db, "faces", 100)
            checked_search(db, "faces")
        assert held(cluster)[0] > 0
        admin.execute("DROP DATABASE doomed")
    wait_until(lambda: held(cluster) == (0, 0))


def test_drop_column_frees_the_cache(cluster, db, loaded, device):
    db.execute(f"CREATE ROLE owner_{device}; ALTER TABLE faces OWNER TO owner_{device}")
    db.execute(f"SET ROLE owner_{device}; ALTER TABLE faces ADD note text")
    db.execute("ALTER TABLE faces DROP note")
    assert held(cluster)[0] == 1
    with db.transaction(force_rollback=True):
        db.execute("ALTER TABLE faces DROP embedding")
    assert checked_search(db, "faces") == device
    db.execute("ALTER TABLE faces DROP embedding")
    wait_until(lambda: held(cluster) == (0, 0))


def test_drop_column_calls_no_function_by_its_name(cluster, db, loaded):
    """Whoever may create in the extension's schema can overload any name in it."""
    db.execute("""
        CREATE FUNCTION facevec_evict(oid) RETURNS bigint LANGUAGE sql AS 'SELECT 1::bigint / 0';
        ALTER SCHEMA public RENAME TO renamed""")
    db.execute("ALTER TABLE renamed.faces DROP embedding")
    wait_until(lambda: held(cluster) == (0, 0))


def test_drop_column_is_noticed_after_the_catalog_has_moved(cluster, db, loaded):
    db.execute("VACUUM FULL pg_attribute")
    db.execute("ALTER TABLE faces DROP embedding")
    wait_until(lambda: held(cluster) == (0, 0))


def cached_rows(db):
    query = "SELECT rows FROM facevec_caches WHERE relation = 'faces'::regclass"
    return [rows for (rows,) in db.execute(query)]


def test_a_deleted_row_leaves_after_vacuum_with_no_search(db, loaded):
    db.execute("DELETE FROM faces WHERE id % 100 = 7 OR id >= 1000")
    db.execute("VACUUM faces")
    wait_until(lambda: cached_rows(db) == [990])


def test_databases_that_take_turns_are_all_erased():
    with Cluster({"autovacuum": "off"}) as server, contextlib.ExitStack() as stack:
        admin, databases = stack.enter_context(server.connect()), []
        for number in range(9):
            admin.execute(f"CREATE DATABASE d{number}")
            databases.append(db := stack.enter_context(server.connect(f"d{number}")))
            db.execute("CREATE EXTENSION facevec")
            create_gallery(db, "faces", 100)
            db.execute("SELECT facevec_prewarm('faces'); DELETE FROM faces WHERE id = 7")
        for db in databases:
            db.execute("VACUUM faces")
        wait_until(lambda: all(cached_rows(db) == [99] for db in databases))


@pytest.mark.parametrize("obstacle", ["no worker slot", "a lock"])
def test_a_cache_that_cannot_be_refreshed_is_freed(obstacle):
    settings = {"max_logical_replication_workers": 0, "autovacuum": "off"}
    settings["max_worker_processes"] = 1 if obstacle == "no worker slot" else 8
    with Cluster(settings) as server, server.connect() as db, server.connect() as other:
        db.execute("CREATE EXTENSION facevec")
        for name in ("faces", "kept"):
            create_gallery(db, name, 100)
            db.execute("SELECT facevec_prewarm(%s)", [name])
        db.execute("DELETE FROM faces WHERE id = 7")
        db.execute("VACUUM faces")
        if obstacle == "a lock":
            other.execute("BEGIN; LOCK faces")
        wait_until(lambda: cached_rows(db) != [100])
        assert db.execute("SELECT FROM facevec_caches WHERE relation::text = 'kept'").rowcount == 1


def test_a_standby_erases_with_no_search(cluster, db, device):
    create_gallery(db, "faces", 2000, 64)
    with Cluster(primary=cluster) as standby, standby.connect(db.info.dbname) as replica:
        replica.execute(f"SET facevec.device = {device}")
        assert checked_search(replica, "faces") == device
        db.execute("DELETE FROM faces WHERE id % 100 = 7")
        db.execute("VACUUM faces")
        wait_until(lambda: cached_rows(replica) == [1980])
        db.execute("ALTER TABLE faces DROP embedding")
        wait_until(lambda: cached_rows(replica) == [])


@pytest.mark.parametrize("track_counts", ["on", "off"])
def test_the_next_search_by_any_path_erases_from_every_cache(device, track_counts):
    """No worker slot is left for upkeep, and nothing else flushes the WAL of VACUUM."""
    settings = {"max_worker_processes": 1, "max_logical_replication_workers": 0}
    settings |= {"wal_writer_delay": "10s", "autovacuum": "off", "track_counts": track_counts}
    search = "SELECT * FROM face_topk('{}', '[1,2]', 1, col => '{}')".format
    ways = [
        search("faces", "e"),
        "SET LOCAL facevec.device = off;" + search("faces", "e"),
        "SET LOCAL ROLE tenant;" + search("faces", "f"),
        search("grouped", "e"),
        "SELECT id FROM faces ORDER BY e <-> '[1,2]' LIMIT 1",
        "SELECT * FROM face_pairs('faces', 0, metric => 'l2', col => 'e') LIMIT 1",
    ]
    with Cluster(settings) as server, server.connect() as db:
        db.execute("""
            CREATE EXTENSION facevec; CREATE ROLE tenant;
            CREATE TABLE faces (id int PRIMARY KEY, e facevec(2), f real[]);
            INSERT INTO faces SELECT i, ARRAY[i, 1], ARRAY[1, i] FROM generate_series(1, 100) i;
            CREATE INDEX ON faces USING facevec (e); SET enable_seqscan = off;
            CREATE VIEW grouped AS SELECT id, e FROM faces GROUP BY id;
            GRANT SELECT ON faces TO tenant; ALTER TABLE faces ENABLE ROW LEVEL SECURITY;
            CREATE POLICY few ON faces USING (id > 90)""")
        for placement in ("auto", device):
            with db.transaction():
                db.execute(f"SET LOCAL facevec.device = {placement}")
                db.execute("SELECT facevec_prewarm('faces', 'e'), facevec_prewarm('faces', 'f')")
        for gone, way in enumerate(ways, 1):
            db.execute("DELETE FROM faces WHERE id = %s", [gone])
            db.execute("VACUUM faces")
            assert set(cached_rows(db)) == {101 - gone}
            with db.transaction():
                db.execute(way)
            assert len(cached_rows(db)) >= 2 and set(cached_rows(db)) == {100 - gone}, way


@pytest.mark.parametrize("indexed", [False, True])
def test_a_deleted_row_leaves_at_the_first_search_after_vacuum(db, loaded, indexed):
    if indexed:
        db.execute("CREATE INDEX ON faces USING facevec (embedding)")
        checked_search(db, "faces")
    db.execute("DELETE FROM faces WHERE id % 100 = 7")
    db.execute("UPDATE faces SET embedding = embedding * 2 WHERE id % 100 = 8")
    checked_search(db, "faces")
    db.execute("VACUUM faces")
    checked_search(db, "faces")
    assert db.execute("SELECT rows FROM facevec_caches").fetchall() == [(1980,)]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may read the engine's memory")
def test_no_values_stay_in_the_engine_after_eviction(cluster, db, loaded):
    db.execute("SELECT facevec_evict('faces')")
    memory = b"".join(writable_memory(engine_pid(cluster)))
    assert b"pg_stat_tmp" in memory or b"facevec-engine" in memory
    assert [i for i in range(0, 2000, 50) if loaded[i, 8:12].tobytes() in memory] == []


def test_the_engine_leaves_no_core_dump(cluster, loaded):
    process = Path(f"/proc/{engine_pid(cluster)}")
    assert re.search(r"Max core file size +0 +0 ", (process / "limits").read_text())
    # The kernel gives these files to root when a process may not be dumped, even into a pipe.
    assert (process / "status").stat().st_uid == 0


@pytest.mark.parametrize(("column", "others"), [("facevec(64)", 95), ("real[]", 95), ("real[]", 0)])
def test_the_documented_recipe_leaves_no_trace_in_files(cluster, db, column, others):
    face = create_gallery(db, "source", 1, 64)[0] * (len(column) + others)
    db.execute(f"CREATE TABLE faces (id int PRIMARY KEY, person text, embedding {column})")
    db.execute(
        """INSERT INTO faces SELECT i, 'person ' || i / 5, CASE WHEN i / 5 = 7 THEN %s::real[]
           ELSE array_fill(i::real, '{64}') END FROM generate_series(1, 100) i
           WHERE i / 5 = 7 OR %s""",
        [face.tolist(), others > 0],
    )
    db.execute("SELECT facevec_prewarm('faces'); ANALYZE faces; CHECKPOINT")

    def folders_with_a_trace():
        files = [path for path in cluster.data.rglob("*") if path.is_file()]
        found = [path for path in files if face[8:12].tobytes() in path.read_bytes()]
        return {path.relative_to(cluster.data).parts[0] for path in found}

    assert folders_with_a_trace() == {"base", "pg_wal"}
    recipe = re.search(r"```sql\n(DELETE.*?)```", OPERATIONS.read_text(), re.S)[1]
    psql = [program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", cluster.dsn(db.info.dbname)]
    subprocess.run(psql, input=recipe, text=True, check=True)
    assert folders_with_a_trace() == set()
    assert db.execute("SELECT count(*) FROM faces").fetchone() == (others,)
    assert db.execute("SELECT * FROM facevec_caches WHERE col IS NOT NULL").fetchall() == []
