"""Training, the model value and projection, against NumPy in float64."""

import io
import itertools
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest
from harness.cluster import Cluster
from harness.devices import has_gpu
from harness.images import decode, encode, faces, pgm
from harness.processes import service_pid, wait_until, writable_memory
from PIL import Image

SOLVERS = ["jacobi", "divide_and_conquer", "subspace"]
COLUMN = "SELECT face_project_agg(model, photo ORDER BY id)::text FROM models, photos"


def value(db, query, *parameters):
    return db.execute(query, parameters or None).fetchone()[0]


def store(db, files):
    db.execute("DROP TABLE IF EXISTS photos; CREATE TABLE photos (id serial, photo bytea)")
    with db.cursor().copy("COPY photos (photo) FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["bytea"])
        for file in files:
            copy.write_row([file])


def store_faces(db, count, width, height):
    images = faces(np.random.default_rng(count), count, width, height)
    store(db, map(pgm, images))
    return images.reshape(count, -1).astype(np.float64)


def train(db, arguments, rows="photos"):
    db.execute("DROP TABLE IF EXISTS models")
    db.execute(f"CREATE TABLE models AS SELECT eigenfaces(photo, {arguments}) model FROM {rows}")


def spectrum(db):
    return np.array(db.execute("SELECT s.* FROM models, eigenface_spectrum(model) s").fetchall())


def projections(db):
    query = "SELECT face_project(model, photo)::float8[] FROM models, photos ORDER BY id"
    return np.array([row[0] for row in db.execute(query)])


def reference(images):
    """Eigenvalues, and eigenfaces whose first weight near the largest is positive."""
    _, singular, axes = np.linalg.svd(images - images.mean(0), full_matrices=False)
    leaders = (abs(axes) >= 0.99 * abs(axes).max(1, keepdims=True)).argmax(1)
    signs = np.sign(axes[np.arange(len(axes)), leaders])
    return singular**2 / (len(images) - 1), axes * signs[:, None]


@pytest.fixture
def on_device(db, device):
    db.execute(f"SET facevec.device = {device}")
    return db


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("count", "width", "height", "components"),
    [(2, 1, 1, 1), (9, 13, 5, 8), (150, 23, 19, 7), (333, 9, 11, 12), (70, 3, 2, 6), (64, 8, 8, 5)],
)
def test_training_equals_numpy(on_device, device, solver, count, width, height, components):
    db = on_device
    images = store_faces(db, count, width, height)
    eigenvalues, axes = reference(images)
    train(db, f"{components}, '{solver}'")
    ran = db.execute("SELECT device, solver, images FROM facevec_last_training()").fetchone()
    assert ran == (device, solver, count)

    shares = eigenvalues / eigenvalues.sum()
    expected = np.column_stack([np.arange(len(shares)) + 1, eigenvalues, shares, shares.cumsum()])
    np.testing.assert_allclose(spectrum(db), expected[:components], rtol=1e-4, equal_nan=False)
    coordinates = (images - images.mean(0)) @ axes[:components].T
    tolerance = 2e-3 * abs(coordinates).max()
    np.testing.assert_allclose(projections(db), coordinates, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize("solver", SOLVERS)
def test_orl(on_device, data_folder, solver):
    db = on_device
    known = json.loads((data_folder / "reference/orl_reference.json").read_text())["eigenfaces"]
    names = [f"orl/s{person}/{shot}.pgm" for person in range(1, 41) for shot in range(1, 11)]
    store(db, [(data_folder / name).read_bytes() for name in names])
    for components in (10, 40, 80):
        train(db, f"{components}, '{solver}'", "photos WHERE (id - 1) % 10 < 5")
        top = known["top20_eigenvalues"][:components]
        np.testing.assert_allclose(spectrum(db)[:20, 1], top, rtol=1e-4)
        db.execute(
            """DROP TABLE IF EXISTS gallery;
               CREATE TABLE gallery AS SELECT id, face_project(model, photo)
                 FROM models, photos WHERE (id - 1) % 10 < 5"""
        )
        hits = value(
            db,
            """SELECT count(*) FROM models, photos,
                      face_topk('gallery', face_project(model, photo), 1, metric => 'l2') best
                WHERE (photos.id - 1) % 10 >= 5 AND (best.id - 1) / 10 = (photos.id - 1) / 10""",
        )
        assert abs(hits - known[f"k{components}"]["rank1"]) <= (solver == "subspace")


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_share_gives_the_fewest_components_that_explain_it(on_device, solver):
    eigenvalues, _ = reference(store_faces(on_device, 260, 20, 18))
    for share in (0.01, 0.6, 0.9, 0.999):
        train(on_device, f"{share}, '{solver}'")
        fewest = np.searchsorted(eigenvalues.cumsum(), share * eigenvalues.sum()) + 1
        assert len(spectrum(on_device)) == fewest


def test_a_large_set_takes_subspace_iteration_and_repeats_to_the_bit(on_device):
    db = on_device
    images = store_faces(db, 1100, 80, 60)  # more than one request of images
    centred = images - images.mean(0)
    eigenvalues = np.linalg.eigvalsh(centred @ centred.T)[::-1] / (len(images) - 1)
    train(db, "20")
    assert value(db, "SELECT solver FROM facevec_last_training()") == "subspace"
    np.testing.assert_allclose(spectrum(db)[:, 1], eigenvalues[:20], rtol=1e-4)
    assert value(
        db, "SELECT md5(eigenfaces(photo, 20)) = (SELECT md5(model) FROM models) FROM photos"
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_copies_add_no_component(on_device, solver):
    db = on_device
    images = faces(np.random.default_rng(1), 6, 16, 16)
    store(db, [*map(pgm, images)] * 20)
    train(db, f"5, '{solver}'")
    assert spectrum(db)[-1, 3] == pytest.approx(1)
    with pytest.raises(psycopg.DataError, match="only 5 directions"):
        train(db, f"6, '{solver}'")
    with pytest.raises(psycopg.DataError, match="images are equal"):
        train(db, f"2, '{solver}'", "photos WHERE id % 6 = 0")


def test_mirrored_images_get_the_same_signs_from_every_solver(on_device):
    images = faces(np.random.default_rng(2), 60, 12, 12)
    store(on_device, map(pgm, [*images, *images[:, :, ::-1]]))
    results = []
    for solver in SOLVERS:
        train(on_device, f"12, '{solver}'")
        results.append(projections(on_device))
    np.testing.assert_allclose(results[1:], results[:1] * 2, atol=1)


@pytest.mark.parametrize(
    ("count", "width", "height", "components"), [(5, 3, 1, 1), (45, 67, 33, 21), (70, 400, 330, 3)]
)
def test_batches_equal_single_images_to_the_bit(db, device, count, width, height, components):
    images = np.random.default_rng(3).integers(0, 256, (count, height, width), np.uint8)
    images[:2] = np.array([0, 255])[:, None, None]  # the largest sums there can be
    store(db, [None, *map(pgm, images), None])
    train(db, components)
    singles = "SELECT array_agg(face_project(model, photo) ORDER BY id)::text FROM models, photos"
    batch = "SELECT face_project(model, ARRAY(SELECT photo FROM photos ORDER BY id)) FROM models"
    for setting in (device, "auto", "off"):
        db.execute(f"SET facevec.device = {setting}")
        assert value(db, batch) == value(db, singles)
        assert value(db, "SELECT face_project(model, '{}'::bytea[]) FROM models") == "{}"
        assert value(db, COLUMN) == value(db, singles)


def test_compressed_files_give_the_model_of_their_pixels(on_device):
    db = on_device
    images = faces(np.random.default_rng(6), 300, 40, 50)
    kinds = itertools.cycle(["JPEG", "PNG", "BMP"])
    files = [encode(image, kind) for image, kind in zip(images, kinds, strict=False)]
    vast = encode(Image.new("1", (3000, 3000)), "PNG")

    def model(files, arguments):
        store(db, files)
        return value(db, f"SELECT md5(eigenfaces(photo, {arguments} ORDER BY id)) FROM photos")

    for given, arguments in ((files, "4"), (files, "4, 30, 31"), ([*files, vast], "4, 30, 31")):
        plain = [encode(Image.open(io.BytesIO(file)).convert("L"), "PPM") for file in given]
        assert model(given, arguments) == model(plain, arguments)
    with pytest.raises(psycopg.DataError, match="cut off"):
        model([*files, files[0][:-50], *files], "4")


@pytest.fixture(scope="module")
def cluster(cluster_with_spare_slots):
    return cluster_with_spare_slots


@pytest.fixture
def launched(db):
    """Makes any work worth parallel workers, and lists how many each wave has had."""
    if os.cpu_count() < 2:
        pytest.skip("this host has one core")
    counts = []

    def note(notice):
        if notice.message_primary.endswith("parallel workers"):
            counts.append(int(notice.message_primary.split()[-3]))

    db.add_notice_handler(note)
    db.execute("SET parallel_setup_cost = 0; SET client_min_messages = debug1")
    db.execute("SET min_parallel_table_scan_size = '1GB'")
    return counts


def mixed_files(count):
    """In the row and out of it, small and large, plain and compressed, and NULL."""
    rng = np.random.default_rng(7)
    kinds = itertools.cycle([(24, "JPEG"), (60, "PPM"), (70, "PNG"), (130, "BMP"), (0, None)])
    return [
        kind and encode(rng.integers(0, 256, (side, side), np.uint8), kind)
        for side, kind in itertools.islice(kinds, count)
    ]


def test_workers_change_no_bit(db, device, launched):
    store(db, mixed_files(400))
    db.execute(f"SET facevec.device = {device}")
    results = set()
    for most in (0, 2):
        db.execute(f"SET max_parallel_workers_per_gather = {most}")
        for setting in (device, "off"):
            train(db, "5, 40, 40")
            db.execute(f"SET facevec.device = {setting}")
            results.add((value(db, "SELECT md5(model) FROM models"), value(db, COLUMN)))
            db.execute(f"SET facevec.device = {device}")
        assert len(launched) == (6 if most else 0)  # shrinking, sending and projecting, twice
    assert min(launched) > 0
    assert len(results) == 1


def test_workers_read_new_rows_and_leave_temporary_ones(db, launched):
    store(db, mixed_files(100))
    model = "SELECT md5(eigenfaces(photo, 3, 40, 40)) FROM {}"
    expected = value(db, model.format("photos"))
    for kind, waves in (("", 2), ("TEMP", 0)):
        launched.clear()
        with db.transaction(force_rollback=True):
            db.execute(f"CREATE {kind} TABLE copied AS TABLE photos")
            assert value(db, model.format("copied")) == expected
        assert len(launched) == waves


def test_more_photos_than_one_wave_holds(db, launched):
    images = np.random.default_rng(8).integers(0, 256, (40, 700, 700), np.uint8)
    store(db, map(pgm, images))
    train(db, "3, 20, 20")
    expected = value(db, "SELECT md5(model) FROM models"), value(db, COLUMN)
    launched.clear()
    train(db, "3, 20, 20", "(SELECT photo || '' photo FROM photos) computed")
    assert len(launched) >= 3
    column = COLUMN.replace("photo ORDER", "photo || '' ORDER")
    assert (value(db, "SELECT md5(model) FROM models"), value(db, column)) == expected


def test_a_bad_file_among_many_is_named_and_the_next_job_runs(db, launched):
    files = mixed_files(300)
    store(db, files)
    train(db, "3, 40, 40")
    db.execute("UPDATE photos SET photo = substr(photo, 1, 3000) WHERE id = 298")
    for setting in ("cpu", "off"):
        db.execute(f"SET facevec.device = {setting}")
        for query in (COLUMN, "SELECT eigenfaces(photo, 3, 40, 40) FROM photos"):
            with pytest.raises(psycopg.DataError, match=r"(?s)cut off.*image \d+ of the aggregate"):
                db.execute(query)
    train(db, "3, 40, 40", "photos WHERE id < 50")


def test_no_photo_or_model_reaches_the_log_from_a_backend_or_a_worker(cluster, db, launched):
    store(db, mixed_files(100))
    train(db, "2, 6, 6")
    model = value(db, "SELECT model::text FROM models")
    cut_off = pgm(np.random.default_rng(9).integers(0, 256, (50, 50), np.uint8))[:-9].hex()
    bad = f"'\\x{cut_off}'::bytea"
    for query in (
        f"SELECT eigenfaces(CASE WHEN id > 0 THEN {bad} END, 2, 40, 40) FROM photos",
        f"SELECT face_project_agg('{model}', CASE WHEN id > 0 THEN {bad} END) FROM photos",
        f"SELECT eigenfaces(photo, 2, {bad}::text) FROM photos",
        f"SELECT '{model[:-2]}'::eigenmodel",
        f"SELECT '{model}x'::eigenmodel",
    ):
        with pytest.raises(psycopg.DataError) as error:
            db.execute(query)
        said = error.value.diag
        text = f"{said.message_primary} {said.message_detail} {cluster.log.read_text()}"
        assert cut_off[100:120] not in text
        assert model[100:120] not in text
    assert launched


def test_sessions_with_workers_do_not_mix_their_images(cluster, db):
    store(db, mixed_files(300))

    def models(first):
        with cluster.connect(db.info.dbname) as session:
            session.execute("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = '1GB'")
            query = "SELECT md5(eigenfaces(photo, 3, 40, 40)) FROM photos WHERE id > %s"
            return {value(session, query, first) for _ in range(3)}

    alone = [models(first) for first in range(3)]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(models, range(3))) == alone
    assert [len(each) for each in alone] == [1, 1, 1]


def test_the_projecting_aggregate_in_groups_and_windows(db):
    store_faces(db, 12, 50, 50)
    train(db, "3")
    for over, group in (("", "GROUP BY id % 3"), ("OVER (ORDER BY id ROWS 2 PRECEDING)", "")):
        same = f"""SELECT face_project_agg(model, photo) {over}
                          = array_agg(face_project(model, photo)) {over}
                     FROM models, photos {group}"""
        assert {row[0] for row in db.execute(same)} == {True}
    assert value(db, f"{COLUMN} WHERE false") is None
    db.execute("INSERT INTO models TABLE models")
    assert value(db, "SELECT cardinality(face_project_agg(model, photo)) FROM models, photos") == 24
    db.execute("INSERT INTO models SELECT eigenfaces(photo, 2) FROM photos")
    with pytest.raises(psycopg.DataError, match="differ from row to row"):
        db.execute(COLUMN)
    with pytest.raises(psycopg.DataError, match="may be NULL"):
        db.execute("SELECT face_project_agg(NULL, photo) FROM photos")


def test_the_last_training_is_only_the_roles_own(db):
    store_faces(db, 9, 4, 4)
    role = f"{db.info.dbname}_app"
    db.execute(
        f"""CREATE ROLE {role};
            CREATE TABLE own AS SELECT * FROM photos WHERE id < 5; GRANT SELECT ON own TO {role};
            CREATE FUNCTION retrain() RETURNS boolean SECURITY DEFINER
                RETURN (SELECT eigenfaces(photo, 2) IS NOT NULL FROM photos)"""
    )
    images = "SELECT images FROM facevec_last_training()"
    train(db, "2")
    db.execute(f"SET ROLE {role}")
    assert value(db, images) is None
    assert value(db, "SELECT retrain()")
    assert value(db, images) is None
    db.execute("SELECT eigenfaces(photo, 2) FROM own")
    own = db.execute("SELECT * FROM facevec_last_training()").fetchall()
    assert value(db, "SELECT retrain()")
    assert db.execute("SELECT * FROM facevec_last_training()").fetchall() == own
    assert value(db, images) == 4


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may read the service's memory")
def test_no_image_stays_in_the_service(cluster, db):
    images = store_faces(db, 60, 40, 40).astype(np.uint8)
    db.execute("SET facevec.device = cpu")
    train(db, "4")
    wait_until(lambda: not service_pid(cluster, "facevec-imaging"))  # with OpenBLAS's buffers

    db.execute(COLUMN)
    db.execute("SELECT face_phashes(array_agg(photo)) FROM photos")
    model = value(db, "SELECT model::bytea FROM models")
    traces = [model[-32:]]
    for stretch in images[:, 800:832]:
        traces += [stretch.tobytes(), (stretch.astype(np.int16) - 128).tobytes()]

    def is_clean():
        regions = writable_memory(service_pid(cluster, "facevec-imaging"))
        pages = (np.frombuffer(region, np.uint64).reshape(-1, 512) for region in regions)
        memory = b"".join(each[each.any(1)].tobytes() for each in pages)  # most hold only zeros
        assert b"facevec-imaging" in memory
        return not any(trace in memory for trace in traces)

    wait_until(is_clean, 5)  # it zeroes a job's memory after the reply


def test_pictures(db):
    images = store_faces(db, 12, 10, 14)
    _, axes = reference(images)
    train(db, "11")
    mean = decode(value(db, "SELECT eigenface_image(model, 0) FROM models"))
    np.testing.assert_allclose(mean, images.mean(0).reshape(14, 10), atol=0.501)
    second = decode(value(db, "SELECT eigenface_image(model, 2) FROM models"))
    np.testing.assert_allclose(second.flat, 127.5 * (1 + axes[1] / abs(axes[1]).max()), atol=0.51)
    query = "SELECT face_reconstruct(model, face_project(model, photo)) FROM models, photos"
    rebuilt = [decode(row[0]).ravel() for row in db.execute(query + " ORDER BY id")]
    np.testing.assert_array_equal(rebuilt, images)
    with pytest.raises(psycopg.DataError, match="no component 12"):
        db.execute("SELECT eigenface_image(model, 12) FROM models")
    with pytest.raises(psycopg.DataError, match="11 and 2"):
        db.execute("SELECT face_reconstruct(model, '[1,2]') FROM models")


def test_unequal_sizes_are_named_or_resized(db):
    rng = np.random.default_rng(4)
    store(db, [*map(pgm, faces(rng, 5, 20, 30)), encode(faces(rng, 1, 25, 31)[0], "PNG")])
    with pytest.raises(psycopg.DataError, match="25 x 31, but the model is for 20 x 30"):
        train(db, "3")
    train(db, "3", "photos WHERE id < 6")
    with pytest.raises(psycopg.DataError, match="25 x 31, but the model is for 20 x 30"):
        projections(db)

    train(db, "3, 10, 12")
    info = db.execute("SELECT (eigenface_info(model)).* FROM models").fetchone()
    assert info[:5] == (10, 12, 3, 6, True)
    resized_inside = projections(db)
    db.execute("UPDATE photos SET photo = face_image(photo, 10, 12)")
    train(db, "3")
    np.testing.assert_array_equal(projections(db), resized_inside)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("0", "invalid number"),
        ("2.5", "invalid number"),
        ("'NaN'", "invalid number"),
        ("NULL", "may be NULL"),
        ("id", "differ from row to row"),
        ("6", "at most 5 components"),
        ("2, 'qr'", "unknown solver"),
        ("2, 0, 4", "at least 1"),
        ("2, 2000, 2000, 'auto'", "too large"),
        ("200, 1000, 1000", "too large for this model"),
    ],
)
def test_bad_arguments(db, arguments, message):
    store_faces(db, 6, 4, 4)
    with pytest.raises(psycopg.Error, match=message):
        train(db, arguments)


def test_groups_no_rows_and_untyped_parameters(db):
    store_faces(db, 20, 4, 4)
    assert value(db, "SELECT eigenfaces(NULL, 2) FROM photos") is None
    query = "SELECT (eigenface_info(eigenfaces(photo, %s))).images FROM photos GROUP BY id > 8"
    assert sorted(db.execute(query, [3])) == [(8,), (12,)]
    train(db, "3")
    db.execute("PREPARE untyped AS SELECT face_project(model, $1) FROM models")
    types = "SELECT parameter_types::text FROM pg_prepared_statements WHERE name = 'untyped'"
    assert value(db, types) == "{bytea}"


def test_a_model_survives_dump_and_restore(cluster, db):
    store_faces(db, 30, 200, 150)
    train(db, "20")
    before = projections(db)
    dump, dsn = cluster.folder / "models.sql", cluster.dsn(db.info.dbname)
    cluster.run("pg_dump", "-t", "models", "--clean", "-f", dump, dsn)
    cluster.run("psql", "-v", "ON_ERROR_STOP=1", "-f", dump, dsn)
    np.testing.assert_array_equal(projections(db), before)

    with db.cursor().copy("COPY models TO STDOUT (FORMAT binary)") as copy:
        saved = b"".join(copy)
    db.execute("TRUNCATE models")
    with db.cursor().copy("COPY models FROM STDIN (FORMAT binary)") as copy:
        copy.write(saved)
    np.testing.assert_array_equal(projections(db), before)


def test_a_models_text_may_be_wrapped_in_lines(db):
    store_faces(db, 30, 200, 150)
    train(db, "20")
    text = value(db, "SELECT model::text FROM models")
    same = "SELECT md5(%s::text::eigenmodel) = md5(model) FROM models"
    for width in (64, 76):
        lines = [text[at : at + width] for at in range(0, len(text), width)]
        assert value(db, same, "\n".join(lines))
    for damaged in (text[:-1], text[:99] + "g" + text[100:]):
        with pytest.raises(psycopg.DataError, match="pairs of hexadecimal digits"):
            db.execute(same, [damaged])


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return (crc ^ 0xFFFFFFFF).to_bytes(4, "little")


def test_a_damaged_model_is_refused(db):
    store_faces(db, 4, 3, 2)
    train(db, "2")
    model = value(db, "SELECT model::bytea FROM models")
    use = """SELECT face_project(model, photo)::text, eigenface_image(model, 1)
               FROM photos, CAST(%b AS eigenmodel) model"""
    with pytest.raises(psycopg.DataError, match="version 2"):
        db.execute(use, [model[:4] + b"\2" + model[5:]])
    accepted = 0
    for at in range(len(model)):
        with pytest.raises(psycopg.DataError, match="invalid eigenmodel"):
            db.execute("SELECT %s::text::eigenmodel", [model[:at].hex()])
        for byte in {0, 0x7F, 0x80, 0xFF} - {model[at]}:
            changed = model[:at] + bytes([byte]) + model[at + 1 :]
            with pytest.raises(psycopg.DataError, match="invalid eigenmodel"):
                db.execute(use, [changed])
            try:  # with a forged checksum it is refused or harmless
                rows = db.execute(use, [changed[:8] + crc32c(changed[12:]) + changed[12:]])
            except psycopg.DataError:
                continue
            assert np.isfinite([json.loads(row[0]) for row in rows]).all()
            accepted += 1
    assert accepted > 100


def test_a_model_is_read_once_and_never_mistaken_for_another(db):
    store_faces(db, 40, 100, 100)
    db.execute("CREATE TABLE several AS SELECT 0 n, NULL::eigenmodel model LIMIT 0")
    for n in range(1, 7):
        db.execute(
            f"INSERT INTO several SELECT {n}, eigenfaces(photo, 9) FROM photos WHERE id > {n}"
        )
    chunks_read = """SELECT pg_stat_get_xact_tuples_returned(indexrelid)
                       FROM pg_class JOIN pg_index ON indrelid = reltoastrelid
                      WHERE relname = 'several'"""
    chunks = value(db, "SELECT octet_length(model) / 1990 + 1 FROM several")
    with db.transaction():
        before = value(db, chunks_read)
        db.execute("SELECT face_project(model, photo) FROM several, photos WHERE n = 1")
        assert chunks <= value(db, chunks_read) - before < 2 * chunks + 40

    same = """SELECT face_project(model, photo) = face_project(model::bytea::eigenmodel, photo)
                FROM several, photos WHERE n = %s AND id = 1"""
    assert all(value(db, same, int(n)) for n in np.random.default_rng(5).integers(1, 7, 60))


@pytest.mark.skipif(has_gpu(), reason="this host has a GPU")
def test_asking_for_a_missing_gpu_is_an_error(db):
    store_faces(db, 5, 4, 4)
    train(db, "2")
    db.execute("SET facevec.device = gpu")
    with pytest.raises(psycopg.Error, match="no GPU"):
        db.execute("SELECT face_project(model, ARRAY[photo]) FROM models, photos")
    with pytest.raises(psycopg.Error, match="no GPU"):
        db.execute("SELECT face_ahashes(ARRAY[photo]) FROM photos")
    with pytest.raises(psycopg.Error, match="no GPU"):
        train(db, "2")


def test_cancelling_ends_training_and_a_waiting_job_goes_on(cluster, db):
    store_faces(db, 2500, 50, 50)
    waits = "SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = %s"

    def start(pool, connection, arguments, rows):
        connection.execute("SET facevec.device = cpu")
        job = pool.submit(value, connection, f"SELECT eigenfaces(photo, {arguments}) FROM {rows}")
        while not value(db, waits, connection.info.backend_pid) and not job.done():
            time.sleep(0.01)
        time.sleep(0.2)
        return job

    name = db.info.dbname
    with (
        cluster.connect(name) as slow,
        cluster.connect(name) as quick,
        ThreadPoolExecutor() as pool,
    ):
        minutes = start(pool, slow, "5, 'jacobi'", "photos")
        waiting = start(pool, quick, "2", "photos WHERE id < 9")
        slow.cancel()
        assert isinstance(minutes.exception(10), psycopg.errors.QueryCanceled)
        assert waiting.result(30).startswith("\\x")


def test_memory_limits(device):
    limits = {"facevec.cpu_memory_limit": "12MB", "facevec.gpu_memory_limit": "4MB"}
    with Cluster(limits | {"facevec.device": device}) as cluster, cluster.connect() as db:
        db.execute("CREATE EXTENSION facevec")
        store_faces(db, 200, 20, 20)
        with pytest.raises(psycopg.errors.OutOfMemory, match=f"{device}_memory_limit allows"):
            train(db, "2, 200, 200")
        photo = "'P5 300 300 255 ' || convert_to(repeat('x', 90000 + i), 'UTF8') photo"
        with pytest.raises(psycopg.errors.OutOfMemory, match="holds 139 images"):
            train(db, "2", f"(SELECT {photo} FROM generate_series(1, 200) i) made")
        db.execute("SET facevec.device = auto")
        train(db, "2, 100, 80")
        assert value(db, "SELECT device FROM facevec_last_training()") == "cpu"


def test_bad_text_of_a_model_is_a_soft_error(db):
    if db.info.server_version < 160_000:
        pytest.skip("this server has no soft errors")
    query = "SELECT pg_input_is_valid('00', 'eigenmodel'), pg_input_is_valid('x', 'eigenmodel')"
    assert db.execute(query).fetchall() == [(False, False)]
