"""Clients in processes of their own, and the faults that they must survive."""

import contextlib
import multiprocessing
import os
import random
import signal
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psycopg
from harness.archive import archive_standby, archiving_primary
from harness.cluster import Cluster
from harness.processes import engine_pid, kilobytes, status, wait_until
from psycopg import errors

from stress.client import HANG_SECONDS, TABLES, Client, create_tables

ENGINE_FAULTS = ["kill", "sigstop", "stop"]
BACKEND_FAULTS = ["cancel", "cancel", "terminate", "evict", "recycle", "lag"]
SURVIVORS = 4  # clients that are never terminated, so that their backends' memory can be watched
GROWTH_ALLOWED_KB = 8192
CHANNEL_KEPT_KB = 4096  # as in common/channel.h
WRITES_A_SEGMENT = 20
SEGMENTS_AHEAD = 3

# Shared with the clients by fork: each one's count of searches, whether to end, whether their
# server is a standby, and whether its primary still writes.
progress: Any = multiprocessing.RawArray("q", 1024)
finished: Any = multiprocessing.RawValue("b")
read_only: Any = multiprocessing.RawValue("b")
feeding: Any = multiprocessing.RawValue("b")


def run_client(dsn: str, number: int, seed: int) -> Counter[str]:
    client = Client(dsn, seed * 1024 + number)
    if number < SURVIVORS:
        client.run("SET application_name = survivor")
    while not finished.value:
        client.step(writes=not read_only.value)
        progress[number] = client.tally["searches"]
    assert number >= SURVIVORS or not client.tally["terminated"], "a connection was reset"
    return client.tally


def feed_standby(primary: str, standby: str, seed: int) -> Counter[str]:
    """Writes on the primary, but never far ahead of replay, which shares its cores with readers."""
    writer, watcher = Client(primary, seed), Client(standby, seed)
    ends: deque[bytes] = deque(maxlen=SEGMENTS_AHEAD)

    def keeps_up() -> bool:
        try:
            replayed = watcher.run(f"SELECT pg_last_wal_replay_lsn() >= '{ends[0].decode()}'")
            return bool(finished.value or replayed.get_value(0, 0) == b"t")
        except psycopg.Error as error:
            watcher.recover(error)
            return False

    while feeding.value and not finished.value:
        for _ in range(WRITES_A_SEGMENT):
            writer.step(reads=False)
        ends.append(writer.run("SELECT pg_switch_wal()").get_value(0, 0) or b"")
        if len(ends) == SEGMENTS_AHEAD:
            wait_until(keeps_up, HANG_SECONDS)
    return writer.tally


class Run:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster = cluster
        self.db = cluster.connect()
        self.random = random.Random(seed)
        self.jobs: list[Future[Counter[str]]] = []
        self.tally: Counter[str] = Counter()

    def wait_for_searches(self, count: int) -> None:
        def advanced() -> bool:
            for job in filter(Future.done, self.jobs):
                job.result()
            return bool(sum(progress) > seen)

        while (seen := sum(progress)) < count:
            wait_until(advanced, HANG_SECONDS)

    def signal_engine(self, number: int) -> bool:
        with contextlib.suppress(ProcessLookupError):
            if pid := engine_pid(self.cluster):
                os.kill(pid, number)
                return True
        return False

    def signal_backend(self, function: str) -> bool:
        query = f"""SELECT {function}(pid) FROM (SELECT pid FROM pg_stat_activity
                     WHERE application_name = 'stress' AND state = 'active'
                     ORDER BY query ~ 'face_topk' DESC, random() LIMIT 1) victim"""
        return self.db.execute(query).fetchall() == [(True,)]

    def recycle_wal(self) -> bool:
        """On a standby the primary ends the segments."""
        for _ in range(2):
            if not read_only.value:
                self.db.execute("SELECT pg_switch_wal()")
            self.db.execute("CHECKPOINT")
        return True

    def recycle_unread_wal(self) -> bool:
        """Nobody reads the WAL while searches wait for these locks and the follower is stopped."""
        engine = engine_pid(self.cluster)
        if read_only.value or not engine or not (worker := status(engine).get("PPid")):
            return self.recycle_wal()
        with (
            contextlib.suppress(errors.DeadlockDetected, ProcessLookupError),
            self.db.transaction(),
        ):
            self.db.execute(f"LOCK {', '.join(table.name for table in TABLES)}")
            os.kill(int(worker), signal.SIGSTOP)
            try:
                for table in TABLES:
                    self.db.execute(
                        f"UPDATE {table.name} SET embedding = embedding * -1 WHERE id % 5 = 0"
                    )
                return self.recycle_wal()
            finally:
                os.kill(int(worker), signal.SIGCONT)
        return False

    def inject(self, fault: str) -> None:
        """Tries until the fault has found a victim."""
        table = self.random.choice(TABLES).name
        attempts: dict[str, Callable[[], object]] = {
            "kill": lambda: self.signal_engine(signal.SIGKILL),
            "sigstop": lambda: self.signal_engine(signal.SIGSTOP),
            "stop": lambda: self.db.execute("SELECT facevec_stop()").fetchall()[0][0],
            "evict": lambda: self.db.execute(f"SELECT facevec_evict('{table}')"),
            "recycle": self.recycle_wal,
            "lag": self.recycle_unread_wal,
            "cancel": lambda: self.signal_backend("pg_cancel_backend"),
            "terminate": lambda: self.signal_backend("pg_terminate_backend"),
        }
        wait_until(lambda: self.unless_in_conflict(attempts[fault]), HANG_SECONDS)
        self.tally[f"fault: {fault}"] += 1

    def unless_in_conflict(self, attempt: Callable[[], object]) -> object:
        """Replay may cancel any statement on a standby, or end its session."""
        try:
            return attempt()
        except psycopg.Error as error:
            if "conflict with recovery" not in str(error):
                raise
            self.db.close()
            self.db = self.cluster.connect()
            return False

    def promote(self) -> None:
        """A standby first replays the whole archive, which must therefore stop growing."""
        feeding.value = False
        self.jobs[-1].result()
        # pg_promote() would hold a snapshot that replay may have to wait for.
        self.cluster.run("pg_ctl", "promote", "-w", "-t", HANG_SECONDS, "-D", self.cluster.data)
        read_only.value = False
        self.tally["promotions"] += 1

    def shares_only_what_is_kept(self, engine: int) -> bool:
        """Shared memory is not flat: a connection's buffer fills when it first loads a table."""
        buffers = Path(f"/proc/{engine}/maps").read_text().count("/memfd:")
        (backends,) = self.db.execute("SELECT count(*) FROM pg_stat_activity").fetchall()[0]
        return buffers <= backends and kilobytes(engine, "RssShmem") <= buffers * CHANNEL_KEPT_KB

    def memory(self) -> dict[str, int]:
        """In kB."""
        query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'survivor'"
        backends = [kilobytes(pid, "RssAnon") for (pid,) in self.db.execute(query)]
        (devices,) = self.db.execute("SELECT sum(used_bytes) FROM facevec_devices").fetchall()[0]
        engine = engine_pid(self.cluster)
        assert engine
        wait_until(lambda: self.shares_only_what_is_kept(engine), HANG_SECONDS)
        return {
            "engine": kilobytes(engine, "RssAnon"),
            "caches": int(devices) // 1024,
            "backend": max(backends),
        }

    def storm(self, searches: int, faults: int) -> None:
        """A standby is promoted after two thirds of it, and its clients then write too."""
        for number in range(faults):
            self.wait_for_searches(searches * (number + 1) // (faults + 1))
            if read_only.value and number >= faults * 2 // 3:
                self.promote()
            kinds = ENGINE_FAULTS + BACKEND_FAULTS
            self.inject(kinds[number % len(kinds)])
        self.wait_for_searches(searches)

    def endurance(self, searches: int, faults: int) -> None:
        """One engine lives throughout, so that a leak would show."""
        samples = []
        for number in range(faults):
            self.wait_for_searches(searches * (number + 1) // faults)
            samples.append(self.memory())
            self.inject(BACKEND_FAULTS[number % len(BACKEND_FAULTS)])
        half = len(samples) // 2
        for name in samples[0]:
            early = max(sample[name] for sample in samples[:half])
            late = min(sample[name] for sample in samples[half + half // 2 :])
            print(f"  {name}: at most {early:,} kB in the first half, {late:,} kB near the end")
            assert late <= early + GROWTH_ALLOWED_KB, f"the memory of the {name} grows"


def run_phase(
    phase: Callable[[Run], None],
    device: str,
    clients: int,
    seed: int,
    fault_rate: int = 0,
    standby: bool = False,
) -> Counter[str]:
    """With a `fault_rate`, about one in that many device operations fails."""
    settings = {
        "facevec.device": device,
        "statement_timeout": f"{HANG_SECONDS}s",
        "deadlock_timeout": "100ms",
        # Replay and a reader can wait for each other, and only this limit parts them.
        "max_standby_archive_delay": "500ms",
        "max_connections": clients + 20,
        "jit": "off",
        "plan_cache_mode": "force_generic_plan",
        "enable_sort": "off",  # so that even a small table's ORDER BY takes the index
    }
    environment = {"FACEVEC_FAULTS": str(fault_rate)} if fault_rate else {}
    progress[:], finished.value = [0] * len(progress), False
    read_only.value = feeding.value = standby
    started = time.monotonic()
    with contextlib.ExitStack() as stack:
        cluster = primary = stack.enter_context(
            archiving_primary(settings) if standby else Cluster(settings, environment=environment)
        )
        with primary.connect() as db:
            db.execute("CREATE EXTENSION facevec")
            create_tables(db)
        if standby:
            cluster = stack.enter_context(archive_standby(primary, settings))
        run = Run(cluster, seed)
        stack.callback(lambda: run.db.close())
        with ProcessPoolExecutor(clients + 1, multiprocessing.get_context("fork")) as pool:
            run.jobs = [pool.submit(run_client, cluster.dsn(), i, seed) for i in range(clients)]
            if standby:
                run.jobs.append(pool.submit(feed_standby, primary.dsn(), cluster.dsn(), seed))
            try:
                phase(run)
            finally:
                finished.value = True
            tally = sum((job.result() for job in run.jobs), run.tally)
        run.db.execute("SELECT 1")
        log = cluster.log.read_text()
    assert "terminating any other active server processes" not in log, log[-3000:]
    if standby:
        tally["segments restored"] = log.count("restored log file")
    tally["fault: device error"] = log.count("device error injected")
    print(
        f"  {time.monotonic() - started:.0f} s:",
        ", ".join(f"{n:,} {k}" for k, n in sorted(tally.items())),
    )
    return tally
