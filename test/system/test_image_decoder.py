"""WebP, HEIC, AVIF, TIFF and GIF, and the process that decodes them."""

import contextlib
import os
import signal
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psycopg
import pytest
from harness.cluster import Cluster
from harness.images import encode, pgm, photo
from harness.processes import status, wait_until
from image_files import HASHES, INFO, decoder_path, grey, has_decoder, oriented, pillow_grey, xmp
from PIL import Image

PICTURE = photo(np.random.default_rng(1), 96, 64)
GIF = encode(PICTURE, "GIF")


@pytest.fixture
def with_libvips():
    if not has_decoder():
        pytest.skip("facevec was built without libvips")


needs_libvips = pytest.mark.usefixtures("with_libvips")


def decoder_of(db):
    backend = db.info.backend_pid
    children = Path(f"/proc/{backend}/task/{backend}/children").read_text().split()
    return int(children[0]) if children else None


def exact_samples():
    rng = np.random.default_rng(2)
    veiled = PICTURE.convert("RGBA")
    veiled.putalpha(Image.fromarray(rng.integers(0, 3, (64, 96), np.uint8) * 127))
    more = {"save_all": True, "append_images": [PICTURE.rotate(90)]}
    files = {
        "lossy.webp": encode(PICTURE, "WEBP"),
        "lossless.webp": encode(PICTURE, "WEBP", lossless=True),
        "alpha.webp": encode(veiled, "WEBP"),
        "animated.webp": encode(PICTURE, "WEBP", **more),
        "xmp.webp": encode(PICTURE, "WEBP", xmp=xmp(6)),
        "both.webp": encode(PICTURE, "WEBP", xmp=xmp(6), exif=oriented(1)),
        "plain.gif": GIF,
        "grey.gif": encode(PICTURE.convert("L"), "GIF", interlace=False),
        "transparent.gif": encode(PICTURE.quantize(8), "GIF", transparency=3, comment=b"x" * 300),
        "animated.gif": encode(PICTURE, "GIF", loop=0, **more),
        "alpha.tiff": encode(veiled, "TIFF"),
        "deep.tiff": encode(Image.fromarray(rng.integers(0, 65536, (9, 11), np.uint16)), "TIFF"),
        "float.tiff": encode(PICTURE.convert("F"), "TIFF"),
        "pages.tiff": encode(PICTURE, "TIFF", **more),
        "big.tiff": encode(PICTURE, "TIFF", big_tiff=True, exif=oriented(6)),
        "xmp.tiff": encode(PICTURE, "TIFF", tiffinfo={700: xmp(8)}),
    }
    for mode in ("1", "L", "LA", "P", "RGB", "CMYK"):
        files[f"{mode}.tiff"] = encode(PICTURE.convert(mode), "TIFF")
    for method in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg"):
        files[f"{method}.tiff"] = encode(PICTURE, "TIFF", compression=method)
    for orientation in range(1, 9):
        for kind in ("webp", "tiff"):
            files[f"{orientation}.{kind}"] = encode(PICTURE, kind, exif=oriented(orientation))
    return files


@needs_libvips
def test_webp_tiff_and_gif_give_pillows_grey_and_imagehashs_hashes(db):
    imagehash = pytest.importorskip("imagehash")
    for name, file in exact_samples().items():
        expected = pillow_grey(file)
        np.testing.assert_array_equal(grey(db, file), expected, name)
        assert db.execute(INFO, [file]).fetchone() == (name.split(".")[1], *expected.size, None)
        hashes = (imagehash.average_hash, imagehash.dhash, imagehash.phash)
        assert db.execute(HASHES, {"p": file}).fetchone() == tuple(str(h(expected)) for h in hashes)


@needs_libvips
@pytest.mark.parametrize(("kind", "name"), [("AVIF", "avif"), ("HEIF", "heic")])
def test_heic_and_avif_are_upright_and_within_rounding_of_pillow(db, kind, name):
    """Versions of the libraries differ in how they make colour of the same decoded planes."""
    pytest.importorskip("pillow_heif").register_heif_opener()
    imagehash = pytest.importorskip("imagehash")
    for orientation in range(1, 9):
        for mode in ("RGB", "L"):
            file = encode(PICTURE.convert(mode), kind, exif=oriented(orientation).tobytes())
            expected = pillow_grey(file)
            assert expected.size == ((64, 96) if orientation > 4 else (96, 64))
            assert db.execute(INFO, [file]).fetchone() == (name, *expected.size, None)
            assert abs(grey(db, file) - np.asarray(expected, float)).mean() < 0.6
            ours = imagehash.hex_to_hash(db.execute(HASHES, {"p": file}).fetchone()[2])
            assert ours - imagehash.phash(expected) <= 2


@needs_libvips
def test_arrays_training_and_workers_take_these_formats(db):
    rng = np.random.default_rng(3)
    db.execute("CREATE TABLE photos (photo bytea, plain bytea)")
    for kind in ("WEBP", "TIFF", "GIF") * 4:
        file = encode(photo(rng, 80, 70), kind)
        db.execute("INSERT INTO photos VALUES (%b, %b)", [file, pgm(np.asarray(pillow_grey(file)))])
    db.execute("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = '1GB'")
    results = """SELECT md5(eigenfaces({0}, 3)), md5(eigenfaces({0}, 3, 9, 9)),
                        face_phashes(array_agg({0})) FROM photos"""
    assert len({db.execute(results.format(each)).fetchone() for each in ("photo", "plain")}) == 1


@needs_libvips
def test_bad_files_get_errors_and_leave_nothing_in_the_log(cluster, db):
    rng = np.random.default_rng(4)
    samples = exact_samples()
    files = [samples[name] for name in ("lossy.webp", "plain.gif", "RGB.tiff", "jpeg.tiff")]
    files.append(encode(PICTURE, "AVIF"))
    log_before = cluster.log.read_text()
    for file in files:
        for length in (16, 40, len(file) // 2):
            assert db.execute(INFO, [file[:length]]).fetchone()[3].startswith("image is corrupt: ")
        for _ in range(20):
            changed = np.frombuffer(file, np.uint8).copy()
            changed[rng.integers(12, 200, 3)] = rng.integers(0, 256, 3)
            _, width, _, error = db.execute(INFO, [changed.tobytes()]).fetchone()
            assert (width is None) != (error is None)
    assert cluster.log.read_text() == log_before

    vast = samples["RGB.tiff"]
    for side in (96, 64):
        vast = vast.replace(struct.pack("<HII", 4, 1, side), struct.pack("<HII", 4, 1, 20000))
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="20000 x 20000"):
        grey(db, vast)
    with pytest.raises(psycopg.DataError, match="corrupt"):  # no other loader gets to look at it
        grey(db, b"<svg ...WEBP></svg>")


@needs_libvips
@pytest.mark.parametrize("ending", ["crash", "cancel"])
def test_a_decoder_that_hangs_or_crashes_costs_its_session_one_error(cluster, db, ending):
    expected = grey(db, GIF)
    stuck = decoder_of(db)
    os.kill(stuck, signal.SIGSTOP)
    waits = "SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = %s"
    with cluster.connect(db.info.dbname) as other, ThreadPoolExecutor() as pool:
        hanging = pool.submit(grey, db, GIF)
        wait_until(lambda: other.execute(waits, [db.info.backend_pid]).fetchone()[0])
        np.testing.assert_array_equal(grey(other, GIF), expected)
        others = decoder_of(other)
        if ending == "crash":
            os.kill(stuck, signal.SIGSEGV)
            os.kill(stuck, signal.SIGCONT)
            assert "GIF decoder crashed" in str(hanging.exception(30))
        else:
            db.cancel()
            assert isinstance(hanging.exception(30), psycopg.errors.QueryCanceled)
        wait_until(lambda: not status(stuck))
        for session in (db, other):
            np.testing.assert_array_equal(grey(session, GIF), expected)
        assert decoder_of(other) == others
    wait_until(lambda: not status(others))


@needs_libvips
@pytest.mark.parametrize("call", ["md5(eigenfaces(photo, 2))", "face_project_agg(model, photo)"])
def test_a_hanging_decoder_does_not_hold_the_imaging_service(cluster, db, call):
    rng = np.random.default_rng(5)
    db.execute("CREATE TABLE photos (id int, photo bytea)")
    for number, kind in enumerate(["PPM"] * 4 + ["WEBP"]):
        db.execute("INSERT INTO photos VALUES (%s, %b)", [number, encode(photo(rng, 9, 9), kind)])
    train = "SELECT eigenfaces(photo, 2) model FROM photos WHERE id < 4"
    db.execute(f"SET facevec.device = cpu; CREATE TABLE models AS {train}")
    query = f"SELECT {call} FROM models, photos"
    expected = db.execute(query).fetchone()
    stuck = decoder_of(db)
    os.kill(stuck, signal.SIGSTOP)
    with cluster.connect(db.info.dbname) as other, ThreadPoolExecutor() as pool:
        hanging = pool.submit(lambda: db.execute(query).fetchone())
        try:
            other.execute("SET statement_timeout = '20s'")  # the service waits 30 for a silent job
            for _ in range(20):
                other.execute(train)
            assert not hanging.done()
        finally:
            os.kill(stuck, signal.SIGCONT)
        assert hanging.result(30) == expected


@needs_libvips
def test_no_file_is_blamed_for_a_decoder_that_ended_while_idle(db):
    grey(db, GIF)
    idle = decoder_of(db)
    os.kill(idle, signal.SIGKILL)
    wait_until(lambda: status(idle)["State"].startswith("Z") and status(idle)["Threads"] == "1")
    assert db.execute(INFO, [GIF]).fetchone() == ("gif", 96, 64, None)


@needs_libvips
def test_the_decoder_keeps_to_the_memory_limit():
    side = struct.pack("<HH", 15000, 15000)
    vast = GIF[:6] + side + GIF[10:]  # libvips holds four bytes for each pixel of the screen
    vast = vast.replace(
        b",\0\0\0\0" + GIF[6:10], b"," + struct.pack("<HH", 14904, 14936) + GIF[6:10]
    )
    with Cluster({"facevec.cpu_memory_limit": "100MB"}) as cluster, cluster.connect() as db:
        db.execute("CREATE EXTENSION facevec")
        assert "memory" in db.execute(INFO, [vast]).fetchone()[3]
        assert db.execute(INFO, [GIF]).fetchone()[3] is None


@contextlib.contextmanager
def decoder_replaced(script):
    path = decoder_path()
    kept = path.rename(path.with_suffix(".kept")) if path.exists() else None
    try:
        if script:
            path.write_text(script)
            path.chmod(0o755)
        yield
    finally:
        path.unlink(missing_ok=True)
        if kept:
            kept.rename(path)


@pytest.mark.alone
@pytest.mark.parametrize(
    ("script", "package"), [(None, "libvips-dev"), ("#!/bin/sh\nexit 127\n", "libvips42")]
)
def test_without_libvips_the_error_names_the_package(db, script, package):
    with decoder_replaced(script):
        with pytest.raises(psycopg.errors.FeatureNotSupported, match=f"GIF needs.*{package}"):
            grey(db, GIF)
        assert package in db.execute(INFO, [GIF]).fetchone()[3]


@needs_libvips
@pytest.mark.parametrize("big_tiff", [False, True])
def test_tiffs_that_libvips_would_misread_are_refused(db, big_tiff):
    deep = Image.fromarray(np.asarray(PICTURE.convert("L")).astype(np.uint16) * 128)
    for cause, image, options in [
        ("YCbCr", PICTURE.convert("YCbCr"), {}),
        ("signed", deep, {"tiffinfo": {339: 2}}),
    ]:
        with pytest.raises(psycopg.errors.FeatureNotSupported, match=cause):
            grey(db, encode(image, "TIFF", big_tiff=big_tiff, **options))
    as_jpeg = encode(PICTURE.convert("YCbCr"), "TIFF", compression="jpeg")
    assert np.array_equal(grey(db, as_jpeg), pillow_grey(as_jpeg))
