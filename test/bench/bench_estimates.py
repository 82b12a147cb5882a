"""Queries whose ordinary plan may be the faster one, whatever the planner expects."""

import contextlib
from collections.abc import Iterator

import numpy as np
from harness.devices import has_gpu

from bench.lib import Bench, Statement, scenario, topk_query
from bench.lib.lines import TIMED_PROBES, Call, K, by_turns, connect, ordered, policy, visitor_lines
from bench.lib.release import beside_1_0
from bench.lib.tenants import tenant_table
from bench.lib.timing import column

MOST_SLOWDOWN = 1.5
# The distances within which these shares of isotropic rows of 256 dimensions lie.
LOOSE_THRESHOLDS = {"half": 1, "10 %": 0.92, "1 %": 0.855, "0.1 %": 0.808, "0.01 %": 0.77}


@contextlib.contextmanager
def prepared(bench: Bench, query: str, *settings: str) -> Iterator[Call]:
    # A search that is told which device to use never gives way to a plain scan.
    free = ["facevec.device = auto"] if bench.on_gpu == has_gpu() else []
    with connect(bench, *free, *settings) as db:
        yield Statement(db, query)


def against_plain(
    bench: Bench,
    figure: str,
    query: str,
    probes: list[bytes],
    *settings: str,
    old: Bench | None = None,
) -> None:
    """Against the faster of the plan without the facevec index and, if it is given, release 1.0."""
    with contextlib.ExitStack() as stack:
        calls = {"facevec": stack.enter_context(prepared(bench, query, *settings))}
        # This hides the column from the index, and unlike enable_indexscan leaves the btrees.
        plain = query.replace("embedding <=>", "coalesce(embedding, embedding) <=>")
        off = ["enable_indexscan = off"] if plain == query else []
        calls["a plain scan"] = stack.enter_context(prepared(bench, plain, *off, *settings))
        if old:
            calls["release 1.0"] = stack.enter_context(prepared(old, query, *settings))
        for probe in probes[:2]:
            answers = [sorted(column(call(probe), "id", ">i8")) for call in calls.values()]
            assert all(answer == answers[0] for answer in answers), f"{figure} gave {answers}"
        timings = dict(zip(calls, by_turns([*calls.values()], probes), strict=True))
    ours = timings.pop("facevec")
    fastest = min(timings, key=lambda name: timings[name].median)
    bench.report.slowdown(figure, ours, fastest, timings[fastest], MOST_SLOWDOWN)


@scenario
def other_conditions(bench: Bench) -> None:
    """Conditions and policies that the engine cannot test, well and badly estimated."""
    table, lines = visitor_lines(bench)
    others = {
        "note < 25": table.note < 25,
        "note::int % 2 = 0": table.note % 2 == 0,
        "note = 7": table.note == 7,
        "band + 0 = 0": table.band == 0,
        "note::text = '99'": table.note == 99,
        "note + 0 <> note": table.note == 99,
    }
    searches = {"face_topk": topk_query(table, K), "ORDER BY": ordered(table.name)}
    own = "tenant + 0 = current_setting('app.tenant')::int"
    with beside_1_0(bench, table) as (old, copy):
        for condition, kept in others.items():
            figure = f"WHERE {condition} keeps {kept.mean():.3%}"
            against_plain(bench, figure, ordered(table.name, condition), lines.probes, old=old)
        with policy(bench, table, own), policy(old, copy, own):
            for way, query in searches.items():
                settings = "ROLE app", "app.tenant = 15"
                figure = f"another policy, {way}"
                against_plain(bench, figure, query, lines.probes, *settings, old=old)


@scenario
def discarding_joins(bench: Bench) -> None:
    """Nearest first under a join that keeps from all rows to none, with and without a btree."""
    table, lines = visitor_lines(bench)
    bench.db.execute(f"""
        CREATE TABLE photos AS SELECT id, id % 1000 AS album FROM {table.name};
        ALTER TABLE photos ADD PRIMARY KEY (id); CREATE INDEX ON photos (album);
        CREATE INDEX by_id ON {table.name} (id)""")
    bench.db.execute("VACUUM ANALYZE photos")
    conditions = [
        *("true", "album < 100", "album < 10", "album = 7", "album + 0 = 7", "album + 0 < 0"),
        "album < 20 AND album + 0 >= 20",
        "album < 300 AND photos.id % 1000 >= 300",
    ]
    try:
        for condition in conditions:
            query = ordered(f"{table.name} JOIN photos USING (id)", condition)
            against_plain(bench, f"a join with {condition}", query, lines.probes)
    finally:
        bench.db.execute("DROP TABLE photos; DROP INDEX by_id")


@scenario
def loose_thresholds(bench: Bench) -> None:
    """Thresholds that many rows pass, so that a plain scan ends early or loses little."""
    table, lines = visitor_lines(bench)
    bench.db.execute(f"CREATE TABLE few AS SELECT embedding AS p FROM {table.name} LIMIT 20")
    bench.db.execute("UPDATE few SET p = p * -1; ANALYZE few")
    try:
        for share, threshold in LOOSE_THRESHOLDS.items():
            matches = f"FROM {table.name} WHERE embedding <=> $1::facevec < {threshold}"
            joined = f"FROM {table.name} WHERE embedding <=> p < {threshold}"
            given = "FROM few WHERE $1::facevec IS NOT NULL AND"
            queries = {
                "EXISTS": f"SELECT EXISTS (SELECT {matches})::int::bigint AS id",
                "LIMIT": f"SELECT count(*) AS id FROM (SELECT {matches} LIMIT {K}) some_rows",
                "count": f"SELECT count(*) AS id {matches}",
                "EXISTS of 20 probes": f"SELECT count(*) AS id {given} EXISTS (SELECT {joined})",
                "a join of 2 probes": f"""SELECT count(*) AS id FROM (TABLE few LIMIT 2) two,
                                              {joined[5:]} AND $1::facevec IS NOT NULL""",
            }
            for way, query in queries.items():
                against_plain(bench, f"{share} pass, {way}", query, lines.probes)
    finally:
        bench.db.execute("DROP TABLE few")


@scenario
def out_of_line(bench: Bench) -> None:
    """Small tables whose values are stored out of line, so that their heaps are quickly read."""
    table = tenant_table(bench)
    probes = table.parameters(np.tile(table.visitors(TIMED_PROBES), 2))
    for rows in 1500, 20_000:
        bench.db.execute(f"""
            CREATE TABLE apart (id bigint, note float8, embedding facevec(512));
            ALTER TABLE apart ALTER embedding SET STORAGE EXTERNAL;
            INSERT INTO apart
            SELECT id, note, embedding::real[] || embedding::real[] FROM {table.name} LIMIT {rows};
            CREATE INDEX ON apart USING facevec (embedding)""")
        bench.db.execute("VACUUM ANALYZE apart")
        try:
            for condition in "true", "note < 25", "note = 7", "note + 0 <> note":
                figure = f"{rows:,} rows, WHERE {condition}"
                against_plain(bench, figure, ordered("apart", condition), probes)
        finally:
            bench.db.execute("DROP TABLE apart")
