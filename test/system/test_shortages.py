"""Whatever is short or fails, the answer is a sequential scan's."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from harness.cluster import Cluster, program
from harness.devices import has_gpu
from harness.faces import checked_search, create_gallery
from harness.processes import engine_pid, kilobytes, status, wait_until
from psycopg import errors

needs_gpu = pytest.mark.skipif(not has_gpu(), reason="this host has no GPU")
MB = 1 << 20
ON_THE_ENGINE = "wait_event IN ('Extension', 'FacevecEngine')"


def connect(server):
    db = server.connect()
    db.execute("CREATE EXTENSION facevec")
    return db


def cached(db):
    return sorted(name for (name,) in db.execute("SELECT relation::text FROM facevec_caches"))


def within_limits(db):
    return db.execute("SELECT bool_and(used_bytes <= limit_bytes) FROM facevec_devices").fetchone()[
        0
    ]


class LimitedCluster(Cluster):
    """Started under one of prlimit's options."""

    def __init__(self, option, settings):
        super().__init__(settings)
        self.option = option

    def start(self):
        command = (program("pg_ctl"), "start", "-w", "-D", self.data, "-l", self.log)
        self.run(shutil.which("prlimit"), self.option, *command)


def test_default_limits_leave_room(db):
    (limit,) = db.execute("SELECT limit_bytes FROM facevec_devices WHERE device = 'cpu'").fetchone()
    assert 0 < limit <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 4


def test_the_log_names_the_devices_once():
    with Cluster() as server, connect(server) as db:
        create_gallery(db, "faces", 30_000, 64)
        assert {checked_search(db, "faces") for _ in range(3)} == {"gpu" if has_gpu() else "cpu"}
        log = server.log.read_text()
        assert log.count("using the CPU") == 1
        assert log.count("using GPU 0" if has_gpu() else "no GPU is used: ") == 1


def test_more_sessions_than_descriptors_are_all_served():
    settings = {"facevec.device": "cpu", "statement_timeout": "60s"}
    with LimitedCluster("--nofile=100", settings) as server, contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(connect(server))]
        create_gallery(sessions[0], "faces", 100)
        sessions += [stack.enter_context(server.connect()) for _ in range(55)]
        assert {checked_search(db, "faces") for db in 2 * sessions} == {"cpu"}
        assert server.log.read_text().count("out of file descriptors") == 1


def test_the_memory_limit_fits_the_address_space():
    settings = {"facevec.cpu_memory_limit": "8GB", "shared_buffers": "16MB"}
    with LimitedCluster(f"--as={600 * MB}", settings) as server, connect(server) as db:
        query = "SELECT limit_bytes FROM facevec_devices WHERE device = 'cpu'"
        assert db.execute(query).fetchone() == (450 * MB,)
        create_gallery(db, "faces", 30_000, 64)
        assert checked_search(db, "faces") == "cpu"


def test_working_memory_stays_within_the_limit_and_is_given_back():
    settings = {"facevec.device": "cpu", "facevec.cpu_memory_limit": "16MB"}
    settings["facevec.cpu_threads"] = "16"
    with Cluster(settings) as server, connect(server) as db:
        create_gallery(db, "faces", 4000, 8)
        checked_search(db, "faces")
        engine = engine_pid(server)
        before = kilobytes(engine, "RssAnon")
        probes = "(SELECT array_agg(embedding) FROM faces WHERE id < 500)"
        batch = f"face_topk_batch('faces', {probes}, NULL, 'cosine', max_distance => 2)"
        assert db.execute(f"SELECT count(*) FROM {batch}").fetchone() == (2_000_000,)
        # The peak includes the reply, in the buffer that is shared with the backend.
        assert kilobytes(engine, "VmHWM") - before < 32 * 1024
        # What stays is the threads' stacks.
        wait_until(lambda: kilobytes(engine, "RssAnon") - before < 4 * 1024)


def test_the_least_recently_used_cache_goes_first(device):
    settings = {"facevec.device": device, f"facevec.{device}_memory_limit": "32MB"}
    with Cluster(settings) as server, connect(server) as db:
        create_gallery(db, "busy", 16_000, 256)
        names = [f"other_{i}" for i in range(9)]
        for name in names:
            db.execute(f"CREATE TABLE {name} AS TABLE busy")
            assert checked_search(db, "busy") == checked_search(db, name) == device
            assert within_limits(db)
        left = cached(db)
        assert 2 <= len(left) < 10 and left == ["busy", *names[1 - len(left) :]]
        query = "SELECT searches FROM facevec_caches WHERE relation = 'busy'::regclass"
        assert db.execute(query).fetchone() == (len(names),)


def test_a_table_that_fits_nowhere_is_scanned_by_the_backend(device):
    settings = {"facevec.gpu_memory_limit": "4MB", "facevec.cpu_memory_limit": "4MB"}
    with Cluster(settings) as server, connect(server) as db:
        create_gallery(db, "faces", 40_000, 256)
        assert [checked_search(db, "faces") for _ in range(2)] == ["local"] * 2
        assert within_limits(db)
        db.execute(f"SET facevec.device = {device}")
        with pytest.raises(errors.OutOfMemory, match="facevec.cpu_memory_limit"):
            checked_search(db, "faces")

        db.execute(f"ALTER SYSTEM SET facevec.{device}_memory_limit = '1GB'")
        db.execute("SELECT pg_reload_conf()")
        wait_until(lambda: "its settings changed" in server.log.read_text())
        assert checked_search(db, "faces") == device


@needs_gpu
def test_rows_beyond_the_gpu_limit_go_to_the_cpu():
    with Cluster({"facevec.gpu_memory_limit": "24MB"}) as server, connect(server) as db:
        create_gallery(db, "faces", 200_000, 256)
        assert checked_search(db, "faces", k=1000) == "gpu"
        rows, gpu_rows = db.execute("SELECT rows, gpu_rows FROM facevec_caches").fetchone()
        assert 0 < gpu_rows < rows == 200_000 and within_limits(db)


@needs_gpu
@pytest.mark.alone
@pytest.mark.parametrize("left_mb", [100, 900])
def test_another_program_may_hold_most_of_the_card(left_mb):
    """No other test can use the GPU meanwhile."""
    pytest.importorskip("torch")
    hold = f"""if True:
        import torch
        free, _ = torch.cuda.mem_get_info()
        held = torch.empty(free - {left_mb * MB}, dtype=torch.uint8, device=0)
        print("held", flush=True)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as other:
        assert other.stdout.readline() == "held\n"
        with Cluster() as server, connect(server) as db:
            create_gallery(db, "faces", 100_000, 256)
            assert checked_search(db, "faces") in ("gpu", "cpu")
        other.communicate("\n")


def test_nothing_but_the_training_plug_in_needs_nvidia_libraries():
    folder = subprocess.check_output([program("pg_config"), "--pkglibdir"], text=True).strip()
    for name in ("facevec.so", "facevec-engine", "facevec-imaging"):
        libraries = subprocess.check_output(["ldd", f"{folder}/{name}"], text=True)
        assert "libc.so" in libraries and not re.search("libcu(da|blas|solver)", libraries)


def test_searches_answer_with_no_free_worker_slot():
    with Cluster({"max_worker_processes": 0}) as server, connect(server) as db:
        create_gallery(db, "faces", 30_000, 64)
        assert checked_search(db, "faces") == "local"
        db.execute("SET facevec.device = cpu")
        with pytest.raises(errors.SystemError, match="max_worker_processes"):
            checked_search(db, "faces")


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP, signal.SIGSEGV])
def test_a_search_outlives_its_engine(cluster, db, device, fault):
    db.execute(f"SET facevec.device = {device}")
    create_gallery(db, "faces", 1000)
    checked_search(db, "faces")
    first = engine_pid(cluster)
    os.kill(first, fault)
    assert checked_search(db, "faces") == device
    # A stopped engine may still answer once, between being woken and being ended.
    wait_until(lambda: engine_pid(cluster) != first)
    assert checked_search(db, "faces") == device
    assert engine_pid(cluster) not in (first, None)


def test_a_device_that_keeps_failing_costs_no_answer():
    with Cluster(environment={"FACEVEC_FAULTS": "1"}) as server, connect(server) as db:
        create_gallery(db, "faces", 30_000, 64)
        assert [checked_search(db, "faces") for _ in range(2)] == ["local"] * 2


def test_a_stopping_engine_leaves_an_unread_reply_alone(device):
    # Nothing writes WAL, so the search is one request.
    quiet = {"autovacuum": "off", "wal_level": "minimal", "max_wal_senders": 0}
    settings = quiet | {"facevec.device": device}
    with Cluster(settings) as server, connect(server) as db, server.connect() as admin:
        db.execute("CREATE TABLE t AS SELECT id, 7::int8::facehash FROM generate_series(1, 9) id")
        query = b"SELECT count(*) FROM face_topk('t', 7::int8::facehash)"
        for _ in range(2):
            db.execute(query)
        engine, backend = engine_pid(server), db.info.backend_pid

        # The worker would end an engine that it finds stopped.
        worker = int(status(engine)["PPid"])
        os.kill(worker, signal.SIGSTOP)
        wait_until(lambda: status(worker)["State"].startswith("T"))
        os.kill(engine, signal.SIGSTOP)
        db.pgconn.send_query(query)
        waiting = f"SELECT FROM pg_stat_activity WHERE pid = {backend} AND {ON_THE_ENGINE}"
        wait_until(lambda: admin.execute(waiting).fetchall())
        os.kill(backend, signal.SIGSTOP)
        os.kill(engine, signal.SIGCONT)
        os.kill(worker, signal.SIGCONT)
        try:
            admin.execute("SELECT pg_sleep(0.2), facevec_stop()")
        finally:
            os.kill(backend, signal.SIGCONT)
        (result,) = iter(db.pgconn.get_result, None)
        assert result.ntuples == 1, result.error_message
        assert result.get_value(0, 0) == b"9"
        assert db.execute("SELECT rounds FROM facevec_last_search()").fetchone() == (1,)
