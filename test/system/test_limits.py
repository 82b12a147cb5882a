"""Input past a stated limit is refused by name, by a backend that has little memory to spare."""

import struct
import subprocess
import zlib

import pytest
from harness.cluster import SERVER_ACCOUNT
from harness.faces import checked_search, create_gallery
from harness.processes import kilobytes
from plans import FACE_SCAN, plan_of
from psycopg import errors

SPARE_MB = 150


def png_header(width, height):
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(bytes(9)),
    ]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return f"'\\x89504e470d0a1a0a{b''.join(framed).hex()}'"


def bmp_header(width, height):
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54, 54, 40, width, height, 1, 24)
    return f"'\\x{header.hex()}'"


def jpeg_header(width, height):
    return f"'\\xffd8ffc0000b08{height:04x}{width:04x}01011100ffda0008010100003f00'"


def cap_memory(db, spare_mb):
    pid = db.info.backend_pid
    cap = (kilobytes(pid, "VmData") + spare_mb * 1024) * 1024
    subprocess.run(["prlimit", f"--pid={pid}", f"--data={cap}"], user=SERVER_ACCOUNT, check=True)


@pytest.fixture
def capped(db):
    create_gallery(db, "faces", 2000)
    db.execute("SET facevec.device = cpu")
    checked_search(db, "faces")
    cap_memory(db, SPARE_MB)
    return db


PAST_LIMITS = {
    "dimensions in text": "(repeat('1,', 16000) || 1)::facevec",
    "length of text": "('[1' || repeat(' ', 20000000) || ']')::facevec",
    "nesting in text": "repeat('[', 20000000)::facevec",
    "dimensions of an array": "array_fill(1::real, '{5000000}')::facevec",
    "dimensions in bytes": "face_from_bytes(repeat('a', 20000000)::bytea, 'int8')",
    "dimensions in JSON": "to_jsonb(array_fill(1, '{200000}'))::facevec",
    "dimensions of a probe": "face_topk('faces', array_fill(1::real, '{5000000}'))",
    "pixels of a PNG": f"face_ahash({png_header(60_000, 60_000)})",
    "pixels of a BMP": f"face_dhash({bmp_header(60_000, -60_000)})",
    "pixels of a JPEG": f"face_phash({jpeg_header(60_000, 60_000)})",
    "pixels of a PGM": "face_ahash('P5 60000 60000 255 x')",
    "pixels of a resized image": "face_image('P5 1 1 255 x', 60000, 60000)",
    "pixels of a model": "eigenfaces('P5 1 1 255 x', 1, 9000, 9000)",
}


def test_the_cap_bites(capped):
    with pytest.raises(errors.OutOfMemory):
        capped.execute(f"SELECT length(repeat('x', {2 * SPARE_MB << 20}))")


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_input_past_a_limit_is_refused(capped, limit):
    with pytest.raises(errors.ProgramLimitExceeded):
        capped.execute(f"SELECT {PAST_LIMITS[limit]}")


def test_a_huge_request_costs_what_its_answer_does(capped):
    probe = "array_fill(1, '{32}')::facevec"
    query = f"SELECT count(*) FROM face_topk('faces', {probe}, 9e18::bigint)"
    assert capped.execute(query).fetchone() == (2000,)
    probes = f"array_fill({probe}, '{{1000}}')"
    query = f"SELECT count(*) FROM face_topk_batch('faces', {probes}, 9e18::bigint)"
    assert capped.execute(query).fetchone() == (2_000_000,)


def test_long_ties_and_many_labels_stay_near_work_mem(db):
    db.execute("""
        CREATE TABLE t AS SELECT id, md5(id::text) AS person, 0::bigint::facehash AS h
          FROM generate_series(1, 500000) id;
        CREATE INDEX ON t USING facevec (h); ANALYZE t;
        SET facevec.device = cpu; SET work_mem = '512kB'; SET jit = off;
        SET max_parallel_workers_per_gather = 0; SELECT facevec_prewarm('t')""")
    cap_memory(db, 12)
    probe = "1::bigint::facehash"
    assert db.execute(f"SELECT id FROM face_topk('t', {probe}, 2)").fetchall() == [(1,), (2,)]
    people = f"SELECT count(*) FROM face_topk('t', {probe}, 1000000, per => 'person')"
    assert db.execute(people).fetchone() == (500_000,)
    ordered = f"SELECT id FROM t ORDER BY h <-> {probe}, id LIMIT 2"
    assert FACE_SCAN in plan_of(db, ordered)
    assert db.execute(ordered).fetchall() == [(1,), (2,)]
