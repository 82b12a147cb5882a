"""Eigenfaces against scikit-learn, and hashing against ImageHash."""

import functools
import importlib.util
import io
import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from harness.images import Pixels, encode, faces, pgm, photo
from PIL import Image
from psycopg.rows import dict_row

from bench.lib import Bench, Statement, Timing, measure, once, scenario
from bench.lib.tables import CORES

IMAGES, WIDTH, HEIGHT, COMPONENTS = 13_233, 92, 112, 150
PROBES = 2000
TRAINING_MS, RECOGNITION_MS = 120, 15  # targets on an H100 with 16 cores
HASHES = {"face_ahash": "average_hash", "face_dhash": "dhash", "face_phash": "phash"}


def store(bench: Bench, table: str, files: Iterable[bytes]) -> None:
    bench.db.execute(f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (id serial, photo bytea)")
    with bench.db.cursor().copy(f"COPY {table} (photo) FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["bytea"])
        for file in files:
            copy.write_row([file])
    bench.db.execute(f"VACUUM ANALYZE {table}")


@functools.cache
def face_tables(bench: Bench) -> Pixels:
    """Stores `training` and `probes`, and returns the training images."""
    count = max(bench.rows(gpu=IMAGES, cpu=IMAGES), 2 * COMPONENTS)
    images = faces(np.random.default_rng(1), count + PROBES, WIDTH, HEIGHT)
    store(bench, "training", map(pgm, images[:count]))
    store(bench, "probes", map(pgm, images[count:]))
    return images[:count]


@contextmanager
def one_core(bench: Bench) -> Iterator[None]:
    """The engine and the imaging service restart when their settings change."""

    def reconfigure(change: str, device: str) -> None:
        bench.db.execute(f"ALTER SYSTEM {change}")
        bench.db.execute(f"SELECT pg_reload_conf(); SET facevec.device = {device}")
        time.sleep(1)

    reconfigure("SET facevec.cpu_threads = 1", "cpu")
    try:
        yield
    finally:
        reconfigure("RESET facevec.cpu_threads", bench.device)


def with_each_number_of_workers(bench: Bench) -> Iterator[str]:
    """Forces each in turn, to show what the number that facevec chooses gains or loses."""
    bench.db.execute("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = '1GB'")
    for workers in (0, 1, 3, 7, 15):
        if workers < CORES:
            bench.db.execute(f"SET max_parallel_workers = {workers}")
            yield f"  with {workers} workers"
    for name in ("parallel_setup_cost", "min_parallel_table_scan_size", "max_parallel_workers"):
        bench.db.execute(f"RESET {name}")


def time_training(bench: Bench, table: str, runs: int, solver: str = "auto") -> Timing:
    """From the table of images to a stored model, after a small job has started the service."""
    bench.db.execute("CREATE TABLE IF NOT EXISTS models (model eigenmodel)")
    insert = f"INSERT INTO models SELECT eigenfaces(photo, {COMPONENTS}, '{solver}') FROM {table}"
    bench.db.execute(f"{insert} WHERE id <= {2 * COMPONENTS}")
    seconds = []
    for _ in range(runs):
        bench.db.execute("TRUNCATE models")
        seconds.append(once(lambda: bench.db.execute(insert)).median / 1000)
    return Timing.of(seconds)


def last_training(bench: Bench) -> dict[str, Any]:
    cursor = bench.db.cursor(row_factory=dict_row)
    ran = cursor.execute("SELECT * FROM facevec_last_training()").fetchall()[0]
    assert ran["device"] == bench.value("SHOW facevec.device")
    shown = (
        f"{name} {x:.1f}" if isinstance(x, float) else f"{name} {x}" for name, x in ran.items()
    )
    bench.report.note(", ".join(shown))
    return ran


def computing(stages: dict[str, Any]) -> Timing:
    names = ("centre_ms", "multiply_ms", "solve_ms", "finish_ms")
    return Timing.of([sum(stages[name] for name in names) / 1000])


def explained(coordinates: np.ndarray) -> float:
    return float(coordinates.var(0, dtype=np.float64).sum())


@scenario
def eigenface_training(bench: Bench) -> None:
    """Training from PGM files in a table; scikit-learn starts from float32 pixels in memory."""
    from sklearn.decomposition import PCA

    images = face_tables(bench)
    name = f"train {len(images):,} x {WIDTH} x {HEIGHT} to {COMPONENTS}"
    pixels = images.reshape(len(images), -1).astype(np.float32)
    pca = PCA(COMPONENTS, svd_solver="randomized", random_state=0)
    pca.fit(pixels[: 2 * COMPONENTS])  # starts its threads
    theirs = once(lambda: pca.fit(pixels))

    ours = time_training(bench, "training", 5 if bench.on_gpu else 3)
    stages = last_training(bench)
    target = {"scikit-learn": 4 if bench.on_gpu else 1}
    bench.report.compare(name, ours, {"scikit-learn": theirs}, target, stages=stages)

    # Measured from the projections of both, not taken from their eigenvalues.
    query = "SELECT face_project(model, ARRAY(SELECT photo FROM training))::text FROM models"
    text = bench.value(query).translate(dict.fromkeys(b'{}"[]'))
    coordinates = np.fromstring(text, sep=",").reshape(-1, COMPONENTS)
    gain = 100 * (explained(coordinates) / explained(pca.transform(pixels)) - 1)
    bench.report.value("  variance explained beyond scikit-learn's", gain, "%", at_least=0)
    if not bench.on_gpu:
        return

    bench.report.value(name, ours.median, "ms", at_most=TRAINING_MS)
    for workers in with_each_number_of_workers(bench):
        bench.report.compare(workers, time_training(bench, "training", 3), {})
        last_training(bench)

    store(bench, "jpegs", (encode(image, "JPEG") for image in images))
    bench.report.compare(
        f"{name}, JPEG", time_training(bench, "jpegs", 3), {"scikit-learn": theirs}
    )
    last_training(bench)
    exact = time_training(bench, "training", 1, "divide_and_conquer")
    bench.report.compare(f"{name}, divide and conquer", exact, {"scikit-learn": theirs})
    last_training(bench)

    bench.db.execute("SET facevec.device = cpu")
    on_cpu = time_training(bench, "training", 1)
    last_training(bench)
    bench.report.compare(f"{name}, CPU", on_cpu, {"scikit-learn": theirs}, {"scikit-learn": 1})
    with one_core(bench):
        alone = time_training(bench, "training", 1)
        alone_stages = last_training(bench)
    bench.report.compare(name, ours, {"one CPU core": alone}, {"one CPU core": 71.7})
    peer = {"one CPU core": computing(alone_stages)}
    bench.report.compare("  its arithmetic alone", computing(stages), peer)


@scenario
def eigenface_recognition(bench: Bench) -> None:
    """Projecting probes from a table and finding their nearest training images."""
    images = face_tables(bench)
    time_training(bench, "training", 1)
    bench.db.execute(
        """DROP TABLE IF EXISTS enrolled;
           CREATE TABLE enrolled AS SELECT id, face_project(model, photo) FROM models, training"""
    )
    bench.db.execute("VACUUM ANALYZE enrolled")
    vectors = "(SELECT face_project_agg(model, photo) FROM models, probes)"
    from_array = "(SELECT face_project(model, ARRAY(SELECT photo FROM probes)) FROM models)"
    search = "SELECT sum(id) FROM face_topk_batch('enrolled', {}, 1, metric => 'l2')"
    project = Statement(bench.db, f"SELECT cardinality({vectors})")
    recognise = Statement(bench.db, search.format(vectors))
    recognise_array = Statement(bench.db, search.format(from_array))
    answers = set()

    def repeated(statement: Statement) -> Timing:
        return Timing.of(once(statement).median / 1000 for _ in range(5))

    def time_batches() -> list[Timing]:
        timings = []
        for name, statement in (("projection", project), ("recognition", recognise)):
            first = once(statement).median
            bench.report.note(f"first {name}, with start-up: {first:.0f} ms")
            timings.append(repeated(statement))
        answers.add(recognise().get_value(0, 0))
        bench.assert_path(bench.value("SHOW facevec.device"))
        return timings

    bench.db.execute("SET statement_timeout = '10s'")
    single = Statement(bench.db, "SELECT face_project(model, $1) FROM models")
    bench.report.compare("project one image", measure(single, map(pgm, images)), {})
    projecting, recognising = time_batches()
    answers.add(recognise_array().get_value(0, 0))
    bench.report.compare("recognise from an array of the photos", repeated(recognise_array), {})
    for workers in with_each_number_of_workers(bench):
        bench.report.compare(f"recognise{workers[1:]}", repeated(recognise), {})
    with one_core(bench):
        projecting_alone, recognising_alone = time_batches()
    bench.db.execute("RESET statement_timeout")
    assert len(answers) == 1
    bench.report.compare(
        f"project {PROBES:,} images", projecting, {"one CPU core": projecting_alone}
    )
    bench.report.compare(
        f"recognise {PROBES:,} among {len(images):,}",
        recognising,
        {"one CPU core": recognising_alone},
        {"one CPU core": 34.1} if bench.on_gpu else None,
    )
    if bench.on_gpu:
        bench.report.value("  its time", recognising.median, "ms", at_most=RECOGNITION_MS)


def compare_hashing(bench: Bench, name: str, files: list[bytes], target: float) -> None:
    import imagehash

    store(bench, "hashed", files)
    for function, peer_name in HASHES.items():
        peer = getattr(imagehash, peer_name)
        statement = Statement(bench.db, f"SELECT {function}(photo) FROM hashed")

        def theirs(_: object, peer: Any = peer) -> list[object]:
            return [peer(Image.open(io.BytesIO(file))) for file in files]

        def ours(_: object, statement: Statement = statement) -> list[bytes | None]:
            result = statement()
            return [result.get_value(row, 0) for row in range(result.ntuples)]

        assert set(ours(None)) == {bytes.fromhex(str(each)) for each in theirs(None)}
        bench.report.compare(
            f"{function}, {len(files)} x {name}",
            measure(ours, itertools.count(), 0.2),
            {"ImageHash": measure(theirs, itertools.count(), 0.2)},
            {"ImageHash": target},
        )


@scenario
def image_hashing(bench: Bench) -> None:
    """Hashing files from a table, on one core; ImageHash has them in memory."""
    if not importlib.util.find_spec("imagehash"):
        bench.report.note("image_hashing skipped: ImageHash is not installed")
        return
    rng = np.random.default_rng(2)
    thumbnails = [photo(rng, 128, 128) for _ in range(100)]
    bench.db.execute("SET max_parallel_workers_per_gather = 0")
    compare_hashing(bench, "92 x 112 PGM", [*map(pgm, faces(rng, 100, WIDTH, HEIGHT))], 2)
    for kind in ("JPEG", "PNG", "BMP"):
        compare_hashing(bench, f"128 x 128 {kind}", [encode(each, kind) for each in thumbnails], 2)
    large = encode(photo(rng, 4000, 3000), "JPEG", quality=90)
    compare_hashing(bench, f"12-megapixel JPEG of {len(large) / 1e6:.1f} MB", [large], 1.5)
    bench.db.execute("RESET max_parallel_workers_per_gather")


@scenario
def array_hashing(bench: Bench) -> None:
    """face_ahashes with its shrinking on the device, against the same in the backend."""
    rng = np.random.default_rng(3)
    for count, width, height, mode, kind in (
        (20, WIDTH, HEIGHT, "L", "PPM"),
        (400, WIDTH, HEIGHT, "L", "PPM"),
        (4000, WIDTH, HEIGHT, "L", "PPM"),
        (1000, 128, 128, "RGB", "JPEG"),
        (40, 640, 480, "RGB", "JPEG"),
        (2, 4000, 3000, "RGB", "JPEG"),
    ):
        store(bench, "hashed", [encode(photo(rng, width, height).convert(mode), kind)] * count)
        query = "SELECT face_ahashes(ARRAY(SELECT photo FROM hashed))"
        timings, answers = {}, set()
        for device in ("off", bench.device):
            bench.db.execute(f"SET facevec.device = {device}")
            statement = Statement(bench.db, query)
            answers.add(statement().get_value(0, 0))
            timings[device] = measure(lambda run: run(), itertools.repeat(statement), 0.2)
        assert len(answers) == 1
        name = f"face_ahashes, {count} x {width} x {height} {mode} {kind}"
        bench.report.compare(name, timings[bench.device], {"in the backend": timings["off"]})
