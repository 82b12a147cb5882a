"""Dumps, base backups and upgrades keep every value to the bit."""

import io
import os
import re

import numpy as np
import pytest
from harness.binary import facevecs
from harness.cluster import SUPERUSER, Cluster
from harness.faces import checked_search
from PIL import Image

TABLES = ("faces", "wide", "photos", "models", "projected", "centres")
PATH = 'SET search_path = public, "Face Ext"; SET facevec.device = cpu'


def fill(db):
    """Every type, stored inline and out of line, with the objects that a restore finds hard."""
    random = np.random.default_rng(1)
    db.execute(
        """
        CREATE SCHEMA "Face Ext"; CREATE EXTENSION facevec SCHEMA "Face Ext";
        SET search_path = public, "Face Ext";
        CREATE TABLE faces (
            id int PRIMARY KEY, embedding facevec(16, l2) CHECK (face_dims(embedding) > 0),
            unit facevec GENERATED ALWAYS AS (face_normalize(embedding)) STORED,
            norm float8 GENERATED ALWAYS AS (face_norm(embedding)) STORED);
        CREATE INDEX ON faces USING facevec (embedding);
        CREATE TABLE wide (id int PRIMARY KEY, embedding facevec);
        CREATE TABLE photos (
            id int PRIMARY KEY, photo bytea,
            hash facehash GENERATED ALWAYS AS (face_phash(photo)) STORED);
        CREATE INDEX ON photos USING facevec (hash);
        """
    )
    for table, rows, dims in (("faces", 500, 16), ("wide", 3, 16_000)):
        vectors = random.integers(1 << 32, size=(rows, dims), dtype=np.uint32).view(np.float32)
        vectors[~np.isfinite(vectors)] = -0.0
        vectors[:, :3] = [1e-45, -0.0, np.finfo(np.float32).max]
        for number, record in enumerate(facevecs(vectors)[:, None]):
            insert = f"INSERT INTO {table} VALUES (%s, face_from_bytes(%s, '>f4'))"
            db.execute(insert, [number, record["values"].tobytes()])
    for number in range(12):
        file = io.BytesIO()
        Image.fromarray(random.integers(256, size=(40, 30), dtype=np.uint8)).save(file, "PNG")
        db.execute("INSERT INTO photos VALUES (%s, %s)", [number, file.getvalue()])
    db.execute(
        """
        CREATE TABLE models AS SELECT 1 id, eigenfaces(photo, 5) model FROM photos;
        CREATE TABLE projected (
            id int, model eigenmodel, photo bytea,
            embedding facevec GENERATED ALWAYS AS (face_project(model, photo)) STORED);
        INSERT INTO projected SELECT photos.id, model, photo FROM photos, models;
        CREATE MATERIALIZED VIEW centres AS
            SELECT id % 3 id, avg(embedding) FROM projected GROUP BY 1;
        CREATE MATERIALIZED VIEW nearest AS
            SELECT * FROM face_topk(NULL::photos, '0123456789abcdef'::facehash, 3);
        """
    )
    assert checked_search(db, "faces") == "cpu"


def contents(server, database="postgres"):
    """Each table in binary, after a check that searches work."""
    with server.connect(database) as db:
        db.execute(PATH)
        assert checked_search(db, "faces") == "cpu"
        dumps = {"nearest": db.execute("SELECT * FROM nearest").fetchall()}
        for table in TABLES:
            query = f"COPY (SELECT * FROM {table} ORDER BY id) TO STDOUT (FORMAT binary)"
            with db.cursor().copy(query) as copy:
                dumps[table] = b"".join(copy)
        return dumps


def original(bindir=None):
    return Cluster({"facevec.device": "cpu"}, bindir=bindir)


@pytest.fixture(scope="module")
def source():
    with original() as server:
        with server.connect() as db:
            fill(db)
        yield server


@pytest.mark.parametrize("style", ["--format=plain", "--inserts", "--format=custom"])
def test_dump_and_restore(source, style):
    dump = source.folder / "dump"
    source.run("pg_dump", "-d", source.dsn(), style, "-f", dump)
    with Cluster() as target:
        if style == "--format=custom":
            target.run("pg_restore", "-d", target.dsn(), "--exit-on-error", "--jobs=2", dump)
        else:
            assert "set_config('search_path', '', false)" in dump.read_text()
            target.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", dump, target.dsn())
        assert contents(target) == contents(source)


def test_base_backup_is_clean_while_the_engine_runs(source):
    expected = contents(source)
    backup = source.folder / "backup"
    source.run("pg_basebackup", "-d", source.dsn(), "-D", backup, "-Nc", "fast")
    source.run("pg_verifybackup", backup)
    assert "WARNING" not in source.log.read_text()
    assert [path for path in backup.rglob("*facevec*")] == []
    with Cluster(primary=source) as copy:
        assert contents(copy) == expected


def assert_literal_names_a_table(db):
    found = db.execute("SELECT id FROM face_topk('photos', '0123456789abcdef', 3)").fetchall()
    assert found == db.execute("SELECT (face).id FROM nearest").fetchall()


def assert_analyze_keeps_no_faces(db):
    db.execute(
        """
        CREATE TABLE lists AS
        SELECT embedding, hash, ARRAY[embedding] embeddings, ARRAY[hash] hashes
          FROM faces, photos WHERE faces.id < 5;
        ANALYZE lists
        """
    )
    kept = """
        SELECT attname FROM pg_stats WHERE tablename = 'lists'
           AND num_nonnulls(most_common_vals, histogram_bounds, most_common_elems) > 0
        """
    assert db.execute(kept).fetchall() == []


def pg_upgrade(old, new):
    """Leaves the old server stopped, and the new one running."""
    with old.connect() as old_db, new.connect() as new_db:
        # 15.20 gives every column the option pg_attver, which the earlier 18.6 refuses.
        if not new_db.execute("SELECT FROM pg_attribute WHERE attoptions IS NOT NULL").rowcount:
            old_db.execute("UPDATE pg_attribute SET attoptions = NULL WHERE attrelid >= 16384")
    old.stop()
    new.stop()
    try:
        new.run(
            *("pg_upgrade", "--no-sync", "-U", SUPERUSER, "-b", old.bindir, "-B", new.bindir),
            *("-d", old.data, "-D", new.data),
        )
    finally:  # the logs are there only after a failure
        for log in new.data.rglob("pg_upgrade_dump_*.log"):
            print(*re.findall("pg_restore: error.*\n.*", log.read_text()))
    new.start()


def test_pg_upgrade():
    """From the programs in FACEVEC_OLD_BINDIR, which has facevec too; else from this version."""
    with original(os.environ.get("FACEVEC_OLD_BINDIR")) as old, Cluster() as new:
        with old.connect() as db:
            fill(db)
        expected = contents(old)
        pg_upgrade(old, new)
        assert contents(new) == expected
        with new.connect() as db:
            db.execute(PATH)
            assert_literal_names_a_table(db)
            assert_analyze_keeps_no_faces(db)
            db.execute("UPDATE faces SET embedding = face_normalize(embedding) WHERE id % 2 = 0")
            assert checked_search(db, "faces") == "cpu"
