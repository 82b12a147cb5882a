"""Galleries loaded into tables (id bigint, person int, owner int, embedding)."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psycopg
from harness.binary import copy_data, facevec_dtype, facevecs
from harness.cluster import Cluster

from bench.lib.arrays import HostArrays
from bench.lib.galleries import STRANGERS, Gallery

CORES = len(os.sched_getaffinity(0))
OWNERS = 100  # `owner = 7` keeps 1 % of the rows
CHUNK_BYTES = 32 << 20
PROBE_SEED = 1 << 31
HEAP_SIZES = """
    SELECT heap::regclass::text, pg_relation_size(heap) / 8192
      FROM pg_class, unnest(ARRAY[oid, reltoastrelid]) heap WHERE oid = %s::regclass AND heap <> 0
"""


def heap_bytes(gallery: Gallery) -> int:
    """About the size of its table."""
    row = 52 if gallery.metric == "hamming" else 52 + 4 * gallery.dims
    return gallery.rows * (8192 // (8168 // row) if row <= 8168 else row * 5 // 4)


class Table:
    """A vacuumed table in shared buffers, and its `vectors` by id where the peers want them."""

    label_columns = "id bigint, person int, owner int"

    def __init__(self, cluster: Cluster, name: str, gallery: Gallery, arrays: HostArrays) -> None:
        self.cluster = cluster
        self.name = name
        self.gallery = gallery
        self.holds_hashes = gallery.metric == "hamming"
        self.type = "facehash" if self.holds_hashes else "facevec"
        self.arrays = HostArrays() if self.holds_hashes else arrays
        self.sample = gallery.sampler(self.arrays)
        self.vectors = self.arrays.empty_like(self.sample(np.zeros(1, np.int64), 0), gallery.rows)
        self.probe_draws = 0
        self.load()

    def probes(self, count: int) -> np.ndarray:
        """New probes on each call: enrolled people and strangers by turns."""
        self.probe_draws += 1
        random = np.random.default_rng(self.probe_draws)
        people = random.integers(self.gallery.people, size=count)
        people[1::2] = self.gallery.people + random.integers(STRANGERS, size=count // 2)
        return self.arrays.download(self.sample(people, PROBE_SEED + self.probe_draws))

    def binary(self, values: np.ndarray) -> np.ndarray:
        """Records whose bytes are the values in the column's binary format."""
        return values.astype(">i8") if self.holds_hashes else facevecs(values)

    def parameters(self, probes: np.ndarray) -> list[bytes]:
        records = self.binary(probes)
        return [records[i : i + 1].tobytes() for i in range(len(records))]

    def load(self) -> None:
        gallery = self.gallery
        column = "facehash" if self.holds_hashes else f"facevec({gallery.dims}, {gallery.metric})"
        chunk = CHUNK_BYTES // (64 if self.holds_hashes else facevec_dtype(gallery.dims).itemsize)
        starts = range(0, gallery.rows, chunk)
        with contextlib.ExitStack() as stack:
            db, *loaders = (stack.enter_context(self.cluster.connect()) for _ in range(1 + CORES))
            pool = stack.enter_context(ThreadPoolExecutor(1 + CORES))
            db.execute(
                f"CREATE TABLE {self.name} ({self.label_columns}, embedding {column})"
                " WITH (toast_tuple_target = 8160)"
            )
            # In rounds, because a hint bit that is set after the next checkpoint logs its whole
            # page, and so that VACUUM, which has one core, works beside the load.
            vacuum = None
            buffered: dict[str, int] = {}
            for first in range(0, len(starts), CORES):
                chunks = starts[first : first + CORES]
                list(pool.map(self.copy, loaders, chunks, [chunk] * CORES))
                for heap, end in loaders[0].execute(HEAP_SIZES, [self.name]).fetchall():
                    edges = np.linspace(buffered.get(heap, 0), end, CORES + 1, dtype=int)
                    list(pool.map(self.buffer, loaders, [heap] * CORES, edges, edges[1:]))
                    buffered[heap] = end
                if vacuum is None or (vacuum.done() and vacuum.result()):
                    vacuum = pool.submit(db.execute, f"VACUUM (TRUNCATE false) {self.name}")
            db.execute(f"VACUUM (ANALYZE, TRUNCATE false) {self.name}")
        for path in self.cluster.folder.glob("copy-*"):
            path.unlink()

    def labels(self, ids: np.ndarray) -> list[np.ndarray]:
        """These rows' values of `label_columns`, in binary format."""
        people = ids // self.gallery.faces_per_person
        return [ids.astype(">i8"), people.astype(">i4"), (ids % OWNERS).astype(">i4")]

    def copy(self, db: psycopg.Connection[Any], start: int, chunk: int) -> None:
        """The server reads files, because a socket would be fed under Python's global lock."""
        ids = np.arange(start, min(start + chunk, self.gallery.rows))
        people = ids // self.gallery.faces_per_person
        values = self.sample(people, start)
        self.vectors[start : start + chunk] = values
        path = self.cluster.folder / f"copy-{db.info.backend_pid}"
        path.touch()
        path.chmod(0o644)
        with path.open("r+b") as file:  # written over, so that its memory is allocated once
            faces = self.binary(self.arrays.download(values))
            file.writelines(copy_data(*self.labels(ids), faces))
            file.truncate()
        db.execute(f"COPY {self.name} FROM '{path}' (FORMAT binary)")

    def buffer(self, db: psycopg.Connection[Any], heap: str, first: int, end: int) -> None:
        """Reads these pages into shared buffers, and sets their hint bits."""
        if end > first:
            db.execute(
                f"""
                SET max_parallel_workers_per_gather = 0; SET enable_seqscan = off; SET jit = off;
                SELECT pg_prewarm('{heap}', 'buffer', 'main', {first}, {end - 1});
                SELECT count(*) FROM {heap} WHERE ctid >= '({first},0)' AND ctid < '({end},0)'
                """
            )
