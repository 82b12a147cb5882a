"""Face scans inside other plan shapes, beside DDL, and where an ordinary plan is as good."""

import json
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import psycopg
import pytest
from plans import FACE_SCAN, check_plan, load_faces, plan_of, without_index
from searching import last_search, wait_until_blocked

PROBE = "'[0.3,-1,2,0.5,0,1,-0.2,0.7]'"
D = f"(embedding <=> {PROBE})"


@pytest.fixture(params=["table", "partitions"])
def faces(request, db, device):
    """The partitions have two levels. Dear pages stand for a large table."""
    db.execute(f"SET facevec.device = {device}; SET seq_page_cost = 100; SET jit = off")
    load_faces(db, "faces", "facevec(8)")
    if request.param == "partitions":
        db.execute("""
            ALTER TABLE faces RENAME TO source;
            CREATE TABLE faces (LIKE source) PARTITION BY RANGE (id);
            CREATE TABLE low PARTITION OF faces FOR VALUES FROM (0) TO (1000);
            CREATE TABLE high PARTITION OF faces DEFAULT PARTITION BY HASH (owner);
            CREATE TABLE high0 PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
            CREATE TABLE high1 (embedding facevec(8), gone int, owner int, id bigint NOT NULL);
            ALTER TABLE high1 DROP gone;
            ALTER TABLE high ATTACH PARTITION high1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
            INSERT INTO faces TABLE source""")
    db.execute("""
        CREATE INDEX ON faces USING facevec (embedding);
        CREATE TABLE probes AS
            SELECT id, owner, embedding AS p FROM faces WHERE id BETWEEN 9 AND 40;
        ANALYZE""")
    return db


def plain_rows(db, query):
    return sorted(without_index(db, query))


def same_rows(db, query):
    """By whichever plan."""
    expected = plain_rows(db, query)
    with db.transaction(force_rollback=True):
        assert sorted(db.execute(query.encode(), prepare=False).fetchall()) == expected, query
    return expected


@pytest.mark.parametrize("device_setting", ["", "SET facevec.device = off"])
def test_union_all_that_returns_only_the_distance(faces, device_setting):
    faces.execute(device_setting)
    both = f"""(SELECT id, {D} AS d FROM faces UNION ALL SELECT -id, {D} FROM faces) u
                WHERE id % 2 <> 0"""
    for order in ["d", "1 - d DESC NULLS LAST"]:
        check_plan(faces, f"SELECT id, d FROM {both} ORDER BY {order} LIMIT 8")


def test_min_with_pruning_at_run_time(faces):
    check_plan(faces, f"SELECT min({D}) FROM faces WHERE owner <> (SELECT 3)")
    same_rows(faces, f"SELECT min({D}) FROM faces WHERE owner = (SELECT 3)")
    same_rows(faces, f"SELECT min({D}) FROM faces WHERE owner = ANY (ARRAY(SELECT 3))")


def test_a_probe_of_the_wrong_length_is_an_error_though_a_null_comes_first(faces):
    with pytest.raises(psycopg.DataError, match="dimensions"):
        faces.execute("SELECT id FROM faces WHERE id > 10 ORDER BY embedding <=> '[1]' LIMIT 1")


def test_probes_behind_a_guard_are_not_read(faces):
    faces.execute("""CREATE TABLE mixed AS SELECT id, id % 3 = 0 AS fits,
                            CASE id % 3 WHEN 0 THEN p ELSE '[1,2]' END::facevec AS p,
                            CASE id % 3 WHEN 0 THEN p::text ELSE 'none' END AS written
                       FROM probes; ANALYZE mixed""")
    for probe in ["p", "written::facevec"]:
        near = f"fits AND embedding <=> {probe} < 0.1"
        for query in [
            f"SELECT m.id, coalesce(f.id, -1) FROM mixed m LEFT JOIN faces f ON {near}",
            f"SELECT id FROM mixed WHERE NOT EXISTS (SELECT FROM faces WHERE {near})",
            f"""SELECT m.id, coalesce(n.id, -1) FROM mixed m LEFT JOIN LATERAL (
                    SELECT id FROM faces WHERE fits
                     ORDER BY embedding <=> {probe} LIMIT 2) n ON true""",
        ]:
            assert same_rows(faces, query)


def test_added_and_dropped_columns(faces):
    query = f"SELECT f, {D} FROM faces f WHERE {{}} ORDER BY 2 LIMIT 5"
    check_plan(faces, query.format("owner > 9"))
    faces.execute("ALTER TABLE faces ADD site int DEFAULT 4, ADD name text DEFAULT 'a'")
    faces.execute("UPDATE faces SET site = 5 WHERE id % 2 = 0")
    assert check_plan(faces, query.format("site = 4 AND name = 'a'"))
    faces.execute("ALTER TABLE faces ALTER site SET DEFAULT 6, DROP name, ADD name text")
    assert check_plan(faces, query.format("site = 4 AND name IS NULL"))


def test_inheritance_and_domains(db, device):
    db.execute(f"""SET facevec.device = {device}; SET seq_page_cost = 100;
                   CREATE DOMAIN face AS facevec(8);
                   CREATE DOMAIN small AS int CHECK (VALUE < 100)""")
    load_faces(db, "source", "facevec(8)")
    db.execute("""
        CREATE TABLE faces (id bigint, owner small, embedding face);
        CREATE TABLE extra (note text, embedding face, owner small, id bigint);
        ALTER TABLE extra INHERIT faces;
        CREATE TEMPORARY TABLE own (more int) INHERITS (extra);
        INSERT INTO faces SELECT * FROM source WHERE id % 3 = 0;
        INSERT INTO extra (id, owner, embedding) SELECT * FROM source WHERE id % 3 = 1;
        INSERT INTO own (id, owner, embedding) SELECT * FROM source WHERE id % 3 = 2;
        CREATE INDEX ON extra USING facevec (embedding); ANALYZE""")
    for rest in [
        f"ORDER BY {D} LIMIT 20",
        f"AND {D} < 0.1 ORDER BY {D}",
        f"AND {D} < 0.1 FOR SHARE",
    ]:
        check_plan(db, f"SELECT f, tableoid, ctid, 0 FROM faces f WHERE owner < 60::small {rest}")


def test_writes(faces):
    near = "f.embedding <=> p < 0.05"
    everything = "SELECT id, owner FROM faces"
    for statement in [
        f"UPDATE faces f SET owner = -1 FROM probes WHERE {near}",
        f"DELETE FROM faces f USING probes WHERE {near} AND probes.id <> f.id",
        f"UPDATE faces SET owner = -1, id = id + 5000 WHERE {D} < 0.2",
        f"UPDATE faces SET embedding = {PROBE}, owner = owner + 1 WHERE {D} < 0.2",
        f"DELETE FROM faces WHERE id IN (SELECT id FROM faces ORDER BY {D} LIMIT 9 FOR UPDATE)",
        """INSERT INTO faces SELECT id + 5000, owner, -1 * p FROM probes
             WHERE NOT EXISTS (SELECT FROM faces f WHERE f.embedding <=> -1 * p < 0.1)""",
        f"""MERGE INTO faces f USING (SELECT * FROM probes WHERE id < 13) s ON {near}
             WHEN MATCHED THEN UPDATE SET owner = s.id
             WHEN NOT MATCHED THEN INSERT VALUES (s.id + 5000, 0, p)""",
    ]:
        outcomes = []
        for uses_index in ["off", "on"]:
            with faces.transaction(force_rollback=True):
                faces.execute(f"SET LOCAL enable_indexscan = {uses_index}")
                count = faces.execute(statement, prepare=False).rowcount
                outcomes.append((count, sorted(faces.execute(everything).fetchall())))
        assert outcomes[0] == outcomes[1] and outcomes[0][0] > 0, statement


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT id, owner FROM faces WHERE owner < 200 ORDER BY {D} LIMIT 3 FOR UPDATE",
        f"SELECT id, owner FROM faces WHERE owner < 200 AND {D} < 0.1 FOR UPDATE",
        f"""SELECT f.id, f.owner FROM faces f
              JOIN (VALUES (1, {PROBE}::facevec), (2, {PROBE})) v (n, p)
                ON embedding <=> p < 0.1 AND owner < 200 FOR UPDATE OF f""",
        f"UPDATE faces SET owner = owner WHERE owner < 200 AND {D} < 0.1 RETURNING id, owner",
    ],
)
def test_locked_rows_are_tested_again(faces, cluster, query):
    (first, _), (second, _), (third, _) = check_plan(
        faces, f"SELECT id, {D} FROM faces ORDER BY 2 LIMIT 3"
    )
    assert FACE_SCAN in plan_of(faces, query)
    with cluster.connect(faces.info.dbname) as other, ThreadPoolExecutor() as pool:
        with other.transaction():
            other.execute("DELETE FROM faces WHERE id = %s", [first])
            other.execute("UPDATE faces SET embedding = embedding * 2 WHERE id = %s", [second])
            if "LIMIT" not in query:
                other.execute("UPDATE faces SET embedding = embedding * -1 WHERE id = %s", [third])
            waiting = pool.submit(lambda: faces.execute(query).fetchall())
            wait_until_blocked(other, faces, waiting)
        assert sorted(waiting.result()) == plain_rows(faces, query)


def test_serializable_enrolments_conflict(faces, cluster):
    enroll = f"""INSERT INTO faces SELECT %s, 7, {PROBE}
                  WHERE NOT EXISTS (SELECT FROM faces WHERE owner = 7 AND {D} < 0.001)"""
    assert FACE_SCAN in plan_of(faces, enroll % 1)
    with cluster.connect(faces.info.dbname) as other:
        other.execute("SET facevec.device = cpu; SET seq_page_cost = 100")
        with pytest.raises(psycopg.errors.SerializationFailure):
            for db, number in [(faces, 5000), (other, 5001)]:
                db.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
                db.execute(enroll, [number])
            faces.execute("COMMIT")
            other.execute("COMMIT")


def test_explain_in_every_format(faces):
    for query in [
        f"""SELECT id FROM faces WHERE id % 999 = 0 OR owner IN (SELECT owner FROM probes)
             ORDER BY {D} LIMIT 500""",
        f"""SELECT id FROM faces WHERE id + 0 < 0
             ORDER BY embedding <=> (SELECT {PROBE}::facevec) LIMIT 5""",
        "SELECT f.id FROM probes JOIN faces f ON embedding <=> p < 0.1",
        """SELECT n.id FROM probes, LATERAL (SELECT id FROM faces
            ORDER BY embedding <-> p LIMIT 2) n""",
    ]:
        for options in ["VERBOSE", "ANALYZE, VERBOSE, BUFFERS"]:
            shown = {
                name: faces.execute(
                    f"EXPLAIN ({options}, FORMAT {name}) {query}".encode()
                ).fetchone()[0]
                for name in ["json", "xml", "yaml"]
            }
            assert "Face Scan" in json.dumps(shown["json"]) and "Face Scan" in shown["yaml"]
            assert "Face Scan" in ElementTree.fromstring(shown["xml"]).itertext()
            assert FACE_SCAN in plan_of(faces, f"({options}) {query}")


def test_cursors(faces):
    for query in [
        f"SELECT id FROM faces ORDER BY {D}, id LIMIT 40",
        f"SELECT id FROM faces WHERE {D} < 0.2 ORDER BY id",
        """SELECT n.id FROM probes, LATERAL (SELECT id FROM faces
            ORDER BY embedding <-> p, id LIMIT 2) n""",
    ]:
        expected = faces.execute(query).fetchall()
        with faces.transaction():
            faces.execute(f"DECLARE held SCROLL CURSOR WITH HOLD FOR {query}")
            assert faces.execute("FETCH 9 held").fetchall() == expected[:9]
            assert faces.execute("FETCH BACKWARD 2 held").fetchall() == expected[7:5:-1]
        assert faces.execute("FETCH ALL held").fetchall() == expected[7:]
        faces.execute("CLOSE held")


def test_the_index_counts_its_scans(faces):
    def scans():
        faces.execute("SELECT pg_stat_force_next_flush()")
        counts = (
            "SELECT DISTINCT idx_scan FROM pg_stat_user_indexes WHERE indexrelname ~ 'embedding'"
        )
        return faces.execute(counts).fetchall()

    assert scans() == [(0,)]
    check_plan(faces, f"SELECT id, {D} FROM faces ORDER BY 2 LIMIT 3")
    assert scans() == [(1,)]


def test_a_range_of_an_enum_is_tested_in_the_engine(faces):
    faces.execute("CREATE TYPE grade AS ENUM ('poor', 'good')")
    faces.execute("ALTER TYPE grade ADD VALUE 'worst' BEFORE 'poor'")
    faces.execute("""ALTER TABLE faces ADD grade grade DEFAULT 'good';
                     UPDATE faces SET grade = 'worst' WHERE id % 500 = 0""")
    for condition in ["grade < 'poor'", "'worst' >= grade"]:
        assert check_plan(faces, f"SELECT id, {D} FROM faces WHERE {condition} ORDER BY 2 LIMIT 3")
        assert last_search(faces).candidates_verified <= 6


def test_a_loose_threshold_fetches_only_the_rows_that_are_needed(faces):
    for query, most in [
        (f"SELECT count(*) FROM (SELECT FROM faces WHERE {D} < 1 LIMIT 5) s", 50),
        (f"SELECT EXISTS (SELECT FROM faces WHERE {D} < 1)", 50),
        ("SELECT id FROM probes WHERE EXISTS (SELECT FROM faces WHERE embedding <=> p < 1)", 600),
    ]:
        assert check_plan(faces, query)
        assert last_search(faces).candidates_verified < most


def test_any_rows_within_a_threshold_when_the_first_are_dead(faces):
    """The engine stops at the first rows that it meets, and the scan must then ask again."""
    within = f"FROM faces WHERE {D} < 0.6"
    assert faces.execute(f"SELECT EXISTS (SELECT {within})").fetchone() == (True,)
    for alive in [40, 3, 1, 0]:
        faces.execute(f"""DELETE FROM faces WHERE id IN (
                              SELECT id {within} ORDER BY id DESC OFFSET {alive})""")
        for limit in [1, 5, 100]:
            query = f"SELECT count(DISTINCT id), count(*) FROM (SELECT id {within} LIMIT {limit}) s"
            assert check_plan(faces, query) == [(min(alive, limit),) * 2]


@pytest.mark.parametrize(
    "key", [f"(1 - {D})::real", f"round((1 - {D})::numeric, 2)", f"(1 - {D})::numeric(4, 3)"]
)
def test_rounded_keys(faces, key):
    for rest in ["ORDER BY 2 DESC NULLS LAST, id LIMIT 9", f"WHERE {key} >= 0.85 ORDER BY id"]:
        assert check_plan(faces, f"SELECT id, {key} FROM faces {rest}")
        assert last_search(faces).candidates_verified < 100


def test_a_threshold_that_most_rows_pass_needs_no_engine(faces):
    faces.execute("RESET facevec.device")
    for query in [
        f"SELECT EXISTS (SELECT FROM faces WHERE {D} < 1.5)",
        f"SELECT id, {D} FROM faces WHERE {D} < 1.5 ORDER BY 2",
        "SELECT id FROM probes WHERE EXISTS (SELECT FROM faces WHERE embedding <=> p < 1.5)",
    ]:
        assert check_plan(faces, query)
        assert last_search(faces).rounds == 0


@pytest.mark.parametrize("threshold", [0.5, 0.8, 1.5, 2])
def test_a_search_goes_on_from_the_rows_at_the_start_of_the_table(faces, threshold):
    """Rows after the 15th give no output, so the scan is read to its end."""
    faces.execute("RESET facevec.device")
    query = f"""SELECT id, generate_series(1, (id < 15)::int) FROM faces
                 WHERE {D} <= {threshold} LIMIT 20"""
    assert check_plan(faces, query)
    assert last_search(faces).rounds > 0


def test_compiled_plans(faces):
    faces.execute("SET jit = on; SET jit_above_cost = 0; SET enable_sort = off")
    faces.execute("ALTER TABLE faces ADD site int DEFAULT 4")
    for device in ["cpu", "off"]:
        faces.execute(f"SET facevec.device = {device}")
        assert check_plan(
            faces,
            f"SELECT f, site, 1 - {D} FROM faces f WHERE owner % site > 0 ORDER BY {D} LIMIT 3",
        )


@pytest.mark.parametrize("k", [1, 10, 100])
def test_a_limit_takes_one_round(faces, k):
    for order in [D, f"{D}, id", f"1 - {D} DESC NULLS LAST, id", f"{D}::real, id"]:
        check_plan(faces, f"SELECT id, {D} FROM faces ORDER BY {order} LIMIT {k}")
        assert last_search(faces).rounds == 1, order


def test_the_ordinary_plan_is_read_to_its_end_whatever_its_size(faces):
    faces.execute("SET facevec.device = off; SET enable_sort = off")
    for rows in range(60, 80):
        ties = f"(embedding <=> {PROBE}) * 1e-300 + 1"
        check_plan(
            faces,
            f"""SELECT id, {ties} FROM faces WHERE id - 100 BETWEEN 1 AND {rows}
                 ORDER BY 2 FETCH FIRST ROW WITH TIES""",
        )


def test_a_cast_that_only_discarded_rows_overflow(faces):
    faces.execute(f"""CREATE TABLE near AS SELECT id FROM faces WHERE {D} < 0.9;
                      SET facevec.device = off; SET enable_sort = off; ANALYZE near""")
    assert same_rows(
        faces,
        f"""SELECT id FROM faces JOIN near USING (id) WHERE owner < 99
             ORDER BY {D}::numeric(3, 3), id LIMIT 5""",
    )


@pytest.mark.parametrize("partitioning", ["", "PARTITION BY HASH (id)"])
def test_a_join_measures_only_rows_that_its_other_conditions_keep(db, device, partitioning):
    load_faces(db, "source", "facevec(8)", 600)
    db.execute(f"CREATE TABLE faces (id int, meta jsonb, embedding facevec) {partitioning}")
    for n in range(2 if partitioning else 0):
        db.execute(
            f"CREATE TABLE p{n} PARTITION OF faces FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
        )
    db.execute("""
        INSERT INTO faces SELECT id, '{"model": "A"}', embedding FROM source;
        INSERT INTO faces SELECT -id, '{"model": "B"}', ARRAY[id, 50] FROM source;
        CREATE INDEX ON faces USING facevec (embedding);
        CREATE TABLE probes AS SELECT 'a' AS model, embedding AS p FROM source WHERE id < 60;
        ANALYZE; SET enable_material = off; SET enable_mergejoin = off""")
    join = "SELECT id, 0 FROM probes JOIN faces ON embedding <=> p < 0.05 AND lower(meta->>'model')"
    for setting in [device, "auto"]:
        db.execute(f"SET facevec.device = {setting}")
        assert check_plan(db, f"{join} <> 'b'")
        assert same_rows(db, f"{join} = model")
    db.execute("""CREATE TABLE models AS SELECT DISTINCT meta, meta->>'model' AS name FROM faces;
                  ANALYZE models; RESET enable_material""")
    assert same_rows(
        db,
        """SELECT id FROM faces JOIN models USING (meta) JOIN probes ON embedding <=> p < 0.05
            WHERE name = 'A'""",
    )


@pytest.mark.parametrize("limit", ["$1", "5"])
def test_a_full_sort_above_the_scan_reads_no_more_than_the_limit(faces, limit):
    faces.execute("SET plan_cache_mode = force_generic_plan; SET enable_incremental_sort = off")
    faces.execute(f"PREPARE search (int) AS SELECT id FROM faces ORDER BY {D}, id LIMIT {limit}")
    expected = plain_rows(faces, f"SELECT id FROM faces ORDER BY {D}, id LIMIT 5")
    assert FACE_SCAN in plan_of(faces, "EXECUTE search(5)")
    assert sorted(faces.execute("EXECUTE search(5)").fetchall()) == expected
    assert last_search(faces).candidates_verified < 100


def test_a_join_under_an_unknown_limit(faces):
    faces.execute("""CREATE TABLE people AS SELECT DISTINCT owner FROM faces;
                     ALTER TABLE people ADD PRIMARY KEY (owner); ANALYZE people;
                     SET plan_cache_mode = force_generic_plan; RESET seq_page_cost""")
    query = f"SELECT id FROM faces JOIN people USING (owner) ORDER BY {D} LIMIT"
    faces.execute(f"PREPARE search AS {query} $1")
    assert sorted(faces.execute("EXECUTE search(5)").fetchall()) == plain_rows(faces, f"{query} 5")
    assert last_search(faces).candidates_verified < 100


@pytest.mark.parametrize(
    "rest",
    [
        "WHERE e <-> '[0,0]' < 1.5 LIMIT 5",
        "WHERE current_user <> 'x' AND e <-> '[0,0]' < (SELECT 9000) AND id = 1",
        "ORDER BY e <-> '[0,0]' LIMIT 5",
    ],
)
def test_current_of_never_names_a_parent_s_row_for_a_child_s(db, rest):
    db.execute("""
        CREATE TABLE parent (id int, e facevec(2)); CREATE TABLE child () INHERITS (parent);
        INSERT INTO child VALUES (1, '[1,0]');
        INSERT INTO parent SELECT i, ARRAY[i, 0] FROM generate_series(2, 5000) i;
        CREATE INDEX ON parent USING facevec (e); CREATE INDEX ON child USING facevec (e);
        ANALYZE; SET seq_page_cost = 100""")
    outcomes = []
    for uses_index in "off", "on":
        for table in "ONLY parent", "parent":
            with db.transaction(force_rollback=True):
                db.execute(f"SET LOCAL enable_indexscan = {uses_index}")
                db.execute(f"DECLARE c CURSOR FOR SELECT id FROM parent {rest}")
                assert db.execute("FETCH c").fetchall() == [(1,)]
                try:
                    deleted = db.execute(f"DELETE FROM {table} WHERE CURRENT OF c RETURNING id")
                    outcomes.append(deleted.fetchall())
                except psycopg.errors.InvalidCursorState:
                    outcomes.append("refused")
    assert outcomes[:2] == outcomes[2:]
