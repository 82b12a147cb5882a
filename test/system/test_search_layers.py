"""Searches of caches that are large enough for layers give a sequential scan's rows."""

import numpy as np
import pytest
from harness.binary import copy_data, facevecs
from searching import METRICS, check, last_search, literal, load, scan, topk, use_device


def load_with_layers(db, vectors, device="cpu"):
    use_device(db, device)
    db.execute(
        f"CREATE TABLE t (id bigint PRIMARY KEY, band bigint, e facevec({vectors.shape[1]}))"
    )
    ids = np.arange(len(vectors))
    with db.cursor().copy("COPY t FROM STDIN (FORMAT binary)") as copy:
        for piece in copy_data(ids.astype(">i8"), (ids % 100).astype(">i8"), facevecs(vectors)):
            copy.write(piece)
    return prewarmed_axes(db)


def prewarmed_axes(db):
    db.execute("SELECT facevec_prewarm('t')")
    query = "SELECT sketch_axes FROM facevec_caches WHERE relation = 't'::regclass"
    return db.execute(query).fetchall()[0][0]


def check_within(db, probe, threshold, device="cpu"):
    expected = [row for row in scan(db, "t", probe, 500, "cosine") if row[1] <= threshold]
    assert topk(db, "t", probe, 500, "cosine", max_distance=threshold) == expected
    assert expected and last_search(db).path == device


@pytest.fixture
def draw():
    """Heavy-tailed rows of uneven length, whose variance falls slowly."""
    rng = np.random.default_rng(5)
    colour = np.linalg.qr(rng.normal(size=(256, 256)))[0] * np.exp(-np.arange(256) / 100)
    return lambda rows: rng.standard_t(4, (rows, 256)) @ colour.T * rng.uniform(0.5, 2, (rows, 1))


def test_conditions_and_writes(db, draw):
    vectors = draw(40_000)
    assert load_with_layers(db, vectors) == 256
    for metric, probe in zip(METRICS, draw(4), strict=True):
        check(db, "cpu", "t", probe, 10, metric)
    check_within(db, vectors[7], 0.62)

    # The second search loads the cache again, for its column, while the axes are being fitted.
    db.execute("SELECT facevec_evict('t')")
    topk(db, "t", vectors[0], 1)
    check(db, "cpu", "t", vectors[0], 1, where="band = 1", filter={"band": 1})
    assert prewarmed_axes(db) == 256
    for bands in 1, 30, 80:
        kept = {"band": list(range(bands))}
        check(db, "cpu", "t", vectors[99], 10, "cosine", f"band < {bands}", filter=kept)

    db.execute("DELETE FROM t WHERE band = 7")
    db.execute("VACUUM t")
    added = draw(900)
    load(db, "t", added, first_id=50_000)
    db.execute("UPDATE t SET e = %s WHERE id = 8", [literal(-vectors[8])])
    for probe in vectors[7], vectors[8], -vectors[8], added[0], added[-1]:
        check(db, "cpu", "t", probe, 3, "cosine")


def test_pairs_and_batches(db, draw):
    vectors = draw(33_000)
    vectors[-40:] = vectors[:40] + 0.1 * draw(40)
    near = """SELECT a.id, b.id FROM t a JOIN t b ON b.id = a.id + 32960
               WHERE a.e <=> b.e <= 0.1 ORDER BY 1"""
    assert load_with_layers(db, vectors) == 256
    pairs = db.execute(
        "SELECT id_a, id_b FROM face_pairs('t', 0.1, 'cosine') ORDER BY 1"
    ).fetchall()
    assert len(pairs) > 30 and pairs == db.execute(near).fetchall()

    probes = draw(40)
    batch = "SELECT id, distance FROM face_topk_batch('t', %s::facevec[], 5) ORDER BY probe, rank"
    found = db.execute(batch, [list(map(literal, probes))], binary=True).fetchall()
    assert found == [row for probe in probes for row in scan(db, "t", probe, 5, "cosine")]


def test_real_faces(db, device, data_folder):
    """Blends of two faces each make the table large enough."""
    faces = np.load(data_folder / "lfw_mbf512.npy").astype(np.float32)
    strangers, faces = faces[-3:], faces[:-3]
    shifts = range(1, 55 if device == "gpu" else 7)
    blends = [faces + 0.8 * np.roll(faces, 1000 * shift + 1, 0) for shift in shifts]
    assert load_with_layers(db, np.vstack([faces, *blends]), device) == 512
    for probe in strangers:
        check(db, device, "t", probe, 10, "cosine")
    for probe, threshold in zip(faces[:3], (0.3, 0.6, 0.7), strict=True):
        check_within(db, probe, threshold, device)
