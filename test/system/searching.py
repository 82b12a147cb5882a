"""What the search tests share: tables of vectors, and the sequential scan to compare with."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import psycopg
from harness.processes import wait_until

Connection = psycopg.Connection[tuple[Any, ...]]

METRICS = ["cosine", "l2", "ip", "score"]
DISTANCES = {
    "cosine": "({} <=> {})",
    "l2": "({} <-> {})",
    "ip": "({} <#> {})",
    "score": "face_score({}, {})",
}


class Report(NamedTuple):
    path: str
    rows_scanned: int
    candidates_verified: int
    pages_refreshed: int
    rounds: int
    time_ms: float


def last_search(db: Connection) -> Report:
    return Report(*db.execute("SELECT * FROM facevec_last_search()").fetchall()[0])


def went_by(report: Report, path: str) -> bool:
    """A search by a query reports the engine's device if the planner chose a face scan for it."""
    return report.rows_scanned is None if path == "sql" else report.path == path


def literal(vector: Iterable[float]) -> str:
    return "{" + ",".join(map(repr, np.asarray(vector, dtype=np.float32).tolist())) + "}"


def use_device(db: Connection, device: str) -> str:
    """Sets facevec.device, and returns the path that a plain table is then searched by."""
    db.execute("SELECT set_config('facevec.device', %s, false)", [device])
    return "local" if device == "off" else device


def load(db: Connection, table: str, vectors: Any, first_id: int = 1) -> None:
    with db.cursor().copy(f"COPY {table} (id, e) FROM STDIN") as copy:
        for number, vector in enumerate(vectors, first_id):
            copy.write_row((number, literal(vector)))


def scan_query(table: str, metric: str, where: str = "true") -> str:
    """Takes probe and k. OFFSET 0 keeps the planner from using a face scan."""
    distance = DISTANCES[metric].format("e::facevec", "%(probe)s::facevec")
    return (
        f"SELECT id, distance FROM (SELECT id, {distance} AS distance FROM {table}"
        f" WHERE {where} OFFSET 0) s WHERE distance IS NOT NULL ORDER BY distance, id LIMIT %(k)s"
    )


def scan(
    db: Connection, table: str, probe: Any, k: int | None, metric: str = "l2", where: str = "true"
) -> list[tuple[Any, ...]]:
    arguments = {"probe": literal(probe), "k": k}
    return db.execute(scan_query(table, metric, where), arguments, binary=True).fetchall()


def topk(
    db: Connection, table: str, probe: Any, k: int | None, metric: str = "l2", **options: Any
) -> list[tuple[Any, ...]]:
    if "filter" in options:
        options["filter"] = json.dumps(options["filter"])
    named = "".join(f", {name} => %s" for name in options)
    return db.execute(
        f"SELECT id, distance FROM face_topk(%s, %s, %s, %s{named}) ORDER BY rank",
        [table, literal(probe), k, metric, *options.values()],
        binary=True,
    ).fetchall()


def check(
    db: Connection,
    path: str,
    table: str,
    probe: Any,
    k: int,
    metric: str = "l2",
    where: str = "true",
    **options: Any,
) -> list[tuple[Any, ...]]:
    """Asserts that face_topk takes this path and gives a scan's rows and distances, to the bit."""
    found = topk(db, table, probe, k, metric, **options)
    report = last_search(db)
    expected = scan(db, table, probe, k, metric, where)
    assert found == expected, f"{table} k={k} {metric} {options}: {found[:12]} != {expected[:12]}"
    assert went_by(report, path), report
    return found


def wait_until_blocked(observer, db, running=None):
    """Or until `running`, the future of its statement, is done."""
    blockers = f"SELECT pg_blocking_pids({db.info.backend_pid})"
    wait_until(lambda: (running and running.done()) or observer.execute(blockers).fetchall()[0][0])
