"""The engine works on the next slice of a batch while the last is verified."""

import os
import signal

import numpy as np
import psycopg
import pytest
from harness.processes import engine_pid, wait_until
from searching import check, last_search, literal, load, use_device

PROBES = 1100
NEAREST = """SELECT p.id, f.id, distance FROM (SELECT * FROM p ORDER BY id OFFSET 0) p, LATERAL (
                 SELECT id, e <-> p.e AS distance FROM t WHERE {} ORDER BY 2 LIMIT 3) f"""


@pytest.fixture
def expected(db, device):
    rng = np.random.default_rng(3)
    db.execute("CREATE TABLE t (id int PRIMARY KEY, e facevec(12)); CREATE TABLE p (LIKE t)")
    load(db, "t", rng.normal(size=(1500, 12)))
    load(db, "p", rng.normal(size=(PROBES, 12)))
    rows = db.execute(NEAREST.format("true")).fetchall()
    db.execute("CREATE INDEX ON t USING facevec (e); ANALYZE")
    use_device(db, device)
    return rows


def open_cursor(db, name, query=None):
    db.execute(f"DECLARE {name} CURSOR FOR {query or NEAREST.format('true')}")
    return lambda count: db.execute(f"FETCH {count} FROM {name}").fetchall()


def test_a_batch_in_slices(db, device, expected):
    batch = """SELECT probe, id, distance
                 FROM face_topk_batch('t', ARRAY(SELECT e FROM p ORDER BY id), 3, 'l2')"""
    assert db.execute(batch).fetchall() == expected
    report = last_search(db)
    assert (report.path, report.rounds, report.rows_scanned) == (device, 4, 1500 * PROBES)


def test_further_rounds_between_slices(db, expected):
    """The nearest rows of some probes are dead, so those ask again."""
    db.execute("DELETE FROM t WHERE id = ANY (%s)", [[row[1] for row in expected[::25]]])
    found = db.execute(NEAREST.format("id % 9 <> 0")).fetchall()
    assert last_search(db).rounds > 4
    db.execute("SET enable_indexscan = off")
    assert found == db.execute(NEAREST.format("id % 9 <> 0")).fetchall()


def test_cursors_searches_and_writes_by_turns(db, device, expected):
    with db.transaction():
        cursors = {open_cursor(db, "a"): [], open_cursor(db, "b"): []}
        for turn in range(11):
            for fetch, rows in cursors.items():
                rows += fetch(300)
            probe = np.full(12, turn / 10)
            db.execute("INSERT INTO t VALUES (%s, %s)", [-turn, literal(probe)])
            assert check(db, device, "t", probe, 2)[0] == (-turn, 0)
    assert list(cursors.values()) == [expected, expected]


@pytest.mark.parametrize("loss", ["engine", "cache"])
def test_a_loss_between_slices(cluster, db, expected, loss):
    with db.transaction(), cluster.connect(db.info.dbname) as other:
        fetch, rows = open_cursor(db, "a"), []
        for _ in range(3):
            rows += fetch(PROBES)
            if loss == "cache":
                other.execute("SELECT facevec_evict('t')")
            elif pid := engine_pid(cluster):
                os.kill(pid, signal.SIGTERM)
                wait_until(lambda: engine_pid(cluster) != pid)
    assert rows == expected


def test_a_batch_that_ends_early_leaves_no_reply_behind(db, device, expected):
    query = NEAREST.format("true")
    for rows in 1, 1000, 2000:
        assert db.execute(f"{query} LIMIT {rows}").fetchall() == expected[:rows]
        check(db, device, "t", np.ones(12), 5)
        with pytest.raises(psycopg.errors.DivisionByZero):
            db.execute(query.replace("SELECT p.id", f"SELECT 1 / (p.id - {rows // 3 + 1})"))
        check(db, device, "t", np.zeros(12), 5)
