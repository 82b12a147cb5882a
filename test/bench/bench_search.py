"""Searches by face_topk and face_topk_batch, against brute force."""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from threading import Event

from bench.lib import (
    Bench,
    DlibLike,
    Gallery,
    Hashes,
    Isotropic,
    Mbf,
    Mfn,
    NearDuplicates,
    RealMbf,
    Table,
    once,
    run_clients,
    scenario,
    time_batch,
    time_fast_scan,
    time_peers,
    time_pgvector,
    time_search,
    topk_query,
)

USUAL_THRESHOLD = 0.6
ONE_PROBE_TARGETS: dict[str, float] = {
    "PyTorch float32": 5,
    "PyTorch float16": 2,
    "FAISS": 6,
    "NumPy": 6,
}


def main_table(bench: Bench) -> Table:
    return bench.table(Isotropic(bench.rows(gpu=5_000_000, cpu=500_000), 256))


def against_peers(bench: Bench, gallery: Gallery, targets: dict[str, float] | None = None) -> None:
    table = bench.table(gallery)
    bench.report.compare(gallery, time_search(bench, table), time_peers(bench, table), targets)


def load_cache(bench: Bench, table: Table) -> tuple[float, int, int]:
    """Seconds of a first search with a running engine; then the required and spare device bytes."""
    search = (
        f"SELECT * FROM face_topk('{table.name}', (SELECT embedding FROM {table.name} LIMIT 1))"
    )
    bench.db.execute("SELECT * FROM facevec_devices")
    bench.db.execute("SELECT facevec_evict(%s)", [table.name])
    seconds = once(lambda: bench.db.execute(search)).median / 1000
    bench.assert_path()
    held, spare = bench.db.execute(
        f"SELECT {bench.device}_bytes, spare_bytes FROM facevec_caches"
        f" WHERE relation = '{table.name}'::regclass"
    ).fetchall()[0]
    return seconds, held - spare, spare


@scenario
def one_probe(bench: Bench) -> None:
    """One probe at 256 dimensions, also against pgvector."""
    if bench.on_gpu:
        small = bench.table(Isotropic(bench.rows(gpu=500_000, cpu=0), 256))
        ours = time_search(bench, small)
        peers = time_peers(bench, small) | time_pgvector(bench, small)
        bench.report.compare(small.gallery, ours, peers, {"PyTorch float32": 2})
    table = main_table(bench)
    ours = time_search(bench, table)
    peers = time_peers(bench, table) | time_pgvector(bench, table)
    targets = ONE_PROBE_TARGETS | ({} if bench.on_gpu else {"pgvector": 25})
    bench.report.compare(table.gallery, ours, peers, targets)


@scenario
def first_load(bench: Bench) -> None:
    """Filling the cache from shared buffers, and its size."""
    table = main_table(bench)
    rows, dims = table.gallery.rows, table.gallery.dims
    seconds, required, spare = load_cache(bench, table)
    target = 1 if bench.on_gpu else None
    bench.report.value(f"{table.gallery}, first load", rows / seconds / 1e6, "M rows/s", target)
    limit = dims + 32 if bench.on_gpu else None  # the CPU's figure has the host's maps in it
    bench.report.value(f"{table.gallery}, required", required / rows, "B/row", at_most=limit)
    bench.report.value(f"{table.gallery}, given up when short", spare / rows, "B/row")


def batch_against_peers(bench: Bench, table: Table, size: int, targets: dict[str, float]) -> None:
    ours = time_batch(bench, table, size)
    peers = time_peers(bench, table, batch=size)
    bench.report.compare(f"{table.gallery}, {size:,} probes", ours, peers, targets)


@scenario
def batch(bench: Bench) -> None:
    """1,024 probes a statement. NumPy only multiplies."""
    targets = {"PyTorch float32": 5.0, "PyTorch float16": 4, "FAISS": 2, "NumPy": 2}
    batch_against_peers(bench, main_table(bench), 1024, targets)


def crowd_against_peers(bench: Bench, table: Table, targets: dict[str, float]) -> None:
    time_search(bench, table)
    probes = table.parameters(table.probes(32 * 1024))
    rate, latency = run_clients(bench.cluster.dsn(), topk_query(table), probes, clients=32)
    figure = f"{table.gallery}, 32 clients"
    bench.report.compare(f"{figure}, latency", latency, {})
    bench.report.value(f"{figure}, probes", rate, "a second")
    for name, timing in time_peers(bench, table, batch=64).items():
        ratio = rate / (64_000 / timing.median)
        bench.report.value(
            f"  over {name} at batch 64 ({timing.median:.3g} ms)", ratio, "x", targets.get(name)
        )


@scenario
def crowd(bench: Bench) -> None:
    """32 clients with one probe each, against peers that are given 64 probes at once."""
    crowd_against_peers(bench, main_table(bench), {"PyTorch float32": 2})


@scenario
def beside_batches(bench: Bench) -> None:
    """One probe, while another connection sends batches of 1,024 without a pause."""
    table = main_table(bench)
    quiet = time_search(bench, table)
    query = f"""SELECT count(*) FROM face_topk_batch(
        '{table.name}', ARRAY(SELECT embedding FROM {table.name} LIMIT 1024))"""
    done = Event()

    def send_batches() -> None:
        with bench.cluster.connect() as db:
            while not done.is_set():
                db.execute(query)

    with ThreadPoolExecutor(1) as pool:
        batches = pool.submit(send_batches)
        try:
            ours = time_search(bench, table)
        finally:
            done.set()
        batches.result()
    bench.report.slowdown(f"{table.gallery}, beside batches", ours, "quiet", quiet, None)


@scenario
def result_sizes(bench: Bench) -> None:
    """k = 1, 100 and 10,000."""
    table = main_table(bench)
    for k in (1, 100, 10_000):
        ours = time_search(bench, table, k)
        bench.report.compare(f"{table.gallery}, k = {k:,}", ours, time_peers(bench, table, k))
    if bench.on_gpu:
        bench.report.value(f"{table.gallery}, k = {k:,}", ours.median, "ms", at_most=5)


@scenario
def small_tables(bench: Bench) -> None:
    """100 to 10,000 rows under default settings, against pgvector."""
    bench.db.execute("SET facevec.device = auto")
    for rows in (100, 1000, 10_000):
        table = bench.table(Isotropic(rows, 256))
        bench.db.execute(
            f"SELECT * FROM face_topk('{table.name}', (SELECT embedding FROM {table.name} LIMIT 1))"
        )
        path = bench.value("SELECT path FROM facevec_last_search()")
        ours = time_search(bench, table, path=path)
        peers = time_pgvector(bench, table)
        bench.report.compare(f"{table.gallery}, path {path}", ours, peers, {"pgvector": 1})
    bench.db.execute("RESET facevec.device")


@scenario
def growth(bench: Bench) -> None:
    """Latency by gallery size, for bench.plot; and that ten times the rows cost ten times."""
    costs = {}
    largest = bench.rows(gpu=10_000_000, cpu=1_000_000)
    for share in (1000, 100, 20, 10, 2, 1):
        table = bench.table(Isotropic(max(1, largest // share), 256))
        seconds, required, _ = load_cache(bench, table)
        ours = time_search(bench, table)
        peers = time_peers(bench, table) | (time_pgvector(bench, table) if share >= 2 else {})
        bench.report.compare(table.gallery, ours, peers, rows=table.gallery.rows)
        costs[share] = {"search time": ours.median, "load time": seconds, "memory": required}
    for name, cost in costs[1].items():
        figure = f"{name}, {largest:,} rows over {largest // 10:,}"
        bench.report.value(figure, cost / costs[10][name], "x", at_most=12)


@scenario
def dimensions(bench: Bench) -> None:
    """128 and 2,048 dimensions."""
    against_peers(bench, Isotropic(bench.rows(gpu=5_000_000, cpu=500_000), 128))
    against_peers(bench, Isotropic(bench.rows(gpu=500_000, cpu=50_000), 2048))


@scenario
def dlib_like(bench: Bench) -> None:
    """Euclidean distance between rows that share a large mean."""
    against_peers(bench, DlibLike(bench.rows(gpu=5_000_000, cpu=500_000), 128))


@scenario
def near_duplicates(bench: Bench) -> None:
    """Thousands of rows that no compact code tells apart."""
    gallery = NearDuplicates(bench.rows(gpu=2_000_000, cpu=500_000), 256)
    # The first rows show few faces, so the first codebook is a poor one and is soon replaced.
    early = time_search(bench, bench.table(gallery))
    bench.report.compare(f"{gallery}, before its refit", early, {})
    time.sleep(4)
    against_peers(bench, gallery)


@scenario
def isotropic_512(bench: Bench) -> None:
    """The largest gallery, on data that prunes worst."""
    gallery = Isotropic(bench.rows(gpu=10_000_000, cpu=250_000), 512)
    against_peers(bench, gallery, ONE_PROBE_TARGETS if bench.on_gpu else None)


def await_layers(bench: Bench, table: Table) -> float:
    """Returns the seconds that it took."""
    return once(lambda: bench.db.execute("SELECT facevec_prewarm(%s)", [table.name])).median / 1000


def real_model_table(bench: Bench, model: type[Mbf]) -> Table:
    return bench.table(model(bench.rows(gpu=10_000_000, cpu=1_000_000)))


def settled_mbf(bench: Bench) -> Table:
    table = real_model_table(bench, Mbf)
    await_layers(bench, table)
    return table


def real_model(bench: Bench, table: Table, targets: Mapping[float | None, float | None]) -> None:
    """A line for each threshold, with its target against the fastest inexact peer."""
    with nullcontext() if bench.on_gpu else bench.one_thread():
        seconds, required, _ = load_cache(bench, table)
        early = time_search(bench, table)
        load_cache(bench, table)
        layering = await_layers(bench, table)
        timings = {within: time_search(bench, table, within=within) for within in targets}
    peers = time_peers(bench, table) if bench.on_gpu else time_fast_scan(bench, table)
    name = f"{table.gallery}{'' if bench.on_gpu else ', one thread'}"
    for within, target in targets.items():
        against = dict.fromkeys(["PyTorch float16", "FAISS PQ512x4fs"], target) if target else {}
        figure = name if within is None else f"{name}, within {within}"
        bench.report.compare(figure, timings[within], peers, against)
    bench.report.compare(f"{name}, right after the load", early, peers)
    bench.report.value(f"{name}, first load", seconds, "s")
    bench.report.value(f"{name}, layers after that", layering, "s")
    limit = table.gallery.dims + 32 if bench.on_gpu else None
    bench.report.value(f"{name}, required", required / table.gallery.rows, "B/row", at_most=limit)


@scenario
def mbf(bench: Bench) -> None:
    """The headline: the ten nearest faces of a real 512-d model, and those within 0.6."""
    targets = {None: 4.5, USUAL_THRESHOLD: 6} if bench.on_gpu else {None: 1.2, USUAL_THRESHOLD: 2}
    real_model(bench, real_model_table(bench, Mbf), targets)


@scenario
def mbf_batch(bench: Bench) -> None:
    """64 and 1,024 probes a statement on that model."""
    table = settled_mbf(bench)
    batch_against_peers(bench, table, 64, {})
    batch_against_peers(bench, table, 1024, {"PyTorch float16": 5})


@scenario
def mbf_crowd(bench: Bench) -> None:
    """32 clients on that model."""
    crowd_against_peers(bench, settled_mbf(bench), {"PyTorch float16": 2.5})


@scenario
def mfn(bench: Bench) -> None:
    """A smaller 512-d model."""
    targets = {None: 8.0 if bench.on_gpu else 2.0, USUAL_THRESHOLD: None}
    real_model(bench, real_model_table(bench, Mfn), targets)


@scenario
def mbf_real_rows(bench: Bench) -> None:
    """A few thousand real embeddings."""
    against_peers(bench, RealMbf())


@scenario
def hamming(bench: Bench) -> None:
    """The ten nearest 64-bit hashes."""
    table = bench.table(Hashes(bench.rows(gpu=50_000_000, cpu=10_000_000)))
    ours = time_search(bench, table)
    if bench.on_gpu:
        bench.report.value(table.gallery, ours.median, "ms", at_most=0.5, p99=ours.p99)
    else:
        bench.report.compare(table.gallery, ours, time_peers(bench, table), {"FAISS": 2})
