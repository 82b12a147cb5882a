"""Small random galleries, and the check that a search of one equals a sequential scan."""

from typing import Any

import numpy as np
import psycopg

from harness.binary import copy_data, facevecs


def create_gallery(db: psycopg.Connection[Any], name: str, rows: int, dims: int = 32) -> np.ndarray:
    """Makes the table (id, embedding), and returns its vectors by id."""
    vectors = np.random.default_rng(rows).standard_normal((rows, dims), np.float32)
    db.execute(f"CREATE TABLE {name} (id bigint PRIMARY KEY, embedding facevec({dims}))")
    with db.cursor().copy(f"COPY {name} FROM STDIN (FORMAT binary)") as copy:
        for piece in copy_data(np.arange(rows).astype(">i8"), facevecs(vectors)):
            copy.write(piece)
    return vectors


def checked_search(db: psycopg.Connection[Any], name: str, k: int = 10) -> str:
    """Searches for the table's first face, and returns the path that the search took."""
    probe = db.execute(f"SELECT embedding FROM {name} ORDER BY id LIMIT 1").fetchall()[0][0]
    search = "SELECT id, distance FROM face_topk(%s, %s::facevec, %s, 'cosine', col => 'embedding')"
    found = db.execute(search, [name, probe, k]).fetchall()
    (path,) = db.execute("SELECT path FROM facevec_last_search()").fetchall()[0]
    # OFFSET 0 hides the order from the planner, so that the reference is no face scan.
    rows = f"SELECT id, embedding <=> %s::facevec FROM {name} OFFSET 0"
    scan = f"SELECT * FROM ({rows}) s ORDER BY 2, 1 LIMIT %s"
    assert found and found == db.execute(scan, [probe, k]).fetchall()
    return str(path)
