"""Enrols generated faces on a throwaway server, and identifies one with and without facevec."""

import time
from typing import Any

import psycopg
from bench.lib import FaceLike, Table
from bench.lib.arrays import HostArrays
from harness.cluster import Cluster
from harness.devices import has_gpu

SEARCH = "SELECT id, distance FROM face_topk('faces', %(probe)s::facevec, 5)"
SCAN = "SELECT id, embedding <=> %(probe)s::facevec FROM faces ORDER BY 2, 1 LIMIT 5"


def timed(db: psycopg.Connection[Any], query: str, probe: str, runs: int) -> tuple[Any, float]:
    """The query's rows, and the median of its times in milliseconds."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        rows = db.execute(query, {"probe": probe}, prepare=True).fetchall()
        times.append((time.perf_counter() - start) * 1000)
    return rows, sorted(times)[runs // 2]


def main() -> None:
    gallery = FaceLike(1_000_000 if has_gpu() else 200_000, 128)
    settings = {"shared_buffers": f"{gallery.rows * 5 // 4}kB", "max_wal_size": "4GB"}
    with Cluster(settings) as cluster, cluster.connect() as db:
        db.execute("CREATE EXTENSION facevec; CREATE EXTENSION pg_prewarm")
        print(f"Enrolling {gallery.rows:,} generated faces of {gallery.people:,} people ...")
        table = Table(cluster, "faces", gallery, HostArrays())
        probe = str(table.probes(1)[0].tolist())

        _, first = timed(db, SEARCH, probe, 1)
        matches, search = timed(db, SEARCH, probe, 21)
        path = db.execute("SELECT path FROM facevec_last_search()").fetchall()[0][0]
        devices = db.execute("SELECT name FROM facevec_devices WHERE used_bytes > 0").fetchall()
        scanned, scan = timed(db, SCAN, probe, 3)

    print("\nWho is this?  SELECT * FROM face_topk('faces', $1, 5);\n")
    print(" rank |      id |  person | distance")
    for rank, (face, distance) in enumerate(matches, 1):
        print(f"{rank:5} | {face:7} | {face // gallery.faces_per_person:7} | {distance:.6f}")
    assert matches == scanned, f"a sequential scan found other rows: {scanned}"
    print(f"\ndevice                  {path} ({devices[0][0]})")
    print(f"first search        {first:8.1f} ms, with filling the cache")
    print(f"later searches      {search:8.2f} ms")
    print(f"a sequential scan   {scan:8.1f} ms, for the same rows and distances")


if __name__ == "__main__":
    main()
