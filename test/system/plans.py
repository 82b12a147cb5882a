"""Compares face scans with sequential scans."""

from typing import Any

import numpy as np
from searching import Connection

FACE_SCAN = "(Face Scan)"


def load_faces(db: Connection, table: str, column: str, rows: int = 3000) -> None:
    """Random rows of 8 dimensions with owner id % 100. One in 500 is NULL, and one is zero."""
    vectors = np.random.default_rng(0).standard_normal((rows, 8))
    vectors[22::500] = 0
    db.execute(f"CREATE TABLE {table} (id bigint PRIMARY KEY, owner int, embedding {column})")
    db.execute(
        f"""INSERT INTO {table}
            SELECT id - 1, (id - 1) %% 100, CASE WHEN id %% 500 <> 12 THEN text::facevec::real[] END
              FROM unnest(%s::text[]) WITH ORDINALITY AS given (text, id)""",
        [[str(vector) for vector in vectors.tolist()]],
    )
    db.execute(f"ANALYZE {table}")


def plan_of(db: Connection, query: str) -> str:
    return "\n".join(row[0] for row in db.execute(f"EXPLAIN {query}".encode(), prepare=False))


def check_plan(db: Connection, query: str) -> list[Any]:
    """Runs a query whose last column is the distance both ways, and returns facevec's rows."""
    with db.transaction(force_rollback=True):
        db.execute(
            "SET LOCAL enable_indexscan = off; SET LOCAL enable_sort = on; SET LOCAL jit = off"
        )
        assert FACE_SCAN not in plan_of(db, query)
        expected = db.execute(query.encode(), prepare=False).fetchall()
    assert FACE_SCAN in plan_of(db, query), plan_of(db, query)
    rows = db.execute(query.encode(), prepare=False).fetchall()
    assert [repr(row[-1]) for row in rows] == [repr(row[-1]) for row in expected], query
    assert sorted(map(repr, rows)) == sorted(map(repr, expected)), query
    return rows


def without_index(db, query):
    with db.transaction(force_rollback=True):
        db.execute("SET LOCAL enable_indexscan = off")
        return db.execute(query.encode()).fetchall()
