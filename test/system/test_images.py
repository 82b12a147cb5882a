"""Decoding, resizing and hashing, against Pillow and ImageHash."""

import csv
import io
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import psycopg
import pytest
from harness.cluster import Cluster
from harness.images import encode, pgm, photo
from image_files import HASHES, INFO, grey, has_decoder, oriented, pillow_grey, xmp
from PIL import Image

ROOT = Path(__file__).parents[2]


def resized(image, width, height):
    """With the passes in Pillow 12's order, which Pillow 13 changes for tall images."""
    height_first = image.height > 100 * image.width and height < image.height
    between = (image.width, height) if height_first else (width, image.height)
    lanczos = Image.Resampling.LANCZOS
    return image.resize(between, lanczos).resize((width, height), lanczos)


def bmp(width, height, depth, compression, table, pixels):
    start = 54 + len(table)
    colours = len(table) // 4 if depth <= 8 else 0
    header = struct.pack("<IiiHHI12xI4x", 40, width, height, 1, depth, compression, colours)
    return struct.pack("<2sI4xI", b"BM", start + len(pixels), start) + header + table + pixels


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png(width, height, *chunks, colour_type=0):
    header = (b"IHDR", struct.pack(">IIBBBBB", width, height, 8, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        chunk(*each) for each in (header, *chunks, (b"IEND", b""))
    )


def with_app1(jpeg, *segments):
    made = b"".join(b"\xff\xe1" + struct.pack(">H", len(each) + 2) + each for each in segments)
    return jpeg[:2] + made + jpeg[2:]


def raw_profile(exif):
    lines = (exif[at : at + 8].hex() for at in range(0, len(exif), 8))
    return f"\nexif\n{len(exif):8}\n".encode() + "\n".join(lines).encode()


GREYS = b"".join(bytes([value] * 4) for value in (10, 20, 30))
RUNS = bmp(5, 3, 8, 1, GREYS, bytes([2, 1, 0, 3, 2, 1, 2, 0, 0, 0, 0, 2, 3, 1, 9, 2, 0, 1]))


@pytest.fixture(scope="module")
def samples():
    rng = np.random.default_rng(1)
    image = photo(rng, 37, 29)
    deep = rng.integers(0, 65536, (9, 11), np.uint16)
    text = " ".join(map(str, rng.integers(0, 101, 36))).encode()
    masks = struct.pack("<3I", 0xF800, 0x7E0, 0x1F)
    modes = {
        "JPEG": ["L", "RGB", "CMYK"],
        "PNG": ["1", "L", "LA", "P", "RGB", "RGBA"],
        "BMP": ["1", "L", "P", "RGB", "RGBA"],
        "PPM": ["L", "RGB"],
    }
    return {
        **{f"{m}.{f}": encode(image.convert(m), f) for f in modes for m in modes[f]},
        "progressive.JPEG": encode(image, "JPEG", progressive=True, subsampling=0),
        "turned.JPEG": encode(image, "JPEG", exif=oriented(6), restart_marker_rows=1),
        "turned.PNG": encode(image, "PNG", exif=oriented(5, ">")),
        "xmp.JPEG": with_app1(
            encode(image, "JPEG", xmp=xmp(8)), b"Exif\0\0II*\0", b"Exif\0\0" + bytes(4)
        ),
        "profile.PNG": png(
            2,
            1,
            (b"tEXt", b"Raw profile type exif\0" + raw_profile(oriented(6).tobytes())),
            (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp(2))),
            (b"IDAT", zlib.compress(b"\0ab")),
        ),
        "deep.PNG": encode(Image.fromarray(deep), "PNG"),
        "deep.PPM": b"P5 11 9 65535\n" + deep.astype(">u2").tobytes(),
        "plain-grey.PPM": b"P2\r\n# made by hand\r\n6 6\r\n100\r\n" + text + b"\r\n",
        "plain-colour.PPM": b"P3 4#width\n 3 100 " + text,
        "blank-first.PPM": b"P5 2 2 255\n #\n\t",
        "masks.BMP": bmp(4, -3, 16, 3, masks, rng.bytes(24)),
        "runs.BMP": bmp(6, 2, 4, 2, GREYS, bytes([6, 0x12, 0, 0, 0, 6, 0x01, 0x21, 0x20, 0, 0, 1])),
    }


def test_every_format_gives_pillows_grey(db, samples):
    for name, file in samples.items():
        np.testing.assert_array_equal(grey(db, file), pillow_grey(file), name)


@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_png_filters(db, colour_type, channels):
    rng = np.random.default_rng(channels)
    orientation = (b"eXIf", oriented(6).tobytes()[6:])
    for width, spread in ((1, 256), (7, 3), (33, 256)):
        rows = rng.integers(0, spread, (60, 1 + width * channels), np.uint8)
        rows[:, 0] = rng.integers(0, 5, 60)
        stream = zlib.compress(rows.tobytes())
        halves = [(b"IDAT", stream[:9]), (b"IDAT", stream[9:])]
        for chunks in (halves, [orientation, *halves], [*halves, orientation]):
            file = png(width, 60, *chunks, colour_type=colour_type)
            np.testing.assert_array_equal(grey(db, file), pillow_grey(file))
        rows[-1, 0] = 5
        with pytest.raises(psycopg.DataError, match="corrupt"):
            grey(db, png(width, 60, (b"IDAT", zlib.compress(rows)), colour_type=colour_type))


def test_phone_and_editor_photos(db, data_folder):
    lines = (data_folder / "photos/right_phash.txt").read_text().splitlines()
    assert len(lines) == 11
    for name, expected in map(str.split, lines):
        if name.endswith(".webp") and not has_decoder():
            continue  # test_image_decoder.py says that it skips
        file = (data_folder / "photos" / name).read_bytes()
        assert db.execute("SELECT face_phash(%b)", [file]).fetchone()[0] == expected, name


@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_orientation_is_found_wherever_pillow_finds_it(db, samples, orientation):
    exif = oriented(orientation).tobytes()
    prefix, tiff = exif[:6], exif[6:]
    without_tag = Image.Exif()
    without_tag[0x010F] = "maker"
    in_jpeg = b"http://ns.adobe.com/xap/1.0/\0"
    jpegs = [
        [prefix + exif],
        [exif[:20], prefix + exif[20:30], prefix + exif[30:]],
        [in_jpeg + xmp(orientation)],
        [in_jpeg + b"<tiff:Orientation>%d</tiff:Orientation>" % orientation],
        [in_jpeg + xmp(2), exif],
        [without_tag.tobytes(), in_jpeg + xmp(orientation)],
    ]
    profile, in_png = b"Raw profile type exif\0", b"XML:com.adobe.xmp\0"
    pngs = [
        [(b"eXIf", exif)],
        [(b"tEXt", b"exif\0" + tiff)],
        [(b"tEXt", profile + raw_profile(exif))],
        [(b"zTXt", profile + b"\0" + zlib.compress(raw_profile(tiff)))],
        [(b"tEXt", in_png + xmp(orientation))],
        [(b"iTXt", in_png + b"\0\0en\0\0" + xmp(orientation))],
        [(b"iTXt", in_png + b"\1\0\0\0" + zlib.compress(xmp(orientation)))],
        [(b"eXIf", tiff), (b"tEXt", in_png + xmp(2)), (b"tEXt", profile + raw_profile(b"II"))],
    ]
    pixels = (b"IDAT", zlib.compress(b"\0abc\0def"))
    files = [with_app1(samples["RGB.JPEG"], *segments) for segments in jpegs]
    files += [png(3, 2, *order) for each in pngs for order in ([*each, pixels], [pixels, *each])]
    for number, file in enumerate(files):
        assert Image.open(io.BytesIO(file)).getexif()[0x0112] == orientation, number
        np.testing.assert_array_equal(grey(db, file), pillow_grey(file), number)


def test_flawed_pngs_that_pillow_opens(db):
    rows = b"\0\1\2\3\0\4\5\6\0\7\10\11"
    stream = zlib.compress(rows)
    pixels = (b"IDAT", stream)
    plain = png(3, 3, pixels)
    far = bytes([0, *range(255)] + [0, *range(255, 0, -1)]) * 3
    files = [
        *(plain[:-count] for count in range(1, 21)),  # up to zlib's checksum
        plain[:-12] + bytes(13),
        plain[:-13] + b"?" + plain[-12:],
        plain[:8] + chunk(b"tEXt", b"early\0") + plain[8:],
        plain[:8] + chunk(b"IHDR", plain[16:26] + b"\1\0\0longer") + plain[33:],
        png(3, 3, (b"IDAT", stream[:-4])),
        png(3, 3, (b"IDAT", stream + b"more"), (b"IDAT", b"and more")),
        png(3, 3, (b"IDAT", zlib.compress(rows * 2))),
        png(3, 3, (b"IDAT", zlib.compress(rows[:8]))),
        png(3, 3, (b"IDAT", b""), pixels, (b"tEXt", b"between\0"), pixels),
        png(3, 3, (b"NEWS", b"critical"), (b"tRNS", b"too long"), (b"PLTE", b"x"), pixels),
        png(3, 3, (b"prVt", bytes(9_000_000)), pixels),
        png(3, 3, pixels, colour_type=3),
        png(3, 3, (b"PLTE", bytes(range(50, 60))), pixels, colour_type=3),
        png(255, 6, (b"IDAT", b"\x08\x1d" + zlib.compress(far)[2:])),
        png(70_000, 1, (b"IDAT", zlib.compress(b"\1" * 70_001))),
    ]
    for number, file in enumerate(files):
        np.testing.assert_array_equal(grey(db, file), pillow_grey(file), number)


def test_jpegs_with_damaged_data_are_read_as_pillow_reads_them(db, samples):
    jpeg, progressive = samples["RGB.JPEG"], samples["progressive.JPEG"]
    last_scan = progressive.rindex(b"\xff\xda")
    files = [
        jpeg[:-100] + b"\xff\xd9",
        jpeg[:-200] + bytes(9) + jpeg[-191:],
        samples["turned.JPEG"].replace(b"\xff\xd0", b"\xff\xd1"),
        progressive[:-2] + progressive[last_scan:-2] * 200 + b"\xff\xd9",
    ]
    for number, file in enumerate(files):
        np.testing.assert_array_equal(grey(db, file), pillow_grey(file), number)


def test_a_jpeg_may_lack_its_end_marker_and_no_more(db, samples):
    for name in ("RGB.JPEG", "progressive.JPEG", "turned.JPEG"):
        file = samples[name]
        for missing in (1, 2):
            np.testing.assert_array_equal(grey(db, file[:-missing]), pillow_grey(file), name)
        markers = [at for at in range(2, len(file) - 2) if file[at] == 0xFF and file[at + 1]]
        for length in (at + more for at in markers for more in (0, 1, 2, 3)):
            with pytest.raises(psycopg.DataError, match="is cut off"):
                grey(db, file[:length])


def test_a_small_file_cannot_take_more_than_the_memory_limit(samples):
    file = samples["progressive.JPEG"]
    size_at = file.index(b"\xff\xc2") + 5
    vast = file[:size_at] + struct.pack(">HH", 15000, 15000) + file[size_at + 4 :]
    with Cluster({"facevec.cpu_memory_limit": "500MB"}) as cluster, cluster.connect() as db:
        db.execute("CREATE EXTENSION facevec")
        with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="takes 1287 MB"):
            grey(db, vast)


def test_run_lengths_may_skip_pixels_and_overrun_a_row(db):
    assert grey(db, RUNS).tolist() == [[10, 10, 10, 30, 30], [10] * 5, [20, 20, 30, 20, 30]]


@pytest.mark.parametrize("suite", ["png", "bmp"])
def test_public_suites_give_pillows_grey(db, data_folder, suite):
    paths = sorted((data_folder / suite).glob(f"*.{suite}"))
    assert len(paths) > 20
    # Pillow misreads these two. The suite has their pictures in plainer files too.
    twins = {"pal4rle": "pal4", "rgb32bf": "rgb24"}
    for path in paths:
        expected = pillow_grey(path.with_stem(twins.get(path.stem, path.stem)).read_bytes())
        np.testing.assert_array_equal(grey(db, path.read_bytes()), expected, path.name)


def test_resizing_equals_pillows_in_every_orientation(db):
    rng = np.random.default_rng(2)
    shapes = [(1, 1), (3, 700), (700, 3), (8, 8), *rng.integers(1, 200, (20, 2))]
    for shape in shapes:
        pixels = rng.integers(0, 256, shape, np.uint8)
        for orientation in range(10):
            file = encode(pixels, "PNG", exif=oriented(orientation, "<>"[orientation % 2]))
            size = [int(rng.choice([*shape, 1, 8, rng.integers(1, 90)])) for _ in range(2)]
            expected = resized(pillow_grey(file), *size)
            np.testing.assert_array_equal(grey(db, file, *size), expected, (shape, orientation))


def test_hashes_equal_imagehash(db, samples):
    imagehash = pytest.importorskip("imagehash")
    rng = np.random.default_rng(3)
    half = rng.integers(0, 256, (40, 20), np.uint8)
    patterns = [np.zeros_like(half), np.full_like(half, 77), np.hstack([half, half[:, ::-1]])]
    patterns += [np.tile(half[0], (30, 1)), rng.integers(0, 256, (900, 4), np.uint8)]
    files = [*samples.values(), *map(pgm, patterns)]
    for orientation in [*range(1, 9)] * 3:
        image = photo(rng, *map(int, rng.integers(8, 400, 2)))
        files.append(encode(image, "JPEG", exif=oriented(orientation)))
    noise = rng.integers(0, 256, (900, 1100, 3), np.uint8)
    files.append(encode(noise, "JPEG", quality=100))  # more than one piece of input
    sizes = {imagehash.average_hash: (8, 8), imagehash.dhash: (9, 8), imagehash.phash: (32, 32)}
    for number, file in enumerate(files):
        expected = tuple(str(of(resized(pillow_grey(file), *size))) for of, size in sizes.items())
        assert db.execute(HASHES, {"p": file}).fetchone() == expected, number


def test_orl_hashes(db, data_folder):
    with (data_folder / "reference" / "orl_imagehash.csv").open() as reference:
        rows = list(csv.reader(reference))[1:]
    assert len(rows) == 400
    for person, shot, *expected in rows:
        file = (data_folder / "orl" / f"s{person}" / f"{shot}.pgm").read_bytes()
        assert list(db.execute(HASHES, {"p": file}).fetchone()) == expected


@pytest.mark.parametrize("name", ["face_ahash", "face_dhash", "face_phash"])
def test_arrays_keep_their_shape_and_nulls(db, samples, name):
    files = [None, *samples.values()]
    each = [db.execute(f"SELECT {name}(%b::bytea)", [file]).fetchone()[0] for file in files]
    query = f"SELECT {name}es(%b::bytea[])::text[]"
    assert db.execute(query, [[files, files]]).fetchone()[0] == [each, each]
    assert db.execute(query, [[]]).fetchone()[0] == []
    with pytest.raises(psycopg.Error, match="image 2 of the array"):
        db.execute(query, [[files[1], b"junk"]])
    db.execute(f"PREPARE untyped AS SELECT {name}($1)")


@pytest.mark.parametrize("name", ["face_ahash", "face_dhash", "face_phash"])
def test_arrays_equal_single_images_on_any_device(db, device, name):
    rng = np.random.default_rng(4)

    def noise(count, height, width, kind="PPM", **options):
        images = rng.integers(0, 256, (count, height, width), np.uint8)
        return [encode(image, kind, **options) for image in images]

    arrays = [noise(3, 45, 70, "PNG", exif=oriented(orientation)) for orientation in range(1, 9)]
    arrays += [noise(2, *shape) for shape in [(1, 1), (8, 8), (8, 50), (50, 32), (900, 4)]]
    arrays.append([None, *(file for files in arrays for file in files), None])
    arrays.append([*noise(9, 700, 900), None, *noise(1, 5, 5), *noise(2, 2100, 2100)])
    query = f"""SELECT {name}es(files), ARRAY(SELECT {name}(unnest(files)))
                  FROM CAST(%b AS bytea[]) files"""
    for setting in (device, "auto"):
        db.execute(f"SET facevec.device = {setting}")
        for files in arrays:
            together, singly = db.execute(query, [files]).fetchone()
            assert together == singly


def test_a_file_that_is_cut_off_anywhere_is_refused(db, samples):
    for name in ("RGB.JPEG", "progressive.JPEG", "turned.PNG", "RGB.BMP", "L.PPM", "deep.PPM"):
        file = samples[name]
        end = len(file) - (24 if name.endswith("PNG") else 3)  # past it, no pixel is lost
        for length in [0, *range(4, 60, 5), *range(60, end, 97), end]:
            with pytest.raises(psycopg.errors.InvalidBinaryRepresentation, match="is cut off"):
                grey(db, file[:length])


def test_errors_name_the_cause(db, samples):
    jpeg = samples["RGB.JPEG"]
    size_at = jpeg.index(b"\xff\xc0") + 5
    flipped = bytearray(samples["L.PNG"])
    flipped[100] ^= 1
    cases = [
        (b"\0\0\0\x18ftypisom", "0A000", "video"),
        (b"/9j/4AAQ", "0A000", "base64"),
        (b"photo.jpg", "0A000", "no known image format"),
        (bmp(1, 1, 24, 4, b"", b"0000"), "0A000", "compression method 4"),
        (jpeg[:2] + b"\xff\xd9", "22P03", "JPEG decoding failed"),
        (samples["L.PNG"].replace(b"\r\n", b"\n"), "22P03", "transfer as text"),
        (samples["L.PNG"].replace(b"IHDR\0", b"IHDR\1"), "22P03", "IHDR chunk is damaged"),
        (png(1, 2, (b"IDAT", zlib.compress(b"\0a\0b")[:5])), "22P03", "Not enough compressed"),
        (bytes(flipped), "22P03", "PNG decoding failed"),
        (b"P5 0 4 255 ", "22P03", "0 x 4"),
        (b"P2 1 1 9 10", "22P03", "above its maximum"),
        (b"P5 -1 4 255 ", "22P03", "malformed number"),
        (b"P5 16320 12240 255 ", "22P03", "ends before"),
        (b"P5 20000 20000 255 ", "54000", "20000 x 20000"),
        (bmp(1, -(2**31), 24, 0, b"", b""), "54000", "1 x 2147483648"),
        (png(2**31 - 1, 2**31 - 1, (b"IDAT", b"")), "54000", "limit is 250000000"),
        (jpeg[:size_at] + b"\xf0\0\xf0\0" + jpeg[size_at + 4 :], "54000", "61440 x 61440"),
    ]
    for file, sqlstate, cause in cases:
        with pytest.raises(psycopg.Error, match=cause) as error:
            grey(db, file)
        assert error.value.sqlstate == sqlstate, cause
        said = f"{error.value.diag.message_primary}: {error.value.diag.message_detail[:-1]}"
        assert db.execute(INFO, [file]).fetchone()[1:] == (None, None, said)
    with pytest.raises(psycopg.errors.InvalidParameterValue):
        grey(db, jpeg, 0, 5)
    with pytest.raises(psycopg.errors.ProgramLimitExceeded):
        grey(db, jpeg, 60000, 60000)


def test_info_finds_the_bad_files_in_one_parallel_statement(db, samples):
    db.execute("CREATE TABLE files (name text, photo bytea)")
    for name, file in samples.items():
        kind = {b"P2": "pgm", b"P5": "pgm"}.get(file[:2], name.split(".")[1].lower())
        assert db.execute(INFO, [file]).fetchone() == (kind, *pillow_grey(file).size, None)
        db.execute("INSERT INTO files VALUES (%s, %b), (NULL, %b)", [name, file, file[:9]])
    db.execute("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0")
    query = "SELECT name FROM files WHERE (face_image_info(photo)).error IS NULL"
    assert "Gather" in str(db.execute(f"EXPLAIN {query}").fetchall())
    assert {name for (name,) in db.execute(query)} == set(samples)
    assert db.execute(INFO, [b"photo.jpg"]).fetchone()[0] is None


def test_decoding_can_be_cancelled(db):
    side = 15000
    file = png(side, side, (b"IDAT", zlib.compress((b"\4" + bytes(side)) * side, 1)[:-999]))
    db.execute("CREATE TABLE large AS SELECT %b AS photo", [file])
    db.execute("SET statement_timeout = 20")
    # A decoder that ran on would raise another error, at the missing last rows.
    with pytest.raises(psycopg.errors.QueryCanceled):
        db.execute("SELECT face_ahash(photo) FROM large")
    with pytest.raises(psycopg.errors.QueryCanceled):
        db.execute("SELECT face_image_info(photo) FROM large")
    db.execute("RESET statement_timeout")
    with pytest.raises(psycopg.DataError, match="empty"):
        grey(db, b"")


def test_mutated_files_under_sanitizers(samples, tmp_path):
    rounds = 1000
    for name, file in (samples | {"skips.BMP": RUNS}).items():
        (tmp_path / name).write_bytes(file)
    seeds = sorted(tmp_path.iterdir())
    sources = [*ROOT.glob("src/common/pixels/*.c"), ROOT / "test/unit/fuzz_decoders.c"]
    flags = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    flags += ["-D_GNU_SOURCE", f"-I{ROOT}/src"]
    fuzzer = tmp_path / "fuzzer"
    libraries = ["-ljpeg", "-lpng", "-lz", "-lm"]
    subprocess.run(["cc", *flags, *sources, *libraries, "-o", fuzzer], check=True)
    done = subprocess.run([fuzzer, str(rounds), *seeds], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 0.1 < int(done.stdout) / (rounds * len(seeds)) < 0.9
