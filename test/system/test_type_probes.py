"""A probe, in each form that a driver sends it, against each type of column."""

import asyncio
import io
import json
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import numpy as np
import psycopg
import pytest
from harness.cluster import SUPERUSER
from plans import FACE_SCAN
from test_search_tables import needs_extension

PROBE = [3, -1, 2]
# Whole numbers, so that every type of column holds them exactly.
ROWS = np.random.default_rng(1).integers(-99, 100, (500, 3))
DOTS = ROWS @ PROBE
COSINE = np.argsort(-DOTS / np.linalg.norm(ROWS, axis=1))[:5].tolist()
L2 = np.argsort(np.linalg.norm(ROWS - PROBE, axis=1))[:5].tolist()
IP = np.argsort(-DOTS)[:5].tolist()

OPERATORS = {"e <=> %s": COSINE, "e <-> %s": L2, "e <#> %s": IP}
OTHER_ORDERS = {
    "%s <=> e": COSINE,
    "cosine_distance(e, %s)": COSINE,
    "l2_distance(%s, e)": L2,
    "inner_product(e, %s) DESC": IP,
    "face_similarity(e, %s) DESC": COSINE,
    "face_score(e, %s)": IP,
}
QUERIES = {
    **{
        f"SELECT id FROM t ORDER BY {o} LIMIT 5": ids
        for o, ids in (OPERATORS | OTHER_ORDERS).items()
    },
    "SELECT id FROM face_topk('t', %s, 5)": COSINE,
    "SELECT face_dims(face_normalize(%s))": [3],
}
BUILT_IN = ["real[]", "float8[]", "smallint[]", "integer[]", "bigint[]", "numeric[]"]
JDBC = Path("/usr/share/java/postgresql.jar")


def create(db, column="facevec(3)"):
    db.execute(f"CREATE TABLE t (id int PRIMARY KEY, e {column})")
    db.execute(
        f"INSERT INTO t SELECT n - 1, v::real[]::{column}"
        "  FROM unnest(%s::text[]) WITH ORDINALITY AS u (v, n)",
        [["{{{},{},{}}}".format(*row) for row in ROWS]],
    )
    db.execute("CREATE INDEX ON t USING facevec (e)")
    db.execute(
        f"ALTER DATABASE {db.info.dbname} SET enable_seqscan = off; SET enable_seqscan = off"
    )


def link(db):
    needs_extension(db, "vector")
    db.execute("SELECT facevec_link_pgvector()")


def first_column(rows):
    return [row[0] for row in rows]


def is_indexed(plan):
    return FACE_SCAN in str(plan) and "Sort" not in str(plan)


def check_typed_probe(db, order, probe_type, expected):
    """With the value known to the planner, and in a generic plan."""
    value = "{3,-1,2}" if probe_type.endswith("[]") else str(PROBE)
    db.execute(f"PREPARE q ({probe_type}) AS SELECT id FROM t ORDER BY {order % '$1'} LIMIT 5")
    for mode in ("force_custom_plan", "force_generic_plan"):
        db.execute(f"SET plan_cache_mode = {mode}")
        assert first_column(db.execute(f"EXECUTE q ('{value}')")) == expected, (order, probe_type)
        plan = db.execute(f"EXPLAIN EXECUTE q ('{value}')").fetchall()
        assert is_indexed(plan), (order, probe_type, plan)
    db.execute("DEALLOCATE q")


@pytest.mark.parametrize("column", ["facevec(3)", "real[]", "float8[]", "smallint[]"])
def test_typed_probes_reach_the_index(db, column):
    create(db, column)
    for probe_type in [*BUILT_IN, "facevec", "unknown", "text", "varchar", "json", "jsonb"]:
        for order, expected in OPERATORS.items():
            check_typed_probe(db, order, probe_type, expected)
        check_typed_probe(db, "face_similarity(e, %s) DESC", probe_type, COSINE)


def test_other_spellings_reach_the_index(db):
    create(db)
    for probe_type in [*BUILT_IN, "facevec", "unknown", "text", "varchar"]:
        for order, expected in OTHER_ORDERS.items():
            check_typed_probe(db, order, probe_type, expected)


@pytest.mark.parametrize("probe_type", ["vector", "halfvec"])
def test_pgvector_probes(db, probe_type):
    needs_extension(db, "vector")
    create(db)
    check_typed_probe(db, "e <=> %s", probe_type, COSINE)
    db.execute("SELECT facevec_link_pgvector()")
    for order, expected in (OPERATORS | OTHER_ORDERS).items():
        check_typed_probe(db, order, probe_type, expected)
    for query, expected in QUERIES.items():
        assert first_column(db.execute(query % f"'{PROBE}'::{probe_type}")) == expected, query


@pytest.mark.parametrize("column", ["vector(3)", "halfvec(3)"])
def test_pgvector_columns(db, column):
    link(db)
    create(db, column)
    for probe_type in [*BUILT_IN, "unknown", column, "facevec", "text", "varchar"]:
        for order, expected in OPERATORS.items():
            check_typed_probe(db, order, probe_type, expected)


@pytest.mark.parametrize("column", ["smallint[]", "halfvec", "halfvec(3)"])
def test_columns_are_searched_where_they_are(db, device, column):
    if "halfvec" in column:
        link(db)
    create(db, column)
    db.execute("CREATE VIEW v AS SELECT * FROM t OFFSET 0")
    for setting, gallery in [(device, "t"), ("auto", "t"), ("auto", "v")]:
        db.execute(f"SET facevec.device = {setting}")
        for metric, expected in [("cosine", COSINE), ("l2", L2), ("ip", IP)]:
            found = db.execute(f"SELECT id FROM face_topk('{gallery}', %s, 5, %s)", [PROBE, metric])
            assert first_column(found) == expected


@pytest.mark.parametrize("column", ["smallint[]", "halfvec(33)"])
def test_index_equals_a_sequential_scan(db, device, column):
    """With extreme values, near ties, a zero vector and a NULL."""
    if "halfvec" in column:
        link(db)
    random = np.random.default_rng(3)
    rows = random.integers(-32_000, 32_000, 33) + random.integers(-40, 40, (1500, 33))
    rows[:500] = random.integers(-32_768, 32_768, (500, 33))
    rows[0] = 0
    db.execute(f"CREATE TABLE t (id serial, e {column}); CREATE INDEX ON t USING facevec (e)")
    db.cursor().executemany("INSERT INTO t (e) VALUES (%s::real[])", [[r] for r in rows.tolist()])
    db.execute(f"INSERT INTO t DEFAULT VALUES; SET facevec.device = {device}")
    literal, listed = f"'{rows[700].tolist()}'", f"ARRAY{rows[700].tolist()}"
    orders = [order % probe for order in OPERATORS for probe in (literal, listed)]
    for order in [*orders, f"face_similarity(e, {listed}) DESC"]:
        for limit in (20, 2000):
            query = f"SELECT {order.removesuffix(' DESC')} FROM t ORDER BY {order} LIMIT {limit}"
            db.execute("SET enable_seqscan = off; SET enable_indexscan = on")
            assert is_indexed(db.execute(f"EXPLAIN {query}").fetchall())
            found = str(db.execute(query).fetchall())
            db.execute("SET enable_seqscan = on; SET enable_indexscan = off")
            assert found == str(db.execute(query).fetchall()), order[:20]


def test_every_half_keeps_its_value(db):
    link(db)
    halves = np.arange(1 << 16, dtype="u2").view("f2")
    for part in np.array_split(halves[np.isfinite(halves)], 4):
        query = "SELECT %s::real[]::halfvec::facevec::real[]"
        (back,) = db.execute(query, [part.tolist()], binary=True).fetchone()
        assert np.float32(back).tobytes() == np.float32(part).tobytes()


def test_smallint_array_is_the_last_choice_of_column(db):
    db.execute(
        """CREATE TABLE t AS
           SELECT 1 id, '{1,2,3,4}'::smallint[] box, '0x3'::facehash h, '{3,4}'::real[] e"""
    )
    assert db.execute("SELECT distance FROM face_topk('t', '[0,0]', 1, 'l2')").fetchone() == (5,)
    db.execute("ALTER TABLE t DROP e")
    assert db.execute("SELECT distance FROM face_topk('t', '0x0')").fetchone() == (2,)


def test_other_types_are_refused_by_name(db):
    create(db)
    for order in ["e <=> now()", "e <-> 5", "e <#> ARRAY[true]", "'0x1'::facehash <-> 1::real"]:
        with pytest.raises(psycopg.errors.DatatypeMismatch, match="cannot be read as"):
            db.execute(f"SELECT {order} FROM t")


def check_driver(fetch, probes):
    for probe in probes:
        for query, expected in QUERIES.items():
            assert first_column(fetch(query, probe)) == expected, (query, probe)
        assert is_indexed(fetch(f"EXPLAIN {next(iter(QUERIES))}", probe)), probe


LISTS = [PROBE, [float(x) for x in PROBE], [Decimal(x) for x in PROBE], str(PROBE)]


def test_psycopg_3(db):
    create(db)
    probes = [*LISTS, list(np.float32(PROBE)), tuple(PROBE), psycopg.types.json.Jsonb(PROBE)]
    check_driver(lambda query, probe: db.execute(query, [probe]).fetchall(), probes[:-1])
    assert first_column(db.execute(next(iter(QUERIES)), probes[-1:])) == COSINE


def test_psycopg_2(db, cluster):
    psycopg2 = pytest.importorskip("psycopg2")
    create(db)
    connection = psycopg2.connect(cluster.dsn(db.info.dbname))
    cursor = connection.cursor()
    check_driver(lambda query, probe: cursor.execute(query, [probe]) or cursor.fetchall(), LISTS)
    cursor.execute(next(iter(QUERIES)), [tuple(PROBE)])
    assert first_column(cursor) == COSINE
    connection.close()


def test_asyncpg(db, cluster):
    """It sends what the server asks for: text, unless the query names an array type."""
    asyncpg = pytest.importorskip("asyncpg")
    create(db)
    address = {"host": str(cluster.folder), "port": cluster.port, "database": db.info.dbname}
    with asyncio.Runner() as runner:
        connection = runner.run(asyncpg.connect(user=SUPERUSER, **address))

        def fetch(query, probe):
            parameter = "$1" if isinstance(probe, str) else "$1::real[]"
            return runner.run(connection.fetch(query % parameter, probe))

        check_driver(fetch, LISTS)
        runner.run(connection.close())


@pytest.mark.skipif(not (JDBC.exists() and shutil.which("javac")), reason="JDBC is not installed")
def test_jdbc(db, cluster):
    create(db)
    url = (
        f"jdbc:postgresql://127.0.0.1:{cluster.port}/{db.info.dbname}"
        f"?user={SUPERUSER}&password={cluster.password}"
    )
    queries = [query % "?" for query in QUERIES]
    program = Path(__file__).with_name("Probes.java")
    command = ["java", "-XX:TieredStopAtLevel=1", "-cp", JDBC, program, url]
    done = subprocess.run([*command, f"EXPLAIN {queries[0]}", *queries], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    lines = np.reshape(done.stdout.decode().splitlines(), (len(queries) + 1, 7))
    assert all(map(is_indexed, lines[0]))
    for answers, expected in zip(lines[1:], QUERIES.values(), strict=True):
        assert {answer.strip() for answer in answers} == {" ".join(map(str, expected))}


def saved(matrix, **options):
    file = io.StringIO()
    np.savetxt(file, matrix, **options)
    return file.getvalue()


def batch(db, text):
    return db.execute("SELECT probe, id FROM face_topk_batch('t', %s, 1)", [text]).fetchall()


def test_batches_as_programs_write_them(db):
    matrix = np.random.default_rng(2).standard_normal((3, 40)).astype("f4")
    rows = matrix.tolist()
    db.execute("CREATE TABLE t (id int, e facevec(40, l2))")
    db.cursor().executemany("INSERT INTO t VALUES (%s, %s)", enumerate(rows))
    csv = saved(matrix, delimiter=",")
    typed = [dict(enumerate(row)) for row in rows]
    for text in [
        *(saved(matrix), saved(matrix, header="model a\nrun 2"), saved(matrix, delimiter="\t")),
        *(csv, csv.strip(), "\ufeff" + csv.replace("\n", "\r\n") + "\r\n", csv.replace("\n", "\r")),
        "\n" + csv.replace(",", ";"),
        *("\n".join(map(json.dumps, each)) for each in (rows, typed, [[row] for row in rows])),
        "\n".join(f'"{row}"' for row in matrix),
        "\n".join(repr(row) for row in matrix),
        *(str(matrix), repr(matrix), str(list(matrix)), str(tuple(rows))),
        repr(matrix).replace("array", "tensor").replace("dtype=float32", "device='cuda:0'"),
        f"<tf.Tensor: shape=(3, 40), dtype=float32, numpy=\n{matrix!r}>",
        *(json.dumps(rows, indent=2), json.dumps(typed), json.dumps(csv.split())),
        "{" + ",".join(saved(matrix).splitlines()) + "}",
    ]:
        assert batch(db, text) == [(1, 0), (2, 1), (3, 2)], text[:200]
    assert batch(db, f"{rows[1]}\nnull\n\\N\n{rows[0]}\n") == [(1, 1), (4, 0)]
    assert batch(db, f"[None, {rows[2]}]") == [(2, 2)]
    assert batch(db, f"{rows[2]}\n") == batch(db, csv.split()[2]) == [(1, 2)]
    assert batch(db, "[]") == batch(db, "{ }") == []


def test_faults_of_a_batch_are_named(db):
    db.execute("CREATE TABLE t AS SELECT 1 id, '[1,2]'::facevec(2) e")
    for text, words in [
        ("", "not a list"),
        ("[[1,2],[3,4]", "not a list"),
        ("[[1,2]] [[3,4]]", "not a list"),
        ("array([[1,2]], [[3,4]])", "not a list"),
        ("1,2\n\n3,4", "blank line.*probe 2"),
        ("1,2\n3,4,\n", "empty element.*probe 2"),
        ("1\t2\n\t3\t4", "empty element.*probe 2"),
        ("[[1,2],,[3,4]]", "empty text.*probe 2"),
        ("0,5;1,5\n", "decimal comma"),
        ("x,y\n1,2", "heading"),
        ("[[1 2]\n ...\n [3 4]]", "shortened"),
        ("1,2\n3,4,5", "dimensions.*probe 2"),
    ]:
        with pytest.raises(psycopg.Error, match=f"(?s){words}"):
            batch(db, text)


def test_hashes_as_drivers_send_them(db):
    db.execute("CREATE TABLE t (id int, e facehash); CREATE INDEX ON t USING facevec (e)")
    db.execute("SET enable_seqscan = off")
    numbers = [7, 70_000, 1 << 40, (1 << 64) - 2, -1]
    db.cursor().executemany("INSERT INTO t VALUES (%s, %s)", enumerate(numbers))
    for row, number in enumerate(numbers):
        unsigned = number % (1 << 64)
        for probe in [number, unsigned, unsigned.to_bytes(8, "big"), f"{unsigned:016x}"]:
            for order in ("e <-> %s", "%s <-> e"):
                query = f"SELECT id FROM t ORDER BY {order} LIMIT 1"
                assert db.execute(query, [probe]).fetchone() == (row,)
                assert is_indexed(db.execute(f"EXPLAIN {query}", [probe]).fetchall())
            assert db.execute("SELECT id FROM face_topk('t', %s, 1)", [probe]).fetchone() == (row,)
    for probes in ["0x7\n0x11170\n", "['0x7' '0x11170']", "{0x7,0x11170}", [7, 70_000]]:
        assert batch(db, probes) == [(1, 0), (2, 1)]
