"""face_cluster with label, apart and distinct_in, against a plain reference and on real faces."""

import itertools
import re
from collections import Counter
from pathlib import Path

import numpy as np
import psycopg
import pytest
from searching import last_search, literal, load, use_device
from sklearn.metrics import pair_confusion_matrix

FACES = "CREATE TABLE faces (id int PRIMARY KEY, owner int, name text, photo int, e facevec)"


def store(db, rows):
    with db.cursor().copy("COPY faces FROM STDIN") as copy:
        for *columns, vector in rows:
            copy.write_row((*columns, None if vector is None else literal(vector)))


def cluster_faces(db, threshold, options="", metric="l2"):
    call = f"face_cluster('faces', {threshold}, metric => '{metric}', force => true{options})"
    return db.execute(f"SELECT id, cluster, core, label FROM {call}").fetchall()


def reference(rows, apart, threshold, min_faces):
    """The documented rules, with sets. None if the constraints contradict one another."""
    ids, owners, names, photos, vectors = zip(*rows, strict=True)
    pairs = sorted(
        (distance, a, b)
        for a, b in itertools.combinations(ids, 2)
        if owners[a] == owners[b] and vectors[a] is not None and vectors[b] is not None
        if (distance := np.linalg.norm(vectors[a] - vectors[b])) <= threshold
    )
    matches = Counter(face for _, a, b in pairs for face in (a, b))
    core = [vectors[face] is not None and matches[face] + 1 >= min_faces for face in ids]
    anchors = {face for face in ids if core[face] or names[face]}
    group = [{face} for face in ids]

    def differ(a, b):
        return (
            (names[a] and names[b] and names[a] != names[b])
            or (photos[a] is not None and photos[a] == photos[b])
            or {(a, b), (b, a)} & apart
        )

    def join(a, b):
        if group[a] is not group[b]:
            if any(differ(x, y) for x in group[a] for y in group[b]):
                return False
            both = group[a] | group[b]
            for face in both:
                group[face] = both
        return True

    for a, b in itertools.combinations(ids, 2):
        if names[a] and (owners[a], names[a]) == (owners[b], names[b]) and not join(a, b):
            return None
    for _, a, b in pairs:
        if a in anchors and b in anchors:
            join(a, b)
    for _, a, b in pairs:
        if (a in anchors) != (b in anchors) and len(group[b if a in anchors else a]) == 1:
            join(a, b)
    firsts = sorted({min(group[face]) for face in anchors})
    return [
        (
            face,
            firsts.index(min(group[face])) + 1 if group[face] & anchors else None,
            core[face],
            next((names[other] for other in group[face] if names[other]), None),
        )
        for face in ids
    ]


def test_random_constraints(db, device):
    """Whole coordinates make many ties."""
    db.execute(f"{FACES}; CREATE TABLE not_same (a int8, b int8)")
    outcomes = Counter()
    for seed in range(60):
        random = np.random.default_rng(seed)
        count, min_faces = int(random.integers(2, 90)), int(random.integers(1, 6))
        rows = [
            (
                face,
                int(random.integers(1 + seed % 2)),
                f"n{random.integers(8)}" if random.random() < 0.15 else None,
                int(random.integers(count)) if random.random() < 0.7 else None,
                random.integers(10, size=2) if random.random() < 0.95 else None,
            )
            for face in range(count)
        ]
        apart = {tuple(random.choice(count + 1, 2, replace=False).tolist()) for _ in range(count)}
        db.execute("TRUNCATE faces, not_same; INSERT INTO not_same VALUES (0, NULL), (NULL, NULL)")
        store(db, [rows[i] for i in random.permutation(count)])
        db.cursor().executemany("INSERT INTO not_same VALUES (%s, %s)", list(apart))
        use_device(db, device if seed % 3 else "off")
        options = f""", min_faces => {min_faces}, within => 'owner',
            label => 'name', apart => 'not_same', distinct_in => 'photo'"""
        expected = reference(rows, apart, 2, min_faces)
        outcomes[expected is None] += 1
        if expected is None:
            with pytest.raises(psycopg.errors.InvalidParameterValue, match="both have label"):
                cluster_faces(db, 2, options)
        else:
            assert cluster_faces(db, 2, options) == expected, seed
    assert outcomes[False] > 30 and outcomes[True] > 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("label => 'name', apart => 'pairs'", 'faces 1 and 3 both have label "ada", but "pairs"'),
        ("label => 'name', distinct_in => 'photo'", 'faces 2 and 3 .* "ada", .* same "photo"'),
        ("apart => 'alone'", '"alone" keeps face 2 apart from itself'),
        ("apart => 'unclear'", "cannot tell which two columns"),
        ("apart => 'words'", "invalid input syntax for type integer"),
        ("label => 'nope'", "does not exist"),
    ],
)
def test_contradictions_are_named(db, options, message):
    db.execute(f"""{FACES}; CREATE VIEW pairs AS VALUES (3, 1); CREATE VIEW alone AS VALUES (2, 2);
        CREATE VIEW unclear AS VALUES (1, 2, 3); CREATE VIEW words AS VALUES ('x', 'y')""")
    store(db, [(1, 0, "ada", 5, [0]), (2, 0, "ada", 6, [9]), (3, 0, "ada", 6, None)])
    with pytest.raises(psycopg.Error, match=message):
        cluster_faces(db, 1, f", {options}")


@pytest.mark.parametrize(
    ("key", "apart"),
    [
        ("id", "SELECT 9 id, 1 this, now() at, 2 that"),
        ("id", "SELECT '1' a, '2' b"),
        ("code", "SELECT 1.0 a, 2.00 b"),
        *((key, "SELECT * FROM face_pairs('t', 0)") for key in ("id", "site", "site, id")),
    ],
)
def test_forms_of_apart(db, key, apart):
    db.execute(f"""CREATE TABLE t (
            id int, code numeric, site text, e facevec(1, l2), PRIMARY KEY ({key}));
        INSERT INTO t VALUES (1, 1, 'a "', '[0]'), (2, 2, 'b,', '[0]'), (3, 3, 'c', '[1]');
        CREATE TABLE "not same;" AS {apart}""")
    query = """SELECT cluster FROM face_cluster('t', 1, apart => '"not same;"')"""
    assert db.execute(query).fetchall() == [(1,), (2,), (1,)]


def test_apart_and_labels_need_their_privileges_and_a_true_key(db):
    role = f"reader_{db.info.dbname}"
    db.execute(f"""{FACES}; CREATE TABLE not_same AS VALUES (1, 2); CREATE ROLE {role};
        INSERT INTO faces (id, e) VALUES (1, '[0]'), (2, '[0]');
        CREATE VIEW twice AS TABLE faces UNION ALL TABLE faces""")
    with pytest.raises(psycopg.errors.CardinalityViolation, match="key 1"):
        db.execute("SELECT face_cluster('twice', 1, 2, 'l2', apart => 'not_same')")
    db.execute(f"GRANT SELECT (id, e) ON faces TO {role}; SET ROLE {role}")
    assert cluster_faces(db, 1)
    for option in ("apart => 'not_same'", "label => 'name'", "distinct_in => 'photo'"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            cluster_faces(db, 1, f", {option}")


def test_the_documented_query_suggests_merges(db):
    page = (Path(__file__).parents[2] / "docs/reference/identify.md").read_text()
    blocks = re.findall(r"```sql\n(.*?)```", page, re.S)
    (suggestions,) = (block for block in blocks if block.startswith("WITH named"))
    db.execute(blocks[0] + "CREATE TABLE not_same (id_a bigint, id_b bigint)")
    # Bo matches Ada too, but they are in one photo.
    assert db.execute(suggestions).fetchall() == [(7, "a. lovelace", "ada", 1, pytest.approx(0.4))]
    db.execute("INSERT INTO not_same VALUES (3, 1)")
    assert db.execute(suggestions).fetchall() == []


def test_one_name_for_each_person_of_orl(db, device, data_folder):
    db.execute("CREATE TABLE orl (person int, shot int, e facevec(128, l2))")
    with db.cursor().copy("COPY orl FROM STDIN (FORMAT csv, HEADER)") as copy:
        copy.write((data_folder / "orl_dlib128.csv").read_bytes())
    db.execute("""CREATE TABLE faces AS
        SELECT 100 * person + shot id, CASE WHEN shot = 1 THEN person END AS name, e FROM orl""")
    use_device(db, device)
    assert {row[1] for row in cluster_faces(db, 0.6)} == set(range(1, 7))
    named = cluster_faces(db, 0.6, ", label => 'name'")
    assert last_search(db).path == device
    assert len(named) == 400
    assert {row[1] for row in named} == set(range(1, 41))
    assert all(label == str(face // 100) for face, _, _, label in named)


def test_names_stop_the_chaining_on_lfw(db, device, data_folder):
    """At a loose threshold, with the first face of each person named."""
    vectors, people = (np.load(data_folder / f"lfw_mbf512{part}.npy") for part in ("", "_ids"))
    firsts = np.unique(people, return_index=True)[1]
    db.execute(FACES)
    load(db, "faces", vectors.astype(np.float32), first_id=0)
    db.execute("UPDATE faces SET name = id WHERE id = ANY (%s)", [firsts.tolist()])
    use_device(db, device)

    def precision_and_recall(options):
        clusters = [row[1] or -row[0] for row in cluster_faces(db, 0.7, options, "cosine")]
        (_, wrong), (missed, right) = pair_confusion_matrix(people, clusters)
        return round(right / (right + wrong), 3), round(right / (right + missed), 3)

    assert precision_and_recall("") == (0.134, 0.969)
    assert precision_and_recall(", label => 'name'") == (0.979, 0.962)
