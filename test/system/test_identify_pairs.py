"""face_pairs against a SQL self-join, and face_cluster against scikit-learn's DBSCAN."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest
from harness.cluster import Cluster
from searching import DISTANCES, METRICS, last_search, load, use_device
from sklearn.cluster import DBSCAN

TEMPORARY_CACHES = "SELECT FROM facevec_list_caches() WHERE database_oid = 0"
THRESHOLDS = {"cosine": 0.05, "l2": 0.3, "ip": -0.95, "score": 0.1}


def faces(rows, dims, seed=0):
    """Unit vectors around one centre for every four rows."""
    random = np.random.default_rng(seed)
    centres = random.standard_normal((rows // 4 + 1, dims))
    vectors = centres[random.integers(len(centres), size=rows)]
    vectors += 0.2 * random.standard_normal((rows, dims))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def make(db, rows=600, dims=24, column=None, partitions=0):
    db.execute(
        f"CREATE TABLE t (id int PRIMARY KEY, owner int, e {column or f'facevec({dims})'})"
        + (" PARTITION BY HASH (id)" if partitions else "")
    )
    for i in range(partitions):
        bounds = f"MODULUS {partitions}, REMAINDER {i}"
        db.execute(f"CREATE TABLE t{i} PARTITION OF t FOR VALUES WITH ({bounds})")
    load(db, "t", faces(rows, dims))
    db.execute("UPDATE t SET owner = nullif(id % 4, 3)")
    db.execute("UPDATE t SET e = NULL WHERE id = 5")
    db.execute(f"UPDATE t SET e = array_fill(0::real, ARRAY[{dims}]) WHERE id IN (6, 7)")


def call(db, function, table, threshold, **options):
    if "filter" in options:
        options["filter"] = json.dumps(options["filter"])
    named = "".join(f", {name} => %s" for name in options)
    query = f"SELECT * FROM {function}(%s, %s{named})"
    return db.execute(query, [table, threshold, *options.values()], binary=True).fetchall()


def check_pairs(db, path, table="t", metric="l2", threshold=None, where="true", **options):
    threshold = THRESHOLDS[metric] if threshold is None else threshold
    found = call(db, "face_pairs", table, threshold, metric=metric, **options)
    assert last_search(db).path == path
    distance = DISTANCES.get(metric, "({} <-> {})::float8").format(
        *(f"{side}.e{'' if metric == 'hamming' else '::facevec'}" for side in "ab")
    )
    expected = db.execute(
        f"SELECT a.id, b.id, a.id::text, b.id::text, {distance} FROM {table} a, {table} b"
        f" WHERE a.id < b.id AND {distance} <= %s AND {where} ORDER BY 1, 2",
        [threshold],
        binary=True,
    ).fetchall()
    assert expected
    assert found == expected
    return found


@pytest.mark.parametrize("metric", METRICS)
def test_pairs_equal_a_self_join(db, device, metric):
    make(db)
    pairs = check_pairs(db, use_device(db, device), metric=metric)
    on_the_edge = sorted(pair[4] for pair in pairs)[len(pairs) // 2]
    check_pairs(db, device, metric=metric, threshold=on_the_edge)
    check_pairs(db, use_device(db, "off"), metric=metric, threshold=on_the_edge)


@pytest.mark.parametrize(("dims", "column"), [(1, None), (129, "real[]"), (2100, "facevec")])
def test_shapes(db, device, dims, column):
    make(db, 150, dims, column)
    check_pairs(db, use_device(db, device), force=True)


def test_few_rows(db, device):
    use_device(db, device)
    db.execute("CREATE TABLE t (id int, e facevec); CREATE VIEW v AS TABLE t")
    for rows, clusters in [(0, []), (1, [None]), (2, [1, 1])]:
        for table in "tv":
            assert len(call(db, "face_pairs", table, 0, metric="l2")) == rows // 2
            assert [row[2] for row in call(db, "face_cluster", table, 0, metric="l2")] == clusters
        db.execute("INSERT INTO t VALUES (%s, '[1,2]')", [rows])


def test_the_table_is_not_scanned(db, device):
    make(db)
    use_device(db, device)
    scans = "SELECT pg_stat_get_xact_numscans('t'::regclass)"
    with db.transaction():
        before = db.execute(scans).fetchone()
        assert call(db, "face_pairs", "t", 0.3, metric="l2")
        assert db.execute(scans).fetchone() == before


def test_each_snapshot_gets_its_own_pairs(cluster, db, device):
    make(db)
    use_device(db, device)
    with cluster.connect(db.info.dbname) as old, old.transaction():
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        before = check_pairs(old, use_device(old, device))
        db.execute("DELETE FROM t WHERE id % 7 = 0")
        db.execute("UPDATE t SET e = (SELECT e FROM t WHERE id = 1) WHERE id % 31 = 0")
        with db.transaction(force_rollback=True):
            db.execute("INSERT INTO t SELECT -id, owner, e FROM t")
            check_pairs(db, device)
        db.execute("VACUUM t")
        assert check_pairs(db, device) != before
        assert check_pairs(old, device) == before


@pytest.mark.parametrize("partitions", [0, 3])
def test_views_filters_and_groups(db, device, partitions):
    make(db, partitions=partitions)
    db.execute("CREATE VIEW v AS SELECT * FROM t WHERE id > 20")
    db.execute("SET work_mem = '64kB'")
    for setting in (device, "off"):
        for table, unaided in [("t", "local"), ("v", "sql")]:
            use_device(db, setting)
            path = unaided if setting == "off" else device
            check_pairs(db, path, table)
            both_pass = "a.owner IN (0, 2) AND b.owner IN (0, 2)"
            check_pairs(db, path, table, filter={"owner": [0, 2]}, where=both_pass)
            grouped = path if table == "t" and not partitions else unaided
            check_pairs(db, grouped, table, within="owner", where="a.owner = b.owner")
    assert not db.execute(TEMPORARY_CACHES).fetchall()


def test_large_groups_with_rows_on_disk(db, device):
    make(db, 1900, 512)
    db.execute("ALTER TABLE t ALTER owner TYPE text USING 'owner ' || owner")
    db.execute("SET maintenance_work_mem = '1MB'; CREATE VIEW v AS TABLE t OFFSET 0")
    grouped = {"within": "owner", "where": "a.owner = b.owner"}
    pairs = check_pairs(db, use_device(db, device), "v", **grouped)
    for setting, table in [(device, "t"), ("off", "t"), ("off", "v")]:
        use_device(db, setting)
        assert call(db, "face_pairs", table, 0.3, metric="l2", within="owner") == pairs


def test_groups_take_over_when_most_candidates_cross_them(db, device):
    """The copies in the later half of the table have far more pairs across groups than within."""
    db.execute("""CREATE TABLE t AS SELECT id, id % 3 AS owner,
        hashint8extended(CASE WHEN id < 5000 THEN id / 6 ELSE -(id / 300) END, 0)::facehash e
        FROM generate_series(0, 7999) id""")
    use_device(db, device)
    found = call(db, "face_pairs", "t", 0, within="owner")
    assert last_search(db).path == device
    expected = """SELECT a.id, b.id FROM t a JOIN t b
        ON a.e::int8 = b.e::int8 AND a.owner = b.owner AND a.id < b.id ORDER BY 1, 2"""
    assert [pair[:2] for pair in found] == db.execute(expected).fetchall()


@pytest.mark.parametrize("watched", [40, 900])
def test_two_tables(db, device, watched):
    make(db)
    db.execute("""CREATE TABLE w (name text, n int, owner numeric(3, 1), hash facehash, v real[],
                                  PRIMARY KEY (name, n))""")
    db.execute("CREATE TABLE u (id int, e facevec)")
    load(db, "u", faces(600, 24)[np.arange(watched) % 600] + 0.01)
    db.execute("INSERT INTO w SELECT 'w', id, nullif(id % 5, 4), NULL, e::real[] FROM u")
    db.execute("INSERT INTO w VALUES ('none', 0); CREATE VIEW v AS TABLE t OFFSET 0")
    for options, where in [
        ({}, "true"),
        ({"within": "owner"}, "t.owner = w.owner"),
        ({"filter": {"owner": 1}}, "t.owner = 1 AND w.owner = 1"),
        ({"filter": {"id": [1, 2, 3], "name": "w"}}, "t.id <= 3"),
    ]:
        expected = db.execute(
            "SELECT id, NULL, id::text, (name, n)::text, e <-> v::facevec FROM t, w"
            f" WHERE e <-> v::facevec <= 0.3 AND {where} ORDER BY t.id, name, n",
            binary=True,
        ).fetchall()
        assert expected
        for setting, table in [(device, "t"), (device, "v"), ("off", "t")]:
            use_device(db, setting)
            found = call(db, "face_pairs", table, 0.3, metric="l2", other="w", **options)
            assert found == expected
    assert call(db, "face_pairs", "t", 0.3, metric="l2", col="e", other="w", other_col="v")
    assert not call(db, "face_pairs", "t", 0.3, metric="l2", other="w", filter={"name": "x"})
    for options, message in [
        ({"filter": {"nope": 1}}, "does not exist"),
        ({"other_col": "hash"}, "does not apply"),
    ]:
        with pytest.raises(psycopg.Error, match=message):
            call(db, "face_pairs", "t", 0.3, metric="l2", other="w", **options)
    db.execute("UPDATE w SET v = '{1}'")
    with pytest.raises(psycopg.DataError, match='"t" has 24 dimensions, and "w" has 1'):
        call(db, "face_pairs", "t", 0.3, metric="l2", other="w")


def test_row_level_security(db, device):
    make(db)
    role = f"reader_{db.info.dbname}"
    db.execute(f"CREATE ROLE {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    db.execute(f"CREATE POLICY own ON t USING (owner = 1); GRANT SELECT (id, e) ON t TO {role}")
    db.execute(f"SET ROLE {role}")
    assert all(a % 4 == b % 4 == 1 for a, b, *_ in check_pairs(db, use_device(db, device)))
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        call(db, "face_pairs", "t", 0.3, metric="l2", within="owner")


def test_hashes(db, device):
    random = np.random.default_rng(0)
    hashes = random.integers(1 << 62, size=200).repeat(4) ^ 1 << random.integers(63, size=800)
    db.execute("CREATE TABLE t (id int, e facehash); CREATE VIEW v AS TABLE t")
    db.execute(
        "INSERT INTO t SELECT id, h::facehash FROM unnest(%s::int8[]) WITH ORDINALITY u(h, id)",
        [hashes.tolist()],
    )
    for setting, table in [(device, "t"), (device, "v"), ("off", "t")]:
        check_pairs(db, use_device(db, setting), table, "hamming", 2)
    assert max(row[2] for row in call(db, "face_cluster", "t", 2)) == 200


def test_keys_that_are_not_integers(db):
    db.execute("CREATE TABLE t (site text, n int, e facevec(1, l2), PRIMARY KEY (site, n))")
    db.execute("INSERT INTO t VALUES ('b', 1, '[0]'), ('a', 10, '[1]'), ('a', 9, '[2]')")
    assert call(db, "face_pairs", "t", 1) == [
        (None, None, "(a,9)", "(a,10)", 1),
        (None, None, "(a,10)", "(b,1)", 1),
    ]


@pytest.mark.parametrize("min_faces", [1, 2, 3, 6])
def test_clusters_equal_dbscan(db, device, min_faces):
    points = np.random.default_rng(min_faces).random((1500, 2)).astype(np.float32)
    db.execute("CREATE TABLE t (id int, e facevec(2, l2))")
    load(db, "t", points, first_id=0)
    db.execute("INSERT INTO t VALUES (1500, NULL); CREATE VIEW v AS TABLE t ORDER BY id DESC")
    use_device(db, device)
    rows = call(db, "face_cluster", "t", 0.025, min_faces=min_faces)
    assert last_search(db).path == device
    assert call(db, "face_cluster", "v", 0.025, min_faces=min_faces) == rows
    use_device(db, "off")
    assert call(db, "face_cluster", "t", 0.025, min_faces=min_faces) == rows
    assert rows.pop() == (1500, "1500", None, False, None)

    reference = DBSCAN(eps=0.025, min_samples=min_faces).fit(points.astype(float))
    clusters = np.array([row[2] or 0 for row in rows])
    cores = np.flatnonzero([row[3] for row in rows])
    assert list(cores) == list(reference.core_sample_indices_)
    assert list(clusters == 0) == list(reference.labels_ == -1)
    same = set(zip(clusters[cores], reference.labels_[cores], strict=True))
    assert len(same) == clusters.max() == reference.labels_.max() + 1 > 10
    for border in np.setdiff1d(np.flatnonzero(clusters), cores):
        nearest = np.linalg.norm(points[cores] - points[border], axis=1).argmin()
        assert clusters[border] == clusters[cores[nearest]]
    assert list(dict.fromkeys(clusters[clusters > 0])) == list(range(1, clusters.max() + 1))


def test_clusters_stay_within_groups(db):
    db.execute("CREATE TABLE t (id int, owner int, e facevec(1, l2))")
    db.execute("INSERT INTO t SELECT i, nullif(i % 3, 2), '[1]' FROM generate_series(0, 5) i")
    rows = call(db, "face_cluster", "t", 0, within="owner")
    assert [row[2] for row in rows] == [1, 2, None, 1, 2, None]


@pytest.mark.parametrize("function", ["face_pairs", "face_cluster"])
def test_a_threshold_that_matches_everything(db, device, function):
    """A Euclidean threshold read as cosine, on vectors with a large common mean."""
    use_device(db, device)
    db.execute("CREATE TABLE t (id int, e facevec(8)); CREATE VIEW v AS TABLE t")
    load(db, "t", faces(1700, 8) + 1)
    warnings = []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    for table in "tv":
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="nearly everything"):
            call(db, function, table, 0.6, metric="cosine")
    assert not db.execute("SELECT FROM facevec_caches WHERE col IS NOT NULL").fetchall()

    db.execute("DELETE FROM t WHERE id > 200")
    forced = call(db, function, "t", 0.6, metric="cosine", force=True)
    assert not warnings
    assert call(db, function, "t", 0.6, metric="cosine") == forced
    assert warnings == ["threshold 0.6 matches nearly everything under metric cosine"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'t', 0.5", "needs a metric"),
        ("'t', NULL, metric => 'l2'", "must not be null"),
        ("'t', 'NaN', metric => 'l2'", "NaN"),
        ("'t', 0.5, metric => 'l2', within => 'nope'", "does not exist"),
        ("'t', 0.5, metric => 'l2', within => 'notes'", "cannot be compared"),
        ("'t', 0.5, metric => 'l2', min_faces => 0", "at least 1"),
        ("'keyless', 0.5, metric => 'l2'", "primary key"),
        ("NULL, 0.5", "does not name a table"),
    ],
)
def test_errors(db, arguments, message):
    db.execute("CREATE TABLE t (id int, notes json, e facevec); CREATE TABLE keyless (e facevec)")
    with pytest.raises(psycopg.Error, match=message):
        db.execute(f"SELECT * FROM face_cluster({arguments})")


def wait_for(db, query):
    deadline = time.monotonic() + 60
    while not (rows := db.execute(query).fetchall()):
        assert time.monotonic() < deadline, query
        time.sleep(0.005)
    return rows


def make_long_join(db):
    """Seconds of work on any device: 1,000 copies of each of 40 hashes."""
    db.execute("CREATE TABLE t (id int, e facehash); CREATE VIEW v AS TABLE t")
    db.execute(
        "INSERT INTO t SELECT i, hashint8extended(i % 40, 0)::facehash"
        " FROM generate_series(1, 40000) i"
    )


@pytest.mark.parametrize(("table", "engine"), [("t", True), ("v", True), ("t", False)])
def test_progress_and_cancel(cluster, db, device, table, engine):
    make_long_join(db)
    role = f"other_{db.info.dbname}"
    db.execute(f"CREATE ROLE {role}")
    with cluster.connect(db.info.dbname) as worker, ThreadPoolExecutor() as pool:
        use_device(worker, device if engine else "off")
        running = pool.submit(call, worker, "face_cluster", table, 0)
        assert wait_for(
            db,
            "SELECT pid, relation::text, function, phase FROM facevec_progress"
            " WHERE progress > 0 AND progress < 1 AND matches > 0",
        ) == [(worker.info.backend_pid, table, "face_cluster", "comparing")]
        with db.transaction():
            db.execute(f"SET LOCAL ROLE {role}")
            assert not db.execute("SELECT FROM facevec_progress").fetchall()
        worker.cancel()
        with pytest.raises(psycopg.errors.QueryCanceled):
            running.result()
        assert not db.execute("SELECT FROM facevec_progress").fetchall()
        wait_for(
            db, "SELECT WHERE NOT EXISTS (SELECT FROM facevec_list_caches() WHERE database_oid = 0)"
        )


def test_a_definer_call_tells_its_caller_nothing_of_the_faces(cluster, db):
    make_long_join(db)
    role = f"caller_{db.info.dbname}"
    db.execute(f"""CREATE ROLE {role} LOGIN; CREATE ROLE {role}_monitor IN ROLE pg_read_all_stats;
        CREATE TABLE few AS SELECT id, id / 2 person, e FROM t WHERE id <= 60;
        CREATE FUNCTION run(query text) RETURNS void SECURITY DEFINER LANGUAGE plpgsql
            AS 'BEGIN EXECUTE query; END'""")
    with (
        cluster.connect(db.info.dbname, role) as caller,
        cluster.connect(db.info.dbname, role) as watcher,
        ThreadPoolExecutor() as pool,
    ):
        notices = []
        caller.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        caller.execute("SELECT run(%s)", ["SELECT FROM face_pairs('few', 64)"])
        caller.execute("SELECT run(%s)", ["SELECT FROM face_threshold('few', NULL, 'person')"])
        assert not notices
        with pytest.raises(psycopg.errors.InvalidParameterValue) as refusal:
            caller.execute("SELECT run(%s)", ["SELECT FROM face_pairs('t', 64)"])
        assert refusal.value.diag.message_detail is None

        running = pool.submit(caller.execute, "SELECT run(%s)", ["SELECT face_cluster('t', 0)"])
        wait_for(db, "SELECT FROM facevec_progress WHERE matches > 0")
        assert not watcher.execute("SELECT FROM facevec_progress").fetchall()
        db.execute(f"SET ROLE {role}_monitor")
        assert db.execute("SELECT matches FROM facevec_progress").fetchall() == [(None,)]
        caller.cancel()
        assert isinstance(running.exception(), psycopg.errors.QueryCanceled)


@pytest.mark.parametrize("table", ["t", "v"])
@pytest.mark.parametrize("comes_back", [True, False])
def test_the_engine_stops_midway(device, table, comes_back):
    """No pair is lost or repeated, whether a new engine or the backend takes over."""
    pairs = 40 * 250 * 249 // 2
    with Cluster() as server, server.connect() as db, server.connect() as worker:
        db.execute("CREATE EXTENSION facevec")
        make_long_join(db)
        db.execute("DELETE FROM t WHERE id > 10000")
        use_device(worker, device if comes_back else "auto")
        call(worker, "face_pairs", table, -1)
        if not comes_back:
            server.configure({"facevec.cpu_memory_limit": 0, "facevec.gpu_memory_limit": 0})
            db.execute("SELECT pg_reload_conf()")
        with ThreadPoolExecutor() as pool:
            running = pool.submit(worker.execute, f"SELECT count(*) FROM face_pairs('{table}', 0)")
            wait_for(db, "SELECT FROM facevec_progress WHERE matches > 0")
            db.execute("SELECT facevec_stop()")
            assert running.result().fetchone() == (pairs,), last_search(worker)
        assert (last_search(worker).candidates_verified == pairs) == comes_back
