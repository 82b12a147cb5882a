"""Plain SQL against face_topk: spellings, conditions, policies, joins and partitions."""

import itertools
import json
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from harness.binary import array_value, copy_data

from bench.lib import Bench, Statement, scenario, topk_query
from bench.lib.lines import (
    TIMED_PROBES,
    Call,
    Connection,
    Expected,
    K,
    Lines,
    assert_on_engine,
    by_turns,
    connect,
    ordered,
    policy,
    top,
    top_of,
    visitor_lines,
)
from bench.lib.searches import check_answers
from bench.lib.tables import CORES
from bench.lib.tenants import SHARES, TENANTS, Reference, TenantTable, tenant_table
from bench.lib.timing import column

THRESHOLD = 0.6  # no stranger has a row so near
JOINED_PROBES = 10_000
PARTITIONS = 128


def matches(reference: Reference) -> list[int]:
    return reference.nearest(K, within=THRESHOLD)


def count(reference: Reference) -> list[int]:
    return [len(matches(reference))]


# The parameters are the probe, the same probe again, the threshold, one less it, and k.
PARAMETERS = "facevec, facevec, float8, float8, bigint"
D = "(embedding <=> $1)"
SPELLINGS: dict[str, tuple[str, Expected]] = {
    "ORDER BY d": (f"SELECT id FROM {{t}} ORDER BY {D} LIMIT $5", top),
    "d < t ORDER BY d, two parameters": (
        f"SELECT id FROM {{t}} WHERE {D} < $3 ORDER BY embedding <=> $2 LIMIT $5",
        matches,
    ),
    "1 - d > s ORDER BY d": (
        f"SELECT id FROM {{t}} WHERE 1 - {D} > $4 ORDER BY {D} LIMIT $5",
        matches,
    ),
    "d < t": (f"SELECT id FROM {{t}} WHERE {D} < $3", matches),
    "d < t ORDER BY d, no LIMIT": (f"SELECT id FROM {{t}} WHERE {D} < $3 ORDER BY {D}", matches),
    "EXISTS": (f"SELECT EXISTS (SELECT FROM {{t}} WHERE {D} < $3)::int::bigint AS id", count),
    "count": (f"SELECT count(*) AS id FROM {{t}} WHERE {D} < $3", count),
    "DISTINCT ON": (
        f"SELECT DISTINCT ON (tenant) id FROM {{t}} WHERE {D} < $3 ORDER BY tenant, {D}",
        matches,
    ),
    "GROUP BY": (
        f"SELECT min(id) AS id, min({D}) FROM {{t}} WHERE {D} < $3 GROUP BY tenant ORDER BY 2",
        matches,
    ),
    "ORDER BY 1 - d DESC": (f"SELECT id FROM {{t}} ORDER BY 1 - {D} DESC LIMIT $5", top),
    "face_similarity DESC": (
        "SELECT id FROM {t} ORDER BY face_similarity(embedding, $1) DESC LIMIT $5",
        top,
    ),
    "a probe from a joined CTE": (
        "WITH q AS MATERIALIZED (SELECT $1 AS p)"
        " SELECT id FROM {t}, q ORDER BY embedding <=> p LIMIT $5",
        top,
    ),
    "ORDER BY d, id": (f"SELECT id FROM {{t}} ORDER BY {D}, id LIMIT $5", top),
}


def prepare_spelling(db: Connection, query: str) -> Call:
    """SQL's PREPARE, which unlike the protocol's lets a query leave parameters unused."""
    statement = Statement(db, "")
    name = statement.name.decode()
    db.execute(f"DEALLOCATE {name}; PREPARE {name} ({PARAMETERS}) AS {query}")
    rest = struct.pack(">d", THRESHOLD), struct.pack(">d", 1 - THRESHOLD), struct.pack(">q", K)
    return lambda probe: statement(probe, probe, *rest)


@scenario
def spellings(bench: Bench) -> None:
    """Each usual way to ask for near faces, with custom and generic plans."""
    table, lines = visitor_lines(bench)
    for (name, (query, expected)), plan in itertools.product(
        SPELLINGS.items(), ["custom", "generic"]
    ):
        with connect(bench, f"plan_cache_mode = force_{plan}_plan") as db:
            search = prepare_spelling(db, query.format(t=table.name))
            lines.against_topk(f"{name}, {plan}", db, search, expected)


@scenario
def conditions(bench: Bench) -> None:
    """WHERE and `filter` on columns with no btree, also where they keep only far rows."""
    table, scattered = visitor_lines(bench)
    correlated = Lines(bench, table, table.leaning(TIMED_PROBES))
    cases = [("", scattered, "band", table.band), (", correlated", correlated, "lean", table.lean)]
    with connect(bench) as db:
        for (suffix, lines, name, values), last in itertools.product(cases, range(len(SHARES))):
            listed = json.dumps({name: list(range(last + 1))})
            queries = {
                "WHERE": ordered(table.name, f"{name} <= {last}"),
                "filter": f"{topk_query(table, K)[:-1]}, filter => '{listed}')",
            }
            for way, query in queries.items():
                figure = f"{way} keeps {SHARES[last] * 100:g} %{suffix}"
                lines.against_topk(figure, db, Statement(db, query), top_of(values <= last))


@scenario
def policies(bench: Bench) -> None:
    """Row-level security, for the largest, a middling and the smallest of 200 tenants."""
    table, lines = visitor_lines(bench)
    usual = {
        "current_setting": "tenant = current_setting('app.tenant')::int",
        "uid()": "account = uid()",
        "IN (SELECT)": "tenant IN"
        " (SELECT tenant FROM members WHERE login = current_setting('app.tenant'))",
    }
    queries = {"face_topk": topk_query(table, K), "ORDER BY": ordered(table.name)}
    for name, condition in usual.items():
        with policy(bench, table, condition), connect(bench, "ROLE app") as db:
            for tenant, way in itertools.product([0, 15, TENANTS - 1], queries):
                db.execute(f"SET app.tenant = {tenant}")
                kept = table.tenant == tenant
                figure = f"policy {name}, {kept.mean():.2%} of rows, {way}"
                lines.against_topk(figure, db, Statement(db, queries[way]), top_of(kept))


def sorted_pairs(result: Any) -> list[tuple[int, int]]:
    return sorted(zip(column(result, "probe", ">i8"), column(result, "id", ">i8"), strict=True))


@scenario
def policy_batches(bench: Bench) -> None:
    """face_topk_batch under a policy, against the owner's with a filter for the same tenant."""
    table, _ = visitor_lines(bench)
    facevec = bench.value("SELECT 'facevec'::regtype::oid")
    query = f"SELECT probe::bigint, id FROM face_topk_batch('{table.name}', $1::facevec[], {K}"
    filtered = Statement(bench.db, f"""{query}, filter => '{{"tenant": 0}}')""")
    own = "tenant = current_setting('app.tenant')::int"
    with policy(bench, table, own), connect(bench, "ROLE app", "app.tenant = 0") as db:
        search = Statement(db, f"{query})")
        for size in 16, 1024:
            probes = array_value(facevec, table.binary(table.visitors(size)))
            assert sorted_pairs(search(probes)) == sorted_pairs(filtered(probes))
            assert_on_engine(bench, db, "a batch under a policy")
            ours, base = by_turns([search, filtered], [probes])
            bench.report.slowdown(f"{size:,} probes under a policy", ours, "filter", base, None)


@scenario
def joins(bench: Bench) -> None:
    """A join, EXISTS and LATERAL of 10,000 probes, against face_topk_batch."""
    table = tenant_table(bench)
    probes = table.visitors(max(2, round(JOINED_PROBES * min(1, bench.scale))))
    batch = f"""SELECT probe::bigint - 1 AS probe, id, distance FROM face_topk_batch(
                    '{table.name}', ARRAY(SELECT p FROM visitors ORDER BY probe), """
    near = f"embedding <=> p < {THRESHOLD}"
    cases = {
        "LATERAL": (
            f"""SELECT probe, id FROM visitors, LATERAL (
                    SELECT id FROM {table.name} ORDER BY embedding <=> p LIMIT {K}) nearest""",
            f"{batch} {K})",
        ),
        "JOIN": (
            f"SELECT probe, id FROM visitors JOIN {table.name} ON {near}",
            f"{batch} NULL, max_distance => {THRESHOLD})",
        ),
        "EXISTS": (
            f"""SELECT probe, 0::bigint AS id FROM visitors
                 WHERE EXISTS (SELECT FROM {table.name} WHERE {near})""",
            f"SELECT probe, 0::bigint AS id FROM ({batch} 1, max_distance => {THRESHOLD})) found",
        ),
    }
    with connect(bench) as db:
        db.execute("CREATE TEMPORARY TABLE visitors (probe bigint, p facevec(256))")
        with db.cursor().copy("COPY visitors FROM STDIN (FORMAT binary)") as copy:
            for piece in copy_data(np.arange(len(probes)).astype(">i8"), table.binary(probes)):
                copy.write(piece)
        db.execute("ANALYZE visitors")
        first = Statement(db, f"{batch} {K}) WHERE probe <= 2")()
        ids, found = column(first, "id", ">i8"), column(first, "distance", ">f8")
        check_answers(table, probes[:2], [(ids[:K], found[:K]), (ids[K:], found[K:])], K)
        for name, (query, peer) in cases.items():
            join, search = Statement(db, query), Statement(db, peer)
            assert sorted_pairs(search()) == sorted_pairs(join()), f"{name} gave other rows"
            assert_on_engine(bench, db, name)
            ours, base = by_turns([ignoring_probe(join), ignoring_probe(search)], [b""])
            figure = f"{name} of {len(probes):,} probes"
            bench.report.slowdown(figure, ours, "face_topk_batch", base, 1.5)


def ignoring_probe(statement: Statement) -> Call:
    return lambda _: statement()


@contextmanager
def partitioned_copy(bench: Bench, table: TenantTable, rows: int) -> Iterator[None]:
    """Its first rows, as the table `parts`."""
    bench.db.execute(f"CREATE TABLE parts (LIKE {table.name} INCLUDING ALL) PARTITION BY HASH (id)")
    for n in range(PARTITIONS):
        bench.db.execute(f"""CREATE TABLE part_{n} PARTITION OF parts
                                FOR VALUES WITH (MODULUS {PARTITIONS}, REMAINDER {n})""")
    pages = bench.value(f"SELECT pg_relation_size('{table.name}') / 8192")
    edges = np.linspace(0, pages, 4 * CORES + 1, dtype=int)

    def run(statement: str) -> None:
        with connect(bench, "enable_seqscan = off", "jit = off") as db:
            db.execute(statement)

    fills = [
        f"""INSERT INTO parts SELECT * FROM {table.name}
             WHERE ctid >= '({first},0)' AND ctid < '({end},0)' AND id < {rows}"""
        for first, end in itertools.pairwise(edges)
    ]
    names = [f"part_{n}" for n in range(PARTITIONS)]
    vacuums = [f"VACUUM {', '.join(names[i::CORES])}" for i in range(min(CORES, PARTITIONS))]
    try:
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(run, fills))
            list(pool.map(run, vacuums))
        yield
    finally:
        bench.db.execute("DROP TABLE parts")


@scenario
def partitions(bench: Bench) -> None:
    """128 partitions: of 1 M rows on a GPU, and of the whole table on the CPU."""
    table, lines = visitor_lines(bench)
    rows = bench.rows(gpu=1_000_000, cpu=500_000)
    queries = {
        "face_topk": f"SELECT * FROM face_topk('parts', $1::facevec, {K})",
        "ORDER BY": ordered("parts"),
    }
    with partitioned_copy(bench, table, rows), connect(bench) as db:
        for way, query in queries.items():
            figure = f"{rows:,} rows in {PARTITIONS} partitions, {way}"
            search = Statement(db, query)
            lines.check(figure, search, top_of(np.arange(table.gallery.rows) < rows))
            assert_on_engine(bench, db, figure)
            lines.warm_up(search)
            ours, base = by_turns([search, lines.topk], lines.probes)
            if bench.on_gpu:
                bench.report.value(figure, ours.median, "ms", at_most=1.2, p99=ours.p99)
            else:
                bench.report.slowdown(figure, ours, "face_topk of one table", base, 1.3)
