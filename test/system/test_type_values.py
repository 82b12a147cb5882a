"""Distances, aggregates and binary formats against NumPy."""

import io
import pickle
import struct

import numpy as np
import psycopg
import pytest


def literal(vector):
    return str(vector.tolist())


def floats(db, query, parameters=None):
    return np.float32(db.execute(query, parameters, binary=True).fetchone())


def copy_binary(db, field):
    with db.cursor().copy("COPY faces FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["bytea"])
        copy.write_row([field])


@pytest.mark.parametrize("scale", [1e-40, 1, 1e37])
def test_distances_equal_numpy(db, scale):
    rng = np.random.default_rng(1)
    query = """SELECT a <-> b, a <#> b, a <=> b, face_score(a, b), face_similarity(a, b),
                      face_norm(a), a <=> a, a <-> a
                 FROM CAST(%s AS facevec) AS a, CAST(%s AS facevec) AS b"""
    for dims in [1, 2, 15, 16, 17, 128, 513, 16_000]:
        a, b = np.float64(np.float32((rng.standard_normal((2, dims)) + 2) * scale))
        norm = np.linalg.norm
        cosine = a @ b / (norm(a) * norm(b))
        row = db.execute(query, [literal(a), literal(b)]).fetchone()
        expected = [norm(a - b), -a @ b, 2 - 2 * a @ b, cosine, norm(a), 0, 0]
        np.testing.assert_allclose(row[:2] + row[3:], expected, rtol=1e-12)
        assert row[2] == 1 - row[4]


@pytest.mark.parametrize("workers", [0, 2])
def test_aggregates_equal_numpy(db, workers):
    vectors = np.float32(np.random.default_rng(2).standard_normal((3000, 9)) + 1e6)
    db.execute("CREATE TABLE faces (v facevec) WITH (parallel_workers = 2)")
    db.execute("INSERT INTO faces SELECT unnest(%s::facevec[])", [list(map(literal, vectors))])
    db.execute("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0")
    db.execute(f"SET max_parallel_workers_per_gather = {workers}")
    # The pauses let every process take some of the rows.
    query = """SELECT avg(v)::real[], sum(v)::real[], variance(v)::real[] FROM faces
                WHERE (ctid::text::point)[1] > 1 OR pg_sleep(0.005) IS NOT NULL"""
    assert ("Partial Aggregate" in str(db.execute(f"EXPLAIN {query}").fetchall())) == (workers > 0)
    exact = np.float64(vectors)
    expected = [exact.mean(0), exact.sum(0), exact.var(0, ddof=1)]
    np.testing.assert_allclose(floats(db, query), expected, rtol=2e-7)


def test_forged_modifier_declares_no_metric(db):
    db.execute("CREATE TABLE source AS SELECT '[1,2]'::facevec(2) AS v")
    forged = "facevec_apply_typmod(v, 2000 << 16 | 2, true)"
    db.execute(f"CREATE TABLE t AS SELECT 1 id, {forged} FROM source")
    assert db.execute("SELECT distance FROM face_topk('t', '[2,4]')").fetchall() == [(0,)]


def test_from_bytes_equals_numpy(db):
    values = np.random.default_rng(3).uniform(0, 127, 100)
    query = "SELECT face_from_bytes(%s, %s)::real[]"
    for dtype in ["float32", "float64", "float16", "int8", "uint8", "<f4", ">f4", ">f8", "|i1"]:
        array = (values if dtype == "uint8" else values - 64).astype(dtype)
        assert (floats(db, query, [array.tobytes(), dtype]) == np.float32(array)).all(), dtype
    halves = np.arange(0, 0x7C00, 3, dtype="u2")
    assert (floats(db, query, [halves.tobytes(), "f2"]) == halves.view("f2")).all()
    widened = (np.uint32(halves) << 16).view("f4")
    assert (floats(db, query, [halves.tobytes(), "bfloat16"]) == widened).all()


def test_from_bytes_refuses_files(db):
    saved = io.BytesIO()
    np.save(saved, np.ones(4, "f4"))
    for data, words in [(saved.getvalue(), "npy file"), (pickle.dumps(np.ones(4)), "pickle")]:
        with pytest.raises(psycopg.DataError, match=words):
            db.execute("SELECT face_from_bytes(%s)", [data])


def test_binary_format(db):
    db.execute("CREATE TABLE faces (v facevec(37))")
    vector = np.random.default_rng(4).standard_normal(37).astype(">f4")
    field = struct.pack(">hh", 37, 0) + vector.tobytes()
    copy_binary(db, field)
    row = db.execute("SELECT facevec_send(v), v::real[] FROM faces", binary=True).fetchone()
    assert row == (field, vector.tolist())
    for damaged, words in [
        (field[:-1], "insufficient data"),
        (field + b"\0", "incorrect binary data"),
        (field[:-4] + struct.pack(">f", np.nan), "NaN"),
        (field[:-4] + struct.pack(">f", -np.inf), "infinite"),
        (struct.pack(">hh", 37, 1) + field[4:], "invalid header"),
        (struct.pack(">hhf", 1, 0, 1), "expected 37 dimensions, not 1"),
        (struct.pack(">hh", -1, 0), "at least 1 dimension"),
        (struct.pack(">hh", 16_001, 0), "more than 16000"),
    ]:
        with pytest.raises(psycopg.Error, match=words):
            copy_binary(db, damaged)


def test_formats_equal_pgvector_in_one_schema(db):
    if not db.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount:
        pytest.skip("pgvector is not installed")
    db.execute("CREATE EXTENSION vector")
    values = np.random.default_rng(5).integers(1 << 32, size=2000, dtype="u4").view("f4")
    query = """SELECT t::facevec::text = t::vector::text,
                      facevec_send(t::facevec) = vector_send(t::vector)
                 FROM CAST(%s AS text) AS t"""
    assert db.execute(query, [literal(values[np.isfinite(values)])]).fetchone() == (True, True)
