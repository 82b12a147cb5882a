"""Whole-table jobs give the same rows on parallel workers as in one backend."""

import numpy as np
import psycopg
import pytest
from searching import last_search, load, use_device

JOBS = {
    "face_pairs('t', 0.3)": ["verifier"],
    "face_pairs('t', 0.3, within => 'owner')": [],
    """face_pairs('t', 0.3, filter => '{"owner": [0, 1]}')""": ["verifier"],
    "face_pairs('t', 0.3, other => 'probes')": ["listing", "cross_join"],
    "face_cluster('t', 0.3, 3, label => 'name')": ["listing", "verifier"],
    "face_check('t')": ["check"],
    "face_cmc('t', NULL, 'person')": ["listing", "rank"],
    "face_evaluate('t', 'probes', 'person', '{0.2, 0.3}')": ["listing", "rates"],
    "face_threshold('t', NULL, 'person', 0.01)": ["listing", "verifier"],
    "face_threshold('t', NULL, 'person', 0.6)": ["listing", "nearest"],
}


@pytest.fixture(scope="module")
def cluster(cluster_with_spare_slots):
    return cluster_with_spare_slots


def make(db, partitioned=False):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(400, 8)).repeat(4, 0) + 0.07 * random.normal(size=(1600, 8))
    db.execute(
        "CREATE TABLE t (id int, owner int, person text, name text, e facevec(8, l2))"
        + partitioned * " PARTITION BY HASH (id)"
    )
    for i in range(2 * partitioned):
        db.execute(f"CREATE TABLE t{i} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {i})")
    load(db, "t", vectors, first_id=0)
    db.execute("""UPDATE t SET owner = id % 3, person = id / 4, name = nullif(id % 50, id % 100);
        UPDATE t SET e = NULL WHERE id % 97 = 0;
        CREATE TABLE probes AS SELECT id, person::int, e FROM t WHERE id % 2 = 0;
        SET min_parallel_table_scan_size = 0""")


def run(db, job, workers):
    """The rows, the path, and the server's lines on the workers that it got."""
    lines = []

    def keep(notice):
        if " workers" in notice.message_primary or notice.severity != "DEBUG":
            lines.append(notice.message_primary)

    db.execute(f"SET max_parallel_workers_per_gather = {workers}; SET client_min_messages = debug1")
    db.add_notice_handler(keep)
    rows = db.execute(f"SELECT * FROM {job}", binary=True).fetchall()
    db.remove_notice_handler(keep)
    return rows, last_search(db).path, lines


@pytest.mark.parametrize("partitioned", [False, True])
def test_workers_change_no_result(db, device, partitioned):
    make(db, partitioned)
    for setting in (device, "off"):
        use_device(db, setting)
        with db.transaction(force_rollback=True):
            db.execute("DELETE FROM t WHERE id % 11 = 0")
            db.execute("INSERT INTO t SELECT -id, owner, person, name, e FROM t WHERE id < 30")
            for job, steps in JOBS.items():
                rows, path, lines = run(db, job, 0)
                assert rows and not lines, job
                *shared, lines = run(db, job, 2)
                assert shared == [rows, path], job
                for step in steps:
                    assert f"facevec_{step}_job has 2 of 2 workers" in lines, job
                assert all(line.endswith(" workers") for line in lines), job


def test_no_worker_is_free(db):
    make(db)
    db.execute("SET max_parallel_workers = 0")
    for job in JOBS:
        rows, _, lines = run(db, job, 2)
        assert rows == run(db, job, 0)[0]
        assert all(" has 0 of " in line for line in lines)


def test_where_workers_cannot_go(db):
    make(db)
    db.execute("""CREATE TEMP TABLE own AS TABLE t; CREATE VIEW v AS TABLE t OFFSET 0;
        CREATE TABLE serial WITH (parallel_workers = 0) AS TABLE t""")
    expected = run(db, "face_cluster('t', 0.3)", 0)[0]
    for table in ("own", "v", "serial"):
        rows, _, lines = run(db, f"face_cluster('{table}', 0.3)", 2)
        assert (rows, lines) == (expected, [])


def test_workers_keep_the_snapshot_and_pass_on_errors(cluster, db):
    make(db)
    job = "face_cluster('t', 0.3)"
    expected = run(db, job, 0)[0]
    with cluster.connect(db.info.dbname) as other, db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT 1")
        other.execute("DELETE FROM t WHERE id % 2 = 0")
        assert run(db, job, 2)[0] == expected
        db.execute(f"CREATE TABLE kept AS SELECT * FROM {job}")
        db.execute(f"INSERT INTO kept SELECT * FROM {job}")

    db.execute("CREATE TABLE bad AS SELECT id, e::real[] FROM t")
    db.execute("INSERT INTO bad VALUES (-1, '{1}')")
    with db.transaction():
        with pytest.raises(psycopg.DataError, match="dimensions") as error, db.transaction():
            run(db, "face_cluster('bad', 0.3, metric => 'l2')", 2)
        assert "parallel worker" in error.value.diag.context
        db.execute("DELETE FROM bad")


def test_probes_in_a_temporary_table_with_labels_out_of_line(db):
    db.execute("""
        CREATE TABLE g AS SELECT i AS id, md5((i / 2)::text) AS person,
               ARRAY(SELECT random() FROM generate_series(1, 512) WHERE i > 0)::facevec(512) AS e
          FROM generate_series(1, 600) i;
        ALTER TABLE g SET (parallel_workers = 2); SET max_parallel_workers_per_gather = 2;
        CREATE TEMPORARY TABLE passing AS TABLE g; CREATE TABLE lasting AS TABLE g""")
    query = "SELECT * FROM face_cmc('g', %s, 'person')"
    assert db.execute(query, ["passing"]).fetchall() == db.execute(query, ["lasting"]).fetchall()
