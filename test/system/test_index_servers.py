"""The index under random histories, and on standbys, subscribers, shards and crashed servers."""

import functools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg
import pytest
from harness.archive import archive_standby, archiving_primary
from harness.cluster import SUPERUSER, Cluster
from history import History, create_table, in_transaction
from plans import check_plan, load_faces, plan_of
from searching import last_search, use_device

QUICK_WAL = {"wal_writer_delay": "2ms", "wal_retrieve_retry_interval": "20ms"}


def wait_until(db, condition, *parameters):
    deadline = time.monotonic() + 60
    while not db.execute(f"SELECT {condition}", parameters or None).fetchone()[0]:
        assert time.monotonic() < deadline, condition
        time.sleep(0.002)


def create_extension(server):
    with server.connect() as db:
        db.execute("CREATE EXTENSION facevec")


def loopback(server):
    return {"host": "127.0.0.1", "port": server.port, "dbname": "postgres"}


@pytest.mark.parametrize("seed", range(2))
def test_history(cluster, db, device, seed):
    connect = functools.partial(cluster.connect, db.info.dbname)
    with History(connect, seed, device, index=True) as history:
        history.run(400)
        assert history.searches > 300


class StandbyHistory(History):
    """Replay waits for old snapshots, so none may begin while an exclusive lock is on its way."""

    def vacuum(self):
        super().vacuum()
        if not any(map(in_transaction, self.readers)):
            self.catch_up()

    def restructure(self):
        super().restructure()
        self.catch_up()


@pytest.fixture
def pair():
    settings = QUICK_WAL | {"max_standby_streaming_delay": -1, "wal_keep_size": "256MB"}
    with Cluster(settings) as primary:
        create_extension(primary)
        with Cluster(primary=primary) as standby:
            yield primary, standby


def wait_for_replay(source, replica, switch=False):
    source.execute("SELECT pg_logical_emit_message(true, 'flush', '')")
    position = source.execute("SELECT pg_current_wal_flush_lsn()").fetchone()[0]
    if switch:
        source.execute("SELECT pg_switch_wal()")
    held_up = """EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'startup'
                            AND wait_event = 'RecoveryConflictSnapshot')
                 AND EXISTS (SELECT FROM pg_stat_activity WHERE state = 'idle in transaction')"""
    wait_until(replica, f"pg_last_wal_replay_lsn() >= %s OR {held_up}", position)


def test_history_on_a_standby_and_after_promotion(pair, device):
    primary, standby = pair
    with primary.connect() as source, standby.connect() as replica:
        catch_up = functools.partial(wait_for_replay, source, replica)
        options = {"index": True, "connect_reader": standby.connect, "catch_up": catch_up}
        with StandbyHistory(primary.connect, 3, device, **options) as history:
            history.run(300)
        replica.execute("SELECT pg_promote()")
    with History(standby.connect, 4, device, index=True, create=False) as history:
        history.run(200)


def test_standby_searches_race_with_replay(pair, device):
    primary, standby = pair
    done = threading.Event()

    def write(source):
        for step in range(1, 1_000_000):
            nearer = f"ARRAY[{1 / step}, 0, 0, 0, 0, 0, 0, 0]"
            source.execute(f"UPDATE faces SET embedding = {nearer} WHERE id = {step * 37 % 3000}")
            if done.is_set():
                return

    with primary.connect() as source, standby.connect() as replica, ThreadPoolExecutor() as pool:
        load_faces(source, "faces", "facevec(8)")
        source.execute("CREATE INDEX ON faces USING facevec (embedding)")
        wait_for_replay(source, replica)
        use_device(replica, device)
        writer = pool.submit(write, source)
        ordered = "ARRAY(SELECT embedding <-> '0 0 0 0 0 0 0 0' FROM faces ORDER BY 1 LIMIT 30)"
        query = f"SELECT {ordered}, {ordered.replace('embedding', 'embedding * 1')}"
        assert plan_of(replica, query).count("Face Scan") == 1
        answers = set()
        try:
            while len(answers) < 200 and not writer.done():
                found, expected = replica.execute(query).fetchone()
                assert found == expected
                answers.add(tuple(found))
        finally:
            done.set()
        writer.result()
        assert last_search(replica).path == device


def test_history_on_a_standby_fed_from_an_archive(device):
    """Its segments arrive whole, and restart points remove them."""
    with archiving_primary(QUICK_WAL) as primary:
        create_extension(primary)
        standby = archive_standby(primary, {"max_standby_archive_delay": -1})
        with standby, primary.connect() as source, standby.connect() as replica:

            def catch_up():
                wait_for_replay(source, replica, switch=True)
                replica.execute("CHECKPOINT")

            options = {"connect_reader": standby.connect, "catch_up": catch_up}
            with StandbyHistory(primary.connect, 5, device, **options) as history:
                history.run(120)
            assert replica.execute("SELECT FROM pg_stat_wal_receiver").rowcount == 0
            replica.execute("SELECT pg_promote()")
            with History(standby.connect, 6, device, create=False) as history:
                history.run(100)


def test_an_unlogged_table_on_a_standby(pair):
    primary, standby = pair
    with primary.connect() as source, standby.connect() as replica:
        source.execute("CREATE UNLOGGED TABLE t AS SELECT 1 AS id, '[1]'::facevec(1, l2) AS e")
        wait_for_replay(source, replica)
        for call in ("face_topk('t', '[1]')", "face_pairs('t', 1)", "facevec_prewarm('t')"):
            with pytest.raises(psycopg.errors.FeatureNotSupported, match="during recovery"):
                replica.execute(f"SELECT * FROM {call}")


def live_parents():
    """The parent of each process that is not a zombie."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = path.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                parents[int(path.parent.name)] = int(parent)
    return parents


def kill_server(server):
    """Kills this server's postmaster and its children at once, as a power cut would."""
    postmaster = int((server.data / "postmaster.pid").read_text().split()[0])
    os.kill(postmaster, signal.SIGSTOP)
    children = [process for process, parent in live_parents().items() if parent == postmaster]
    for process in [*children, postmaster]:
        os.kill(process, signal.SIGKILL)
    while live_parents().keys() & {*children, postmaster}:
        time.sleep(0.002)
    # These name a process that may linger as a zombie.
    for lock in [server.data / "postmaster.pid", *server.folder.glob(".s.PGSQL.*.lock")]:
        lock.unlink()


def test_history_after_kill_and_recovery(device):
    with Cluster() as server:
        create_extension(server)
        with server.connect() as db:
            load_faces(db, "faces", "facevec(8)")
            db.execute("CREATE INDEX nearest ON faces USING facevec (embedding)")
            db.execute("ALTER TABLE faces SET UNLOGGED")
        for life in range(3):
            with History(server.connect, 6 + life, device, index=True, create=life == 0) as history:
                history.run(120)
                history.do(history.writers[0], "BEGIN")
                history.insert(history.writers[0], 100)
                history.insert(history.admin, 5)
                history.search(history.admin)
                kill_server(server)
            server.start()
        with server.connect() as db:
            db.execute("INSERT INTO faces VALUES (1, 1, '1 2 3 4 5 6 7 8'); SET enable_sort = off")
            query = "SELECT id, embedding <-> '1 2 3 4 5 6 7 8' FROM faces ORDER BY 2"
            assert check_plan(db, query) == [(1, 0)]


def test_history_on_a_logical_subscriber(device):
    with (
        Cluster(QUICK_WAL | {"wal_level": "logical"}) as publisher,
        Cluster(QUICK_WAL) as subscriber,
        publisher.connect() as source,
        subscriber.connect() as replica,
    ):
        for db in (source, replica):
            db.execute("CREATE EXTENSION facevec; CREATE TABLE marks (id serial PRIMARY KEY)")
            create_table(db, index=True)
        source.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        dsn = psycopg.conninfo.make_conninfo(
            **loopback(publisher), user=SUPERUSER, password=publisher.password
        )
        replica.execute(f"""CREATE SUBSCRIPTION everything CONNECTION '{dsn}'
                            PUBLICATION everything WITH (copy_data = false, binary = true)""")

        def catch_up():
            mark = source.execute("INSERT INTO marks DEFAULT VALUES RETURNING id").fetchone()[0]
            wait_until(replica, "EXISTS (SELECT FROM marks WHERE id = %s)", mark)

        options = {"connect_reader": subscriber.connect, "catch_up": catch_up}
        with StandbyHistory(
            publisher.connect, 10, device, index=True, alters=False, create=False, **options
        ) as history:
            history.run(300)
        everything = "SELECT id, e::text FROM history ORDER BY id"
        assert replica.execute(everything).fetchall() == source.execute(everything).fetchall() != []


def add_shard(db, shard, number):
    with shard.connect() as remote:
        remote.execute("""
            CREATE EXTENSION facevec;
            CREATE TABLE shard (id bigint PRIMARY KEY, owner int, embedding facevec(8));
            CREATE INDEX nearest ON shard USING facevec (embedding)""")
    address = ", ".join(f"{name} '{value}'" for name, value in loopback(shard).items())
    db.execute(f"""
        CREATE SERVER shard{number} FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS ({address}, extensions 'facevec', fetch_size '20', batch_size '500',
                     keep_connections 'off');
        CREATE USER MAPPING FOR CURRENT_USER SERVER shard{number}
            OPTIONS (user '{SUPERUSER}', password '{shard.password}');
        CREATE FOREIGN TABLE sharded{number} PARTITION OF sharded
            FOR VALUES WITH (MODULUS 2, REMAINDER {number})
            SERVER shard{number} OPTIONS (table_name 'shard')""")


def test_shards_scan_their_indexes_and_are_merged(db, device):
    load_faces(db, "faces", "facevec(8)", rows=20_000)
    db.execute("""
        CREATE EXTENSION postgres_fdw;
        CREATE TABLE sharded (LIKE faces) PARTITION BY HASH (id)""")
    with ExitStack() as stack:
        shards = [stack.enter_context(Cluster({"facevec.device": device})) for _ in range(2)]
        remotes = [stack.enter_context(shard.connect()) for shard in shards]
        for number, shard in enumerate(shards):
            add_shard(db, shard, number)
        db.execute("INSERT INTO sharded TABLE faces; ANALYZE sharded")
        others_have_reported = "count(*) = 1 FROM pg_stat_activity WHERE backend_type ~ 'client'"
        for remote in remotes:
            wait_until(remote, others_have_reported)
            remote.execute("SELECT pg_stat_reset(); ANALYZE shard")

        query = "SELECT id, embedding {} $1 AS distance FROM {} WHERE {} ORDER BY distance LIMIT 5"
        cases = [("<=>", "true"), ("<->", "owner < 50"), ("<#>", "true")]
        db.execute("SET plan_cache_mode = force_generic_plan")
        for operator, condition in cases:
            for table in ("faces", "sharded"):
                db.execute(
                    f"PREPARE {table}(facevec) AS {query.format(operator, table, condition)}"
                )
            search = "EXECUTE {}('1 2 3 4 5 6 7 8')".format
            plan = plan_of(db, f"VERBOSE {search('sharded')}")
            assert "Merge Append" in plan and plan.count("ORDER BY") == 2, plan
            assert (
                db.execute(search("sharded")).fetchall() == db.execute(search("faces")).fetchall()
            )
            db.execute("DEALLOCATE ALL")

        for remote in remotes:
            wait_until(remote, f"(SELECT {device}_searches FROM facevec_stats) = %s", len(cases))
            wait_until(remote, others_have_reported)
            rows_read = """SELECT pg_stat_get_tuples_returned('shard'::regclass)
                                  + pg_stat_get_tuples_fetched('shard'::regclass)"""
            assert remote.execute(rows_read).fetchone()[0] < 200
            assert remote.execute("SELECT count(*) FROM facevec_caches").fetchone() == (1,)
        topk = "SELECT id, distance FROM face_topk(%s, '1 2 3 4 5 6 7 8', 5)"
        assert db.execute(topk, ["sharded"]).fetchall() == db.execute(topk, ["faces"]).fetchall()
