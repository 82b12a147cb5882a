"""Timed facevec searches, whose answers are first checked against a float64 reference."""

import numpy as np
from harness.binary import array_value

from bench.lib.arrays import Array, TorchArrays
from bench.lib.session import Bench
from bench.lib.tables import Table
from bench.lib.timing import Statement, Timing, column, measure

CHECKED_PROBES = 4
TIMED_PROBES = 3000
TIMED_BATCHES = 12


def topk_query(table: Table, k: int = 10, within: float | None = None) -> str:
    threshold = "" if within is None else f", max_distance => {within}"
    return f"SELECT * FROM face_topk('{table.name}', $1::{table.type}, {k}{threshold})"


def distances(table: Table, probes: np.ndarray, rows: Array) -> Array:
    """Of each probe to each row."""
    if table.holds_hashes:
        return np.bitwise_count((probes[:, None] ^ rows).view(np.uint64))
    a, b = table.arrays.double(table.arrays.upload(probes)), table.arrays.double(rows)
    dots, a_squared, b_squared = a @ b.T, (a * a).sum(1)[:, None], (b * b).sum(1)
    if table.gallery.metric == "l2":
        return abs(a_squared + b_squared - 2 * dots) ** 0.5
    return 1 - dots / (a_squared * b_squared) ** 0.5


def check_answers(
    table: Table,
    probes: np.ndarray,
    answers: list[tuple[np.ndarray, np.ndarray]],
    k: int,
    within: float | None = None,
) -> None:
    """An answer is ids and distances: the k smallest, in order, each that of its row."""
    arrays = table.arrays
    step = (1 << (26 if isinstance(arrays, TorchArrays) else 22)) // table.gallery.dims
    pieces = [
        arrays.smallest(distances(table, probes, table.vectors[start : start + step]), k)
        for start in range(0, table.gallery.rows, step)
    ]
    nearest = np.sort(np.hstack(pieces))[:, :k]
    for probe, best, (ids, found) in zip(probes, nearest, answers, strict=True):
        expected = best if within is None else best[best <= within]
        assert len(set(ids)) == len(ids) == len(expected), "rows are missing or repeated"
        rows = table.vectors[arrays.upload(ids.astype(np.int64))]
        actual = arrays.download(distances(table, probe[None], rows))[0]
        assert np.allclose(found, expected, rtol=0, atol=1e-11), "a nearer row was missed"
        assert np.allclose(found, actual, rtol=0, atol=1e-11), "a row has a wrong distance"


def time_search(
    bench: Bench,
    table: Table,
    k: int = 10,
    query: str | None = None,
    path: str | None = None,
    within: float | None = None,
) -> Timing:
    """One probe a statement. Another `query` takes it as $1, and returns id and distance."""
    search = Statement(bench.db, query or topk_query(table, k, within))
    probes = table.probes(CHECKED_PROBES)
    results = [search(parameter) for parameter in table.parameters(probes)]
    answers = [(column(r, "id", ">i8"), column(r, "distance", ">f8")) for r in results]
    check_answers(table, probes, answers, k, within)
    timing = measure(search, table.parameters(table.probes(TIMED_PROBES)), seconds=1)
    bench.assert_path(path)
    return timing


def time_batch(bench: Bench, table: Table, size: int, k: int = 10) -> Timing:
    element_type = bench.value("SELECT %s::regtype::oid", table.type)
    query = f"SELECT * FROM face_topk_batch('{table.name}', $1::{table.type}[], {k})"
    search = Statement(bench.db, query)
    batches = [table.probes(size) for _ in range(1 + TIMED_BATCHES)]
    parameters = [array_value(element_type, table.binary(batch)) for batch in batches]

    result = search(parameters[0])
    ids = column(result, "id", ">i8").reshape(size, -1)
    found = column(result, "distance", ">f8").reshape(size, -1)
    checked = np.linspace(0, size - 1, 4 * CHECKED_PROBES, dtype=int)
    check_answers(table, batches[0][checked], [(ids[i], found[i]) for i in checked], k)
    timing = measure(search, parameters[1:], seconds=1)
    bench.assert_path()
    return timing
