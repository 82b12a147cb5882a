"""Brute-force peers. They get every advantage: data in place, unit rows, no database."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec

import numpy as np

from bench.lib.arrays import TorchArrays
from bench.lib.session import Bench
from bench.lib.tables import CORES, Table
from bench.lib.timing import Statement, Timing, measure

Search = Callable[[np.ndarray], object]  # takes probes in host memory, and leaves its result there

TORCH_SCORES_AT_ONCE = 1 << 30
SGEMM_TILE_ROWS = 8192
FAST_SCAN_TRAINING_ROWS = 4096  # FAISS uses no more for 16 centroids
FAST_SCAN_RERANKED = 3  # times k, for a recall of about 0.998
PGVECTOR_FUNCTIONS = {"cosine": "cosine_distance", "l2": "l2_distance"}


def torch_search(table: Table, arrays: TorchArrays, precision: str, k: int, batch: int) -> Search:
    torch = arrays.torch
    tiles = table.vectors.to(getattr(torch, precision)).split(TORCH_SCORES_AT_ONCE // batch)
    euclidean = table.gallery.metric == "l2"
    offsets = [tile.norm(dim=1).square() / -2 if euclidean else None for tile in tiles]

    def search(probes: np.ndarray) -> object:
        query = torch.from_numpy(probes).to(arrays.device, tiles[0].dtype, non_blocking=True)
        found = []
        for tile, offset in zip(tiles, offsets, strict=True):
            scores = query @ tile.T if offset is None else torch.addmm(offset, query, tile.T)
            found.append(scores.topk(min(k, len(tile))))
        values, ids = found[0]
        if len(found) > 1:
            values, best = torch.hstack([top.values for top in found]).topk(k)
            ids = torch.hstack([top.indices + i * len(tiles[0]) for i, top in enumerate(found)])
            ids = ids.gather(1, best)
        return values.cpu(), ids.cpu()

    return search


def numpy_search(table: Table, k: int) -> Search:
    rows = table.vectors
    offset = np.einsum("ij,ij->i", rows, rows) / 2 if table.gallery.metric == "l2" else None

    def search(probes: np.ndarray) -> object:
        scores = rows @ -probes[0]
        if offset is not None:
            scores += offset
        best = np.argpartition(scores, min(k, len(rows)) - 1)[:k]
        return best[np.argsort(scores[best])]

    return search


def bare_sgemm(table: Table, batch: int) -> Search:
    """Scores only, written over one another."""
    scores = np.empty((SGEMM_TILE_ROWS, batch), np.float32)

    def search(probes: np.ndarray) -> None:
        for start in range(0, table.gallery.rows, SGEMM_TILE_ROWS):
            tile = table.vectors[start : start + SGEMM_TILE_ROWS]
            np.matmul(tile, probes.T, out=scores[: len(tile)])

    return search


def faiss_search(table: Table, k: int) -> Search:
    import faiss

    if table.holds_hashes:
        hashes = faiss.IndexBinaryFlat(64)
        hashes.add(table.vectors.view(np.uint8).reshape(-1, 8))
        return lambda probes: hashes.search(probes.view(np.uint8).reshape(-1, 8), k)
    kind = faiss.IndexFlatL2 if table.gallery.metric == "l2" else faiss.IndexFlatIP
    vectors = kind(table.gallery.dims)
    vectors.add(table.vectors)
    return lambda probes: vectors.search(probes, k)


def peers(bench: Bench, table: Table, k: int, batch: int) -> Iterator[tuple[str, Search]]:
    if isinstance(table.arrays, TorchArrays):
        for precision in ("float32", "float16"):
            yield f"PyTorch {precision}", torch_search(table, table.arrays, precision, k, batch)
        return
    if find_spec("faiss"):
        yield "FAISS", faiss_search(table, k)
    else:
        bench.report.note("skipped FAISS: it is not installed")
    if not table.holds_hashes:
        yield "NumPy", numpy_search(table, k) if batch == 1 else bare_sgemm(table, batch)


def time_peers(bench: Bench, table: Table, k: int = 10, batch: int = 1) -> dict[str, Timing]:
    """PyTorch float32 and PyTorch float16 on a GPU; else FAISS and NumPy."""
    calls = max(6, 2048 // batch)
    batches = np.split(table.probes(calls * batch), calls)
    timings = {name: measure(search, batches) for name, search in peers(bench, table, k, batch)}
    bench.arrays.release()
    return timings


def time_fast_scan(bench: Bench, table: Table, k: int = 10) -> dict[str, Timing]:
    """FAISS's inexact scan of 4 bits a dimension, with reranking, on one thread."""
    if not find_spec("faiss"):
        bench.report.note("skipped FAISS: it is not installed")
        return {}
    import faiss

    codes = f"PQ{table.gallery.dims}x4fs"
    index = faiss.index_factory(table.gallery.dims, f"{codes},RFlat", faiss.METRIC_INNER_PRODUCT)
    faiss.ParameterSpace().set_index_parameter(index, "k_factor_rf", FAST_SCAN_RERANKED)
    index.train(table.vectors[:FAST_SCAN_TRAINING_ROWS])
    index.add(table.vectors)
    faiss.omp_set_num_threads(1)
    timing = measure(lambda probe: index.search(probe[None], k), table.probes(2048), seconds=1)
    faiss.omp_set_num_threads(CORES)
    return {f"FAISS {codes}": timing}


def time_pgvector(bench: Bench, table: Table, k: int = 10) -> dict[str, Timing]:
    """pgvector's exact scan on every core. It reads the same table: the layouts are equal."""
    if not bench.value("SELECT count(*) FROM pg_available_extensions WHERE name = 'vector'"):
        bench.report.note("skipped pgvector: it is not installed")
        return {}
    function = PGVECTOR_FUNCTIONS[table.gallery.metric]
    workers = min(CORES, table.gallery.rows // 5000)
    with bench.db.transaction(force_rollback=True):
        bench.db.execute(
            f"""
            SET LOCAL jit = off;
            SET LOCAL max_parallel_workers_per_gather = {CORES};
            CREATE FUNCTION pgvector_distance(facevec, facevec) RETURNS float8
                AS '$libdir/vector', '{function}' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
            ALTER TABLE {table.name} SET (parallel_workers = {workers})
            """
        )
        query = (
            f"SELECT id, pgvector_distance(embedding, $1) FROM {table.name} ORDER BY 2 LIMIT {k}"
        )
        timing = measure(Statement(bench.db, query), table.parameters(table.probes(3000)))
    return {"pgvector": timing}
