"""The columns that a cache keeps for conditions follow their table as its faces do."""

import pytest
from harness.processes import wait_until
from searching import check, last_search, topk, use_device


@pytest.fixture
def table(db, device):
    use_device(db, device)
    db.execute("""
        CREATE TABLE t (id int, owner int, name text, e facevec(2)) WITH (fillfactor = 50);
        INSERT INTO t SELECT i, i % 100, 'n' || i % 7, ARRAY[i, 0]
          FROM generate_series(1, 3000) i""")


def kept(db):
    query = "SELECT filter_cols::text[] FROM facevec_caches WHERE relation = 't'::regclass"
    return [columns for (columns,) in db.execute(query)]


def check_equal(db, device, column, value, k=5):
    where = f"{column} IS NULL" if value is None else f"{column} = '{value}'"
    return check(db, device, "t", [0, 0], k, where=where, filter={column: value})


def test_a_column_is_added_on_first_use_and_kept_for_all(cluster, db, device, table):
    check(db, device, "t", [0, 0], 5)
    assert kept(db) == [[]]
    check_equal(db, device, "owner", 99)
    assert last_search(db).candidates_verified < 20
    check_equal(db, device, "name", "n3")
    assert kept(db) == [["owner", "name"]]
    with cluster.connect(db.info.dbname) as other:
        check_equal(other, use_device(other, device), "owner", 42)
        assert last_search(other).pages_refreshed == 0


def test_a_hot_update_of_a_tag_is_seen_and_older_snapshots_keep_theirs(cluster, db, device, table):
    with cluster.connect(db.info.dbname) as old:
        use_device(old, device)
        old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        check_equal(old, device, "owner", 1)
        for owner in (500, None, 600):
            db.execute("UPDATE t SET owner = %s WHERE id = 1", [owner])
            assert check_equal(db, device, "owner", owner) == [(1, 1)]
        assert db.execute("SELECT (ctid::text::point)[0] FROM t WHERE id = 1").fetchone() == (0,)
        assert check_equal(old, device, "owner", 1)[0] == (1, 1)
        assert check_equal(old, device, "owner", 600) == []


@pytest.mark.parametrize("storage", ["external", "extended"])
def test_a_long_text_is_a_tag_too(db, device, table, storage):
    db.execute(f"ALTER TABLE t ALTER name SET STORAGE {storage}")
    db.execute("UPDATE t SET name = repeat('long', 5000) WHERE id = 2000")
    assert check_equal(db, device, "name", "long" * 5000) == [(2000, 2000)]


def test_a_tag_takes_a_default_that_may_be_rolled_back(db, device, table):
    with db.transaction():
        for default in (1, 2):
            with db.transaction(force_rollback=True):
                db.execute(f"ALTER TABLE t ADD site int DEFAULT {default}")
                assert len(check_equal(db, device, "site", default)) == 5


def test_a_tag_whose_type_changes_with_no_rewrite(db, device, table):
    db.execute("UPDATE t SET owner = -1 WHERE id = 5")
    check_equal(db, device, "owner", -1)
    with db.transaction(force_rollback=True):
        db.execute("ALTER TABLE t ALTER owner TYPE oid")
        db.execute("UPDATE t SET name = 'changed' WHERE id = 6")
        topk(db, "t", [0, 0], 1)
        assert check_equal(db, device, "owner", 2**32 - 1) == [(5, 5)]
    assert check_equal(db, device, "owner", -1) == [(5, 5)]


def test_a_dropped_tag_leaves_the_engine(db, device, table):
    check_equal(db, device, "name", "n3")
    db.execute("ALTER TABLE t DROP name")
    wait_until(lambda: kept(db) == [])
    check_equal(db, device, "owner", 1)


def test_a_ninth_column_does_not_reload_a_large_cache_by_turns(db):
    names = [f"c{i}" for i in range(9)]
    db.execute(f"""
        CREATE TABLE t (id int, {" int DEFAULT 1, ".join(names)} int DEFAULT 1, e facevec(2),
                        pad char(500) DEFAULT '') WITH (fillfactor = 10);
        INSERT INTO t (id, e) SELECT i, ARRAY[i, 0] FROM generate_series(1, 30000) i""")
    for _ in range(3):
        for columns in (names[:8], names[1:]):
            assert topk(db, "t", [0, 0], 1, filter=dict.fromkeys(columns, 1)) == [(1, 1)]
    query = "SELECT loads, last_fallback_reason FROM facevec_stats WHERE relation = 't'::regclass"
    loads, reason = db.execute(query).fetchone()
    assert loads < 6 and "as many other columns" in reason
