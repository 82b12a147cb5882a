"""Nearest first under a join that may discard nearly every row."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from plans import FACE_SCAN, check_plan, load_faces, plan_of, without_index
from searching import last_search, wait_until_blocked

PROBE = "'[0.3,-1,2,0.5,0,1,-0.2,0.7]'"
D = f"(embedding <=> {PROBE})"
ATTEMPT = "(Face Attempt)"
JOINED = "FROM faces JOIN photos USING (id)"
# The planner expects a third of the rows to pass.
RARE = "album * 1 < 2"


@pytest.fixture(params=["", "PARTITION BY HASH (id)"])
def faces(request, db):
    load_faces(db, "source", "facevec(8)", 30_000)
    db.execute(f"CREATE TABLE faces (LIKE source INCLUDING ALL) {request.param}")
    for n in range(2 if request.param else 0):
        db.execute(
            f"CREATE TABLE p{n} PARTITION OF faces FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
        )
    db.execute("""
        INSERT INTO faces TABLE source;
        CREATE INDEX ON faces USING facevec (embedding);
        CREATE TABLE photos AS SELECT id, id % 5000 AS album FROM source;
        ALTER TABLE photos ADD PRIMARY KEY (id);
        CREATE TABLE probes AS SELECT id AS n, embedding AS p FROM source WHERE id BETWEEN 1 AND 6;
        ANALYZE; SET jit = off; SET random_page_cost = 1""")
    return db


def failures(db, query):
    plan = plan_of(db, f"(ANALYZE) {query}")
    assert ATTEMPT in plan, plan
    found = re.search(r"\(Face Attempt\).*\n\s*Ordinary Scans: (\d+)", plan)
    return int(found[1]) if found else 0


def test_a_join_that_keeps_most_rows_stays_on_the_engine(faces):
    query = f"SELECT id, {D} {JOINED} WHERE album > 500 ORDER BY 2 LIMIT 10"
    assert len(check_plan(faces, query)) == 10
    assert last_search(faces).rounds == 1
    assert failures(faces, query) == 0


@pytest.mark.parametrize(
    "rest",
    [
        "ORDER BY 2 LIMIT 10",
        "ORDER BY 2, id LIMIT 5 OFFSET 3",
        "ORDER BY 2 LIMIT 15",
        "ORDER BY 2 FETCH FIRST 4 ROWS WITH TIES",
        "ORDER BY 2 LIMIT 3 FOR UPDATE",
        "ORDER BY 2 LIMIT (SELECT 7)",
    ],
)
def test_a_join_that_keeps_few_rows_changes_to_joining_first(faces, rest):
    query = f"SELECT id, {D} {JOINED} WHERE {RARE} {rest}"
    assert check_plan(faces, query)
    assert last_search(faces).candidates_verified < 1000
    assert failures(faces, query) == 1


def test_rows_past_those_held_back(faces):
    """A cursor has no limit. Its scan goes on by its own ordinary plan."""
    query = f"SELECT id, {D} {JOINED} WHERE album > 500 ORDER BY 2, id"
    expected = faces.execute(query.replace("embedding", "embedding * 1")).fetchall()
    with faces.transaction():
        faces.execute("SET LOCAL cursor_tuple_fraction = 0.001")
        assert ATTEMPT in plan_of(faces, f"DECLARE c SCROLL CURSOR FOR {query}")
        faces.execute(f"DECLARE c SCROLL CURSOR FOR {query}")
        assert faces.execute("FETCH ALL c").fetchall() == expected
        assert faces.execute("FETCH BACKWARD 2 c").fetchall() == expected[:-3:-1]


def test_each_probe_has_an_attempt_of_its_own(faces):
    query = f"""SELECT n, found.* FROM probes, LATERAL (
                    SELECT id, embedding <=> p {JOINED}
                     WHERE album * 1 < CASE WHEN n % 2 = 0 THEN 2 ELSE 5000 END
                     ORDER BY 2 LIMIT 5) found"""
    assert len(check_plan(faces, query)) == 30
    assert failures(faces, query) == 3


def test_explain_names_every_column(faces):
    query = f"""SELECT DISTINCT {D}, (SELECT count(*) FROM probes WHERE n = album), faces
                {JOINED} WHERE {RARE} ORDER BY 1 LIMIT 3"""
    assert check_plan(faces, query.replace("DISTINCT", ""))
    for each in query, query.replace("DISTINCT", ""):
        assert "Output:" in plan_of(faces, f"(ANALYZE, VERBOSE) {each}")


def test_volatile_functions_run_once_a_row(faces):
    faces.execute("CREATE SEQUENCE calls")
    query = f"SELECT nextval('calls') {JOINED} WHERE {RARE} ORDER BY {D} LIMIT 4"
    assert faces.execute(query).fetchall() == [(1,), (2,), (3,), (4,)]


def test_a_search_that_would_have_to_give_way_is_not_planned(faces):
    assert FACE_SCAN not in plan_of(faces, f"SELECT id {JOINED} WHERE {RARE} ORDER BY {D} LIMIT 99")


@pytest.mark.parametrize("source", ["wide WHERE id * 1 <> 7", "wide JOIN photos USING (id)"])
def test_values_out_of_line_make_a_large_limit_worth_the_engine(db, source):
    db.execute("""
        CREATE TABLE wide (id int PRIMARY KEY, embedding facevec(600));
        ALTER TABLE wide ALTER embedding SET STORAGE EXTERNAL;
        INSERT INTO wide SELECT id, array_agg(random() - 0.5)
          FROM generate_series(1, 4000) id, generate_series(1, 600) GROUP BY id;
        CREATE INDEX ON wide USING facevec (embedding);
        CREATE TABLE photos AS SELECT id FROM wide; ALTER TABLE photos ADD PRIMARY KEY (id);
        ANALYZE""")
    query = f"SELECT id, embedding <=> '{[1] * 600}' FROM {source} ORDER BY 2 LIMIT 150"
    assert len(check_plan(db, query)) == 150
    assert "Ordinary Scans" not in plan_of(db, f"(ANALYZE) {query}")


@pytest.mark.parametrize(
    "query",
    [
        # The second probe's attempt fails before its join has read the CTE or the subquery.
        """SELECT n, ARRAY(WITH c AS MATERIALIZED (SELECT x * n AS v FROM one)
                           SELECT v FROM faces, c
                            WHERE owner <> v AND id * 1 > CASE n WHEN 2 THEN 29000 ELSE 0 END
                            ORDER BY embedding <=> p LIMIT 10) FROM probes""",
        f"""SELECT n, ARRAY(SELECT album % 2 {JOINED}
                             WHERE album % 2 NOT IN (SELECT x * n % 2 FROM few GROUP BY 1)
                             ORDER BY embedding <=> CASE WHEN n <> 2 THEN p END LIMIT 2)
              FROM probes""",
        # The limit grows from one rescan to the next.
        f"""SELECT n, (SELECT count(found.id) FROM one LEFT JOIN (
                        SELECT id {JOINED} WHERE {RARE} ORDER BY {D} LIMIT n) found ON true)
              FROM probes""",
    ],
)
def test_rescans_leave_nothing_stale(faces, query):
    faces.execute("""CREATE TABLE one AS SELECT 1 AS x;
                     CREATE TABLE few AS SELECT 1 AS x FROM generate_series(1, 300); ANALYZE""")
    assert ATTEMPT in plan_of(faces, query)
    assert faces.execute(query.encode()).fetchall() == without_index(faces, query)


def test_a_locked_row_that_has_changed_is_kept(cluster, faces):
    """Its recheck runs a face scan beside a plain one."""
    faces.execute(f"""
        CREATE TABLE first AS SELECT 0::bigint AS id, {PROBE}::facevec(8) AS embedding;
        ANALYZE first""")
    query = f"""SELECT id FROM (TABLE first UNION ALL SELECT id, embedding FROM faces) u
                  JOIN photos USING (id) ORDER BY {D} LIMIT 3 FOR UPDATE OF photos"""
    expected = without_index(faces, query)
    assert ATTEMPT in plan_of(faces, query) and expected[0] == (0,)
    with cluster.connect(faces.info.dbname) as writer, ThreadPoolExecutor(1) as pool:
        with writer.transaction():
            writer.execute("UPDATE photos SET album = 1 WHERE id = 0")
            found = pool.submit(lambda: faces.execute(query).fetchall())
            wait_until_blocked(writer, faces, found)
        assert found.result() == expected


def test_a_cursor_holds_all_that_it_may_read(faces):
    faces.execute("CREATE INDEX by_album ON photos (album); ANALYZE photos")
    heap = "p1" if faces.execute("SELECT to_regclass('p1')").fetchall()[0][0] else "faces"
    for query, change in [
        (f"SELECT id FROM faces ORDER BY {D} LIMIT 3", f"TRUNCATE {heap}"),
        (
            f"SELECT id {JOINED} WHERE album < (SELECT 1) ORDER BY {D} LIMIT 2",
            "DROP INDEX by_album",
        ),
    ]:
        with faces.transaction(force_rollback=True):
            faces.execute(f"DECLARE c CURSOR FOR {query}")
            with contextlib.suppress(psycopg.errors.ObjectInUse), faces.transaction():
                faces.execute(change)
                assert change.startswith("DROP")  # of an index that the plan does not use
            assert faces.execute("FETCH ALL c").fetchall() == without_index(faces, query)


@pytest.mark.parametrize("source", ["FROM faces", JOINED])
@pytest.mark.parametrize("probes", [f"(NULL), ({PROBE})", f"({PROBE}), (NULL), ({PROBE})"])
def test_both_ways_see_a_subquery_change(faces, source, probes):
    """A NULL probe takes the ordinary way, and then only the probe changes."""
    faces.execute("CREATE TABLE one AS SELECT 1 AS x; ANALYZE one; SET facevec.device = cpu")
    query = f"""SELECT a, ARRAY(SELECT (SELECT owner % 2 {source}
                                        WHERE owner % 2 NOT IN (SELECT x * a % 2 FROM one)
                                        ORDER BY embedding <=> p::facevec LIMIT 1)
                                FROM (VALUES {probes}) v (p))
                  FROM generate_series(1, 3) a"""
    assert FACE_SCAN in plan_of(faces, query)
    assert faces.execute(query.encode()).fetchall() == without_index(faces, query)


def test_partitions_do_not_keep_an_earlier_row_s_subquery(faces):
    faces.execute("CREATE TABLE one AS SELECT 1 AS x; ANALYZE one; SET facevec.device = cpu")
    query = f"""SELECT n, ARRAY(SELECT id {JOINED} WHERE id > n AND sign(album % 60) <> 1
                                   AND ({D} < 0.2 OR id / 200 % 2 IN (SELECT x * n % 2 FROM one))
                                 ORDER BY {D} LIMIT 5) FROM probes"""
    assert faces.execute(query.encode()).fetchall() == without_index(faces, query)
