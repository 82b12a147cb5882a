"""The evaluation functions against NumPy, on synthetic and on real embeddings."""

import csv
import itertools
import json
import re
from pathlib import Path

import numpy as np
import psycopg
import pytest
from PIL import Image
from scipy.spatial.distance import cdist
from scipy.stats import beta
from searching import last_search, literal, use_device

NO_LABEL = -1


def store(db, table, vectors, labels, label_type="int", column="facevec"):
    db.execute(f"CREATE TABLE {table} (person {label_type}, e {column})")
    with db.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        for label, vector in zip(labels, vectors, strict=True):
            copy.write_row((None if label == NO_LABEL else int(label), literal(vector)))


def run(db, function, gallery, probes, argument, metric="l2"):
    query = f"SELECT * FROM {function}(%s, %s, 'person', %s, metric => %s)"
    return db.execute(query, [gallery, probes, argument, metric], binary=True).fetchall()


class Reference:
    """The definitions, on a full matrix of distances."""

    def __init__(self, gallery, labels, probes=None, probe_labels=None, metric="l2"):
        alone = probes is None
        self.labels = labels
        self.probe_labels = labels if alone else probe_labels
        self.distances = cdist(
            gallery if alone else probes, gallery, metric.replace("l2", "euclid")
        )
        self.mate = (self.probe_labels[:, None] == labels) & (labels != NO_LABEL)
        self.other = ~self.mate
        if alone:
            np.fill_diagonal(self.mate, False)
            np.fill_diagonal(self.other, False)
        self.mated = self.mate.any(1)
        self.stranger = ~self.mated | alone
        self.nearest_mate = np.where(self.mate, self.distances, np.inf).min(1)
        self.nearest_other = np.where(self.other, self.distances, np.inf).min(1)

    def rates(self, threshold):
        near = self.distances <= threshold
        right, wrong = (near & self.mate).sum(), (near & self.other).sum()
        return (
            threshold,
            right / (right + wrong) if right + wrong else None,
            right / self.mate.sum(),
            (self.nearest_other[self.stranger] <= threshold).mean(),
            (self.nearest_mate[self.mated] > threshold).mean(),
        )

    def cmc(self, max_rank):
        people = np.where(self.labels == NO_LABEL, -1 - np.arange(len(self.labels)), self.labels)
        ahead = self.other & (self.distances <= self.nearest_mate[:, None])
        ranks = np.array([1 + len(set(people[row])) for row in ahead[self.mated]])
        return [(rank, (ranks <= rank).mean()) for rank in range(1, max_rank + 1)]

    def check_threshold(self, row, target):
        threshold, fpir, upper, fnir, strangers, mated = row
        assert (strangers, mated) == (self.stranger.sum(), self.mated.sum())
        assert (fpir, fnir) == self.rates(threshold - 1e-12)[3:]
        assert fpir <= target < self.rates(threshold + 1e-12)[3]
        people = self.probe_labels[self.stranger]
        sizes = np.unique(people[people != NO_LABEL], return_counts=True)[1]
        trials = strangers**2 / ((sizes**2).sum() + (people == NO_LABEL).sum())
        assert upper == pytest.approx(beta.ppf(0.95, fpir * trials + 1, (1 - fpir) * trials))


def check_all(db, path, reference, gallery, probes, thresholds, metric="l2"):
    assert run(db, "face_cmc", gallery, probes, 8, metric) == reference.cmc(8)
    assert last_search(db).path == path
    found = run(db, "face_evaluate", gallery, probes, thresholds, metric)
    assert found == [reference.rates(threshold) for threshold in sorted(set(thresholds))]
    assert last_search(db).path == path
    for target in (0.003, 0.29):
        (row,) = run(db, "face_threshold", gallery, probes, target, metric)
        reference.check_threshold(row, target)
        assert last_search(db).path == path


@pytest.mark.parametrize("against_itself", [False, True])
def test_with_ties_duplicates_and_missing_labels(db, device, against_itself):
    random = np.random.default_rng(0)
    labels = random.integers(90, size=400)
    vectors = random.integers(7, size=(90, 4))[labels] + random.integers(2, size=(400, 4))
    labels[::17] = NO_LABEL
    store(db, "g", vectors[:200], labels[:200])
    store(db, "p", vectors[200:], labels[200:], label_type="text")
    db.execute("INSERT INTO g VALUES (1, NULL); INSERT INTO p VALUES ('1', NULL)")
    db.execute("CREATE VIEW v AS TABLE g")
    separate = () if against_itself else (vectors[200:], labels[200:])
    reference = Reference(vectors[:200], labels[:200], *separate)
    arguments = (None if against_itself else "p", [2.0, -1.0, 0.0, 1.0, 2.0, 50.0])
    check_all(db, use_device(db, device), reference, "g", *arguments)
    check_all(db, use_device(db, "off"), reference, "g", *arguments)
    check_all(db, "sql", reference, "v", *arguments)


@pytest.mark.parametrize("misleading", [False, True])
def test_a_threshold_from_one_join(db, device, misleading):
    """Every 32nd row is the sample that suggests the join's bound, which may prove too low."""
    random = np.random.default_rng(2)
    labels = random.integers(700, size=2048)
    vectors = random.integers(40, size=(700, 4))[labels] + random.integers(4, size=(2048, 4))
    labels[::19] = NO_LABEL
    if misleading:
        vectors[::64] = vectors[32::64]
    store(db, "g", vectors, labels)
    reference = Reference(vectors, labels)
    for setting, target in itertools.product([device, "off"], [0.003, 0.1]):
        use_device(db, setting)
        reference.check_threshold(*run(db, "face_threshold", "g", None, target), target)
        searched_all = last_search(db).rows_scanned >= 2048 * 2048
        assert searched_all == (misleading and target == 0.1)


def test_memory_does_not_grow_with_matches_or_partitions(cluster, db, device):
    """Three million matches would take hundreds of megabytes."""
    random = np.random.default_rng(3)
    store(db, "p", random.normal(size=(4096, 8)), np.arange(4096))
    db.execute("CREATE TABLE g (LIKE p) PARTITION BY HASH (person)")
    for i in range(64):
        db.execute(f"CREATE TABLE g{i} PARTITION OF g FOR VALUES WITH (MODULUS 64, REMAINDER {i})")
    db.execute("INSERT INTO g SELECT * FROM p WHERE person < 1500")
    with cluster.connect(db.info.dbname) as fresh:
        status = Path(f"/proc/{fresh.info.backend_pid}/status")

        def peak_mb():
            return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1024

        use_device(fresh, device)
        fresh.execute("SET max_parallel_workers_per_gather = 0")
        run(fresh, "face_evaluate", "g", "p", [0.0])
        before = peak_mb()
        ((_, precision, recall, *_),) = run(fresh, "face_evaluate", "g", "p", [3.9])
        assert recall == 1 and 1500 / precision > 3e6
        assert peak_mb() - before < 40


def test_a_filter_is_the_same_as_leaving_rows_out(db, device):
    random = np.random.default_rng(1)
    labels = np.r_[random.integers(45, size=300), random.integers(60, size=200)]
    vectors = random.normal(size=(60, 4))[labels] + 0.3 * random.normal(size=(500, 4))
    store(db, "g", vectors[:300], labels[:300])
    store(db, "untagged", vectors[300:], labels[300:])
    db.execute("""ALTER TABLE g ADD tenant int;
        UPDATE g SET tenant = ((e::real[])[1] * 99)::int & 1;
        CREATE TABLE p AS SELECT *, ((e::real[])[1] * 99)::int & 1 tenant FROM untagged;
        CREATE TABLE g1 AS SELECT * FROM g WHERE tenant = 1;
        CREATE TABLE p1 AS SELECT * FROM p WHERE tenant = 1""")
    use_device(db, device)
    for function, argument in [("cmc", 5), ("evaluate", [0.5, 1.0]), ("threshold", 0.2)]:
        for probes, kept in [(None, None), ("p", "p1"), ("untagged", "untagged")]:
            query = f"SELECT * FROM face_{function}('g', %s, 'person', %s, 'l2', filter => %s)"
            found = db.execute(query, [probes, argument, '{"tenant": 1}'], binary=True).fetchall()
            assert found == run(db, f"face_{function}", "g1", kept, argument)
            assert found != run(db, f"face_{function}", "g", probes, argument)


@pytest.mark.parametrize("types", [("int", "numeric(5, 2)"), ("char(8)", "text"), ("int2", "int8")])
def test_labels_of_two_types(db, types):
    for table, label_type in zip("gp", types, strict=True):
        store(db, table, [[0], [10]], [7, 100], label_type)
    for tables in ("gp", "pg"):
        assert run(db, "face_evaluate", *tables, [1.0]) == [(1, 1, 1, None, 0)]


def test_hashes(db):
    db.execute("CREATE TABLE g (person int, e facehash)")
    db.execute(
        "INSERT INTO g SELECT i / 2, h::int8::facehash FROM unnest('{0,1,255,254}'::int[])"
        " WITH ORDINALITY u(h, n), LATERAL (SELECT n - 1) s(i)"
    )
    assert run(db, "face_cmc", "g", "g", 20, None) == [(1, 1), (2, 1)]
    (row,) = run(db, "face_threshold", "g", None, 0.1, None)
    assert (row[0], row[1], row[3]) == (6, 0, 0)


@pytest.fixture(scope="module")
def orl(data_folder):
    """dlib's embeddings, their people, and which are shots 1-5."""
    with (data_folder / "orl_dlib128.csv").open() as file:
        rows = list(csv.DictReader(file))
    vectors = np.array([json.loads(row["embedding"]) for row in rows], np.float32)
    enrolled = np.array([int(row["shot"]) <= 5 for row in rows])
    return vectors, np.array([int(row["person"]) for row in rows]), enrolled


@pytest.fixture(scope="module")
def lfw(data_folder):
    return [np.load(data_folder / f"lfw_facenet128{part}.npy") for part in ("", "_ids")]


def test_dlib_on_orl(db, device, orl):
    vectors, people, enrolled = orl
    store(db, "g", vectors[enrolled], people[enrolled])
    store(db, "p", vectors[~enrolled], people[~enrolled])
    use_device(db, device)
    rows = run(db, "face_evaluate", "g", "p", [0.4, 0.5, 0.6])
    assert last_search(db).path == device
    assert [f"{row[1]:.3f}/{row[2]:.3f}" for row in rows] == [
        "1.000/0.799",
        "0.978/0.986",
        "0.545/1.000",
    ]
    assert {row[3] for row in rows} == {None}
    with pytest.raises(psycopg.Error, match="no strangers"):
        run(db, "face_threshold", "g", "p", 0.01)


def test_eigenfaces_on_orl(db, device, data_folder):
    def pixels(shots):
        paths = [data_folder / f"orl/s{p}/{shot}.pgm" for p in range(1, 41) for shot in shots]
        return np.array([np.asarray(Image.open(path), float).ravel() for path in paths])

    gallery, probes = pixels(range(1, 6)), pixels(range(6, 11))
    mean = gallery.mean(0)
    axes = np.linalg.svd(gallery - mean, full_matrices=False)[2][:40].T
    store(db, "g", (gallery - mean) @ axes, np.arange(200) // 5)
    store(db, "p", (probes - mean) @ axes, np.arange(200) // 5)
    use_device(db, device)
    curve = dict(run(db, "face_cmc", "g", "p", 5))
    assert last_search(db).path == device
    assert (curve[1], curve[5]) == (177 / 200, 198 / 200)


def test_facenet_on_lfw(db, device, lfw):
    vectors, people = lfw
    enrolled = (people % 3 > 0) & (np.arange(len(people)) % 2 == 0)
    store(db, "everyone", vectors, people)
    store(db, "g", vectors[enrolled], people[enrolled])
    store(db, "p", vectors[~enrolled], people[~enrolled])
    use_device(db, device)
    thresholds = [0.1, 0.2, 0.3, 0.4]
    reference = Reference(vectors, people, metric="cosine")
    check_all(db, device, reference, "everyone", None, thresholds, "cosine")
    reference = Reference(
        vectors[enrolled], people[enrolled], vectors[~enrolled], people[~enrolled]
    )
    check_all(db, device, reference, "g", "p", [0.5, 0.7, 0.9])


def test_fpir_upper_covers_new_people(db, device, lfw):
    """A third of the people are enrolled, a third choose the threshold, and a third test it."""
    vectors, people = lfw
    store(db, "everyone", vectors, people)
    use_device(db, device)
    distances = cdist(vectors, vectors)
    random = np.random.default_rng(0)
    covered = []
    for split in range(90):
        enrolled, known, new = np.array_split(random.permutation(np.unique(people)), 3)
        for table, chosen in [("g", enrolled), ("p", known)]:
            db.execute(f"DROP TABLE IF EXISTS {table}")
            db.execute(f"SELECT * INTO {table} FROM everyone WHERE person IN {(*chosen.tolist(),)}")
        (row,) = run(db, "face_threshold", "g", "p", (0.003, 0.01, 0.05)[split % 3])
        nearest = distances[np.isin(people, new)][:, np.isin(people, enrolled)].min(1)
        covered.append((nearest <= row[0]).mean() <= row[2])
    assert last_search(db).path == device
    assert 0.92 <= np.mean(covered) < 1


def test_too_few_strangers_are_said_plainly(db):
    store(db, "g", np.arange(100)[:, None], np.arange(100) // 2)
    warnings = []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    run(db, "face_threshold", "g", None, 0.03)
    assert not warnings
    run(db, "face_threshold", "g", None, 0.003)
    assert warnings == ["100 strangers are too few to resolve a false positive rate of 0.003"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("face_cmc('g')", "label must be given"),
        ("face_cmc('g', label => 'name')", "does not exist"),
        ("face_cmc('g', NULL, 'person')", "no probe has a mate"),
        ("face_cmc('g', NULL, 'person', 0)", "at least 1"),
        ("face_cmc('g', 'longer', 'person')", '1 dimensions, and "longer" has 2'),
        ("face_cmc('g', 'empty', 'person')", '"empty" has no faces'),
        ("face_cmc('empty', 'g', 'person')", '"empty" has no faces'),
        ("face_evaluate('g', NULL, 'person', '{0.6}')", "needs a metric"),
        ("face_evaluate('g', NULL, 'person', '{0.6,NULL}', 'l2')", "thresholds must be"),
        ("face_evaluate('g', NULL, 'person', '{NaN}', 'l2')", "NaN"),
        ("face_threshold('g', NULL, 'person')", "needs a metric"),
        ("face_threshold('g', NULL, 'person', 3, 'l2')", "below 1"),
    ],
)
def test_errors(db, call, message):
    store(db, "g", [[1], [2]], [1, 2])
    store(db, "longer", [[1, 2]], [1])
    store(db, "empty", [], [])
    with pytest.raises(psycopg.Error, match=message):
        db.execute(f"SELECT * FROM {call}")


def findings(db, *sets, metric=None):
    vectors = np.vstack(sets)
    db.execute("DROP TABLE IF EXISTS checked")
    store(db, "checked", vectors, np.zeros(len(vectors)))
    query = "SELECT finding, rows FROM face_check('checked', %s)"
    return dict(db.execute(query, [metric]).fetchall())


def test_check_tells_dlib_from_facenet(db, orl, lfw):
    dlib, facenet = orl[0], lfw[0]
    assert findings(db, dlib) == findings(db, facenet) == {}
    assert findings(db, facenet.astype(np.float16)) == findings(db, facenet.round(2)) == {}
    assert findings(db, dlib, facenet) == {"mixed norms": 400}
    assert findings(db, dlib[:1], facenet) == findings(db, dlib, facenet[:1]) == {"mixed norms": 1}
    assert findings(db, dlib, metric="score") == {"not unit length": 400}


def test_check_on_norms_that_vary(db):
    random = np.random.default_rng(0)
    for norms in (
        random.normal(1, 0.1, 5000),
        random.normal(22, 3, 5000),
        random.uniform(5, 30, 5000),
        random.lognormal(0, 1, 5000),
    ):
        assert findings(db, np.c_[norms, random.random(5000) * 1e-6]) == {}
    two_models = np.r_[random.normal(22, 3, 3000), random.normal(1.4, 0.05, 40)]
    assert findings(db, np.c_[two_models, random.random(3040) * 1e-6]) == {"mixed norms": 40}


def test_check_counts_bad_values(db):
    db.execute("CREATE TABLE t (e real[], h facehash DEFAULT '0000000000000000')")
    values = ["{1,0}", "{1,-0}", "{1,0}", "{0,1}", "{0,0}", "{0,0}", "{0,1,0}"]
    values += ["{}", "{1,NULL}", "{NaN,1}", "{{1},{0}}"]
    db.execute("INSERT INTO t SELECT unnest(%s::text[])::real[]", [[*values, None]])
    assert db.execute("SELECT finding, rows FROM face_check('t')").fetchall() == [
        ("null values", 1),
        ("invalid values", 4),
        ("mixed dimensions", 1),
        ("zero vectors", 2),
        ("exact duplicates", 2),
    ]
    hashes = db.execute("SELECT finding, rows FROM face_check('t', col => 'h')").fetchall()
    assert hashes == [("exact duplicates", 11)]
