"""Random queries give the same rows through a face scan as through the server's own plans."""

import os
import random

import psycopg
import pytest
from plans import FACE_SCAN, plan_of
from queries import change_rows, condition, create_tables, draw, with_parameters
from searching import use_device

QUERIES = int(os.environ.get("FACEVEC_QUERIES", "150"))
SETTINGS = [
    "enable_sort = off",
    "enable_seqscan = off",
    "enable_incremental_sort = off",
    "enable_material = off",
    "enable_partitionwise_join = on",
    "facevec.device = auto",
    "facevec.device = off",
    "work_mem = '64kB'",
    "enable_hashjoin = off",
    "enable_memoize = off",
    "min_parallel_table_scan_size = 0; SET LOCAL parallel_setup_cost = 0",
    "{in_worker} = on",
]


def run(db, query, settings, is_generic):
    in_worker = (
        "debug_parallel_query" if db.info.server_version >= 160_000 else "force_parallel_mode"
    )
    statement = query.text
    with db.transaction(force_rollback=True):
        db.execute("".join(f"SET LOCAL {each};" for each in settings).format(in_worker=in_worker))
        if is_generic:
            text, arguments = with_parameters(query.text)
            db.execute(f"DEALLOCATE ALL; PREPARE drawn AS {text}".encode())
            statement = f"EXECUTE drawn {arguments}"
        rows = [repr(row) for row in db.execute(statement.encode())]
        plan = plan_of(db, f"(ANALYZE, TIMING off) {statement}")
    rows = [row.replace("-0.0", "0.0") for row in rows]
    return rows, plan


@pytest.mark.parametrize(
    ("column", "is_partitioned", "has_policy"),
    [
        ("facevec(4)", False, False),
        ("facevec(4)", True, False),
        ("facevec", False, True),
        ("facevec(4)", True, True),
        ("real[]", False, False),
        ("facehash", True, False),
        ("vector(4)", False, False),
        ("halfvec(4)", True, False),
    ],
)
def test_random_queries(db, device, column, is_partitioned, has_policy):
    if column.startswith(("vector", "halfvec")):
        if not db.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount:
            pytest.skip("pgvector is not installed")
        db.execute("CREATE EXTENSION vector; SELECT facevec_link_pgvector()")
    rng = random.Random(f"{column} {is_partitioned} {os.environ.get('FACEVEC_SEED', '')}")
    use_device(db, device)
    db.prepare_threshold = None
    db.execute("SET plan_cache_mode = force_generic_plan")
    create_tables(db, rng, column, is_partitioned)
    db.execute("SET jit = off; GRANT SELECT ON ALL TABLES IN SCHEMA public TO pg_monitor")
    role = ["ROLE pg_monitor"] if has_policy else []
    db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (true)")
    on_engine = 0
    for step in range(QUERIES):
        if step % 10 == 0:
            change_rows(db, rng, step, column)
            db.execute(f"ALTER POLICY own ON t USING ({condition(rng, 1)})")
        query = draw(rng, column)
        settings = rng.sample(SETTINGS, rng.choice([0, 0, 1, 2]))
        is_generic = rng.random() < 0.3
        try:
            expected, plan = run(db, query, [*role, "enable_indexscan = off"], is_generic)
        except psycopg.errors.NumericValueOutOfRange:
            continue  # for a far row, which a face scan may never meet
        assert FACE_SCAN not in plan
        # On so small a table, cheap rows and dear pages stand for a large one.
        print(query.text, settings, is_generic)  # pytest shows it if the next line raises an error
        found, plan = run(
            db,
            query,
            [*role, "seq_page_cost = 100", "random_page_cost = 400", *settings],
            is_generic,
        )
        case = f"{query.text}\n{settings} {is_generic=}\n{plan}"
        assert sorted(found) == sorted(expected), case
        if query.is_ordered:
            keys = [[row.rsplit(",", 1)[-1] for row in rows] for rows in (found, expected)]
            assert keys[0] == keys[1], case
        if query.must_use_face_scan and not settings and not has_policy:
            assert FACE_SCAN in plan, case
        on_engine += f"Device: {device}" in plan
    assert on_engine > QUERIES // (8 if has_policy else 3)
