"""The server and the loaded tables that scenarios share."""

import contextlib
import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psycopg
from harness.cluster import Cluster

from bench.lib.arrays import HostArrays, TorchArrays
from bench.lib.galleries import Gallery
from bench.lib.report import Report
from bench.lib.tables import CORES, Table, heap_bytes
from bench.lib.timing import once

SCENARIOS: dict[str, Callable[["Bench"], None]] = {}
HOST_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def scenario(function: Callable[["Bench"], None]) -> Callable[["Bench"], None]:
    SCENARIOS[function.__name__] = function
    return function


def table_budget(folder: Path) -> int:
    """A table is in memory twice: in shared buffers and in the data folder, beside its WAL."""
    return min(HOST_MEMORY * 2 // 7, shutil.disk_usage(folder).free * 3 // 4)


def bench_cluster(folder: Path, device: str, **more: object) -> Cluster:
    budget_mb = table_budget(folder) >> 20
    settings = {
        "facevec.device": device,
        "shared_buffers": f"{budget_mb}MB",
        "max_wal_size": f"{budget_mb // 8}MB",
        "min_wal_size": f"{budget_mb // 8}MB",
        "wal_buffers": "64MB",
        "wal_init_zero": "off",
        "full_page_writes": "off",
        "checkpoint_completion_target": 0,
        "checkpoint_timeout": "1h",
        "autovacuum": "off",
        "default_toast_compression": "lz4",
        "max_worker_processes": CORES + 8,
        "max_parallel_workers": CORES,
    }
    return Cluster(settings | more, parent=folder)


class Bench:
    """What a scenario is given. `db` is an autocommit connection that lasts for the whole run."""

    def __init__(self, cluster: Cluster, device: str, scale: float, report: Report) -> None:
        self.cluster = cluster
        self.device = device
        self.on_gpu = device == "gpu"
        self.scale = scale
        self.report = report
        self.arrays = TorchArrays("cuda") if self.on_gpu else HostArrays()
        self.budget = table_budget(cluster.folder)
        self.tables: dict[Gallery, Table] = {}  # the least recently used first
        self.table_numbers = itertools.count()
        self.db: psycopg.Connection[Any] = cluster.connect()
        self.db.execute("CREATE EXTENSION facevec; CREATE EXTENSION pg_prewarm")

    def rows(self, gpu: int, cpu: int) -> int:
        """A gallery's size on this device, at this run's scale."""
        return max(1, round((gpu if self.on_gpu else cpu) * self.scale))

    def table(self, gallery: Gallery, kind: type[Table] = Table) -> Table:
        """Loads the gallery unless it is loaded. Undo any change to the table, or `drop` it."""
        if gallery not in self.tables:
            while self.tables and sum(map(heap_bytes, [gallery, *self.tables])) > self.budget:
                self.drop(next(iter(self.tables.values())))
            name = f"gallery_{next(self.table_numbers)}"
            loading = once(
                lambda: self.tables.update(
                    {gallery: kind(self.cluster, name, gallery, self.arrays)}
                )
            )
            self.report.note(f"{gallery}: made and stored in {loading.median / 1000:.1f} s")
            self.map_buffers(self.tables[gallery])
        self.tables[gallery] = self.tables.pop(gallery)
        return self.tables[gallery]

    def map_buffers(self, table: Table) -> None:
        """Ages `db` like a pooled connection: a first touch of a shared buffer is a page fault."""
        self.db.execute(
            f"""BEGIN; SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL jit = off;
                SELECT count(*) FROM {table.name}; COMMIT"""
        )

    def drop(self, table: Table) -> None:
        self.db.execute(f"DROP TABLE {table.name}")
        del self.tables[table.gallery]
        table.vectors = None
        self.arrays.release()

    @contextlib.contextmanager
    def one_thread(self) -> Iterator[None]:
        """The engine starts anew, with empty caches, before and after."""
        self.set_threads(1)
        try:
            yield
        finally:
            self.set_threads(0)

    def set_threads(self, threads: int) -> None:
        self.db.execute("LOAD 'facevec'")
        self.db.execute(f"ALTER SYSTEM SET facevec.cpu_threads = {threads}")
        self.db.execute("SELECT pg_reload_conf()")
        while self.value("SHOW facevec.cpu_threads") != str(threads):
            time.sleep(0.01)
        self.db.execute("SELECT facevec_stop()")

    def value(self, query: str, *parameters: object) -> Any:
        """The first column of the query's first row."""
        return self.db.execute(query, parameters or None).fetchall()[0][0]

    def assert_path(self, path: str | None = None) -> None:
        """So that a fallback cannot pass for the device."""
        taken = self.value("SELECT path FROM facevec_last_search()")
        assert taken == (path or self.device), f"the search took the path {taken}"
