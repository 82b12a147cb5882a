"""Searches of a table with no index while the server is busy, and the first after a restart."""

import contextlib
import itertools
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness.cancels import cancel
from harness.cluster import SERVER_ACCOUNT, Cluster, program

from bench.lib import Bench, Isotropic, Table, once, run_clients, scenario, time_search, topk_query
from bench.lib.searches import TIMED_PROBES
from bench.lib.tables import CORES, heap_bytes
from bench.lib.timing import Statement, Timing, column, measure

COMMITS_A_SECOND = 1000
BULK_COMMITS_A_SECOND = 50  # of a little over 1 MB of WAL each
SPARE_FACES = 10_000
CLIENTS = 32
SECONDS = 2.5


class UnvacuumedTable(Table):
    def load(self) -> None:
        chunk = (32 << 20) // (4 * self.gallery.dims)

        def copy_share(first: int) -> None:
            with self.cluster.connect() as db:
                for start in range(first * chunk, self.gallery.rows, CORES * chunk):
                    self.copy(db, start, chunk)

        with self.cluster.connect() as db, ThreadPoolExecutor(CORES) as pool:
            columns = f"id bigint, person int, owner int, embedding facevec({self.gallery.dims})"
            db.execute(f"CREATE TABLE {self.name} ({columns})")
            list(pool.map(copy_share, range(CORES)))
        for path in self.cluster.folder.glob("copy-*"):
            path.unlink()


class Load(NamedTuple):
    """Scripts for pgbench, of one commit each, taken by turns at random."""

    scripts: list[str]
    rate: int


def writes_to(bench: Bench, name: str) -> Load:
    pages = bench.value("SELECT pg_relation_size(%s) / 8192", name)
    draw = f"\\set face random(1, {SPARE_FACES})\n\\set page random(0, {pages - 1})\n"
    face = "(SELECT embedding FROM spare WHERE n = :face)"
    insert = f"INSERT INTO {name} VALUES (-1, 0, 0, {face})"
    update = f"UPDATE {name} SET embedding = {face} WHERE ctid = '(:page,1)'"
    delete = f"DELETE FROM {name} WHERE ctid = '(:page,2)'"
    return Load([draw + each for each in (insert, insert, update, delete)], COMMITS_A_SECOND)


LOG_WRITES = Load(["INSERT INTO log VALUES ('door opened')"], COMMITS_A_SECOND)
BULK_WRITES = Load(
    ["INSERT INTO log SELECT repeat('x', 200) FROM generate_series(1, 4200)"], BULK_COMMITS_A_SECOND
)


@contextlib.contextmanager
def beside(bench: Bench, *loads: Load) -> Iterator[dict[str, float]]:
    """Runs the loads meanwhile. Afterwards the dictionary has the rates that they reached."""
    position = """SELECT pg_snapshot_xmax(pg_current_snapshot())::text::float8,
                         (pg_current_wal_insert_lsn() - '0/0')::float8 / 1e6"""
    rates: dict[str, float] = {}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for number, load in enumerate(loads):
            command = [program("pgbench"), "-n", "-c8", "-T600", f"-R{load.rate}"]
            for turn, script in enumerate(load.scripts):
                (path := folder / f"{number}-{turn}.sql").write_text(script)
                command.append(f"--file={path}")
            process = subprocess.Popen([*command, bench.cluster.dsn()], stdout=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.terminate)
        time.sleep(0.5)
        start, before = time.monotonic(), np.array(bench.db.execute(position).fetchone())
        yield rates
        after = np.array(bench.db.execute(position).fetchone())
        rates["commits"], rates["wal_mb"] = (after - before) / (time.monotonic() - start)


def assert_writes_are_seen(bench: Bench, table: Table) -> None:
    search = Statement(bench.db, topk_query(table))
    with bench.cluster.connect() as db:
        insert = Statement(db, f"INSERT INTO {table.name} VALUES (-2, 0, 0, $1)")
        for value in table.parameters(table.probes(20)):
            insert(value)
            assert column(search(value), "distance", ">f8")[0] == 0, "a write was missed"


def time_commit(bench: Bench) -> Timing:
    """With fsync on, that is one WAL flush."""
    return measure(lambda _: bench.db.execute(LOG_WRITES.scripts[0]), range(300))


def report_beside_writes(bench: Bench, table: Table, setting: str) -> None:
    search = Statement(bench.db, topk_query(table))
    probes = itertools.cycle(table.parameters(table.probes(4 * TIMED_PROBES)))
    own = writes_to(bench, table.name)
    cases = [
        ("commits to another table", [LOG_WRITES], 1.3),
        ("commits to this table", [own], 1.3),
        ("those and 50 MB of WAL a second", [own, BULK_WRITES], 2),
    ]
    for name, loads, at_most in cases:
        quiet = measure(search, probes, seconds=1)
        with beside(bench, *loads) as rates:
            busy = measure(search, probes, seconds=SECONDS)
            bench.assert_path()
        with beside(bench, *loads):
            assert_writes_are_seen(bench, table)
            flush = time_commit(bench)
        bench.report.slowdown(f"{setting}: {name}", busy, "quiet", quiet, at_most)
        if len(loads) == 1:
            limit = max(3 * quiet.median, quiet.median + flush.median)
            bench.report.value("  p99", busy.p99, "ms", at_most=limit, quiet_p99=quiet.p99)
        bench.report.note(
            f"{rates['commits']:.0f} commits and {rates['wal_mb']:.1f} MB of WAL a second;"
            f" a commit takes {flush.median:.2f} ms; the quiet p99 is {quiet.p99:.2f} ms"
        )


def report_crowd(bench: Bench, table: Table, setting: str) -> None:
    work = (bench.cluster.dsn(), topk_query(table), table.parameters(table.probes(3200)), CLIENTS)
    quiet, _ = run_clients(*work)
    with beside(bench, writes_to(bench, table.name)) as rates:
        busy, _ = run_clients(*work)
    figure = f"{setting}: {CLIENTS} clients beside commits"
    bench.report.value(figure, 100 * busy / quiet, "%", at_least=90, quiet=quiet, busy=busy)
    bench.report.note(f"{busy:.0f} of {quiet:.0f} a second, with {rates['commits']:.0f} commits")

    # What the writers themselves take of the host.
    bench.db.execute(f"CREATE TABLE twin AS SELECT * FROM {table.name} LIMIT 100000")
    with beside(bench, writes_to(bench, "twin")):
        unrelated, _ = run_clients(*work)
    bench.report.value("  beside the same commits to another table", 100 * unrelated / quiet, "%")


def report_after_vacuum(bench: Bench, table: Table, setting: str) -> None:
    search = Statement(bench.db, topk_query(table))
    probes = itertools.cycle(table.parameters(table.probes(TIMED_PROBES)))
    cached = f"SELECT rows FROM facevec_caches WHERE relation = '{table.name}'::regclass"

    def search_after_vacuum(turn: int, removed: int) -> float:
        rows = bench.value(cached)
        places = [f"({turn + 20 * i},3)" for i in range(removed)]
        db.execute(f"DELETE FROM {table.name} WHERE ctid = ANY (%s::tid[])", [places])
        db.execute(f"VACUUM (TRUNCATE off) {table.name}")
        timing = once(lambda: search(next(probes)))
        assert bench.value(cached) == rows - removed, "the cache kept a removed face"
        return timing.median / 1000

    def search_after_pause() -> float:
        time.sleep(0.01)
        return once(lambda: search(next(probes))).median / 1000

    with bench.cluster.connect() as db:
        db.execute(f"VACUUM (TRUNCATE off) {table.name}")
        quiet = measure(search, probes, seconds=1)
        runs = [(search_after_vacuum(turn, 3), search_after_vacuum(turn, 0)) for turn in range(15)]
        paused = [search_after_pause() for _ in runs]
    erasing, idle = map(Timing.of, zip(*runs, strict=True))
    bench.report.slowdown(f"{setting}: first search after VACUUM", erasing, "quiet", quiet, 2)
    bench.report.slowdown("  after one that removed nothing", idle, "quiet", quiet, None)
    bench.report.slowdown("  after a pause of 10 ms", Timing.of(paused), "quiet", quiet, None)


def move_wal_to_disk(cluster: Cluster, folder: Path) -> None:
    """The server's folder may be in memory, where a flush costs nothing."""
    cluster.stop()
    wal = Path(shutil.move(cluster.data / "pg_wal", folder))
    if SERVER_ACCOUNT:
        for path in [folder, wal, *wal.rglob("*")]:
            shutil.chown(path, SERVER_ACCOUNT)
    (cluster.data / "pg_wal").symlink_to(wal)
    cluster.configure({"fsync": "on", "wal_init_zero": "on"})
    cluster.start()


def run_live(shared: Bench, setting: str, default_buffers: bool, fsync: bool) -> None:
    """On a server of its own, since it changes both the settings and the table."""
    gallery = Isotropic(shared.rows(gpu=5_000_000, cpu=500_000), 256)
    buffers_mb = 128 + (0 if default_buffers else heap_bytes(gallery) * 5 // 4 >> 20)
    settings: dict[str, Any] = {
        "facevec.device": shared.device,
        "shared_buffers": f"{buffers_mb}MB",
        "autovacuum": "off",
        "max_worker_processes": CORES + 8,
        "max_parallel_workers": CORES,
        "wal_init_zero": "off",
    }
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as disk,
        Cluster(settings, parent=shared.cluster.folder.parent) as cluster,
    ):
        bench = Bench(cluster, shared.device, shared.scale, shared.report)
        table = UnvacuumedTable(cluster, "faces", gallery, bench.arrays)
        bench.db.execute("CREATE TABLE log (entry text)")
        bench.db.execute("CREATE TABLE spare (n serial PRIMARY KEY, embedding facevec)")
        insert = Statement(bench.db, "INSERT INTO spare (embedding) VALUES ($1)")
        for value in table.parameters(table.probes(SPARE_FACES)):
            insert(value)
        bench.db.execute("SELECT facevec_prewarm('faces')")
        bench.db.execute("CHECKPOINT")
        if fsync:
            move_wal_to_disk(cluster, Path(disk))
            bench.db = cluster.connect()
        if not default_buffers:
            bench.db.execute("SELECT pg_prewarm('faces')")
        bench.report.compare(f"{setting}: {gallery}, quiet", time_search(bench, table), {})
        report_beside_writes(bench, table, setting)
        report_crowd(bench, table, setting)
        report_after_vacuum(bench, table, setting)
        bench.db.close()
    shared.arrays.release()


@scenario
def live(bench: Bench) -> None:
    """A table with no index that was never vacuumed, beside commits, bulk writes and VACUUM."""
    run_live(bench, "live", default_buffers=False, fsync=False)


@scenario
def live_fsync(bench: Bench) -> None:
    """The same with the default shared_buffers, and with fsync on and the WAL on a disk."""
    run_live(bench, "fsync, 128 MB", default_buffers=True, fsync=True)


@scenario
def first_answer(bench: Bench) -> None:
    """The first search after the engine has stopped, and cancels of that and of a large k."""
    table = bench.table(Isotropic(bench.rows(gpu=10_000_000, cpu=1_000_000), 512))
    search = Statement(bench.db, topk_query(table))
    probes = iter(table.parameters(table.probes(3)))
    seconds = []
    for _ in range(3):
        bench.db.execute("SELECT facevec_stop()")
        seconds.append(once(lambda: search(next(probes))).median / 1000)
        bench.assert_path()
    time_search(bench, table)  # checks the answers
    target = 3 if bench.on_gpu else None
    figure = f"{table.gallery}, first answer"
    bench.report.value(figure, float(np.median(seconds)), "s", at_most=target, runs=seconds)

    probe = f"(SELECT embedding FROM {table.name} LIMIT 1)"
    # Repeated, so that the search of a small table is still running when the cancel comes.
    counted = f"""SELECT count(*) FROM generate_series(1, {{repeats}}) n,
                         face_topk('{table.name}', {probe}, {{k}} + 0 * n)""".format
    waits = []
    for share in (0.1, 0.3, 0.5):
        bench.db.execute("SELECT facevec_stop()")
        waits.append(cancel(bench.db, counted(repeats=10_000, k=10), share * min(seconds)).wall_ms)
    bench.report.value("  cancel of its load", max(waits), "ms", at_most=100)
    bench.db.execute(f"SELECT facevec_prewarm('{table.name}')")
    whole = once(lambda: bench.db.execute(counted(repeats=1, k=table.gallery.rows))).median / 1000
    everything = counted(repeats=10_000, k=table.gallery.rows)
    waits = [cancel(bench.db, everything, share * whole).wall_ms for share in (0.05, 0.2, 0.5)]
    bench.report.value("  cancel of a search for every row", max(waits), "ms", at_most=100)
