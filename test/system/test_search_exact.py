"""face_topk gives a sequential scan's rows and distances, by every path."""

import csv
import math

import numpy as np
import pytest
from conftest import NEEDS_GPU
from searching import METRICS, check, last_search, literal, load, scan, topk, use_device, went_by


@pytest.fixture(params=["off", "cpu", pytest.param("gpu", marks=NEEDS_GPU)])
def path(request, db):
    return use_device(db, request.param)


def make(db, vectors, column=None, name="t"):
    db.execute(f"CREATE TABLE {name} (id int PRIMARY KEY, e {column or 'facevec'})")
    load(db, name, vectors)


def test_orl_reference(db, path, data_folder):
    db.execute("CREATE TABLE orl (person int, shot int, e facevec(128, l2))")
    with db.cursor().copy("COPY orl FROM STDIN (FORMAT csv, HEADER)") as copy:
        copy.write((data_folder / "orl_dlib128.csv").read_bytes())
    db.execute("CREATE TABLE enrolled AS SELECT * FROM orl WHERE shot <= 5")
    found = db.execute(
        "SELECT p.person, p.shot, rank, (face).person, (face).shot, distance"
        " FROM orl p, face_topk(NULL::enrolled, p.e, 5) WHERE p.shot > 5 ORDER BY 1, 2, 3"
    ).fetchall()
    assert last_search(db).path == path
    with (data_folder / "reference" / "orl_dlib_top5.csv").open() as file:
        expected = list(csv.reader(file))[1:]
    assert len(found) == 1000
    assert [row[:5] for row in found] == [tuple(map(int, row[:5])) for row in expected]
    assert [row[5] for row in found] == pytest.approx([float(r[5]) for r in expected], abs=1e-7)


def test_random_shapes(db, path):
    rng = np.random.default_rng(1)
    for dims in [1, 2, 3, 17, 30, 31, 64, 127, 256, 513, 2048, 4096]:
        rows = int(rng.integers(1, min(1500, 200_000 // dims)))
        make(db, rng.normal(size=(rows, dims)), f"facevec({dims})", f"t{dims}")
        for metric in METRICS:
            for k in (1, int(rng.integers(2, 40)), rows + 5):
                check(db, path, f"t{dims}", rng.normal(size=dims), k, metric)


HARD_NUMBERS = {
    "identical": lambda rng: np.tile(rng.normal(size=16), (3000, 1)),
    "offset": lambda rng: 10_000 + rng.normal(size=(1000, 16)) / 100,
    "huge": lambda rng: rng.normal(size=(1000, 16)) * 5e37,
    "tiny": lambda rng: rng.normal(size=(1000, 16)) * 1e-42,
    "mixed": lambda rng: rng.normal(size=(1000, 16)) * 10 ** rng.uniform(-35, 35, (1000, 1)),
    "lattice": lambda rng: rng.integers(0, 2, (2000, 6)) + np.eye(6)[0],
    "outlier": lambda rng: np.vstack([rng.normal(size=(999, 16)), np.full(16, 1e30)]),
}


def test_hard_numbers(db, path):
    rng = np.random.default_rng(2)
    for name, generate in HARD_NUMBERS.items():
        vectors = generate(rng)
        make(db, vectors, name=f"t_{name}")
        for metric in METRICS:
            for probe in (vectors[5], vectors[-1], rng.normal(size=vectors.shape[1])):
                check(db, path, f"t_{name}", probe, 7, metric)


def test_named_edges(db, path):
    make(db, [])
    assert check(db, path, "t", [1, 1], 5) == []
    load(db, "t", [[10001, 10001], [10000, 10000], [10000, 10001], [0, 0]])
    db.execute("INSERT INTO t VALUES (5, NULL)")
    assert check(db, path, "t", [10000, 10000], 3) == [(2, 0), (3, 1), (1, math.sqrt(2))]
    assert {row[0] for row in check(db, path, "t", [1, 2], 9, "cosine")} == {1, 2, 3}
    assert topk(db, "t", [1, 2], 0) == []
    assert len(check(db, path, "t", [1, 2], 2**63 - 1)) == 4
    assert db.execute("SELECT * FROM face_topk('t', NULL)").fetchall() == []


def test_ties_keep_their_order_as_k_changes(db, path):
    db.execute("CREATE TABLE t (id int PRIMARY KEY, e facevec)")
    db.execute(
        "INSERT INTO t SELECT i, ARRAY[mod(i, 3), 1] FROM generate_series(1, 5000) i"
        " ORDER BY hashint4(i); CREATE VIEW v AS TABLE t"
    )
    for k in (1, 2, 10, 1666, 1667, 4096):
        check(db, path, "t", [0, 1], k)
        check(db, "sql", "v", [0, 1], k)


def test_a_table_drifts_from_its_first_rows(db, path):
    rng = np.random.default_rng(3)
    make(db, [], "facevec(12)")
    for step in range(6):
        vectors = rng.normal(size=(300, 12)) * 3**step + 50**step
        load(db, "t", vectors, 1 + 300 * step)
        for metric in METRICS:
            check(db, path, "t", vectors[0] + 0.1, 10, metric)


def test_deleting_the_nearest_rows_leaves_k_live_ones(db, path):
    rng = np.random.default_rng(4)
    probe = rng.normal(size=16)
    make(db, rng.normal(size=(5000, 16)))
    nearest = [row[0] for row in check(db, path, "t", probe, 1000)]
    with db.transaction():
        db.execute("DELETE FROM t WHERE id = ANY(%s)", [nearest])
        assert len(check(db, path, "t", probe, 10)) == 10
    assert len(check(db, path, "t", probe, 10)) == 10


def test_threshold_is_inclusive_and_has_no_cap(db, path):
    rng = np.random.default_rng(5)
    probe = rng.normal(size=4)
    make(db, rng.normal(size=(20_000, 4)))
    db.execute("CREATE VIEW v AS TABLE t")
    for metric in METRICS:
        everything = scan(db, "t", probe, None, metric)
        for count in (1, 15_000):
            limit = everything[count - 1][1]
            assert topk(db, "t", probe, None, metric, max_distance=limit) == everything[:count]
            assert last_search(db).path == path
        assert topk(db, "v", probe, None, metric, max_distance=limit) == everything[:count]
        assert topk(db, "t", probe, 5, metric, max_distance=everything[2][1]) == everything[:3]
        below = math.nextafter(everything[0][1], -math.inf)
        assert topk(db, "t", probe, None, metric, max_distance=below) == []
    assert len(topk(db, "t", probe, None, max_distance=math.inf)) == 20_000


def batch(db, table, probes, k, options=""):
    """The rows of each probe."""
    rows = db.execute(
        f"SELECT probe, id, distance FROM face_topk_batch(%s, %s::facevec[], %s, 'l2'{options})",
        [table, [None if probe is None else literal(probe) for probe in probes], k],
    ).fetchall()
    found = [[] for _ in probes]
    for probe, *match in rows:
        found[probe - 1].append(tuple(match))
    return found


def test_batch_equals_single_searches(db, path):
    rng = np.random.default_rng(6)
    vectors = rng.normal(size=(400, 5)).astype(np.float32)
    make(db, vectors)
    probes = list(rng.normal(size=(4200, 5)))
    probes[3] = None
    found = batch(db, "t", probes, 3)
    assert last_search(db).path == path
    assert found[3] == []
    for number in [0, 2, 4, 4095, 4096, 4097, 4199]:
        assert found[number] == scan(db, "t", probes[number], 3)
    for probe, rows in zip(probes[4:], found[4:], strict=True):
        nearest = np.argsort(np.linalg.norm(vectors - probe, axis=1))[:3] + 1
        assert [row[0] for row in rows] == nearest.tolist()
    assert batch(db, "t", [], 3) == []


def test_filtered_batch_shares_its_further_rounds(db, path):
    rng = np.random.default_rng(7)
    make(db, rng.normal(size=(10_000, 5)))
    db.execute("ALTER TABLE t ADD owner int GENERATED ALWAYS AS (mod(id, 100)) STORED")
    probes = rng.normal(size=(100, 5))
    found = batch(db, "t", probes, 10, """, filter => '{"owner": 3}'""")
    report = last_search(db)
    assert found == [scan(db, "t", probe, 10, where="owner = 3") for probe in probes]
    assert report.path == path
    assert report.rounds <= 8


def best_people(rows, labels, k):
    seen, best = set(), []
    for row in rows:
        label = labels[row[0]]
        if label is None or label not in seen:
            seen.add(label)
            best.append((*row, label))
    return best[:k]


def test_per_gives_the_k_best_people(db, path):
    rng = np.random.default_rng(8)
    probe = rng.normal(size=6)
    crowd = probe + rng.normal(size=(10_000, 6)) / 100
    make(db, np.vstack([crowd, rng.integers(-2, 3, (2000, 6))]))
    db.execute(
        "ALTER TABLE t ADD person text GENERATED ALWAYS AS (CASE WHEN id <= 10000 THEN 'crowd'"
        " WHEN mod(id, 4) > 0 THEN (id / 10)::text END) STORED; CREATE VIEW v AS TABLE t"
    )
    labels = dict(db.execute("SELECT id, person FROM t").fetchall())
    for near in (probe, np.ones(6)):
        everything = scan(db, "t", near, None)
        for table, k in [("t", 1), ("t", 10), ("t", 5000), ("v", 10)]:
            found = db.execute(
                "SELECT id, distance, label FROM face_topk(%s, %s, %s, 'l2', per => 'person')",
                [table, literal(near), k],
            ).fetchall()
            assert found == best_people(everything, labels, k)
            assert went_by(last_search(db), "sql" if table == "v" else path)


def test_ties_and_labels_that_outgrow_work_mem(db, path):
    db.execute("""
        CREATE TABLE t AS SELECT (n * 7919 % 30011)::text AS id, ARRAY[n % 4, 1]::facevec(2) AS e,
                                 nullif(n % 9001, 5)::numeric AS person
          FROM generate_series(1, 30000) n;
        CREATE VIEW v AS TABLE t OFFSET 0; SET work_mem = '64kB'""")
    rows = db.execute("SELECT id, e <-> '[0.2,1]', person::text FROM t ORDER BY 2, 1").fetchall()
    labels = {row[0]: row[2] for row in rows}
    everything = [row[:2] for row in rows]
    for gallery, key in [("'t'", "key"), ("NULL::t", "(face).id"), ("NULL::v", "(face).id")]:
        for k in [3, 8000, 40_000]:
            call = f"FROM face_topk({gallery}, '[0.2,1]'::facevec, {k}, 'l2'"
            assert db.execute(f"SELECT {key}, distance {call})").fetchall() == everything[:k]
            people = db.execute(f"SELECT {key}, distance, label {call}, per => 'person')")
            assert people.fetchall() == best_people(everything, labels, k)


def test_hashes(db, path):
    rng = np.random.default_rng(9)
    hashes = rng.integers(-(2**63), 2**63, 3000).tolist()
    db.execute("CREATE TABLE t (id int PRIMARY KEY, h facehash); CREATE VIEW v AS TABLE t")
    db.execute(
        "INSERT INTO t SELECT n, h FROM unnest(%s::bigint[]) WITH ORDINALITY u(h, n)", [hashes]
    )
    for probe in (hashes[7], 0, -1):
        text = f"{probe % 2**64:016x}"
        distances = [((value ^ probe) % 2**64).bit_count() for value in hashes]
        expected = sorted(enumerate(distances, 1), key=lambda row: row[1])[:25]
        for call in (
            "face_topk('v', %s, 25)",
            "face_topk('t', %s, 25)",
            "face_topk('t', %s::facehash, 25)",
            "face_topk_batch('t', ARRAY[%s::facehash], 25)",
        ):
            assert db.execute(f"SELECT id, distance FROM {call}", [text]).fetchall() == expected
        assert last_search(db).path == path


@pytest.mark.parametrize("dims", [7, 100, 3000])
def test_rows_closer_than_single_precision_resolves(db, path, dims):
    """Each threshold is a row's exact distance, so a bound that is too high loses that row."""
    rng = np.random.default_rng(dims)
    centre = rng.uniform(1, 2, dims)
    make(db, centre + rng.normal(size=(60, dims)) * 1e-6)
    for metric in METRICS:
        for probe in (centre, rng.uniform(1, 2, dims)):
            everything = check(db, path, "t", probe, 60, metric)
            assert topk(db, "t", probe, 3, metric) == everything[:3]
            for _, limit in everything[::20]:
                expected = [row for row in everything if row[1] <= limit]
                assert topk(db, "t", probe, None, metric, max_distance=limit) == expected
