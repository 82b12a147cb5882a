"""Whole-table jobs, named clusters, and the best people instead of the best faces."""

import contextlib
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import numpy as np
from harness.binary import copy_data, facevecs

from bench.lib import Bench, Mbf, Statement, Table, measure, once, scenario
from bench.lib.arrays import TorchArrays
from bench.lib.galleries import data_file
from bench.lib.searches import distances, time_search
from bench.lib.tables import CORES
from bench.lib.timing import Timing, column

PAIRS_THRESHOLD = 0.3
CLUSTER_THRESHOLD = 0.5
GROUP_COUNTS = (2, 100, 1000, 3000, 10_000, 200_000)
TORCH_TILES = (8192, 16384, 32768)
CHECKED_ROWS = 200
ALL_CORES = max(CORES - 1, 2)
DEFAULT_WORKERS = 2


def job_table(bench: Bench) -> Table:
    return bench.table(Mbf(bench.rows(gpu=1_000_000, cpu=50_000)))


@contextlib.contextmanager
def workers(bench: Bench, count: int) -> Iterator[None]:
    bench.db.execute(f"SET max_parallel_workers_per_gather = {count}")
    try:
        yield
    finally:
        bench.db.execute("RESET max_parallel_workers_per_gather")


def time_job(bench: Bench, query: str, count: int = ALL_CORES, runs: int = 3) -> Timing:
    statement = Statement(bench.db, query)
    with workers(bench, count):
        return measure(lambda _: statement(), range(runs))


def report_job(bench: Bench, name: str, query: str, target: float | None, runs: int = 3) -> Timing:
    """On all cores, which the target is for, and under the server's default setting."""
    timing = time_job(bench, query, runs=runs)
    limit = target if bench.on_gpu else None
    bench.report.value(f"{name}, {ALL_CORES} workers", timing.median / 1000, "s", at_most=limit)
    if ALL_CORES > DEFAULT_WORKERS:
        default = time_job(bench, query, DEFAULT_WORKERS, runs=1)
        bench.report.value(f"{name}, {DEFAULT_WORKERS} workers", default.median / 1000, "s")
    return timing


def torch_pairs(
    table: Table, arrays: TorchArrays, threshold: float, tile: int
) -> Callable[[], int]:
    """The upper triangle only. Scores are searched only in the rows whose maximum passes."""
    torch = arrays.torch
    tiles = table.vectors.half().split(tile)

    def join() -> int:
        found = []
        for i, rows in enumerate(tiles):
            for j in range(i, len(tiles)):
                scores = rows @ tiles[j].T
                if i == j:
                    scores.triu_(1)
                hit = (scores.amax(1) >= 1 - threshold).nonzero()[:, 0]
                a, b = (scores[hit] >= 1 - threshold).nonzero().T
                found.append(torch.stack([hit[a] + i * tile, b + j * tile]))
        return int(torch.hstack(found).cpu().shape[1])

    return join


def faiss_pairs(table: Table, threshold: float) -> Callable[[], int]:
    import faiss

    index = faiss.IndexFlatIP(table.gallery.dims)
    index.add(table.vectors)
    return lambda: (len(index.range_search(table.vectors, 1 - threshold)[2]) - index.ntotal) // 2


def time_pair_peers(bench: Bench, table: Table, threshold: float, pairs: int) -> dict[str, Timing]:
    def timed(join: Callable[[], int]) -> Timing:
        found: list[int] = []
        timing = once(lambda: found.append(join()))
        assert abs(found[0] - pairs) <= 2 + pairs / 50, f"the peer found {found[0]} of {pairs}"
        return timing

    if isinstance(table.arrays, TorchArrays):
        joins = [torch_pairs(table, table.arrays, threshold, tile) for tile in TORCH_TILES]
        joins[0]()
        fastest = min(map(timed, joins), key=lambda timing: timing.median)
        bench.arrays.release()
        return {"PyTorch float16": fastest}
    if not find_spec("faiss"):
        bench.report.note("skipped FAISS: it is not installed")
        return {}
    return {"FAISS range search": timed(faiss_pairs(table, threshold))}


def all_distances(table: Table, probes: np.ndarray) -> np.ndarray:
    step = 1 << 15
    pieces = (table.vectors[start : start + step] for start in range(0, table.gallery.rows, step))
    return np.hstack([table.arrays.download(distances(table, probes, rows)) for rows in pieces])


def check_pairs(table: Table, a: np.ndarray, b: np.ndarray, threshold: float) -> None:
    """Some rows, half of them with a match, have the partners that float64 gives them."""
    random = np.random.default_rng(0)
    checked = random.integers(table.gallery.rows, size=CHECKED_ROWS)
    if len(a):
        checked[::2] = random.choice(a, CHECKED_ROWS // 2)
    probes = table.arrays.download(table.vectors[table.arrays.upload(checked)])
    for row, near in zip(checked, all_distances(table, probes) <= threshold, strict=True):
        assert sorted([row, *b[a == row], *a[b == row]]) == list(np.flatnonzero(near))


@scenario
def pairs(bench: Bench) -> None:
    """face_pairs against a tiled PyTorch float16 matmul, or FAISS range search."""
    table = job_table(bench)
    query = f"SELECT * FROM face_pairs('{table.name}', {PAIRS_THRESHOLD})"
    results = []
    cold = once(lambda: results.append(Statement(bench.db, query)()))
    a, b = column(results[0], "id_a", ">i8"), column(results[0], "id_b", ">i8")
    check_pairs(table, a, b, PAIRS_THRESHOLD)
    ours = report_job(bench, "pairs", query, 0.8)
    bench.assert_path()

    candidates = bench.value("SELECT candidates_verified FROM facevec_last_search()")
    bench.report.note(f"{len(a):,} pairs, from {candidates:,} candidates")
    peers = time_pair_peers(bench, table, PAIRS_THRESHOLD, len(a))
    bench.report.compare(f"pairs, {table.gallery}", ours, peers, dict.fromkeys(peers, 2))
    bench.report.value("pairs, the first call", cold.median / 1000, "s")

    watched = "watched_" + table.name
    bench.db.execute(f"CREATE TABLE {watched} AS SELECT * FROM {table.name} WHERE owner = 7")
    for name, option in {
        "pairs under a 1 % filter": """filter => '{"owner": 7}'""",
        "pairs with another table of 1 %": f"other => '{watched}'",
    }.items():
        timing = time_job(bench, f"{query[:-1]}, {option})", runs=1)
        bench.report.value(name, timing.median / 1000, "s")
    bench.db.execute(f"DROP TABLE {watched}")


@scenario
def groups(bench: Bench) -> None:
    """face_pairs within groups of every size, against the plain join."""
    table = job_table(bench)
    columns = "".join(f", person % {count} AS of_{count}" for count in GROUP_COUNTS)
    bench.db.execute(
        f"CREATE TABLE grouped WITH (toast_tuple_target = 8160) AS SELECT id, embedding{columns}"
        f" FROM {table.name}"
    )
    bench.db.execute("VACUUM (ANALYZE) grouped")
    bench.db.execute("SELECT pg_prewarm('grouped'), facevec_prewarm('grouped')")
    call = f"face_pairs('grouped', {PAIRS_THRESHOLD}"
    plain = time_job(bench, f"SELECT count(*) FROM {call})")
    bench.assert_path()
    bench.db.execute(f"CREATE TABLE found AS SELECT * FROM {call})")
    for count in GROUP_COUNTS:
        query = f"SELECT count(*) FROM {call}, within => 'of_{count}')"
        each = table.gallery.faces_per_person
        with workers(bench, ALL_CORES):
            assert bench.value(query) == bench.value(
                f"SELECT count(*) FROM found WHERE (id_a / {each} - id_b / {each}) % {count} = 0"
            )
        ours = time_job(bench, query, runs=2)
        bench.report.slowdown(f"pairs within {count:,} groups", ours, "the plain join", plain, 1.5)
    bench.db.execute("DROP TABLE grouped, found")


@scenario
def jobs(bench: Bench) -> None:
    """face_cluster, face_check, and face_threshold against itself."""
    table = job_table(bench)
    name, rows = table.name, table.gallery.rows
    clusters = f"face_cluster('{name}', {CLUSTER_THRESHOLD}"
    threshold = f"face_threshold('{name}', label => 'person')"
    with workers(bench, ALL_CORES):
        assert bench.value(f"SELECT count(*) FROM face_check('{name}')") == 0
        found = bench.value(f"SELECT count(DISTINCT cluster) FROM {clusters})")
    bench.report.note(f"{found:,} clusters of {table.gallery.people:,} people")

    report_job(bench, "clusters", f"SELECT count(*) FROM {clusters})", 1.5)
    bench.assert_path()
    named = time_job(bench, f"SELECT count(*) FROM {clusters}, label => 'person')", runs=1)
    bench.report.value("clusters, every face named", named.median / 1000, "s")
    report_job(bench, "face_check", f"SELECT * FROM face_check('{name}')", 0.7)
    bench.db.execute("DROP TABLE IF EXISTS chosen; CREATE TABLE chosen (strangers bigint)")
    query = f"INSERT INTO chosen SELECT strangers FROM {threshold}"
    report_job(bench, "face_threshold against itself", query, 5, runs=1)
    bench.assert_path()
    assert bench.value(f"SELECT every(strangers = {rows}) FROM chosen")


@scenario
def named_clusters(bench: Bench) -> None:
    """Pairwise precision and recall on LFW, without names and with one face of each named."""
    faces = np.load(data_file("lfw_mbf512.npy")).astype(np.float32)
    people = np.load(data_file("lfw_mbf512_ids.npy"))
    bench.db.execute("CREATE TABLE lfw (id int, person int, e facevec(512, cosine))")
    with bench.db.cursor().copy("COPY lfw FROM STDIN (FORMAT binary)") as copy:
        for piece in copy_data(
            np.arange(len(faces)).astype(">i4"), people.astype(">i4"), facevecs(faces)
        ):
            copy.write(piece)
    bench.db.execute(
        "ALTER TABLE lfw ADD name int;"
        "UPDATE lfw SET name = person WHERE id IN (SELECT min(id) FROM lfw GROUP BY person)"
    )

    def pairs_among(*labels: np.ndarray) -> int:
        sizes = np.unique(np.stack(labels), axis=1, return_counts=True)[1]
        return int((sizes * (sizes - 1) // 2).sum())

    for threshold in (0.5, 0.6, 0.7):
        for kind, label in [("no names", None), ("named", "name")]:
            query = "SELECT coalesce(cluster, -id) FROM face_cluster('lfw', %s, label => %s)"
            clusters = np.ravel(bench.db.execute(query, [threshold, label]).fetchall())
            right = 100 * pairs_among(clusters, people)
            figure = f"LFW at {threshold}, {kind}"
            bench.report.value(f"{figure}: precision", right / pairs_among(clusters), "%")
            bench.report.value(f"{figure}: recall", right / pairs_among(people), "%")
    bench.db.execute("DROP TABLE lfw")


@scenario
def people(bench: Bench) -> None:
    """The ten best people, at five faces a person, against the ten best faces."""
    table = bench.table(Mbf(bench.rows(gpu=1_000_000, cpu=1_000_000)))
    query = f"SELECT * FROM face_topk('{table.name}', $1::facevec, 10, per => 'person')"
    search = Statement(bench.db, query)
    probes = table.probes(4)
    for parameter, row in zip(table.parameters(probes), all_distances(table, probes), strict=True):
        order = np.argsort(row)[: 10 * table.gallery.faces_per_person]
        _, firsts = np.unique(order // table.gallery.faces_per_person, return_index=True)
        assert list(column(search(parameter), "id", ">i8")) == list(order[np.sort(firsts)[:10]])

    plain = time_search(bench, table)
    ours = measure(search, table.parameters(table.probes(3000)), seconds=1)
    bench.assert_path()
    bench.report.slowdown(f"ten people, {table.gallery}", ours, "ten faces", plain, at_most=1.5)
