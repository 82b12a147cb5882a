"""Queries on the tenants' table, checked and then timed by turns with what they are held to."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import psycopg

from bench.lib.searches import topk_query
from bench.lib.session import Bench
from bench.lib.tables import Table
from bench.lib.tenants import TENANTS, Reference, TenantTable, tenant_table
from bench.lib.timing import Statement, Timing, column

Connection = psycopg.Connection[Any]
Call = Callable[[bytes], Any]  # of one probe
Expected = Callable[[Reference], list[int]]

K = 10
SECONDS_A_LINE = 0.25
FEWEST_RUNS = 3
TIMED_PROBES = 100
# A line that misses the engine must not use up the whole run.
TIME_LIMIT = "statement_timeout = '20s'"


def top(reference: Reference) -> list[int]:
    return reference.nearest(K)


def top_of(kept: np.ndarray) -> Expected:
    return lambda reference: reference.nearest(K, kept)


def by_turns(
    calls: Sequence[Call], probes: Sequence[bytes], seconds: float = SECONDS_A_LINE
) -> list[Timing]:
    """So that whatever else the host does slows all alike."""
    times: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + seconds
    for probe in itertools.cycle(probes):
        for call, samples in zip(calls, times, strict=True):
            start = time.perf_counter()
            call(probe)
            samples.append(time.perf_counter() - start)
        if time.perf_counter() > deadline and len(samples) >= FEWEST_RUNS:
            break
    return [Timing.of(samples) for samples in times]


@contextmanager
def connect(bench: Bench, *settings: str) -> Iterator[Connection]:
    with bench.cluster.connect() as db:
        db.execute("".join(f"SET {setting};" for setting in (TIME_LIMIT, *settings)))
        yield db


def assert_on_engine(bench: Bench, db: Connection, figure: str) -> None:
    path = db.execute("SELECT path FROM facevec_last_search()").fetchall()
    assert path == [(bench.device,)], f"{figure} took the path {path}"


class Lines:
    """Checks and times searches for one kind of probe."""

    def __init__(self, bench: Bench, table: TenantTable, probes: np.ndarray) -> None:
        self.bench = bench
        self.probes = table.parameters(probes)
        self.references = [Reference(table, probe) for probe in probes[:2]]
        self.topk = Statement(bench.db, topk_query(table, K))
        # The cache is loaded once, with every column that is filtered on.
        bench.db.execute(
            f"""SELECT FROM {table.name}
                 WHERE tenant >= 0 AND account IS NOT NULL AND band >= 0 AND lean >= 0
                 ORDER BY embedding <=> %s::real[]::facevec LIMIT 1""",
            [probes[0].tolist()],
        )
        self.check("face_topk", self.topk, top)
        self.warm_up(self.topk)

    def warm_up(self, search: Call) -> None:
        """For both sides alike: a backend's first touch of a shared buffer is a page fault."""
        for probe in self.probes:
            search(probe)

    def check(self, figure: str, search: Call, expected: Expected) -> None:
        for probe, reference in zip(self.probes, self.references, strict=False):
            found = list(column(search(probe), "id", ">i8"))
            assert found == expected(reference), f"{figure} gave {found}"

    def against_topk(self, figure: str, db: Connection, search: Call, expected: Expected) -> None:
        self.check(figure, search, expected)
        assert_on_engine(self.bench, db, figure)
        self.warm_up(search)
        ours, base = by_turns([search, self.topk], self.probes)
        self.bench.report.slowdown(figure, ours, "face_topk", base, 1.3)


def visitor_lines(bench: Bench) -> tuple[TenantTable, Lines]:
    table = tenant_table(bench)
    return table, Lines(bench, table, table.visitors(TIMED_PROBES))


def ordered(name: str, condition: str = "true") -> str:
    return f"SELECT id FROM {name} WHERE {condition} ORDER BY embedding <=> $1::facevec LIMIT {K}"


@contextmanager
def policy(bench: Bench, table: Table, condition: str) -> Iterator[None]:
    """For the role `app`, whose tenant is in the setting app.tenant."""
    bench.db.execute(f"""
        CREATE ROLE app;
        CREATE TABLE members AS
            SELECT n::text AS login, n AS tenant FROM generate_series(0, {TENANTS}) n;
        CREATE INDEX ON members (login); ANALYZE members;
        CREATE FUNCTION uid() RETURNS uuid STABLE
            RETURN lpad(to_hex(current_setting('app.tenant')::int), 32, '0')::uuid;
        GRANT SELECT ON {table.name}, members TO app;
        ALTER TABLE {table.name} ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON {table.name} USING ({condition})""")
    try:
        yield
    finally:
        bench.db.execute(f"""
            DROP POLICY own ON {table.name}; ALTER TABLE {table.name} DISABLE ROW LEVEL SECURITY;
            DROP TABLE members; DROP FUNCTION uid; DROP OWNED BY app; DROP ROLE app""")
