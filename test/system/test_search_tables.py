"""Kinds of relations, columns, keys and filters."""

import numpy as np
import psycopg
import pytest
from searching import METRICS, check, last_search, literal, load, scan, topk, use_device

PROBE = [0.3, -1, 0.5, 2]


def fill(db, table, rows, dims=4, first_id=1):
    load(db, table, np.random.default_rng(first_id).normal(size=(rows, dims)), first_id)


def needs_extension(db, name):
    if not db.execute("SELECT FROM pg_available_extensions WHERE name = %s", [name]).rowcount:
        pytest.skip(f"{name} is not installed")
    db.execute(f"CREATE EXTENSION {name}")


@pytest.mark.parametrize("column", ["real[]", "float8[]", "vector", "facevec"])
def test_column_types_in_every_stored_form(db, device, column):
    """Short header, plain, compressed, out of line, and both; bare and under a domain."""
    if column == "vector":
        needs_extension(db, "vector")
    use_device(db, device)
    rng = np.random.default_rng(0)
    db.execute(f"CREATE DOMAIN embedding AS {column}")
    for number, (dims, zeros) in enumerate([(3, 0), (99, 0), (900, 0.99), (3000, 0), (9000, 0.9)]):
        vectors = rng.normal(size=(20, dims)) * (rng.random((20, dims)) >= zeros)
        table, stored = f"t{number}", ["embedding", column][number % 2]
        db.execute(
            f"CREATE TABLE {table} (note text DEFAULT 'a', id int, e {stored});"
            f" ALTER TABLE {table} ALTER e SET STORAGE extended;"
            f" CREATE VIEW {table}_plain AS SELECT id, e::real[] FROM {table};"
            f" CREATE VIEW {table}_view AS TABLE {table}"
        )
        db.cursor().executemany(
            f"INSERT INTO {table} (id, e) VALUES (%s, %s::real[]::{column})",
            [(i, literal(vector)) for i, vector in enumerate(vectors)],
        )
        for metric in METRICS[:2]:
            probe = rng.normal(size=dims)
            found = topk(db, table, probe, 3, metric)
            assert last_search(db).path == device
            assert found == check(db, "sql", f"{table}_plain", probe, 3, metric)
            assert found == topk(db, f"{table}_view", probe, 3, metric)


def test_a_pgvector_value_is_a_probe(db):
    needs_extension(db, "vector")
    db.execute("CREATE TABLE t AS SELECT 1 AS id, '[3,4]'::vector(2) AS e")
    for call in ("face_topk('t', '[0,0]'::vector", "face_topk_batch('t', ARRAY['[0,0]'::vector]"):
        assert db.execute(f"SELECT distance FROM {call}, 1, 'l2')").fetchall() == [(5,)]


def test_parameters_as_a_driver_sends_them(db):
    db.execute("CREATE TABLE t AS SELECT 1 AS id, '[3,4]'::facevec(2, l2) AS e")
    for probe in ("[0, 0]", "0 0", [0.0, 0.0], [0, 0]):
        assert db.execute("SELECT distance FROM face_topk(%s, %s)", ["t", probe]).fetchone() == (5,)
    for probes in ([[3.0, 4.0], [0.0, 0.0]], ["[3,4]", "[0,0]"], "[[3, 4], [0, 0]]"):
        found = db.execute("SELECT probe, distance FROM face_topk_batch('t', %s)", [probes])
        assert found.fetchall() == [(1, 0), (2, 5)]


def test_relations_that_are_not_cached(db, device):
    use_device(db, device)
    for kind in ("TEMP", "UNLOGGED"):
        db.execute(f"CREATE {kind} TABLE t_{kind} (id int, e facevec)")
        for first_id in (1, 301):
            fill(db, f"t_{kind}", 300, first_id=first_id)
            check(db, "local", f"t_{kind}", PROBE, 10)
    db.execute("ALTER TABLE t_unlogged SET LOGGED")
    check(db, device, "t_unlogged", PROBE, 10)


def test_materialized_view(db, device):
    use_device(db, device)
    db.execute("CREATE TABLE t (id int, e facevec)")
    db.execute("CREATE MATERIALIZED VIEW m AS TABLE t WITH NO DATA; CREATE UNIQUE INDEX ON m (id)")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="not been populated"):
        topk(db, "m", PROBE, 1)
    for number, how in enumerate(["", "CONCURRENTLY", ""]):
        fill(db, "t", 200, first_id=1 + 200 * number)
        db.execute(f"REFRESH MATERIALIZED VIEW {how} m")
        assert len(check(db, device, "m", PROBE, 1000)) == 200 * (number + 1)


def test_virtual_column(db, device):
    if db.info.server_version < 180000:
        pytest.skip("virtual columns came with PostgreSQL 18")
    use_device(db, device)
    db.execute("CREATE TABLE t (id int, e facevec, owner int GENERATED ALWAYS AS (mod(id, 5)))")
    fill(db, "t", 100)
    check(db, device, "t", PROBE, 5)
    assert len(check(db, "sql", "t", PROBE, 5, where="owner = 2", filter={"owner": 2})) == 5
    rows = db.execute(
        "SELECT (face).id, (face).owner FROM face_topk(NULL::t, %s)", [literal(PROBE)]
    )
    assert all(owner == number % 5 for number, owner in rows)


def test_partitions_with_other_column_orders(db, device):
    use_device(db, device)
    db.execute(
        "CREATE TABLE t (gone int, id int PRIMARY KEY, e facevec(4), note text DEFAULT 'n')"
        " PARTITION BY RANGE (id); ALTER TABLE t DROP gone"
    )
    assert topk(db, "t", PROBE, 5) == []
    db.execute(
        "CREATE TABLE low (note text, e facevec(4), id int NOT NULL);"
        " ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (300);"
        " CREATE UNLOGGED TABLE mid PARTITION OF t FOR VALUES FROM (300) TO (600);"
        " CREATE TABLE high PARTITION OF t DEFAULT PARTITION BY HASH (id);"
        " CREATE TABLE even PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 0);"
        " CREATE TABLE odd PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 1)"
    )
    fill(db, "t", 1200)
    for k in (1, 10, 700, 2000):
        check(db, device, "t", PROBE, k)
    assert db.execute(
        "SELECT count(*) FROM face_topk(NULL::t, %s, 2000) f JOIN t ON t::text = f.face::text",
        [literal(PROBE)],
    ).fetchone() == (1200,)
    for ids in ([5], [299, 300], [700, 701, 702, 5000, None]):
        where = f"id IN ({', '.join(str(number) for number in ids if number)})"
        found = topk(db, "t", PROBE, 5, filter={"id": ids})
        assert found == check(db, device, "t", PROBE, 5, where=where, filter={"id": ids})
    db.execute("ALTER TABLE t DETACH PARTITION low")
    assert len(check(db, device, "t", PROBE, 2000)) == 901


def test_a_filter_prunes_partitions(db):
    db.execute(
        "CREATE TABLE t (id int, e facevec, site text) PARTITION BY LIST (site);"
        " CREATE TABLE a PARTITION OF t FOR VALUES IN ('a');"
        " CREATE TABLE b PARTITION OF t FOR VALUES IN ('b', NULL);"
        " CREATE TABLE rest PARTITION OF t DEFAULT;"
        " INSERT INTO t SELECT i, ARRAY[i, 1, 1, 1], (ARRAY['a', 'b', 'c'])[mod(i, 4)]"
        " FROM generate_series(1, 400) i"
    )
    for site, scanned in [("a", 100), ("b", 200), ("c", 100), (None, 200)]:
        where = f"site = '{site}'" if site else "site IS NULL"
        assert check(db, "local", "t", PROBE, 5, where=where, filter={"site": site})
        assert last_search(db).rounds == 1
        assert last_search(db).rows_scanned <= scanned


def test_inheritance(db, device):
    use_device(db, device)
    db.execute(
        "CREATE TABLE t (id int, e facevec); CREATE TABLE other (x int, e facevec);"
        " CREATE TABLE child () INHERITS (other, t); CREATE TABLE grandchild () INHERITS (child, t)"
    )
    for number, table in enumerate(["t", "child", "grandchild"]):
        fill(db, table, 100, first_id=1 + 100 * number)
    assert len(check(db, device, "t", PROBE, 1000)) == 300


def test_foreign_partition(cluster, db):
    needs_extension(db, "postgres_fdw")
    db.execute(
        "CREATE TABLE far (id int, e facevec); CREATE TABLE t (LIKE far) PARTITION BY RANGE (id);"
        " CREATE TABLE near PARTITION OF t DEFAULT;"
        f" CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{cluster.folder}',"
        f" port '{cluster.port}', dbname '{db.info.dbname}'); "
        f" CREATE USER MAPPING FOR USER SERVER s OPTIONS (user '{db.info.user}');"
        " CREATE FOREIGN TABLE shard PARTITION OF t FOR VALUES FROM (0) TO (100)"
        " SERVER s OPTIONS (table_name 'far')"
    )
    fill(db, "t", 200)
    assert len(check(db, "sql", "t", PROBE, 150)) == 150
    assert len(check(db, "sql", "shard", PROBE, 150)) == 99

    enrol = "SELECT enrolled FROM face_enroll(ROW(0, %s::facevec)::t, 0.5, 'l2')"
    face = literal(np.full(len(PROBE), 100))
    assert [db.execute(enrol, [face]).fetchall() for _ in range(2)] == [[(True,)], [(False,)]]
    assert db.execute("SELECT count(*) FROM far").fetchall() == [(100,)]
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="default"):
        db.execute(enrol, [None])


FILTERS = [
    ({"owner": 7}, "owner = 7"),
    ({"owner": 7.0}, "owner = 7"),
    ({"Owner": "7"}, "owner = 7"),
    ({"owner": [3, 99, 3, 1000]}, "owner IN (3, 99)"),
    ({"owner": []}, "false"),
    ({"owner": -1}, "false"),
    ({"tag": None}, "tag IS NULL"),
    (
        {"tag": ["a'; --", None], "owner": [1, 2]},
        "coalesce(tag = 'a''; --', true) AND owner IN (1, 2)",
    ),
    ({"tag": "b", "owner": 5}, "tag = 'b' AND owner = 5"),
    ({"code": "ab"}, "code = 'ab'"),
    ({"code": "abc"}, "false"),
    ({'odd "name': True}, '"odd ""name"'),
    ({"uid": "c4ca4238-a0b9-2382-0dcc-509a6f75849b"}, "id = 1"),
    ({}, "true"),
]


@pytest.mark.parametrize("indexed", [False, True])
def test_filters(db, device, indexed):
    db.execute(
        "CREATE DOMAIN person AS int; CREATE TABLE t (id int PRIMARY KEY, e facevec(4),"
        ' owner person, tag varchar(9), code char(2), "odd ""name" bool, uid uuid)'
    )
    fill(db, "t", 6000)
    if indexed:
        db.execute(
            "CREATE INDEX ON t (owner) WHERE id < 100; CREATE INDEX ON t (owner DESC, tag);"
            " CREATE INDEX ON t (tag); CREATE INDEX ON t (code); CREATE INDEX ON t (uid)"
        )
    db.execute(
        "UPDATE t SET owner = mod(id, 100), tag = (ARRAY['a''; --', 'b'])[mod(id, 3)],"
        """ code = (ARRAY['ab'])[mod(id, 50)], "odd ""name" = mod(id, 2) = 0,"""
        " uid = md5(id::text)::uuid; CREATE VIEW v AS TABLE t"
    )
    for conditions, where in FILTERS:
        check(db, use_device(db, device), "t", PROBE, 10, where=where, filter=conditions)
        use_device(db, "off")
        assert topk(db, "t", PROBE, 10, filter=conditions) == scan(db, "t", PROBE, 10, where=where)
        check(db, "sql", "v", PROBE, 10, where=where, filter=conditions)


def test_work_that_a_filter_takes(db, device):
    db.execute(
        "CREATE TABLE t (id int, e facevec(4), hundredth int GENERATED ALWAYS AS (mod(id, 100))"
        " STORED, owner int GENERATED ALWAYS AS (id / 20) STORED); CREATE INDEX ON t (owner)"
    )
    fill(db, "t", 40_000)
    db.execute("ANALYZE t")
    check(db, "sql", "t", PROBE, 10, where="owner = 9", filter={"owner": 9})
    assert last_search(db).path == "sql", "the btree serves it"

    use_device(db, device)
    for column, values in [("owner", [9]), ("hundredth", [3]), ("hundredth", [1, 2, 3, 4, 5, 6])]:
        where = f"{column} = ANY (ARRAY{values})"
        check(db, device, "t", PROBE, 10, where=where, filter={column: values})
        assert last_search(db).rounds == 1 and last_search(db).candidates_verified < 40


def test_auto_scans_small_tables_itself(db):
    db.execute("CREATE TABLE t (id int, e facevec(64))")
    fill(db, "t", 1000, 64)
    check(db, "local", "t", np.ones(64), 10)
    fill(db, "t", 6000, 64, 1001)
    topk(db, "t", np.ones(64), 10)
    assert last_search(db).path in ("cpu", "gpu")
    assert last_search(db).rounds == 1


def test_any_schema_and_search_path(cluster, empty_database, device):
    with cluster.connect(empty_database) as db:
        db.execute(
            'CREATE SCHEMA "my ext"; CREATE EXTENSION facevec SCHEMA "my ext";'
            ' CREATE TABLE "T t" (id int, t int, "E e" real[]); CREATE VIEW "V v" AS TABLE "T t";'
            """ INSERT INTO "T t" VALUES (1, 7, '{3,4}'); SET search_path = ''"""
        )
        use_device(db, device)
        for gallery in ("""'public."T t"'""", """'public."V v"'""", 'NULL::public."V v"'):
            assert db.execute(
                f"""SELECT distance FROM "my ext".face_topk({gallery}, '[0,0]', 1, 'l2',"""
                """ col => 'E e', filter => '{"t": [7, 8]}')"""
            ).fetchall() == [(5,)]


def test_serializable_local_scan_sees_a_concurrent_enrolment(cluster, db):
    db.execute("CREATE TABLE t (id int, e facevec)")
    with cluster.connect(db.info.dbname) as other:
        for desk in (db, other):
            desk.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
            assert topk(desk, "t", [1], 1) == []
            assert last_search(desk).path == "local"
            desk.execute("INSERT INTO t VALUES (1, '[1]')")
        db.execute("COMMIT")
        with pytest.raises(psycopg.errors.SerializationFailure):
            other.execute("COMMIT")
