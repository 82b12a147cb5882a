"""What one table's load, rebuild or lack of room costs the searches beside it."""

import itertools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psycopg
from harness.binary import copy_data, facevecs
from harness.cluster import Cluster
from harness.faces import create_gallery

from bench.lib import Bench, scenario
from bench.lib.timing import Timing, measure

Connection = psycopg.Connection[Any]


def search(db: Connection, name: str) -> None:
    probe = f"(SELECT embedding FROM {name} WHERE id = 0)"
    db.execute(f"SELECT id FROM face_topk('{name}', {probe}, 10, 'l2')").fetchall()


def create_low_rank(db: Connection, name: str, rows: int, dims: int) -> None:
    """Such rows get principal axes, which are the most work to fit and to encode."""
    random = np.random.default_rng(dims)
    basis = random.standard_normal((200, dims), np.float32)
    vectors = random.standard_normal((rows, len(basis)), np.float32) @ basis
    db.execute(f"CREATE TABLE {name} (id bigint PRIMARY KEY, embedding facevec({dims}))")
    with db.cursor().copy(f"COPY {name} FROM STDIN (FORMAT binary)") as copy:
        for piece in copy_data(np.arange(rows).astype(">i8"), facevecs(vectors)):
            copy.write(piece)


def report_searches(
    bench: Bench, figure: str, db: Connection, name: str, is_over: Callable[[], bool]
) -> None:
    seconds: list[float] = []
    while not seconds or not is_over():
        start = time.perf_counter()
        search(db, name)
        seconds.append(time.perf_counter() - start)
    timing = Timing.of(seconds)
    slowest = max(seconds) * 1000
    bench.report.value(figure, slowest, "ms", median=timing.median, p99=timing.p99)


@scenario
def beside_a_load(bench: Bench) -> None:
    """The slowest search of one table while another, of 4,096 dimensions, is loaded."""
    db = bench.db
    create_gallery(db, "small", 20_000, 128)
    create_low_rank(db, "wide", bench.rows(50_000, 20_000), 4096)
    search(db, "small")
    end = time.monotonic() + 1
    report_searches(bench, "slowest search, alone", db, "small", lambda: time.monotonic() > end)
    with bench.cluster.connect() as other, ThreadPoolExecutor() as threads:
        load = threads.submit(other.execute, "SELECT facevec_prewarm('wide')")
        report_searches(bench, "slowest search beside the load", db, "small", load.done)
        load.result()
    bench.assert_path()
    db.execute("DROP TABLE small, wide")


@scenario
def beside_a_rebuild(bench: Bench) -> None:
    """The slowest search of a table while its cache is rebuilt, after most rows were deleted."""
    db = bench.db
    create_gallery(db, "shrinking", bench.rows(2_000_000, 500_000), 64)
    search(db, "shrinking")
    size = "SELECT gpu_bytes + cpu_bytes FROM facevec_caches WHERE relation = 'shrinking'::regclass"
    before = bench.value(size)
    db.execute("DELETE FROM shrinking WHERE id % 5 <> 0")
    db.execute("VACUUM shrinking")
    search(db, "shrinking")
    deadline = time.monotonic() + 60

    def is_rebuilt() -> bool:
        assert time.monotonic() < deadline, "the cache was not rebuilt"
        return bool(bench.value(size) < before / 2)

    assert not is_rebuilt()
    report_searches(bench, "slowest search beside the rebuild", db, "shrinking", is_rebuilt)
    bench.assert_path()
    db.execute("DROP TABLE shrinking")


@scenario
def two_that_do_not_fit(bench: Bench) -> None:
    """Two tables of which only one fits the CPU's limit are searched in turn."""
    rows = bench.rows(200_000, 200_000)
    settings = {"facevec.cpu_memory_limit": max(rows * 256 >> 20, 2), "facevec.gpus": ""}
    with Cluster(settings) as server, server.connect() as db:
        db.execute("CREATE EXTENSION facevec")
        create_gallery(db, "a", rows, 128)
        create_gallery(db, "b", rows, 128)
        db.execute("VACUUM FREEZE")

        def both(_: object) -> None:
            search(db, "a")
            search(db, "b")

        ours = measure(both, itertools.count(), 3)
        db.execute("SET facevec.device = off")
        scans = measure(both, itertools.count(), 3)
        bench.report.slowdown("two tables in turn", ours, "no cache", scans, at_most=1)
