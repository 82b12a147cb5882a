"""Every plan that uses the index returns a sequential scan's rows."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest
from harness.processes import wait_until
from plans import FACE_SCAN, check_plan, load_faces, plan_of
from searching import last_search, wait_until_blocked

OPERATORS = ["<=>", "<->", "<#>"]
PROBE = "'[0.3,-1,2,0.5,0,1,-0.2,0.7]'"


@pytest.fixture
def faces(db, device):
    """3,000 rows of 8 dimensions and 100 owners; a few are NULL or zero."""
    db.execute(f"SET facevec.device = {device}")
    load_faces(db, "faces", "facevec(8)")
    db.execute("CREATE INDEX nearest ON faces USING facevec (embedding)")
    db.execute("SET enable_sort = off")
    return db


def ordered(operator="<->", condition="true", limit="LIMIT 10", probe=PROBE, table="faces"):
    return f"""SELECT id, embedding {operator} {probe} AS distance FROM {table}
                WHERE {condition} ORDER BY distance {limit}"""


@pytest.mark.parametrize("operator", OPERATORS)
def test_any_limit_and_filter(faces, device, operator):
    for limit in ["LIMIT 1", "LIMIT 10 OFFSET 700", "FETCH FIRST 3 ROWS WITH TIES", ""]:
        for condition in ["true", "owner < 50", "owner = 7", "id % 1000 = 5", "owner + 0 = -1"]:
            check_plan(faces, ordered(operator, condition, limit))
    assert last_search(faces).path == device


def test_rows_without_distance_come_last(faces):
    distances = [row[1] for row in check_plan(faces, ordered("<=>", limit=""))]
    assert len(distances) == 3000 and distances.index(None) == 3000 - 12 and distances[-1] is None
    for probe in ["(SELECT NULL::facevec)", "'[0,0,0,0,0,0,0,0]'"]:
        rows = check_plan(faces, ordered("<=>", limit="", probe=probe))
        assert len(rows) == 3000 and {row[1] for row in rows} == {None}


def test_without_the_engine(faces):
    faces.execute("SET facevec.device = off")
    check_plan(faces, ordered("<=>", "owner = 7", limit=""))
    assert last_search(faces).path == "local"
    faces.execute("RESET facevec.device")
    for kind in ["TEMPORARY", "UNLOGGED"]:
        faces.execute(f"CREATE {kind} TABLE copy (LIKE faces INCLUDING INDEXES)")
        faces.execute("INSERT INTO copy TABLE faces")
        check_plan(faces, ordered(table="copy"))
        faces.execute("DROP TABLE copy")


def test_far_rows_of_a_joined_owner(faces):
    faces.execute("""
        CREATE TABLE photos (id uuid PRIMARY KEY, owner text);
        CREATE TABLE shots (id uuid PRIMARY KEY, embedding facevec(2));
        CREATE INDEX shots_nearest ON shots USING facevec (embedding);
        INSERT INTO photos SELECT md5(i::text)::uuid, CASE WHEN i > 100 THEN 'B' ELSE 'A' END
          FROM generate_series(1, 103) i;
        INSERT INTO shots SELECT md5(i::text)::uuid, ARRAY[i, i / 101 * 1000]
          FROM generate_series(1, 103) i""")
    query = """SELECT id, embedding <-> '[0,0]' AS distance FROM shots JOIN photos USING (id)
                WHERE owner = 'B' ORDER BY distance LIMIT 3"""
    assert len(check_plan(faces, query)) == 3


def test_known_limit_and_filter_take_one_pass(faces):
    for query in [ordered(limit="LIMIT 500"), ordered(condition="owner < 5")]:
        check_plan(faces, query)
        assert last_search(faces).rounds == 1
    faces.execute(
        """SELECT face_topk('faces', '1 2 3 4 5 6 7 8', filter => '{"owner": [1, 2, 3]}')"""
    )
    assert last_search(faces).rounds == 1


def test_threshold_ends_the_scan(faces):
    distance = f"(embedding <=> {PROBE})"
    third = check_plan(faces, ordered("<=>"))[2][1]
    for condition, count in [
        (f"{distance} <= {third!r}", 3),
        (f"{third!r} > {distance}", 2),
        (f"{distance} < (SELECT -1::float8)", 0),
    ]:
        assert len(check_plan(faces, ordered("<=>", condition))) == count
        assert last_search(faces).candidates_verified < 100
    for condition in [
        f"{distance} < 'NaN'",
        f"{distance} > 0.5",
        f"{distance} < owner / 100.0",
        f"{distance} < 0.1 OR owner = 3",
        f"(embedding <-> {PROBE}) < 2",
    ]:
        assert check_plan(faces, ordered("<=>", condition, limit=""))


def test_lateral(faces):
    inner = ordered(
        "<=>", "embedding <=> p.embedding < p.id / 50.0", "LIMIT p.id % 4", "p.embedding"
    )
    query = f"SELECT p.id, n.* FROM faces p, LATERAL ({inner}) n WHERE p.id < 60"
    assert check_plan(faces, query)


def test_generic_plan(faces):
    query = ordered(condition="owner < $2", limit="LIMIT $3", probe="$1")
    faces.execute(f"SET plan_cache_mode = force_generic_plan; PREPARE search AS {query}")
    for probe, owners, k in [(PROBE, 100, 3), ("'1 2 3 4 5 6 7 8'", 2, 40)]:
        execute = f"EXECUTE search({probe}, {owners}, {k})"
        assert FACE_SCAN in plan_of(faces, execute)
        expected = check_plan(faces, ordered("<->", f"owner < {owners}", f"LIMIT {k}", probe))
        assert faces.execute(execute).fetchall() == expected
    with pytest.raises(psycopg.DataError, match="dimensions"):
        faces.execute("EXECUTE search('[1]', 100, 1)")


def test_cursor_keeps_its_snapshot(faces, cluster):
    expected = check_plan(faces, ordered("<=>", limit=""))[:2000]
    with faces.transaction(), cluster.connect(faces.info.dbname) as other:
        faces.execute(f"DECLARE walk SCROLL CURSOR FOR {ordered('<=>', limit='')}")
        rows = faces.execute("FETCH 5 walk").fetchall()
        faces.execute("UPDATE faces SET embedding = embedding * 0.5 WHERE id % 2 = 0")
        other.execute("DELETE FROM faces WHERE id % 2 = 1")
        other.execute("VACUUM faces")
        check_plan(faces, ordered())
        assert rows + faces.execute("FETCH 1995 walk").fetchall() == expected
        assert faces.execute("FETCH ABSOLUTE 2 walk").fetchone() == expected[1]


def test_for_update(faces, cluster):
    expected = check_plan(faces, ordered(limit="LIMIT 6"))
    query = ordered(limit="LIMIT 3 FOR UPDATE SKIP LOCKED")
    assert FACE_SCAN in plan_of(faces, query)
    with faces.transaction(), cluster.connect(faces.info.dbname) as other:
        assert faces.execute(query).fetchall() + other.execute(query).fetchall() == expected


def test_for_update_waits_and_rechecks(faces, cluster):
    first, second, third = check_plan(faces, ordered(limit="LIMIT 3"))
    query = ordered(condition="owner >= 0", limit="LIMIT 2 FOR UPDATE")
    with cluster.connect(faces.info.dbname) as other, ThreadPoolExecutor() as pool:
        with other.transaction():
            other.execute("UPDATE faces SET owner = -1 WHERE id = %s", [first[0]])
            other.execute("UPDATE faces SET owner = 0 WHERE id = %s", [second[0]])
            waiting = pool.submit(lambda: faces.execute(query).fetchall())
            wait_until_blocked(other, faces, waiting)
        assert waiting.result() == [second, third]


def test_parallel_worker(faces):
    setting = (
        "debug_parallel_query" if faces.info.server_version >= 160_000 else "force_parallel_mode"
    )
    with faces.transaction():
        faces.execute(f"INSERT INTO faces VALUES (-1, 0, {PROBE}); SET LOCAL {setting} = on")
        # The workers of an earlier load may still have the slots.
        wait_until(lambda: "Workers Launched: 1" in plan_of(faces, f"(ANALYZE) {ordered()}"))
        assert check_plan(faces, ordered())[0] == (-1, 0)


def test_other_queries_avoid_the_index(faces):
    faces.execute("ALTER TABLE faces DROP CONSTRAINT faces_pkey; SET enable_seqscan = off")
    assert faces.execute("SELECT count(*) FROM faces").fetchone() == (3000,)
    for order in [f"embedding <-> {PROBE} DESC", f"owner, embedding <-> {PROBE}"]:
        query = f"SELECT id FROM faces ORDER BY {order} LIMIT 3"
        assert FACE_SCAN not in plan_of(faces, query)
        assert len(faces.execute(query).fetchall()) == 3


def test_partitions(faces):
    faces.execute("""
        CREATE TABLE parts (LIKE faces) PARTITION BY LIST ((id % 3));
        CREATE TABLE part0 PARTITION OF parts FOR VALUES IN (0);
        CREATE INDEX ON parts USING facevec (embedding);
        CREATE TABLE part1 (embedding facevec(8), owner int, id bigint NOT NULL);
        ALTER TABLE parts ATTACH PARTITION part1 FOR VALUES IN (1);
        CREATE TABLE part2 PARTITION OF parts DEFAULT;
        INSERT INTO parts TABLE faces; ANALYZE parts""")
    for limit in ["LIMIT 10", ""]:
        check_plan(faces, ordered("<=>", limit=limit, table="parts"))


def test_hamming(faces):
    faces.execute("""
        CREATE TABLE photos AS
        SELECT id, nullif(hashint8extended(id, 0), hashint8extended(5, 0))::facehash AS embedding
          FROM faces;
        CREATE INDEX hashes ON photos USING facevec (embedding)""")
    for limit in ["FETCH FIRST 10 ROWS WITH TIES", ""]:
        query = ordered(limit=limit, probe="'00ff00ff00ff00ff'", table="photos")
        check_plan(faces, query)


@pytest.mark.parametrize("column", ["facevec", "real[]", "float8[]"])
def test_columns_that_declare_no_dimensions(faces, column):
    load_faces(faces, "other", column)
    faces.execute("CREATE INDEX others ON other USING facevec (embedding)")
    for operator in OPERATORS:
        check_plan(faces, ordered(operator, limit="", table="other"))
    query = ordered(limit="", probe="(SELECT NULL::facevec)", table="other")
    assert len(check_plan(faces, query)) == 3000


def test_pgvector_column(faces, cluster):
    if not faces.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount:
        pytest.skip("pgvector is not installed")
    with pytest.raises(psycopg.errors.UndefinedObject, match="not installed"):
        faces.execute("SELECT facevec_link_pgvector()")
    faces.execute("CREATE EXTENSION vector")
    faces.execute("SELECT facevec_link_pgvector(), facevec_link_pgvector()")
    load_faces(faces, "old", "vector(8)")
    faces.execute("CREATE INDEX olds ON old USING facevec (embedding)")
    # So close together that float32 sums order them wrongly.
    crowd = np.random.default_rng(1).standard_normal((300, 8)) * 1e-6 + 1
    faces.cursor().executemany(
        "INSERT INTO old VALUES (%s, 0, %s::facevec)",
        [(-1 - i, str(vector.tolist())) for i, vector in enumerate(crowd)],
    )
    for operator in OPERATORS:
        for probe in [PROBE, "'[1,1,1,1,1,1,1,1.001]'"]:
            query = ordered(operator, "embedding IS NOT NULL", "", probe, "old")
            check_plan(faces, query)
        check_plan(faces, ordered(f"::facevec {operator}", limit="", table="old"))
    both_orders = "SELECT ARRAY(SELECT embedding <=> {0} FROM old ORDER BY embedding{1} <=> {0})"
    orders = [
        faces.execute(both_orders.format(PROBE, cast)).fetchone() for cast in ["", "::facevec"]
    ]
    assert orders[0][0][:3000] != orders[1][0][:3000]

    dsn, dump = cluster.dsn(faces.info.dbname), cluster.folder / "pgvector.dump"
    cluster.run("pg_dump", "-Fc", "-f", dump, dsn)
    cluster.run("pg_restore", "--clean", "--exit-on-error", "-d", dsn, dump)
    check_plan(faces, ordered(table="old"))
    faces.execute("DROP EXTENSION vector CASCADE")
    check_plan(faces, ordered())


def test_planner_choices(db):
    db.execute("""
        SET facevec.device = cpu;
        CREATE TABLE faces AS
        SELECT id, id % 10 AS site, id % 5000 AS owner, array_fill(id, ARRAY[128])::facevec(128)
               AS embedding
          FROM generate_series(1, 20000) id;
        CREATE INDEX nearest ON faces USING facevec (embedding);
        CREATE INDEX sites ON faces (site); CREATE INDEX owners ON faces (owner); ANALYZE""")
    probe = "array_fill(1, ARRAY[128])::facevec"
    for condition, limit, expected in [
        ("true", "LIMIT 10", FACE_SCAN),
        ("true", "LIMIT 1000", FACE_SCAN),
        ("site = 3", "LIMIT 10", FACE_SCAN),
        ("owner = 3", "LIMIT 10", "owners"),
        ("true", "", "Seq Scan"),
    ]:
        assert expected in plan_of(db, ordered("<->", condition, limit, probe)), (condition, limit)
    assert FACE_SCAN in plan_of(db, f"DECLARE walk CURSOR FOR {ordered(limit='', probe=probe)}")


@pytest.mark.parametrize("column", ["facevec", "real[]"])
def test_rows_of_another_length_that_a_condition_excludes(faces, column):
    faces.execute(f"""
        CREATE TABLE models AS SELECT * FROM (VALUES (0, 'a'), (1, 'b')) v (owner, model);
        CREATE TABLE mixed AS
        SELECT id, id % 2 AS owner,
               (CASE id % 2 WHEN 0 THEN embedding ELSE '[1,2]' END)::{column} AS embedding
          FROM faces;
        CREATE INDEX ON mixed USING facevec (embedding); ANALYZE""")
    joined = "mixed JOIN models USING (owner)"
    for table, condition in [
        ("mixed", "owner = 0"),
        ("mixed", "id % 2 = 0"),
        (joined, "model = 'a'"),
    ]:
        assert len(check_plan(faces, ordered("<=>", condition, table=table))) == 10
    for table in ["mixed", joined]:
        with pytest.raises(psycopg.DataError, match="dimensions"):
            faces.execute(ordered(table=table))


def test_probes_of_a_join_share_passes(faces):
    faces.execute(
        "CREATE TABLE probes AS SELECT * FROM faces WHERE id BETWEEN 23 AND 300; ANALYZE probes"
    )
    near = "f.embedding <=> p.embedding < 0.03 AND f.id <> p.id"
    for query in [
        f"SELECT p.id, f.id FROM probes p JOIN faces f ON {near}",
        f"SELECT p.id, f.id FROM probes p LEFT JOIN faces f ON {near}",
        f"SELECT id FROM probes p WHERE EXISTS (SELECT FROM faces f WHERE {near})",
        f"SELECT id FROM probes p WHERE NOT EXISTS (SELECT FROM faces f WHERE {near})",
        """SELECT p.id, n.id FROM probes p, LATERAL (
               SELECT id FROM faces f ORDER BY f.embedding <-> p.embedding LIMIT 2) n""",
    ]:
        faces.execute("RESET enable_sort")
        check_plan(faces, f"SELECT *, 0 FROM ({query}) s")
        assert last_search(faces).rounds <= 5, query


def test_a_wrong_estimate_changes_to_the_ordinary_plan(faces):
    faces.execute(
        "RESET facevec.device; CREATE TABLE wide AS SELECT id, owner, embedding,"
        " repeat('x', 900) FROM faces; CREATE INDEX ON wide USING facevec (embedding); ANALYZE wide"
    )
    for condition in ["id % 1000 + 0 > 998", "id + 0 < 0"]:
        query = ordered(condition=condition, table="wide")
        check_plan(faces, query)
        plan = plan_of(faces, f"(ANALYZE) {query}")
        assert "Ordinary Scans: 1" in plan and last_search(faces).candidates_verified < 300


def test_a_threshold_and_an_order_with_separate_parameters(faces):
    faces.execute("""SET plan_cache_mode = force_generic_plan; PREPARE search AS
        SELECT id FROM faces WHERE embedding <=> $1 < $2 ORDER BY embedding <=> $3 LIMIT $4""")
    assert faces.execute(f"EXECUTE search({PROBE}, 0.001, {PROBE}, 5)").fetchall() == []
    assert last_search(faces).candidates_verified < 10
    other = "'[1,1,1,1,1,1,1,1]'"
    expected = check_plan(faces, ordered("<=>", f"embedding <=> {other} < 0.2", "LIMIT 5"))
    found = faces.execute(f"EXECUTE search({other}, 0.2, {PROBE}, 5)").fetchall()
    assert found == [row[:1] for row in expected]


@pytest.mark.parametrize("setting", ["work_mem = '4MB'", "facevec.device = off"])
def test_writes_through_a_threshold(faces, setting):
    within = f"embedding <=> {PROBE} < 0.1"
    rows = check_plan(faces, f"SELECT id, 0 FROM faces WHERE {within}")
    with faces.transaction():
        faces.execute(
            f"SET LOCAL {setting}; DECLARE k CURSOR FOR SELECT id FROM faces WHERE {within}"
        )
        (first,) = faces.execute("FETCH k").fetchone()
        assert faces.execute("DELETE FROM faces WHERE CURRENT OF k RETURNING id").fetchall() == [
            (first,)
        ]
        assert (
            faces.execute(f"UPDATE faces SET owner = -1 WHERE {within}").rowcount == len(rows) - 1
        )
