"""What the facevec index, which stores nothing, costs writers and CREATE INDEX."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from harness.binary import copy_data

from bench.lib import Bench, Isotropic, Table, once, run_clients, scenario
from bench.lib.timing import Timing, measure

ROUNDS = 5


@contextmanager
def indexed(bench: Bench, table: Table) -> Iterator[None]:
    bench.db.execute(f"CREATE INDEX ordered ON {table.name} USING facevec (embedding)")
    try:
        yield
    finally:
        bench.db.execute("DROP INDEX ordered")


def with_and_without(bench: Bench, figure: str, write: Callable[[], float]) -> None:
    """`write` fills the table `written` and returns its seconds. The two cases take turns."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for has_index in [False, True, True, False] * ROUNDS:
        bench.db.execute("CREATE TABLE written (id bigint, embedding facevec(256))")
        if has_index:
            bench.db.execute("CREATE INDEX ON written USING facevec (embedding)")
        seconds[has_index].append(write())
        bench.db.execute("DROP TABLE written; CHECKPOINT")
    ours, base = Timing.of(seconds[True]), Timing.of(seconds[False])
    bench.report.slowdown(figure, ours, "no index", base, 1.15)


def run_together(bench: Bench, statement: str, writers: int) -> float:
    connections = [bench.cluster.connect() for _ in range(writers)]
    for db in connections:
        db.execute("SELECT '[1]'::facevec FROM written")  # loads the library and the catalogs
    with ThreadPoolExecutor(writers) as pool:
        timing = once(lambda: list(pool.map(lambda db: db.execute(statement), connections)))
    for db in connections:
        db.close()
    return timing.median / 1000


def write_copy_file(path: Path, table: Table, rows: int) -> None:
    with path.open("wb") as file:
        file.writelines(copy_data(np.arange(rows).astype(">i8"), table.binary(table.probes(rows))))
    path.chmod(0o644)


@scenario
def index_writes(bench: Bench) -> None:
    """INSERT and COPY with the index against without, from 1 and 8 writers."""
    rows = max(8, bench.rows(gpu=160_000, cpu=80_000))
    source = bench.table(Isotropic(rows, 256))
    path = bench.cluster.folder / "copy"
    for writers in (1, 8):
        write_copy_file(path, source, rows // writers)
        bulk = {
            "binary COPY": f"COPY written FROM '{path}' (FORMAT binary)",
            "INSERT SELECT": f"INSERT INTO written SELECT id, embedding FROM {source.name}"
            f" LIMIT {rows // writers}",
        }
        for name, statement in bulk.items():
            figure = f"{name} of {rows:,} x 256, {writers} at once"
            with_and_without(bench, figure, partial(run_together, bench, statement, writers))
        values = source.parameters(source.probes(64))
        figure = f"1,000 single-row INSERTs, {writers} at once"
        with_and_without(bench, figure, partial(insert_singly, bench, values, writers))
    path.unlink()


def insert_singly(bench: Bench, values: list[bytes], writers: int) -> float:
    query = "INSERT INTO written VALUES (1, $1)"
    rate, _ = run_clients(bench.cluster.dsn(), query, values, writers, seconds=0.4, warm_up=0.2)
    return 1000 / rate


@scenario
def index_build(bench: Bench) -> None:
    """CREATE INDEX against one scan of the table."""
    table = bench.table(Isotropic(bench.rows(gpu=1_000_000, cpu=1_000_000), 256))
    scan = measure(lambda _: bench.value(f"SELECT count(*) FROM {table.name}"), range(6))
    builds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        with indexed(bench, table):
            builds.append(time.perf_counter() - start)
    figure = f"{table.gallery}, CREATE INDEX"
    bench.report.slowdown(figure, Timing.of(builds), "count(*)", scan, 1)
