"""Which caches stay when they do not all fit."""

import contextlib

import pytest
from harness.cluster import Cluster
from harness.faces import checked_search, create_gallery
from harness.processes import wait_until
from psycopg import errors

ROWS, DIMS = 20_000, 128  # about 3.5 MB without spare planes


@contextlib.contextmanager
def server_with(limit):
    """Caches are on the CPU, whatever the host has."""
    settings = {"facevec.cpu_memory_limit": limit, "facevec.gpus": ""}
    with Cluster(settings) as server, server.connect() as db:
        db.execute("CREATE EXTENSION facevec")
        yield server, db


def cache_of(db, name, column):
    query = f"SELECT {column} FROM facevec_caches WHERE relation = %s::regclass"
    return [value for (value,) in db.execute(query, [name])]


def pairs_in_a_temporary_table(app):
    app.execute("CREATE TEMP TABLE copy AS TABLE faces")
    app.execute("SELECT count(*) FROM face_pairs('copy', 0.01, metric => 'l2')")


def a_forced_device(app):
    app.execute("SET facevec.device = cpu")
    checked_search(app, "faces")
    checked_search(app, "mixed")


def probes_of_many_lengths(app):
    for dims in range(DIMS - 3, DIMS + 4):
        # Every row has another length than the probe, which is an error only once it is cached.
        with contextlib.suppress(errors.DataException):
            app.execute("SELECT id FROM face_topk('mixed', %s::real[]::facevec, 1)", [[1] * dims])


def tables_of_its_own(app):
    app.execute("SET facevec.device = cpu")
    for number, rows in enumerate([ROWS // 8] * 5 + [ROWS]):
        app.execute(f"CREATE TABLE own_{number} AS TABLE faces LIMIT {rows}")
        with contextlib.suppress(errors.OutOfMemory):
            checked_search(app, f"own_{number}")
        with contextlib.suppress(errors.OutOfMemory):
            app.execute(f"SELECT facevec_prewarm('own_{number}')")


@pytest.fixture(scope="module")
def nearly_full():
    with server_with("6MB") as (server, db):
        create_gallery(db, "faces", ROWS, DIMS)
        db.execute("CREATE TABLE mixed (id bigint, embedding facevec)")
        db.execute("INSERT INTO mixed TABLE faces")
        db.execute("CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app")
        db.execute("GRANT SELECT ON faces, mixed TO app")
        assert checked_search(db, "faces") == "cpu"
        yield server, db


@pytest.mark.parametrize(
    "use", [pairs_in_a_temporary_table, a_forced_device, probes_of_many_lengths, tables_of_its_own]
)
def test_a_role_cannot_empty_the_caches_of_others(nearly_full, use):
    server, db = nearly_full
    with server.connect(user="app") as app, contextlib.suppress(errors.OutOfMemory):
        use(app)
    assert cache_of(db, "faces", "rows") == [ROWS]
    query = "SELECT loads, evictions FROM facevec_stats WHERE relation = 'faces'::regclass"
    assert db.execute(query).fetchall() == [(1, 0)]


@pytest.mark.parametrize("same_session", [False, True])
def test_a_role_cannot_empty_a_cache_that_it_loaded_once_another_uses_it(same_session):
    with server_with("6MB") as (server, db), server.connect() as other:
        create_gallery(db, "faces", ROWS, DIMS)
        db.execute("CREATE ROLE app; CREATE ROLE web; GRANT SELECT ON faces TO app, web")
        db.execute("CREATE TABLE own AS TABLE faces; ALTER TABLE own OWNER TO app")
        db.execute("VACUUM FREEZE")
        for session, role in [(db, "app"), (db, "app"), (db if same_session else other, "web")]:
            session.execute(f"SET ROLE {role}")
            assert checked_search(session, "faces") == "cpu"
        db.execute("SET ROLE app")
        with pytest.raises(errors.OutOfMemory):
            db.execute("SELECT facevec_prewarm('own')")
        assert cache_of(db, "faces", "rows") == [ROWS]


def test_tables_that_do_not_both_fit_do_not_take_turns():
    with server_with("6MB") as (_, db):
        create_gallery(db, "a", ROWS, DIMS)
        db.execute("CREATE TABLE b AS TABLE a")
        paths = [checked_search(db, name) for name in "ab" * 6]
        assert paths == ["cpu", "cpu"] + ["local", "cpu"] * 5
        wait_until(lambda: checked_search(db, "a") == "cpu")


def test_spare_planes_come_back_with_no_search():
    with server_with("16MB") as (_, db):
        create_gallery(db, "a", ROWS, DIMS)
        create_gallery(db, "b", 3 * ROWS, DIMS)
        assert checked_search(db, "a") == checked_search(db, "b") == "cpu"
        assert cache_of(db, "a", "spare_bytes") == [0]
        db.execute("DROP TABLE b")
        wait_until(lambda: cache_of(db, "a", "spare_bytes")[0] > 0)
        assert checked_search(db, "a") == "cpu"
