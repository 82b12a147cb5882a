"""A search reads the table that its statement named, as that statement's snapshot saw it."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from searching import use_device, wait_until_blocked

RETRY = psycopg.errors.SerializationFailure
# The first is known when the statement is planned, and the second only when it runs.
EARLY, LATE = "'t'", "(SELECT 't'::regclass)"


def ids(db, query):
    return [row[0] for row in db.execute(query)]


@pytest.fixture
def table(db):
    db.execute("""
        CREATE TABLE t (id int PRIMARY KEY, e facevec(2, l2));
        INSERT INTO t SELECT i, ARRAY[i, 0] FROM generate_series(1, 5) i""")
    return db


@pytest.fixture
def other(cluster, db):
    with cluster.connect(db.info.dbname) as connection:
        yield connection


@pytest.mark.parametrize(
    "call",
    [
        "face_topk('t', p, 1, max_distance => 0.5)",
        "face_topk_batch('t', ARRAY[p], 1, max_distance => 0.5)",
    ],
)
def test_a_temporary_table_does_not_stand_in(table, call):
    table.execute(f"""
        CREATE FUNCTION door(p facevec) RETURNS bigint LANGUAGE sql SECURITY DEFINER
            RETURN (SELECT id FROM {call});
        SET ROLE pg_monitor; CREATE TEMP TABLE t AS SELECT 77 id, '[9,9]'::facevec(2, l2) e""")
    assert table.execute("SELECT door('[9,9]'), door('[2,0]')").fetchone() == (None, 2)


def test_every_way_to_name_a_table(table):
    for name in [
        "'t'",
        "'public.T'",
        "'t'::text",
        "'t'::varchar",
        "'t'::name",
        "'t'::regclass",
        LATE,
    ]:
        assert ids(table, f"SELECT id FROM face_topk({name}, '[0,0]', 2)") == [1, 2]
        assert ids(table, f"SELECT id FROM face_topk_batch({name}, '[[0,0]]', 2)") == [1, 2]
    assert table.execute("SELECT id FROM face_topk(%s, %s, 1)", ["t", "[0,0]"]).fetchone() == (1,)
    assert ids(table, "SELECT id FROM face_topk(probe => '[0,0]', gallery => 't', k => 1)") == [1]
    assert (
        ids(table, "SELECT 1 WHERE false AND EXISTS (SELECT face_topk('no'::text, '[0,0]'))") == []
    )


def test_stored_searches_follow_a_rename_and_restore(cluster, table):
    table.execute("""
        CREATE VIEW plain AS SELECT id FROM face_topk('t', '[0,0]', 2);
        CREATE MATERIALIZED VIEW z AS TABLE t;
        CREATE MATERIALIZED VIEW a AS SELECT id FROM face_topk('z', '[0,0]', 2);
        ALTER TABLE t RENAME TO renamed""")
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        table.execute("DROP MATERIALIZED VIEW z")
    dsn, dump = cluster.dsn(table.info.dbname), cluster.folder / f"{table.info.dbname}.dump"
    cluster.run("pg_dump", "-Fc", "-f", dump, dsn)
    cluster.run("pg_restore", "--clean", "--exit-on-error", "-d", dsn, dump)
    assert ids(table, "TABLE plain") == ids(table, "TABLE a") == [1, 2]


@pytest.mark.parametrize("gallery", [EARLY, "NULL::t"])
def test_a_cursor_holds_its_table(table, other, gallery):
    with table.transaction():
        table.execute(f"DECLARE k CURSOR FOR SELECT rank FROM face_topk({gallery}, '[0,0]', 2)")
        with pytest.raises(psycopg.errors.ObjectInUse), table.transaction():
            table.execute("TRUNCATE t")
        other.execute("DELETE FROM t")
        with pytest.raises(psycopg.errors.LockNotAvailable), other.transaction():
            other.execute("LOCK t NOWAIT")
        assert ids(table, "FETCH ALL k") == [1, 2]


def test_a_late_name_keeps_its_snapshot_through_vacuum_full(table, other, device):
    use_device(table, device)
    with table.transaction():
        table.execute(f"DECLARE k CURSOR FOR SELECT id FROM face_topk({LATE}, '[0,0]', 2)")
        other.execute("DELETE FROM t WHERE id = 1")
        other.execute("VACUUM FULL t")
        assert ids(table, "FETCH ALL k") == [1, 2]


@pytest.mark.parametrize("change", ["TRUNCATE t", "ALTER TABLE t ADD x float8 DEFAULT random()"])
@pytest.mark.parametrize("is_own", [False, True])
def test_a_late_name_never_answers_without_its_rows(table, other, change, is_own):
    with pytest.raises(RETRY, match="rewritten"), table.transaction():
        table.execute(f"DECLARE k CURSOR FOR SELECT id FROM face_topk({LATE}, '[0,0]', 2)")
        (table if is_own else other).execute(change)
        table.execute("FETCH ALL k")


def test_a_prepared_search_that_waits_sees_the_new_rows(table, other):
    table.execute("""SET plan_cache_mode = force_generic_plan;
                     PREPARE s AS SELECT id FROM face_topk('t', $1, 2); EXECUTE s('[0,0]')""")
    with ThreadPoolExecutor() as pool:
        with other.transaction():
            other.execute("TRUNCATE t; INSERT INTO t VALUES (9, '[1,1]')")
            cursor = psycopg.RawCursor(table)
            query = "SELECT id FROM face_topk('t', $1, 2)"
            running = pool.submit(lambda: cursor.execute(query, ["[0,0]"], prepare=True).fetchall())
            wait_until_blocked(other, table, running)
        assert running.result() == [(9,)]


@pytest.fixture
def partitioned(db):
    db.execute("""
        CREATE TABLE t (id int, e facevec(2, l2)) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
        INSERT INTO t VALUES (1, '[1,0]'), (2, '[2,0]');
        CREATE TABLE filled AS SELECT 10 id, '[0,0]'::facevec(2, l2) e""")
    return db


@pytest.mark.parametrize("gallery", [EARLY, LATE])
def test_attaching_changes_no_running_statement(partitioned, other, gallery):
    with partitioned.transaction():
        partitioned.execute(f"""
            DECLARE k CURSOR FOR SELECT id FROM generate_series(0, 1) i,
                                                face_topk({gallery}, ARRAY[0, i], 1)""")
        assert ids(partitioned, "FETCH k") == [1]
        other.execute("""
            DELETE FROM t WHERE id = 1; CREATE TABLE empty (LIKE t);
            ALTER TABLE t ATTACH PARTITION empty DEFAULT;
            ALTER TABLE t ATTACH PARTITION filled FOR VALUES FROM (10) TO (20)""")
        partitioned.execute("SELECT FROM filled")
        assert ids(partitioned, "FETCH k") == [1]
    assert ids(partitioned, "SELECT id FROM face_topk('t', '[0,0]')") == [10, 2]


def test_a_late_name_notices_a_lost_partition(partitioned, other):
    with pytest.raises(RETRY, match="lost a partition"), partitioned.transaction():
        partitioned.execute(f"DECLARE k CURSOR FOR SELECT id FROM face_topk({LATE}, '[0,0]')")
        other.execute("ALTER TABLE t DETACH PARTITION low")
        partitioned.execute("FETCH k")


@pytest.mark.parametrize("kind", ["VIEW", "MATERIALIZED VIEW"])
def test_a_view_takes_its_source_s_metric(db, kind):
    db.execute("""
        CREATE TABLE o (id int, e facevec(2, l2), c facevec(2, cosine), plain facevec);
        INSERT INTO o VALUES (1, '[9,9]', '[9,9]', '[9,9]'), (2, '[1,1.2]', '[1,1.2]', '[1,1.2]');
        CREATE VIEW means AS SELECT id, avg(e) AS m FROM o GROUP BY id""")
    for query, nearest in [
        ("TABLE means", 2),
        ("SELECT id, avg(e ORDER BY c) FILTER (WHERE c <=> c < 1) FROM o GROUP BY id", 2),
        ("SELECT id, m::real[] FROM means GROUP BY id, m", 2),
        ("SELECT id, (SELECT sum(e) FROM o i WHERE i.id = o.id) FROM o", 2),
        ("WITH w AS (TABLE means) SELECT * FROM w UNION ALL SELECT 3, '[50,0]'", 2),
        ("SELECT * FROM means a FULL JOIN means b USING (id, m)", 2),
        ("SELECT id, u FROM o, unnest(ARRAY[e * 1]) u", 2),
        ("SELECT id, CASE WHEN e <-> e < 1 THEN c * 1 END FROM o", 1),
        ("SELECT id, plain FROM o WHERE e IS NOT NULL", 1),
    ]:
        with db.transaction(force_rollback=True):
            db.execute(f"CREATE {kind} v AS {query}")
            assert ids(db, "SELECT id FROM face_topk('v', '[1,1]', 1)") == [nearest], query
    db.execute(f"CREATE {kind} v AS SELECT id, e FROM o UNION ALL SELECT id, c FROM o")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="different metrics"):
        db.execute("SELECT face_topk('v', '[1,1]')")
    assert ids(db, "SELECT id FROM face_topk('v', '[1,1]', 1, 'l2')") == [2]
