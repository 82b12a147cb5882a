"""A search shows what SELECT would, and puts no vector in the log."""

import psycopg
import pytest
from searching import check, last_search, topk, use_device

DENIED = psycopg.errors.InsufficientPrivilege


@pytest.fixture
def guest(cluster, db, device):
    """A connection of a role with no grants, to a database whose table is already cached."""
    role = f"guest_{db.info.dbname}"
    db.execute(
        f"CREATE ROLE {role} LOGIN; CREATE TABLE t (id int PRIMARY KEY, e facevec(2), owner name,"
        " secret text); INSERT INTO t SELECT i, ARRAY[i, 1], CASE WHEN i > 90 THEN"
        f" '{role}' END, 's' FROM generate_series(1, 100) i"
    )
    check(db, use_device(db, device), "t", [0, 1], 3)
    with cluster.connect(db.info.dbname, role) as connection:
        use_device(connection, device)
        yield connection


def test_table_and_column_privileges(db, guest, device):
    for query in (
        "face_topk('t', '[0,1]')",
        "face_topk('t', NULL, 0)",
        "face_topk_batch('t', '[[0,1]]')",
        "facevec_prewarm('t')",
    ):
        with pytest.raises(DENIED):
            guest.execute(f"SELECT * FROM {query}")
    for only in ("id", "e"):
        db.execute(f"REVOKE ALL ON t FROM PUBLIC; GRANT SELECT ({only}) ON t TO PUBLIC")
        with pytest.raises(DENIED):
            topk(guest, "t", [0, 1], 3)

    db.execute("GRANT SELECT (id, e) ON t TO PUBLIC")
    check(guest, device, "t", [0, 1], 3)
    for options in ({"filter": {"secret": "s"}}, {"per": "secret"}):
        with pytest.raises(DENIED):
            topk(guest, "t", [0, 1], 3, **options)
    with pytest.raises(DENIED):
        guest.execute("SELECT distance FROM face_topk(NULL::t, '[0,1]')")


def test_an_oid_does_not_bypass_the_schema(db, guest):
    db.execute("GRANT SELECT ON t TO PUBLIC; CREATE SCHEMA hidden; ALTER TABLE t SET SCHEMA hidden")
    (oid,) = db.execute("SELECT 'hidden.t'::regclass::oid").fetchone()
    with pytest.raises(DENIED, match="schema hidden"):
        guest.execute(f"SELECT * FROM face_topk({oid}::regclass, '[0,1]')")


def test_row_level_security(db, guest, device):
    db.execute(
        "GRANT SELECT ON t TO PUBLIC; ALTER TABLE t ENABLE ROW LEVEL SECURITY;"
        " CREATE POLICY own ON t USING (owner = current_user)"
    )
    assert [row[0] for row in check(guest, "sql", "t", [0, 1], 3)] == [91, 92, 93]
    assert last_search(guest).rows_scanned is None
    assert guest.execute("SELECT (face).id FROM face_topk(NULL::t, '[0,1]', 1)").fetchone() == (91,)
    assert topk(guest, "t", [0, 1], 3, filter={"id": 1}) == []
    assert [row[0] for row in check(db, device, "t", [0, 1], 3)] == [1, 2, 3]
    guest.execute("SET row_security = off")
    with pytest.raises(DENIED, match="row-level security"):
        topk(guest, "t", [0, 1], 3)


def test_views_and_parents_lend_their_privileges(db, guest, device):
    db.execute(
        "CREATE VIEW v AS SELECT id, e FROM t WHERE id > 50; CREATE TABLE parent (LIKE t);"
        " ALTER TABLE t INHERIT parent; GRANT SELECT ON parent TO PUBLIC"
    )
    with pytest.raises(DENIED):
        topk(guest, "v", [0, 1], 1)
    db.execute("GRANT SELECT ON v TO PUBLIC")
    assert check(guest, "sql", "v", [0, 1], 1) == [(51, 51)]
    assert check(guest, device, "parent", [0, 1], 1) == [(1, 1)]
